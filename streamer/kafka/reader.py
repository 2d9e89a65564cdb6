"""Reads chosen partitions from chosen offsets, outside any group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import filterfalse
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamer.kafka import clients
from streamer.kafka.clients import REQUEST_TIMEOUT_S, Properties

#: For topics whose messages are large.
BLOCK_TUNING = {"max.partition.fetch.bytes": 8 << 20, "queued.max.messages.kbytes": 32 << 10}


def timed_out(what: str) -> KafkaException:
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, f"timed out {what}"))


class Reader:
    """`group` is only a name that librdkafka insists on; a reader never joins or commits."""

    def __init__(
        self, properties: Properties, topic: str, group: str, tuning: Properties = BLOCK_TUNING
    ) -> None:
        self.topic, self._properties = topic, properties
        self._complaints = clients.Complaints()
        self._consumer = clients.consumer(properties, group, {"error_cb": self._complaints, **tuning})
        self._paused: set[int] = set()
        self._looked_up = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._consumer.close()

    def diagnose(self) -> str | None:
        """Why the topic cannot be read, if Kafka or the topic is the cause. This stops the reading."""
        self.read_from({})
        try:
            error = self._consumer.list_topics(self.topic, 0.5).topics[self.topic].error
        except KafkaException as failure:
            self._consumer.poll(0)
            return clients.why_unreachable(self._properties, self._complaints.last or failure.args[0])
        if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return "this Kafka user lacks Read on the topic"
        return "the topic does not exist" if error else None

    def read_from(self, offsets: Mapping[int, int]) -> None:
        """Replace what is being read."""
        self.pause_only(set())  # A pause would outlive the assignment.
        if offsets:
            self._look_up()
        self._consumer.assign(
            [TopicPartition(self.topic, number, offset) for number, offset in offsets.items()]
        )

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
        ends: dict[int, int] = {}
        for event in filter(Message.error, reversed(messages)):
            error = event.error()
            if error is None or error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            ends.setdefault(partition_of(event), offset_of(event))
        return list(filterfalse(Message.error, messages)) if ends else messages, ends

    def scan(self, start: int, stop: int, partition: int = 0) -> Iterator[Message]:
        """The committed records from one offset up to another. It waits a while for open transactions."""
        if start >= stop:
            return
        self.read_from({partition: start})
        deadline_s = time.monotonic() + REQUEST_TIMEOUT_S
        while time.monotonic() < deadline_s:
            messages, ends = self.read(1000, 0.2)
            for message in messages:
                if offset_of(message) < stop:
                    yield message
                if offset_of(message) + 1 >= stop:
                    return
                deadline_s = time.monotonic() + REQUEST_TIMEOUT_S
            if ends.get(partition, start) >= stop:
                return
        raise timed_out(f"reading {self.topic}")

    def extent(self, partition: int = 0, timeout_s: float = REQUEST_TIMEOUT_S) -> tuple[int, int]:
        """The first offset, and the committed end."""
        self._look_up()
        first, end = self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), timeout_s)
        return first, end

    def _look_up(self) -> None:
        """Left alone, the client looks a new topic up at its next scan, up to a second later."""
        if not self._looked_up:
            self._looked_up = True
            with suppress(KafkaException):
                self._consumer.list_topics(self.topic, 0.5)


def offset_of(message: Message) -> int:
    return message.offset() or 0


def partition_of(message: Message) -> int:
    return message.partition() or 0


def value_of(message: Message) -> bytes:
    return message.value() or b""
