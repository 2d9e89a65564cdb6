"""What the defaults cost beside the plain model, and what a second worker gains."""

import time
from statistics import median

from benchmarks.accuracy.served import plain_model
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.models.model import Model
from streamer.models.parallel import ShardedUpdates


def against_plain(config: Config, batches: list[Examples]) -> tuple[float, float]:
    """Median CPU microseconds to extract and learn an example, for the default model and the plain one."""
    extractor = Extractor(config.features)
    costs: dict[Model, list[float]] = {Model(config): [], plain_model(config): []}
    for examples in batches:
        for model, own in costs.items():
            started = time.thread_time()
            model.learn(extractor.extract(examples.events)[0], examples)
            own.append((time.thread_time() - started) / len(examples) * 1e6)
    default, plain = map(median, costs.values())
    return default, plain


def two_workers(config: Config, batches: list[Examples]) -> tuple[float, float]:
    """How many times as fast two workers are as one, and how many times the CPU they use."""
    trainers = [ShardedUpdates(Model(config), workers) for workers in (1, 2)]
    walls = []
    cpus = []
    for start in range(0, len(batches), 8):
        examples = Examples.concatenate(batches[start : start + 8])
        features, _ = Extractor.of(config).extract_examples(examples)
        marks = []
        for trainer in trainers:
            wall = time.perf_counter()
            cpu = time.process_time()
            trainer.learn(features, examples)
            marks.append((time.perf_counter() - wall, time.process_time() - cpu))
        walls.append(marks[0][0] / marks[1][0])
        cpus.append(marks[1][1] / marks[0][1])
    return median(walls), median(cpus)
