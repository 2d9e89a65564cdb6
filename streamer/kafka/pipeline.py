"""A pipeline's own topics on a real cluster."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property

from streamer.config import Config
from streamer.config.schema import OwnTopic
from streamer.kafka.cluster import Cluster, Topic
from streamer.kafka.ports import Extent, Fetched, Record
from streamer.kafka.reader import LogReader
from streamer.kafka.topics import create_own_topic, delete_topic, plan_of
from streamer.kafka.transactions import KafkaWriter

#: The control topic is polled at every turn and is mostly quiet, so its fetches may wait longer.
_CONTROL_TUNING = {"fetch.wait.max.ms": 500}


class KafkaPipeline:
    def __init__(self, config: Config, cluster: Cluster) -> None:
        self._config = config
        self._cluster = cluster

    def open(self, kind: OwnTopic) -> "KafkaLog":
        tuning = _CONTROL_TUNING if kind == "control" else {}
        return KafkaLog(self._config, self._cluster, self._config.topic(kind), tuning)

    def open_challenger(self, model: str, create: bool = False) -> "KafkaLog | None":
        name = self._config.challenger_topic(model)
        if create:
            create_own_topic(self._cluster, self._config, name, plan_of(self._config, "snapshots"))
        elif not self._cluster.exists(name):
            return None
        return KafkaLog(self._config, self._cluster, name, {})

    def delete_challenger(self, model: str) -> None:
        delete_topic(self._cluster, self._config.challenger_topic(model))

    def writer(self, transactional_id: str) -> KafkaWriter:
        # Snapshots are compressed already, and the rows of a checkpoint hardly shrink.
        return KafkaWriter(self._cluster.properties, transactional_id, compress=False)


class KafkaLog(AbstractContextManager["KafkaLog"]):
    def __init__(self, config: Config, cluster: Cluster, name: str, tuning: Mapping[str, object]) -> None:
        self.name = name
        self._cluster = cluster
        self._group = config.learn_group
        self._tuning = tuning

    def __exit__(self, *_: object) -> None:
        if "_reader" in vars(self):
            self._reader.close()

    def extent(self, known_end_offset: int = 0) -> Extent:
        topic = self._topic()
        first_offset = self._cluster.first_offsets(topic)[0]
        end_offset = self._cluster.end_offsets(topic, at_least={0: known_end_offset})[0]
        return Extent(topic.id, first_offset, end_offset)

    def committed_end_offset(self) -> int:
        return self._cluster.committed_end_offsets(self._topic())[0]

    def offset_at(self, arrival_ms: int) -> int:
        return self._cluster.offsets_at(self._topic(), arrival_ms)[0]

    def read(self, offset: int, count: int, timeout_s: float) -> Fetched:
        return self._reader.read(offset, count, timeout_s)

    def scan(self, start_offset: int, end_offset: int) -> Iterator[Record]:
        return self._reader.scan(start_offset, end_offset)

    def delete_before(self, offset: int) -> None:
        self._cluster.delete_before(self._topic(), offset)

    def _topic(self) -> Topic:
        return self._cluster.topic(self.name)

    @cached_property
    def _reader(self) -> LogReader:
        cluster = self._cluster
        return LogReader(cluster.properties, self.name, self._group, self._tuning, cluster.patience_s)
