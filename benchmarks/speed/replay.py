"""Replay from its Avito cache, and a bare produce() loop that sends the same records, already encoded."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from benchmarks.rig import Rig, require
from benchmarks.speed.contenders import Run
from streamer.config import Config
from streamer.kafka import clients
from streamer_replay.avito import generate, open_avito, ready_config
from streamer_replay.records import merge_rows
from streamer_replay.send import send
from streamer_replay.topics import prepare_topics


class Replays:
    def __init__(self, rig: Rig, searches: int) -> None:
        self._rig, self._log = rig, open_avito(generate(rig.folder / "avito", searches))
        parts = merge_rows(self._log, ready_config())
        self._records = [pair for part in parts for pair in zip(part.values, part.keys, strict=True)]

    def replay(self) -> Run:
        return self._timed(lambda config: send(self._log, config, progress=False))

    def bare(self) -> Run:
        return self._timed(self._produce)

    def _produce(self, config: Config) -> None:
        client = clients.producer({"linger.ms": 20, **config.kafka})
        produce, topic = client.produce, config.impressions.topic
        for value, key in self._records:
            while True:
                try:
                    produce(topic, value, key)
                    break
                except BufferError:
                    client.poll(0.01)
        client.flush()

    def _timed(self, work: Callable[[Config], object]) -> Run:
        config = replace(self._rig.configure("replayed"), features=ready_config().features)
        prepare_topics(config)
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        work(config)
        wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
        sources = (self._rig.cluster.topic(each.topic) for each in (config.impressions, config.clicks))
        stored = sum(sum(self._rig.cluster.end_offsets(topic).values()) for topic in sources)
        require(stored == len(self._records), "the number of records replayed")
        self._rig.delete_topics("replayed")
        time.sleep(1)
        return Run(len(self._log) / wall_s, cpu_s / len(self._log) * 1e6, float("nan"))
