"""The service on live synthetic traffic: freshness, bytes fetched, idling, start times and recovery.

    python -m benchmarks.live

Exits 1 if a target is missed.
"""

import json
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median

import numpy as np
from msgspec.structs import replace

from benchmarks.rig import STREAMER, Checks, Rig, measure, open_rig, report, running, until
from benchmarks.traffic import Sender, Traffic
from streamer import Scorer
from streamer.admin.status import read_status
from streamer.clock import now_ms
from streamer.config import Config
from streamer.run import Service

#: The window is short, so that a run can be. It does not change what happens once an example is ripe.
LIVE = {"join": {"window": "10s", "grace": "2s"}, "snapshots": {"every": "1s"}}
PER_SECOND = 50_000
SECONDS = 50


@contextmanager
def flowing(config: Config, per_second: int, seconds: int) -> Iterator[Traffic]:
    """Events go out as their time comes, until the block ends."""
    traffic, stopping = Traffic(per_second * seconds, now_ms(), per_second, delay_ms=8000), threading.Event()

    def send() -> None:
        sender = Sender(config)
        for stretch in traffic.stretches(per_second // 20):
            if stopping.wait((stretch.time_ms[-1] - now_ms()) / 1000):
                break
            sender.send(stretch)
        sender.flush()

    with ThreadPoolExecutor() as threads:
        sent = threads.submit(send)
        try:
            yield traffic
        finally:
            stopping.set()
            sent.result()


def freshness(rig: Rig) -> Checks:
    config = rig.configure("fresh", **LIVE)
    rig.create_topics(config)
    with running(config, "run") as service:
        time.sleep(5)
        with (
            Scorer.follow(config.topic("snapshots"), config.kafka) as scorer,
            flowing(config, PER_SECOND, SECONDS + 1) as traffic,
        ):
            reached_ms: list[int] = []
            while now_ms() < traffic.start_ms + SECONDS * 1000:
                if scorer.ready:
                    reached_ms += [now_ms()] * (scorer.model.metadata.examples - len(reached_ms))
                time.sleep(0.005)
        ripe_ms = traffic.time_ms(np.arange(len(reached_ms))) + config.join.window + config.join.grace
        typical, p99 = np.quantile(np.array(reached_ms) - ripe_ms, [0.5, 0.99]) / 1000
        yield (
            f"ripe to scorer at {PER_SECOND:,} a second: median {typical:.2f} s, p99 {p99:.2f} s, "
            f"of {len(reached_ms):,} examples",
            p99 <= 2 and len(reached_ms) > PER_SECOND * (SECONDS - 16),
        )
        until(lambda: not read_status(config)["join"]["waiting"])
        time.sleep(3)
        service.cpu_percent()
        time.sleep(20)
        yield f"idle: {(idle := service.cpu_percent()):.1f}% of a core", idle < 2
        began_s = time.perf_counter()
        service.terminate()
        clean = service.wait() == 0
        yield f"SIGTERM to exit: {(stop_s := time.perf_counter() - began_s):.1f} s", clean and stop_s < 5
    yield from starts(config)


def starts(config: Config) -> Checks:
    folder = config.state_dir.parent
    (folder / "event.json").write_text("{}")
    for command in ("--help", "status", "score event.json", "models list", "models inspect", "rejects"):
        wall_s = median(measure([*STREAMER, *command.split()], folder)[0].wall_s for _ in range(3))
        yield f"streamer {command}: {wall_s:.2f} s", wall_s < (0.5 if command == "--help" else 3)
    (folder / "log").unlink()
    with running(config, "run") as service:
        until(lambda: all(word in (folder / "log").read_text() for word in ('"joining"', '"learning"')))
        wall_s = time.time() - service.create_time()
        yield f"streamer run, until both roles work: {wall_s:.2f} s", wall_s < 3


def bytes_fetched(rig: Rig) -> Checks:
    config, received = rig.configure("fetched", **LIVE), {}
    rig.create_topics(config)

    def note(text: str) -> None:
        statistics = json.loads(text)
        partitions = statistics["topics"].get(config.impressions.topic, {}).get("partitions", {})
        if any(partition["rxmsgs"] for partition in partitions.values()):
            received[statistics["name"]] = statistics["rx_bytes"]

    service = Service(
        replace(config, kafka={**config.kafka, "statistics.interval.ms": 500, "stats_cb": note})
    )
    with ThreadPoolExecutor() as threads:
        threads.submit(service.run)
        try:
            with flowing(config, PER_SECOND, 30):
                time.sleep(31)
            until(lambda: read_status(config)["examples"] == PER_SECOND * 30)
        finally:
            service.stop()
    ratio = sum(received.values()) / 1e6 / rig.topic_mb(config.impressions.topic)
    yield f"bytes fetched over bytes in the impression topic: {ratio:.2f}", 0.95 < ratio <= 1.3


def recovery(rig: Rig) -> Checks:
    """With the default timeouts. A second process of the role is there to take over, or one starts anew."""
    config = rig.configure("recovery", **LIVE)
    rig.create_topics(config)
    spare = replace(config, state_dir=config.state_dir.parent / "spare" / "state")
    spare.state_dir.parent.mkdir()
    (spare.state_dir.parent / "streamer.toml").symlink_to(config.state_dir.parent / "streamer.toml")
    with Scorer.follow(config.topic("snapshots"), config.kafka) as scorer, flowing(config, 5000, 600):

        def seconds_to_resume() -> float:
            """Until a scorer has caught up. A survivor's own partitions could pass for that at first."""
            began_s, behind_ms = time.time(), config.join.window + config.join.grace + 2500
            time.sleep(8)
            until(lambda: scorer.model.metadata.examples > (now_ms() - started_ms - behind_ms) * 5)
            return time.time() - began_s

        started_ms = now_ms()
        with running(config, "run"):
            until(lambda: scorer.ready)
        with running(config, "run"):
            yield f"kill -9 and restart: caught up after {(s := seconds_to_resume()):.1f} s", s <= 20
            with running(spare, "run"):
                time.sleep(10)
            yield f"kill -9 of one of two: caught up after {(s := seconds_to_resume()):.1f} s", s <= 20


if __name__ == "__main__":
    with open_rig() as opened:
        wanted = [
            part for part in (freshness, bytes_fetched, recovery) if sys.argv[1:] in ([], [part.__name__])
        ]
        sys.exit(not report(check for part in wanted for check in part(opened)))
