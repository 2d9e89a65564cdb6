"""The two speed ratios."""

import math
import time
from statistics import median

import numpy as np
from numba import njit

from streamer.config import Config
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.intrinsics import prefetch
from streamer.kernels import F64, I64, U8
from streamer.models.links import sigmoid, truncation
from streamer.models.model import Model
from streamer.models.parallel import ParallelTrainer


def against_plain(config: Config, batches: list[Examples]) -> tuple[float, float]:
    """Median CPU microseconds an example, for the default model and for bare FTRL plus adPredictor."""
    extractor, model = Extractor(config.features), Model(config)
    table, costs = np.zeros((len(model.table), 4)), []
    for examples in batches:
        features, _ = extractor.extract(examples.events)
        slots = (features.hashes % len(table)).astype(np.int64)
        started = time.thread_time()
        model.learn(features, examples)
        between = time.thread_time()
        _plain(table, features.bounds, slots, examples.labels)
        costs.append(np.array([between - started, time.thread_time() - between]) / len(examples) * 1e6)
    default, plain = np.median(costs, axis=0)
    return default, plain


def two_workers(config: Config, batches: list[Examples]) -> tuple[float, float]:
    """How many times as fast two workers are as one, and how many times the CPU they use."""
    trainers, walls, cpus = [ParallelTrainer(Model(config), workers) for workers in (1, 2)], [], []
    for start in range(0, len(batches), 8):
        examples, marks = Examples.concatenate(batches[start : start + 8]), []
        for trainer in trainers:
            wall, cpu = time.perf_counter(), time.process_time()
            trainer.learn(examples)
            marks.append((time.perf_counter() - wall, time.process_time() - cpu))
        walls.append(marks[0][0] / marks[1][0])
        cpus.append(marks[1][1] / marks[0][1])
    return median(walls), median(cpus)


@njit(error_model="numpy")
def _plain(table: F64, bounds: I64, slots: I64, labels: U8) -> None:
    """The two papers' updates and nothing else: no tuning, blend, admission or shared slots."""
    alpha, prior = 0.1, 0.02
    for i in range(len(labels)):
        score, mean, variance = 0.0, 0.0, 1.0
        for j in range(bounds[i], bounds[i + 1]):
            row = table[slots[j]]
            score -= row[0] * alpha / (1 + math.sqrt(row[1]))
            mean, variance = mean + row[2], variance + prior + row[3]
        g, y, spread = sigmoid(score) - labels[i], 2.0 * labels[i] - 1, math.sqrt(variance)
        v, w = truncation(y * mean / spread)
        for j in range(bounds[i], bounds[i + 1]):
            prefetch(table, 4 * slots[min(j + 64, len(slots) - 1)])
            row = table[slots[j]]
            root, s2 = math.sqrt(row[1]), prior + row[3]
            row[1] += g * g
            row[0] += g + row[0] / (1 + root) * (math.sqrt(row[1]) - root)
            row[2] += s2 * (y * v / spread)
            row[3] -= s2 * s2 * (w / variance)
