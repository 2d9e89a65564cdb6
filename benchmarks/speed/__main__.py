"""Streamer against the Kafka client's own limit, and against what people use today, on synthetic traffic.

    python -m benchmarks.speed

Contenders take turns, and each figure is the median of the rounds. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import live
from benchmarks.rig import Checks, Rig, open_rig, report
from benchmarks.speed.contenders import Backlog, Run
from benchmarks.speed.learners import Learners
from benchmarks.speed.replay import Replays


def take_turns(rounds: int, contenders: dict[str, Callable[[], Run]]) -> list[Run]:
    runs = [[contend() for contend in contenders.values()] for _ in range(rounds)]
    medians = [Run(*row) for row in np.median(runs, axis=0)]
    for name, run, rates in zip(contenders, medians, np.array(runs)[:, :, 0].T, strict=True):
        print(
            f"  {name:34}{run.per_second:>10,.0f} a second ({rates.min():,.0f} to {rates.max():,.0f})"
            f"{run.cpu_us:8.2f} CPU µs each{run.memory_mb:6.0f} MB memory{run.disk_mb:6.0f} MB disk"
        )
    return medians


def faster(what: str, ours: Run, theirs: Run, least: float) -> tuple[str, bool]:
    ratio = ours.per_second / theirs.per_second
    return f"{what}: {ratio:.2f} times the rate; the target is {least:g}", ratio >= least


def service(rig: Rig, count: int, rounds: int) -> Checks:
    backlog = Backlog(rig, "events", count)
    bare, ours, json, wide, quix = take_turns(
        rounds,
        {
            "bare consume()": backlog.bare,
            "service": backlog.service,
            "service on JSON": Backlog(rig, "events-json", count, format="json").service,
            "service on 64 partitions": Backlog(rig, "events-wide", count, partitions=64).service,
            "Quix Streams and River": Backlog(rig, "events-few", count // 50).quix_and_river,
        },
    )
    yield faster("service against bare consume()", ours, bare, 0.45)
    yield faster("service against Quix Streams and River", ours, quix, 20)
    yield faster("JSON against msgpack", json, ours, 0.6)
    yield faster("64 partitions against 4", wide, ours, 0.75)
    rig.delete_topics("events")


def scale(rig: Rig, count: int, rounds: int) -> Checks:
    short, long = Backlog(rig, "events-short", count * 4 // 10), Backlog(rig, "events-long", count * 4)
    few, many, bare = take_turns(
        rounds,
        {
            f"service on {count * 4 // 10:,}": short.service,
            f"service on {count * 4:,}": long.service,
            f"bare consume() of {count * 4:,}": long.bare,
        },
    )
    yield faster("ten times the events", many, few, 0.9)
    yield f"and {(more := many.memory_mb / few.memory_mb):.2f} times the memory", more < 1.5
    yield faster("service against bare consume(), on the longer backlog", many, bare, 0.45)
    rig.delete_topics("events")


def joiner(rig: Rig, count: int, rounds: int) -> Checks:
    backlog = Backlog(rig, "events", count)
    short, ours, streams = take_turns(
        rounds,
        {
            "joiner, 6-minute window": partial(backlog.joiner, "6m"),
            "joiner, 1-hour window": partial(backlog.joiner, "1h"),
            "Kafka Streams, 1-hour window": partial(backlog.kafka_streams, "1h"),
        },
    )
    yield faster("joiner against Kafka Streams", ours, streams, 3)
    share = ours.memory_mb / (streams.memory_mb + streams.disk_mb)
    yield f"joiner's memory over Kafka Streams' memory and disk: {share:.2f}", share <= 0.1
    more_mb = ours.memory_mb - short.memory_mb
    yield f"ten times the window: {more_mb:+.0f} MB", more_mb < 0.1 * short.memory_mb
    rig.delete_topics("events")


def learner(rig: Rig, count: int, rounds: int) -> Checks:
    learners = Learners(rig.folder, count)
    peer, pairs, alone, ours = take_turns(
        rounds,
        {
            "Vowpal Wabbit, from its cache": learners.vowpal_wabbit,
            "the same with -q ::": learners.vowpal_wabbit_with_pairs,
            "FTRL alone": learners.ftrl_alone,
            "learner with all defaults": learners.streamer,
        },
    )
    yield faster("FTRL alone against Vowpal Wabbit", alone, peer, 4)
    yield faster("all defaults against Vowpal Wabbit", ours, peer, 1.25)
    yield faster("all defaults against Vowpal Wabbit with all pairs", ours, pairs, 4)
    share = learners.storing_share(rig)
    yield f"checkpoints and snapshots at 24 bits: {share:.1%} of the learner's time", share < 0.15


def replay(rig: Rig, count: int, rounds: int) -> Checks:
    replays = Replays(rig, count // 8)
    bare, ours = take_turns(rounds, {"bare produce()": replays.bare, "replay": replays.replay})
    yield faster("replay against bare produce()", ours, bare, 0.6)


def steady(rig: Rig, count: int, rounds: int) -> Checks:
    yield from live.bytes_fetched(rig)


def main() -> int:
    parts = {part.__name__: part for part in (service, scale, joiner, learner, replay, steady)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--impressions", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    with open_rig() as rig:
        runs = (parts[name](rig, options.impressions, options.rounds) for name in options.only or parts)
        return int(not report(check for checks in runs for check in checks))


if __name__ == "__main__":
    sys.exit(main())
