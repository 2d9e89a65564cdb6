"""How fast a scorer answers, beside Vowpal Wabbit, and while models are swapped. The traffic is synthetic.

    python -m benchmarks.serving

Exits 1 if a target is missed.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.rig import Checks, Rig, open_rig, report, until
from benchmarks.traffic import FEATURES, Traffic
from streamer import Scorer
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.kafka import clients, topics
from streamer.training.trainer import Trainer

AD_FIELDS = ("ad", "campaign", "price", "seen")
SWAPS = 50
SWAP_S = 0.2
Event = dict[str, Any]


def latencies_us(call: Callable[[Any], object], requests: list[Any], seconds: float) -> list[float]:
    """The median and p99. Requests come in bursts of ten, as to a server that is busy but keeps up."""
    spent_ns = []
    end_s = time.monotonic() + seconds
    for number, request in enumerate(cycle(requests)):
        began_ns = time.perf_counter_ns()
        call(request)
        spent_ns.append(time.perf_counter_ns() - began_ns)
        if number % 10 == 0:
            time.sleep(0.0005)
            if time.monotonic() > end_s:
                break
    return (np.quantile(spent_ns, [0.5, 0.99]) / 1000).tolist()


def as_text(event: Event) -> str:
    """An event in Vowpal Wabbit's input format, with the same crosses."""
    singles = (f"{name}={value}" for name, value in event.items())
    crosses = (f"{a}={event[a]},{b}={event[b]}" for a, b in FEATURES["crosses"])
    return " ".join(["|", *singles, *crosses])


def make_snapshots(config: Config) -> list[EncodedSnapshot]:
    """A model of 3 million examples, then a version after each 50,000 more. Every tenth is a full one."""
    trainer = Trainer(config)
    snapshots = list[EncodedSnapshot]()
    # Numbering starts below zero, so that the 60th stretch, which ends at 3 million examples, is version 1.
    for number, stretch in enumerate(Traffic(50_000 * (60 + SWAPS), 1_430_000_000_000).stretches(), -58):
        trainer.learn(Examples(stretch.impressions(config.impressions), stretch.time_ms, stretch.labels))
        if number > 0:
            parent = None if number % 10 == 1 else snapshots[-1].digest
            metadata = SnapshotMetadata(
                model="", version=number, newest_version=number, parent=parent, created_ms=0, examples=0
            )
            snapshots.append(
                EncodedSnapshot.wrap(metadata, trainer.snapshot(full=not parent).encode(exact=False))
            )
    return snapshots


def checks(rig: Rig) -> Checks:
    config = rig.configure("none")
    topics.create_own_topics(rig.cluster, config, ["snapshots"])
    snapshots = make_snapshots(config)
    producer = clients.producer(config.kafka, compression_type="none")

    def publish(some: list[EncodedSnapshot]) -> None:
        for encoded in some:
            for chunk in encoded.chunks():
                producer.produce(config.topic("snapshots"), chunk)
            producer.flush()
            time.sleep(SWAP_S)

    stretch = next(Traffic(20_000, 0).stretches())
    events = stretch.fields.to_pylist()
    requests = [
        (
            [{name: event[name] for name in AD_FIELDS} for event in events[start : start + 100]],
            {name: value for name, value in events[start].items() if name not in AD_FIELDS},
        )
        for start in range(0, len(events), 100)
    ]
    peer = Workspace("--quiet --ftrl --loss_function logistic --link logistic -b 22")
    for event, label in zip(events, stretch.labels, strict=True):
        peer.learn(f"{1 if label else -1} {as_text(event)}")
    # The peer's text is made ahead, and so is not counted.
    texts = [[as_text(context | ad) for ad in ads] for ads, context in requests]

    publish(snapshots[:1])
    with Scorer.subscribe(config.topic("snapshots"), config.kafka) as scorer:

        def score_many(request: tuple[list[Event], Event]) -> list[float]:
            return scorer.score_many(*request)

        contenders = (
            (scorer.score, events),
            (score_many, requests),
            (lambda lines: list(map(peer.predict, lines)), texts),
            (lambda request: scorer.rank(*request, bids="price", slots=3), requests),
        )
        rounds = [[latencies_us(call, inputs, 2) for call, inputs in contenders] for _ in range(3)]
        one, many, theirs, rank = np.median(rounds, axis=0)
        yield f"one event: median {one[0]:.1f} µs, p99 {one[1]:.1f}", one[0] <= 25
        yield (
            f"100 candidates: median {many[0]:.0f} µs, p99 {many[1]:.0f}; ranked, {rank[0]:.0f}",
            many[0] <= 500,
        )
        yield (
            f"Vowpal Wabbit: {theirs[0]:.0f} µs, {theirs[0] / many[0]:.1f} times as long",
            theirs[0] >= 5 * many[0],
        )
        with ThreadPoolExecutor() as threads:
            threads.submit(publish, snapshots[1:])
            _, swapping = latencies_us(score_many, requests, SWAPS * SWAP_S)
        until(lambda: scorer.version == snapshots[-1].metadata.version)
    full_mb = len(snapshots[-1].data) / 1e6
    delta_mb = len(snapshots[-2].data) / 1e6
    yield (
        f"100 candidates, with 5 swaps a second (full {full_mb:.1f} MB, delta {delta_mb:.1f} MB): "
        f"p99 {swapping:.0f} µs, {swapping / many[1]:.2f} times that at rest",
        swapping <= 3 * many[1],
    )


if __name__ == "__main__":
    with open_rig() as opened:
        sys.exit(not report(checks(opened)))
