"""Runs the writer of the tables and the history, in whichever joining process has the lookups topic's lease.

All its state is in that topic, so a successor needs no disk. An update counts only once its last chunk is
there, and has the offsets that it has read up to, so no event is counted twice.
"""

import random
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from confluent_kafka import KafkaException

from streamer.config import Config
from streamer.formats.lookups import Update, WriterState
from streamer.formats.topic_ids import same_topic
from streamer.join.feeds import TopicReplaced
from streamer.kafka.errors import describe
from streamer.kafka.lookups import LogReplaced, read_replica, start_offset
from streamer.kafka.ports import Commit, Lease, Log, Outgoing, Pipeline, Writer
from streamer.kafka.transactions import in_transactions
from streamer.logs import get_logger
from streamer.lookups.replica import NO_LOOKUPS
from streamer.service.join_ports import LookupTopics
from streamer.service.lookups_writer import LookupsWriter

_WAIT_S = 0.3
_TRIM_MS = 60_000

log = get_logger(__name__)


@dataclass
class _Leadership:
    lease: Lease
    topics: LookupTopics
    writer: LookupsWriter
    transactions: Writer
    topic_id: str
    #: No later update lies before this.
    end_offset: int


class LookupsLoop:
    """After a KafkaException from `turn`, simply turn again: whatever failed has dropped itself.

    It is `finished` once `joined` is set, at the end of a drain.
    """

    def __init__(
        self,
        config: Config,
        pipeline: Pipeline,
        poll_lease: Callable[[float], Lease | None],
        open_topics: Callable[[], LookupTopics],
        clock: Callable[[], int],
        joined: threading.Event | None = None,
    ) -> None:
        self.finished = False
        self._joined = joined
        self._config = config
        self._pipeline = pipeline
        self._poll_lease = poll_lease
        self._open_topics = open_topics
        self._clock = clock
        self._leadership: _Leadership | None = None
        self._trim_due_ms = 0
        self._updates = 0

    def turn(self) -> None:
        self.finished = self._joined is not None and self._joined.is_set()
        is_busy = self._leadership is not None and not self._leadership.writer.may_rest
        lease = self._poll_lease(0 if is_busy else _WAIT_S)
        if self._leadership and self._leadership.lease is not lease:
            self.close()
        if lease is None or not lease.partitions:
            return
        try:
            self._leadership = self._leadership or self._take_over(lease)
            self._lead(self._leadership)
        except (TopicReplaced, LogReplaced):
            self.close()
        except KafkaException:
            self.close()
            raise

    def finish(self) -> None:
        """After a drain, scorers get the last rows and clicks. Otherwise a successor reads the rest again."""
        if self._leadership and self.finished:
            self._leadership.writer.hurry()
            self._publish(self._leadership)

    def close(self) -> None:
        if self._leadership:
            self._leadership.topics.close()
        self._leadership = None

    def _take_over(self, lease: Lease) -> _Leadership:
        transactions = self._pipeline.writer(self._config.topic("lookups"))
        with self._pipeline.open("lookups") as topic:
            extent = topic.extent()
            replica, last = read_replica(topic, meanwhile=lambda: self._poll_lease(0))
        stored = replica.lookups
        if last is None or not replica.is_whole:
            stored = NO_LOOKUPS
            last = Update(0, 0, [], WriterState(origin=random.getrandbits(63)))
        topics = self._open_topics()
        try:
            writer = LookupsWriter(self._config, topics, stored, last, self._clock())
        except BaseException:
            topics.close()
            raise
        log.info("writing the lookups", records=writer.state.records, tables=list(self._config.tables))
        return _Leadership(lease, topics, writer, transactions, extent.topic_id, extent.end_offset)

    def _lead(self, leadership: _Leadership) -> None:
        leadership.writer.fetch()
        if leadership.writer.is_due(self._clock()):
            self._publish(leadership)

    def _publish(self, leadership: _Leadership) -> None:
        position = Commit(self._config.topic("lookups"), 0, leadership.end_offset)
        has_written = False
        for messages in in_transactions(self._messages(leadership)):
            leadership.transactions.commit(messages, leadership.lease, [position])
            self._poll_lease(0)
            has_written = True
        if has_written:
            with self._pipeline.open("lookups") as topic:
                self._note_extent(leadership, topic)

    def _messages(self, leadership: _Leadership) -> Iterator[Outgoing]:
        for update in leadership.writer.updates(leadership.end_offset, self._clock()):
            self._updates += 1
            for chunk in update.encode(self._updates).chunks():
                yield Outgoing(self._config.topic("lookups"), chunk)

    def _note_extent(self, leadership: _Leadership, topic: Log) -> None:
        extent = topic.extent()
        if not same_topic(extent.topic_id, leadership.topic_id):
            raise LogReplaced
        leadership.end_offset = max(extent.end_offset, leadership.end_offset)
        if self._clock() >= self._trim_due_ms:
            self._trim_due_ms = self._clock() + _TRIM_MS
            try:
                self._trim(leadership, topic)
            except KafkaException as error:
                log.warning("could not trim old lookups, so the topic grows", cause=describe(error))

    def _trim(self, leadership: _Leadership, topic: Log) -> None:
        """Delete what neither a scorer nor any joiner can need."""
        join = self._config.join
        needed_ms = leadership.writer.stamp_ms - join.window - join.late
        positions = leadership.topics.joiners_positions()
        for number, end_offset in leadership.topics.end_offsets().impressions.items():
            position = positions.get(number)
            if position is None or position.next_offset < end_offset:
                needed_ms = min(needed_ms, position.floor_ms if position else 0)
        first_offset = topic.extent().first_offset
        end_offset = topic.committed_end_offset()
        offset = start_offset(topic.scan, first_offset, end_offset, needed_ms - 2 * join.grace)
        if offset > first_offset:
            topic.delete_before(offset)
