"""What 10 million records of history and a table of a million rows cost. The traffic is synthetic.

    python -m benchmarks.lookups

Two services read the same topics side by side, one with them and one without. Exits 1 if a target is missed.
"""

import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil

from benchmarks.live import flowing
from benchmarks.rig import Checks, Rig, open_rig, report, running, until
from benchmarks.serving import latencies_us, requests_of
from benchmarks.traffic import Traffic, fill_profiles, with_lookups
from streamer import Scorer
from streamer.admin.status import read_status
from streamer.clock import now_ms
from streamer.config import Config

ROWS = 1_000_000
#: Each has a new user, and so adds two records.
BACKLOG = 5_000_000
PER_SECOND = 10_000
#: Short enough for the backlog to be learned, and long enough for a first look.
JOIN = {"window": "2m"}
#: The first look starts after the backlog, and reads the lookups.
SETTLING_S = 40
MEASURED_S = 40


def cpu_s(services: list[psutil.Popen]) -> np.ndarray:
    return np.array([sum(service.cpu_times()[:2]) for service in services])


def has_caught_up(config: Config, traffic: Traffic) -> bool:
    time.sleep(2)
    behind_ms = config.join.window + config.join.grace + 2 * config.snapshots.every
    return bool(read_status(config)["examples"] > traffic.numbers(np.array(now_ms() - behind_ms)))


def service_checks(rig: Rig, configs: list[Config]) -> Checks:
    start_ms = now_ms() - BACKLOG * 1000 // PER_SECOND
    traffic = Traffic(10 * BACKLOG, start_ms, PER_SECOND, delay_ms=60_000, ever_new=True)
    with ExitStack() as stack:
        stack.enter_context(flowing(configs[0], traffic))
        services = [stack.enter_context(running(config, "run")) for config in configs]
        until(lambda: all(has_caught_up(config, traffic) for config in configs), 900)
        plain, rich = cpu_s(services)
        yield f"service on a backlog: {rich:.0f} s of CPU against {plain:.0f}", rich <= 1.5 * plain
        time.sleep(SETTLING_S)
        settled_s = cpu_s(services)
        time.sleep(MEASURED_S)
        plain, rich = (cpu_s(services) - settled_s) / MEASURED_S
        memory_mb = [service.memory_info().rss / 1e6 for service in services]
        yield (
            f"service at {PER_SECOND:,} a second: {rich:.0%} of a core against {plain:.0%}; "
            f"{memory_mb[1]:.0f} MB against {memory_mb[0]:.0f}",
            rich <= 1.5 * plain,
        )
    records = read_status(configs[1])["lookups"]["history"]["records"]
    print(f"{records:,} records; the topic has {rig.topic_mb(configs[1].topic('lookups')):.0f} MB")


def scorer_checks(configs: list[Config]) -> Checks:
    events = next(Traffic(20_000, 0).stretches()).fields.to_pylist()
    requests = requests_of(events)
    with ExitStack() as stack:
        scorers = []
        for config in configs:
            began_s = time.perf_counter()
            scorers.append(stack.enter_context(Scorer.subscribe(config.topic("snapshots"), config.kafka)))
        yield f"a new scorer is ready after {(ready_s := time.perf_counter() - began_s):.1f} s", ready_s <= 10
        contenders = {
            "one event": ([scorer.score for scorer in scorers], events),
            "100 candidates": ([lambda r, s=scorer: s.score_many(*r) for scorer in scorers], requests),
        }
        for name, (calls, inputs) in contenders.items():
            rounds = [[latencies_us(call, inputs, 1)[0] for call in calls] for _ in range(3)]
            plain, rich = np.median(rounds, axis=0)
            yield f"{name}: {rich:.1f} µs against {plain:.1f}", rich <= 2 * plain


def checks(rig: Rig) -> Checks:
    configs = [rig.configure("ads", join=JOIN), rig.configure("ads", join=JOIN, **with_lookups("profiles"))]
    rig.create_topics(configs[0])
    fill_profiles(configs[1], ROWS)
    yield from service_checks(rig, configs)
    yield from scorer_checks(configs)


if __name__ == "__main__":
    with open_rig() as opened:
        sys.exit(not report(checks(opened)))
