"""Streamer's learner from raw event bytes, and Vowpal Wabbit from features that are already hashed."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.accuracy.peers import VowpalWabbit, entropy
from benchmarks.rig import Rig, require
from benchmarks.speed.contenders import Run
from benchmarks.traffic import FEATURES, Traffic
from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F64, I64, U8, kernel
from streamer.config import parse_config
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.formats.examples import Block
from streamer.kafka import topics
from streamer.kafka.ports import Outgoing
from streamer.kafka.transactions import KafkaWriter
from streamer.models.ftrl import update_ftrl, weight_numerator
from streamer.models.links import sigmoid
from streamer.models.state import N, Z
from streamer.run import Service
from streamer.service.leader import Leader
from streamer.service.learn_loop import FETCH_BLOCKS, LearnLoop
from streamer.service.publisher import Publisher
from streamer.service.store import Store
from streamer.threads import one_ahead
from streamer.training.blocks import learn_blocks
from streamer.training.trainer import Trainer

#: About what a message of the examples topic holds.
_BLOCK = 2500
_FTRL = "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --ignore m"
#: With all pairs of fields, which needs a lower rate.
_PAIRS = "-q :: --ftrl --ftrl_alpha 0.02 --ftrl_beta 1 --ignore m"


class Learners:
    def __init__(self, folder: Path, count: int) -> None:
        self._count = count
        self._config = config = parse_config({"features": FEATURES})
        self._peer, extractor = VowpalWabbit(folder, config.features), Extractor(config.features)
        # Where Vowpal Wabbit makes all pairs itself, it gets the fields without the configured crosses.
        fields = parse_config({"features": FEATURES | {"crosses": []}}).features
        (folder / "pairs").mkdir()
        self._pairing_peer = VowpalWabbit(folder / "pairs", fields)
        field_extractor = Extractor(fields)
        self._blocks: list[tuple[int, Block]] = []
        for stretch in Traffic(count, 1_430_000_000_000).stretches(20 * _BLOCK):
            examples = Examples(stretch.impressions(config.impressions), stretch.time_ms, stretch.labels)
            self._peer.add(extractor.extract(examples.events)[0], examples.labels)
            self._pairing_peer.add(field_extractor.extract(examples.events)[0], examples.labels)
            block = Block(examples, "", np.zeros(len(examples), np.int32), stretch.numbers)
            for rows in np.array_split(np.arange(len(block)), 20):
                self._blocks.append((len(self._blocks), block.take(rows)))
        self._peer.ne(_FTRL)  # This pass reads text and writes the cache, which is faster.
        self._pairing_peer.ne(_FTRL)
        self._entropy = entropy(np.concatenate([block.examples.labels for _, block in self._blocks]))
        self._learn(1), self._learn_ftrl(1)

    def vowpal_wabbit(self) -> Run:
        return self._timed(lambda: self._peer.ne(_FTRL))

    def vowpal_wabbit_with_pairs(self) -> Run:
        return self._timed(lambda: self._pairing_peer.ne(_PAIRS))

    def streamer(self) -> Run:
        return self._timed(self._learn)

    def ftrl_alone(self) -> Run:
        return self._timed(self._learn_ftrl)

    def storing_share(self, rig: Rig, passes: int = 4) -> float:
        """The share of a learner's time that checkpoints and snapshots take, in a backlog, at 24 bits."""
        config = rig.configure("none", features={"bits": 24}, monitoring={"port": 0})
        topics.create_own_topics(rig.cluster, config, ["examples"])
        writer, topic = KafkaWriter(config.kafka, "benchmark"), config.topic("examples")
        for number, (_, block) in product(range(passes), self._blocks):
            writer.commit(Outgoing(topic, value) for value in replace(block, source_id=str(number)).encode())
        spent_s = Counter[str]()
        with ExitStack() as stack:
            for owner, name in (
                (LearnLoop, "turn"),
                (Store, "save"),
                (Publisher, "prepare"),
                (Publisher, "send_some"),
                (Leader, "begin_point_if_due"),
                (Leader, "send_some"),
            ):
                stack.enter_context(patch.object(owner, name, _clocked(getattr(owner, name), spent_s)))
            # What a learner does once, as it stops, is no part of its running.
            stack.enter_context(patch.object(LearnLoop, "finish"))
            Service(config, ["learn"], drain=True).run()
        rig.delete_topics(config.name)
        return (spent_s.total() - spent_s["turn"]) / spent_s["turn"]

    def _learn(self, blocks: int | None = None) -> float:
        trainer, wanted = Trainer(self._config), self._blocks[:blocks]
        for start in range(0, len(wanted), FETCH_BLOCKS):
            learn_blocks(trainer, wanted[start : start + FETCH_BLOCKS])
        return trainer.metrics.summary()["models"]["blend"]["ne"]

    def _learn_ftrl(self, blocks: int | None = None) -> float:
        extractor, table = Extractor(self._config.features), np.zeros((1 << self._config.features.bits, 2))
        loss, wanted = 0.0, [block.examples for _, block in self._blocks[:blocks]]
        extracted = one_ahead(extractor.extract(examples.events)[0] for examples in wanted)
        for examples, features in zip(wanted, extracted, strict=True):
            loss += _ftrl(table, features.bounds, features.hashes.view(np.int64), examples.labels)
        return loss / self._count / self._entropy

    def _timed(self, learn: Callable[[], float]) -> Run:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        ne = learn()
        wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
        require(0.8 < ne < 1, f"a learner's NE of {ne}")
        return Run(self._count / wall_s, cpu_s / self._count * 1e6, np.nan)


def _clocked(method: Callable[..., None], spent_s: Counter[str]) -> Callable[..., None]:
    def run(*arguments: Any, **options: Any) -> None:
        began_s = time.perf_counter()
        method(*arguments, **options)
        spent_s[method.__name__] += time.perf_counter() - began_s

    return run


@kernel
def _ftrl(table: F64, bounds: I64, hashes: I64, labels: U8) -> float:
    """The service always runs both learners, so this loop runs its FTRL update alone. Returns the loss."""
    mask, loss = len(table) - 1, 0.0
    for i in range(len(labels)):
        score = 0.0
        for j in range(bounds[i], bounds[i + 1]):
            prefetch(table, 2 * (hashes[min(j + 64, len(hashes) - 1)] & mask))
            row = table[np.uint64(hashes[j] & mask)]
            score += weight_numerator(row[Z], 0.0) / (10 + 10 * math.sqrt(row[N]))
        p = sigmoid(score)
        loss -= math.log(p if labels[i] else 1 - p)
        for j in range(bounds[i], bounds[i + 1]):
            row = table[np.uint64(hashes[j] & mask)]
            update_ftrl(
                row,
                weight_numerator(row[Z], 0.0) / (10 + 10 * math.sqrt(row[N])),
                p - labels[i],
                10.0,
                True,
                1.0,
            )
    return loss
