"""The ports of the join loop and of the first look, on a real cluster."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

from confluent_kafka import KafkaException

from streamer.clock import now_ms
from streamer.config import Config, Source
from streamer.formats.control import Live
from streamer.formats.topic_ids import same_topic
from streamer.ingest.sampling import Sampler
from streamer.ingest.source import EventSource
from streamer.join.feeds import EndOffsets, FeedBatch, TopicExtent, TopicFeed, TopicReplaced
from streamer.kafka.cluster import Cluster, Topic
from streamer.kafka.column_reader import ColumnReader
from streamer.kafka.control import Control
from streamer.kafka.membership import Membership
from streamer.kafka.pipeline import KafkaPipeline
from streamer.kafka.ports import Commit, Lease, Outgoing
from streamer.kafka.transactions import KafkaWriter
from streamer.prepare.keys import Items
from streamer.service.read_ahead import ReadAhead
from streamer.threads import in_thread

#: Every partition must have records waiting before any may leave, so they share one fetch of this size.
_FETCH_BYTES = 4 << 20
FEED_TUNING = {
    # A turn of the loop costs much the same for one record as for hundreds. So in live traffic the broker
    # holds a fetch back until it has this much, or for the fetch's usual wait. One partition can fill it.
    "fetch.min.bytes": 32 << 10,
    "queued.max.messages.kbytes": 16 << 10,
    "queued.min.messages": 30_000,
}
#: A sampler remembers all that it has read, and knows of no new partition, so it is replaced after this long.
_SAMPLER_S = 30.0
_Answer = TypeVar("_Answer")


class KafkaFeed:
    def __init__(self, config: Config, source: Source, cluster: Cluster) -> None:
        self._cluster = cluster
        self._topic = cluster.topic(source.topic)
        self._source = EventSource(config, source)
        partition_bytes = min(max(_FETCH_BYTES // len(self._topic.partitions), 64 << 10), 1 << 20)
        tuning = FEED_TUNING | {"max.partition.fetch.bytes": partition_bytes}
        self._reader = ColumnReader(
            cluster.properties, source.topic, config.join_group, tuning, self._source.parts
        )
        self._next_offsets: dict[int, int] = {}
        self.pause_only = self._reader.pause_only
        self.close = self._reader.close

    def extent(self) -> TopicExtent:
        topic = self._cluster.topic(self._topic.name)
        if not same_topic(topic.id, self._topic.id):
            self._reader.reconnect({})
        self._topic = topic
        return TopicExtent(
            topic.id, self._cluster.first_offsets(topic), partial(self._cluster.offsets_at, topic)
        )

    def read_from(self, offsets: Mapping[int, int]) -> None:
        self._next_offsets = dict(offsets)
        self._reader.read_from(offsets)

    def also_read(self, partition: int, offset: int) -> None:
        self._next_offsets[partition] = offset
        self._reader.also_read(partition, offset)

    def fetch(self, count: int, timeout_s: float) -> FeedBatch:
        columns, ends = self._reader.read_columns(count, timeout_s)
        fetched_ms = now_ms()
        records = [(partition, self._source.records(each, fetched_ms)) for partition, each in columns.items()]
        # It is replaced and not changed, since `end_offsets` may be using it in another thread.
        self._next_offsets = self._next_offsets | {
            partition: int(batch.offsets[-1]) + 1 for partition, batch in records
        }
        if self._reader.is_silent:
            self._reader.reconnect(self._next_offsets)
        return FeedBatch(records, ends)

    def end_offsets(self) -> dict[int, int]:
        topic: Topic = self._cluster.topic(self._topic.name)
        if not same_topic(topic.id, self._topic.id):
            raise TopicReplaced(topic.name)
        # An end before what has been read is a stale leader's, and would pass unread clicks off as read.
        return self._cluster.end_offsets(topic, at_least=self._next_offsets)


class KafkaUserTopics:
    def __init__(self, config: Config, cluster: Cluster) -> None:
        with ExitStack() as clients:
            self._impressions = clients.enter_context(closing(KafkaFeed(config, config.impressions, cluster)))
            self.impressions: TopicFeed = self._impressions
            self.clicks = clients.enter_context(closing(KafkaFeed(config, config.clicks, cluster)))
            self._clients = clients.pop_all()

    def close(self) -> None:
        self._clients.close()

    def end_offsets(self) -> EndOffsets:
        return EndOffsets(now_ms(), self._impressions.end_offsets(), self.clicks.end_offsets())


class _ImpressionSampler:
    """One step may ask for dozens of counts. They share a client, and what it has read."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        self._config = config
        self._cluster = cluster
        self._sampler: Sampler | None = None
        self._made_s = 0.0
        self._is_current = False

    def ask(self, question: Callable[[Sampler], _Answer]) -> _Answer:
        try:
            return question(self._current_sampler())
        except KafkaException:
            self.close()
            raise

    def note_growth(self) -> None:
        """The joiner knows of newer records now, so the next count must look that far too."""
        self._is_current = False
        if time.monotonic() - self._made_s > _SAMPLER_S:
            self.close()

    def close(self) -> None:
        if self._sampler:
            self._sampler.__exit__()
        self._sampler = None

    def _current_sampler(self) -> Sampler:
        if self._sampler is None:
            self._sampler = Sampler(self._config, self._config.impressions, self._cluster, by_arrival=True)
            self._made_s = time.monotonic()
        elif not self._is_current:
            self._sampler.extent = self._sampler.current_extent()
        self._is_current = True
        return self._sampler


class KafkaJoinTopics(KafkaUserTopics):
    def __init__(self, config: Config, cluster: Cluster) -> None:
        super().__init__(config, cluster)
        self._config = config
        self._cluster = cluster
        self._writer: KafkaWriter | None = None
        self._control: Control | None = None
        with self._clients as clients:
            self.impressions = clients.enter_context(
                closing(ReadAhead(self._impressions, config.impressions))
            )
            membership = Membership(cluster.properties, config.join_group, config.impressions.topic)
            self._membership = clients.enter_context(closing(membership))
            self._sampler = clients.enter_context(closing(_ImpressionSampler(config, cluster)))
            self._clients = clients.pop_all()

    def lease(self, timeout_s: float) -> Lease | None:
        return self._membership.poll(timeout_s)

    def take_over(self, lease: Lease) -> None:
        self._sampler.close()  # The topic may have been created again.
        self._writer = None
        # Named after a partition, a successor usually ends a crashed joiner's transaction at once.
        transactional_id = f"{self._config.join_group}.{min(lease.partitions)}"
        self._writer = KafkaWriter(self._cluster.properties, transactional_id)

    def committed(self) -> dict[int, Commit]:
        topic = self._cluster.topic(self._config.impressions.topic)
        return {
            number: Commit(topic.name, number, found.offset, found.metadata or "")
            for number, found in self._membership.committed(topic.partitions).items()
        }

    def commit(self, messages: Sequence[Outgoing], lease: Lease, commits: Sequence[Commit]) -> Future[None]:
        assert self._writer is not None
        return in_thread("commit", partial(self._writer.commit, messages, lease, commits))

    def end_offsets(self) -> EndOffsets:
        self._sampler.note_growth()
        return super().end_offsets()

    def count_impressions(self, start_ms: int, end_ms: int) -> int:
        return self._sampler.ask(lambda sampler: sampler.count_between(start_ms, end_ms))

    def sample_impressions(self, start_ms: int, end_ms: int, count: int, partition: int | None) -> Items:
        return self._sampler.ask(lambda sampler: sampler.sample_between(start_ms, end_ms, count, partition))

    def resumes(self) -> int:
        if self._control is None:
            if not self._cluster.exists(self._config.topic("control")):
                return 0
            log = KafkaPipeline(self._config, self._cluster).open("control")
            self._control = Control(self._clients.enter_context(log))
        self._control.sync(behind_open_transactions=False)
        live = self._control.get(Live)
        return live.resumes if live else 0
