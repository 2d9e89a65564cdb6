"""Reads chosen partitions from chosen offsets, outside any group."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import filterfalse
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamer.kafka import clients
from streamer.kafka.clients import REQUEST_TIMEOUT_S, Properties
from streamer.kafka.errors import no_answer, why_unreachable
from streamer.kafka.ports import Fetched, Record

#: For topics whose messages are large.
_BLOCK_TUNING = {"max.partition.fetch.bytes": 8 << 20, "queued.max.messages.kbytes": 32 << 10}
#: After a topic is created again, a client may keep its old leader epoch and fetch nothing, without an error.
#: That looks like a quiet topic, so a client that has brought nothing for this long is replaced.
_SILENCE_S = 60.0
_LOOK_UP_S = 0.5
NO_TOPIC = "the topic does not exist"


class Notice(NamedTuple):
    """What the client puts among the records: the end of a partition, or an error."""

    error: KafkaError
    partition: int
    offset: int


class Reader(AbstractContextManager["Reader"]):
    """`group` is only a name that librdkafka insists on; a reader never joins or commits.

    `tuning` and `overrides` are as for `clients.consumer`.
    """

    def __init__(
        self,
        properties: Properties,
        topic: str,
        group: str,
        tuning: Mapping[str, object] = {},
        **overrides: Any,
    ) -> None:
        self.topic = topic
        self._properties = properties
        self._group = group
        self._errors = clients.ClientErrors()
        self._tuning = {"error_cb": self._errors, **tuning}
        self._overrides = overrides
        self._consumer: Consumer = clients.consumer(properties, group, self._tuning, **overrides)
        self._looked_up = False
        self._paused: set[int] = set()
        self._heard_s = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        clients.close(self._consumer)

    def diagnose(self) -> str | None:
        """Why the topic cannot be read, if Kafka or the topic is the cause."""
        try:
            error = self._consumer.list_topics(self.topic, _LOOK_UP_S).topics[self.topic].error
        except KafkaException as failure:
            self._consumer.poll(0)  # Hands over the errors, and may drop a record.
            return why_unreachable(self._properties, self._errors.last or failure.args[0])
        if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return "this Kafka user lacks Read on the topic"
        return NO_TOPIC if error else None

    def read_from(self, offsets: Mapping[int, int]) -> None:
        """Replace what is being read."""
        self.pause_only(set())  # A pause would outlive the assignment.
        if offsets:
            self._look_up()
        self._heard_s = time.monotonic()
        self._consumer.assign([TopicPartition(self.topic, *each) for each in offsets.items()])

    def also_read(self, partition: int, offset: int) -> None:
        self._consumer.incremental_assign([TopicPartition(self.topic, partition, offset)])

    def pause_only(self, partitions: set[int]) -> None:
        if pause := partitions - self._paused:
            self._consumer.pause([TopicPartition(self.topic, number) for number in pause])
        if resume := self._paused - partitions:
            self._consumer.resume([TopicPartition(self.topic, number) for number in resume])
        self._paused = set(partitions)

    def read(self, count: int, timeout_s: float) -> tuple[list[Message], dict[int, int]]:
        """Up to `count` records, and the offsets at which partitions were found to end.

        It waits only for the first record. If this raises, records were dropped: call `read_from`.
        """
        messages = self._consumer.consume(count, 0)
        if not messages and timeout_s and (first := self._consumer.poll(timeout_s)) is not None:
            messages = [first, *self._consumer.consume(count - 1, 0)] if count > 1 else [first]
        if messages:
            self._heard_s = time.monotonic()
        ends = ends_of(
            Notice(error, partition_of(each), offset_of(each))
            for each in filter(Message.error, messages)
            if (error := each.error())
        )
        return list(filterfalse(Message.error, messages)) if ends else messages, ends

    @property
    def is_silent(self) -> bool:
        """Whether it is time to `reconnect`."""
        return time.monotonic() - self._heard_s > _SILENCE_S

    def position(self, partition: int) -> int:
        """The offset after the last record or marker read. It outlives `read_from` until fetching begins."""
        (found,) = self._consumer.position([TopicPartition(self.topic, partition)])
        return int(found.offset)

    def reconnect(self, offsets: Mapping[int, int]) -> None:
        """Read on from these offsets with a new client, which remembers nothing about the topic."""
        paused = self._paused & offsets.keys()
        replacement = clients.consumer(self._properties, self._group, self._tuning, **self._overrides)
        clients.close(self._consumer, wait_s=0)
        self._consumer = replacement
        self._looked_up = False
        self._paused = set()
        self.read_from(offsets)
        self.pause_only(paused)

    def extent(self, timeout_s: float = REQUEST_TIMEOUT_S) -> tuple[int, int]:
        """The first offset and the committed end of partition 0. This needs no admin client."""
        self._look_up()
        offsets = self._consumer.get_watermark_offsets(TopicPartition(self.topic, 0), timeout_s)
        if offsets is None or min(offsets) < 0:
            raise no_answer(f"the leader of {self.topic!r} did not answer")
        return offsets[0], offsets[1]

    def _look_up(self) -> None:
        """Left alone, the client looks a new topic up at its next scan, up to a second later."""
        if not self._looked_up:
            self._looked_up = True
            with suppress(KafkaException):
                metadata = self._consumer.list_topics(self.topic, _LOOK_UP_S)
                self._properties = clients.with_brokers(self._properties, metadata)


class LogReader:
    """Reads a topic that has one partition. A scan gives up after `patience_s` without progress."""

    def __init__(
        self,
        properties: Properties,
        topic: str,
        group: str,
        tuning: Mapping[str, object] = {},
        patience_s: float = REQUEST_TIMEOUT_S,
    ) -> None:
        self.reader = Reader(properties, topic, group, {**_BLOCK_TUNING, **tuning})
        self._patience_s = max(patience_s, REQUEST_TIMEOUT_S)
        #: Where the client is, or None if that is not known.
        self._next_offset: int | None = None
        self._stale_position: int | None = None

    def close(self) -> None:
        self.reader.close()

    def diagnose(self) -> str | None:
        self._next_offset = None
        return self.reader.diagnose()

    def read(self, offset: int, count: int, timeout_s: float) -> Fetched:
        reader = self.reader
        if reader.is_silent:
            reader.reconnect({})
            self._next_offset = None
        if offset != self._next_offset:
            self._stale_position = reader.position(0)
            reader.read_from({0: offset})
        self._next_offset = None
        try:
            messages, ends = reader.read(count, timeout_s)
        except KafkaException:
            reader.reconnect({})
            raise
        records = [
            Record(offset_of(each), each.key() or b"", value_of(each), each.timestamp()[1])
            for each in messages
        ]
        self._next_offset = max(offset, ends.get(0, 0))
        # The position passes a transaction's marker at once, but the end is reported only by the next fetch.
        if (position := reader.position(0)) != self._stale_position or records:
            self._stale_position = None
            self._next_offset = max(self._next_offset, position)
        return Fetched(records, self._next_offset, bool(ends))

    def scan(self, start_offset: int, end_offset: int) -> Iterator[Record]:
        offset = start_offset
        deadline_s = time.monotonic() + self._patience_s
        while offset < end_offset:
            fetched = self.read(offset, 1000, 0.02)
            yield from (record for record in fetched.records if record.offset < end_offset)
            if fetched.next_offset > offset:
                deadline_s = time.monotonic() + self._patience_s
            elif time.monotonic() > deadline_s:
                raise no_answer(f"timed out reading {self.reader.topic}")
            offset = fetched.next_offset


def ends_of(notices: Iterable[Notice]) -> dict[int, int]:
    """The last end of each partition. If there are errors, the last of them is raised."""
    ends: dict[int, int] = {}
    for notice in reversed(list(notices)):
        if notice.error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(notice.error)
        ends.setdefault(notice.partition, notice.offset)
    return ends


def offset_of(message: Message) -> int:
    return message.offset() or 0


def partition_of(message: Message) -> int:
    return message.partition() or 0


def value_of(message: Message) -> bytes:
    return message.value() or b""
