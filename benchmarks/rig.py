"""A broker, pipelines on it, and processes whose cost is measured."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil

from benchmarks.traffic import FEATURES, Traffic
from streamer.admin.examples import read_blocks
from streamer.broker.cluster import LocalCluster
from streamer.compiled.kernels import U8
from streamer.config import Config, load_config
from streamer.kafka import topics
from streamer.kafka.cluster import Cluster

STREAMER = [sys.executable, "-m", "streamer"]

#: Each check's description, and whether it was met.
Checks = Iterator[tuple[str, bool]]

_Value = TypeVar("_Value")


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    memory_mb: float


class Faults(NamedTuple):
    """How an examples topic differs from the traffic."""

    lost: int
    doubled: int
    wrong_labels: int


class Rig:
    def __init__(self, broker: LocalCluster, folder: Path) -> None:
        self.broker, self.folder = broker, folder
        self.cluster = Cluster.connect({"bootstrap.servers": broker.address, "error_cb": str})

    def configure(self, source: str, **tables: Any) -> Config:
        """A new pipeline that reads the topics `source` and `source`-clicks. `tables` add to the defaults."""
        settings: dict[str, Any] = {
            "kafka": {"bootstrap.servers": self.broker.address},
            "impressions": {"topic": source},
            "clicks": {"topic": f"{source}-clicks"},
            "features": FEATURES,
        }
        for key, table in tables.items():
            settings[key] = {**settings.get(key, {}), **table}
        path = self.folder / f"p{uuid.uuid4().hex[:8]}" / "streamer.toml"
        path.parent.mkdir()
        path.write_text(to_toml({"name": path.parent.name, **settings}), encoding="utf-8")
        return load_config(path)

    def create_topics(self, config: Config, partitions: int = 4, **settings: object) -> None:
        dotted = {key.replace("_", "."): value for key, value in settings.items()}
        topics.create_topic(self.cluster, config.impressions.topic, partitions, dotted)
        topics.create_topic(self.cluster, config.clicks.topic, partitions)

    def delete_topics(self, prefix: str) -> None:
        names = [
            name for name in self.cluster.admin.list_topics(timeout=10).topics if name.startswith(prefix)
        ]
        for deletion in self.cluster.admin.delete_topics(names).values() if names else ():
            deletion.result()

    def topic_mb(self, name: str) -> float:
        partitions = (self.broker.folder / "data").glob(f"{name}-[0-9]*")
        return sum(folder_mb(folder, "*.log") for folder in partitions)


@contextmanager
def open_rig(settings: Mapping[str, object] = {}, nodes: int = 1) -> Iterator[Rig]:
    """`settings` are the brokers'."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamer-rig-")))
        broker = LocalCluster(
            folder / "kafka", nodes=nodes, settings={"log.segment.delete.delay.ms": 1000, **settings}
        )
        stack.callback(broker.stop, abruptly=True)
        with subprocess.Popen([*STREAMER, "compile"]):
            broker.start()
        yield Rig(broker, folder)


def to_toml(settings: Mapping[str, Any]) -> str:
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items() if not isinstance(value, dict)]
    for name, table in settings.items():
        if isinstance(table, dict):
            lines.append(f"[{name}]")
            lines += (f"{json.dumps(k)} = {json.dumps(v, ensure_ascii=False)}" for k, v in table.items())
    return "\n".join(lines) + "\n"


def until(condition: Callable[[], _Value], timeout_s: float = 60) -> _Value:
    """The first true value of `condition()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            raise TimeoutError("the condition never held")
        time.sleep(0.1)
    return value


@contextmanager
def running(config: Config, *arguments: str, streamer: list[str] = STREAMER) -> Iterator[psutil.Popen]:
    """A `streamer` command in the background, until the block ends."""
    with (config.state_dir.parent / "log").open("a") as log:
        process = psutil.Popen([*streamer, *arguments], cwd=config.state_dir.parent, stderr=log)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def measure(command: list[str], folder: Path | None = None, into: Path | None = None) -> tuple[Cost, str]:
    """Run a command to its exit. Returns its cost and what it printed, unless that goes `into` a file."""
    with (
        into.open("w") if into else tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as log,
    ):
        began_s, memory = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=log)
        # The peak that `wait4` reports would include this process's, from before the exec.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            memory = max(memory, process.memory_info().rss)
            time.sleep(0.02)
        cost = Cost(time.perf_counter() - began_s, ended[2].ru_utime + ended[2].ru_stime, memory / 1e6)
        output.seek(0), log.seek(0)
        if ended[1]:
            raise RuntimeError(f"{command} failed: {log.read()[-3000:]}")
        return cost, "" if into else output.read()


def folder_mb(folder: Path, pattern: str = "*") -> float:
    total = 0
    for path in folder.rglob(pattern):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total / 1e6


def find_faults(config: Config, traffic: Traffic, labels: U8) -> Faults:
    copies, wrong = np.zeros(len(labels), np.int64), 0
    for block in read_blocks(config):
        numbers = traffic.numbers(block.examples.time_ms)
        np.add.at(copies, numbers, 1)
        wrong += np.count_nonzero(labels[numbers] != block.examples.labels)
    return Faults(int(np.count_nonzero(copies == 0)), int((copies - 1).clip(0).sum()), int(wrong))


def require(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(f"a wrong result: {what}")


def report(checks: Checks) -> bool:
    """Print each check as it comes. Returns whether all were met."""
    missed = False
    for text, met in checks:
        print("met   " if met else "MISSED", text, flush=True)
        missed |= not met
    return not missed
