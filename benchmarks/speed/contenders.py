"""Each contender works through one backlog. Its output is checked before its time counts."""

import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jgo
import numpy as np

from benchmarks.rig import STREAMER, Cost, Rig, find_faults, folder_mb, measure, require
from benchmarks.traffic import FEATURES, Traffic, load
from streamer.admin.status import read_status
from streamer.broker.runtime import KAFKA_VERSION, java_command
from streamer.clock import now_ms
from streamer.config import Config, Duration
from streamer.kafka import topics
from streamer.kafka.reader import Reader, value_of

_HERE = Path(__file__).parent
_QUIX = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python", sys.executable]
_QUIX += ["--with=quixstreams==3.28.1", "--with=river==0.27.*", "--with=msgpack", "python"]


class Run(NamedTuple):
    per_second: float
    #: For each impression.
    cpu_us: float
    memory_mb: float
    disk_mb: float = 0

    @classmethod
    def of(cls, count: int, cost: Cost, per_second: float | None = None, disk_mb: float = 0) -> "Run":
        return cls(per_second or count / cost.wall_s, cost.cpu_s / count * 1e6, cost.memory_mb, disk_mb)


class Backlog:
    """Two topics that hold a whole stream of traffic."""

    def __init__(self, rig: Rig, name: str, count: int, partitions: int = 4, format: str = "msgpack") -> None:
        self._rig, self._name, self._count, self._partitions = rig, name, count, partitions
        self._formats = {"impressions": {"format": format}, "clicks": {"format": format}}
        self._traffic = Traffic(count, now_ms() - count - 600_000)
        config = rig.configure(name, **self._formats)
        rig.create_topics(config, partitions)
        self._labels = load(config, self._traffic, stamped=True)

    def bare(self) -> Run:
        arguments = self._rig.broker.address, self._name, self._partitions, self._count
        cost, output = measure([sys.executable, str(_HERE / "bare.py"), *map(str, arguments)])
        require(int(output) == self._count, "the bare loop's count")
        return Run.of(self._count, cost)

    def service(self, *options: str, **tables: Mapping[str, Any]) -> Run:
        """From the command's start to its exit."""
        config = self._rig.configure(self._name, **self._formats, **tables)
        cost, _ = measure([*STREAMER, "run", "--drain", *options], config.state_dir.parent)
        require(not any(find_faults(config, self._traffic, self._labels)), "Streamer's examples")
        if not options:
            status = read_status(config)
            require((status["examples"], status["clicks"]) == (self._count, self._labels.sum()), "the counts")
            require(status["version"] and status["models"]["blend"]["ne"] < 1, "the published model")
        self._rig.delete_topics(config.name)
        return Run.of(self._count, cost)

    def joiner(self, window: str) -> Run:
        return self.service("--role", "join", join={"window": window})

    def quix_and_river(self) -> Run:
        """Its rate leaves its start out."""
        count = self._count * 9 // 10
        arguments = self._rig.broker.address, self._name, str(count), json.dumps(FEATURES)
        with tempfile.TemporaryDirectory(dir=self._rig.folder) as folder:
            cost, output = measure([*_QUIX, str(_HERE / "quix_river.py"), *arguments], Path(folder))
            disk_mb = folder_mb(Path(folder))
        result = json.loads(output.splitlines()[-1])
        require(self._labels[result["clicked"]].all(), "Quix's positives")
        require(len(result["clicked"]) > self._labels.sum() / 2, "the number of Quix's positives")
        self._rig.delete_topics("changelog__quix")
        return Run.of(count, cost, result["rate"], disk_mb)

    def kafka_streams(self, window: str) -> Run:
        """Its rate leaves its warm-up out. It emits no negatives for the last window, which saves it work."""
        config, window_ms = self._rig.configure(self._name), int(Duration.parse(window))
        topics.create_topic(self._rig.cluster, config.topic("examples"), self._partitions)
        artifacts = f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}+org.slf4j:slf4j-nop:1.7.36"
        jars = ":".join(map(str, jgo.build(artifacts, cache_dir=self._rig.folder / "jars").all_jars))
        arguments = self._name, config.topic("examples"), window_ms, self._count, config.state_dir
        java = [java_command()[0], "-Xmx1g", "-cp", jars, str(_HERE / "LeftJoin.java")]
        cost, output = measure([*java, self._rig.broker.address, *map(str, arguments)])
        numbers, labels = self._joined(config)
        require((self._labels[numbers] == labels).all(), "Kafka Streams' labels")
        require(labels.sum() > 0.95 * self._labels.sum(), "the number of Kafka Streams' positives")
        require(len(numbers) > 0.9 * (self._count - window_ms - 180_000), "Kafka Streams' negatives")
        self._rig.delete_topics(config.name)
        return Run.of(self._count, cost, float(output), folder_mb(config.state_dir))

    def _joined(self, config: Config) -> Any:
        """The number and label of each example that Kafka Streams wrote."""
        unread = set(range(self._partitions))
        examples = []
        with Reader(config.kafka, config.topic("examples"), "check") as reader:
            reader.read_from(dict.fromkeys(unread, 0))
            while unread:
                messages, ends = reader.read(10_000, 1)
                examples += [(int(message.key() or b""), value_of(message)[-1]) for message in messages]
                unread -= ends.keys()
        return np.transpose(examples)
