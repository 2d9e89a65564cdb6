"""Bounded reads from anywhere in one of the user's topics.

Kafka can find an offset by a record's timestamp, but not by the time inside an event. So `Sampler.after`
bisects each partition, which takes event times to be roughly in order.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from confluent_kafka import Message

from streamer.clock import now_ms
from streamer.compiled.kernels import I64
from streamer.config import Config, Source
from streamer.events.batch import Batch
from streamer.ingest.source import EventSource, arrivals_ms
from streamer.kafka.clients import REQUEST_TIMEOUT_S
from streamer.kafka.cluster import Cluster
from streamer.kafka.columns import timestamps_of
from streamer.kafka.errors import no_answer
from streamer.kafka.reader import Reader, offset_of, partition_of
from streamer.prepare.keys import Items, KeyReader, is_refused

#: Offsets in each partition.
Ranges = Mapping[int, range]

#: The time at an offset is the median of this many records, so that a few wrong clocks do not move it.
MEDIAN_RECORDS = 9
#: The size of `Sampler.tail`, over all partitions. Enough to see a fault in one event of a few hundred.
_TAIL_RECORDS = 2000
#: In a topic of both kinds, clicks are rare. A tail with fewer wanted events than this is made longer.
_MIN_TAIL_EVENTS = 50
_LONG_TAIL_RECORDS = 50_000
#: Samples are sized to about this, and a read stops at twice as much.
_SAMPLE_BYTES = 32 << 20
#: Bisection ends at this many records: reading them all is quicker than more round trips.
_LAST_BISECTION_RECORDS = 400
#: Events per record are measured at so many places of a range, over so many records of each partition.
_DENSITY_PLACES = 4
_DENSITY_RECORDS = 100
_READ_RECORDS = 2000
#: A sample of a stretch of time is read at so many places in it.
_SAMPLE_PLACES = 8
#: Small fetches that return at once, since most reads are short and what is prefetched is thrown away.
_TUNING = {
    "max.partition.fetch.bytes": 256 << 10,
    "queued.max.messages.kbytes": 1 << 10,
    "fetch.wait.max.ms": 5,
    "fetch.queue.backoff.ms": 1,
}


@dataclass(frozen=True)
class Sample:
    """Events that decode, count and have a time. The item of a page is merged with its context."""

    events: Batch
    partitions: I64
    time_ms: I64

    def __len__(self) -> int:
        return len(self.events)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Batch.concatenate(part.events for part in parts),
            np.concatenate([part.partitions for part in parts]),
            np.concatenate([part.time_ms for part in parts]),
        )


def size(ranges: Ranges) -> int:
    return sum(map(len, ranges.values()))


def shares(ranges: Ranges, count: int) -> dict[int, int]:
    """`count` divided in proportion, so that each partition's part covers about the same stretch of time."""
    total = max(size(ranges), 1)
    return {partition: -(-len(offsets) * count // total) for partition, offsets in ranges.items()}


def _part(offsets: range, number: int, parts: int) -> range:
    return offsets[len(offsets) * number // parts : len(offsets) * (number + 1) // parts]


def _round_middle(offsets: range) -> int:
    """The offset in the middle third that has the most trailing zeros in binary.

    Unlike the exact middle, it seldom moves while a partition grows. So later bisections ask for the same
    records, whose times are remembered.
    """
    first = offsets[len(offsets) // 3]
    last = offsets[2 * len(offsets) // 3]
    zeros = ((first - 1) ^ last).bit_length() - 1
    return last >> zeros << zeros


class Sampler(AbstractContextManager["Sampler"]):
    """Reads only `extent`, the offsets that the topic had at the start, so that its answers agree."""

    def __init__(
        self,
        config: Config,
        source: Source,
        cluster: Cluster,
        *,
        by_arrival: bool = False,
        more_paths: Sequence[str] = (),
    ) -> None:
        """With `by_arrival`, a time ahead of its record's timestamp counts as that, as in the join."""
        self._more_paths = more_paths
        self._by_arrival = by_arrival
        self.config = config
        self.source = source
        self._cluster = cluster
        self._topic = cluster.topic(source.topic)
        self.extent = self.current_extent()
        self._reader = Reader(cluster.properties, source.topic, config.join_group, _TUNING)
        self._known_times_ms: dict[tuple[int, range], I64] = {}

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def current_extent(self) -> dict[int, range]:
        ends = self._cluster.committed_end_offsets(self._topic)
        firsts = self._cluster.first_offsets(self._topic)
        return {partition: range(firsts[partition], ends[partition]) for partition in sorted(ends)}

    def messages(self, ranges: Ranges) -> Iterator[Message]:
        """The messages in `ranges`. A partition is cut short when it has used its share of the bytes."""
        unread = {partition: offsets for partition, offsets in ranges.items() if offsets}
        bytes_left = shares(unread, 2 * _SAMPLE_BYTES)
        self._reader.read_from({partition: offsets.start for partition, offsets in unread.items()})
        deadline_s = time.monotonic() + REQUEST_TIMEOUT_S
        while unread:
            if time.monotonic() > deadline_s:
                raise no_answer(f"timed out reading {self.source.topic}")
            # A fetch may bring thousands of records where a few are wanted. A pause drops the rest unseen.
            messages, ends = self._reader.read(min(_READ_RECORDS, max(map(len, unread.values()))), 0.1)
            for message in messages:
                partition = partition_of(message)
                if offsets := unread.get(partition):
                    if offset_of(message) < offsets.stop:
                        yield message
                    bytes_left[partition] -= len(message)
                    if offset_of(message) + 1 >= offsets.stop or bytes_left[partition] < 0:
                        del unread[partition]
            for partition in ends:
                unread.pop(partition, None)
            if messages or ends:
                deadline_s = time.monotonic() + REQUEST_TIMEOUT_S
                finished = {partition for partition in ranges if ranges[partition]} - unread.keys()
                self._reader.pause_only(finished if unread else set())
        self._reader.read_from({})

    @cached_property
    def tail(self) -> list[Message]:
        """The latest messages of every partition. It reaches further back if few of them count."""
        messages = self.latest(_TAIL_RECORDS)
        if self.source.where and self._count_events(messages) < _MIN_TAIL_EVENTS:
            return self.latest(_LONG_TAIL_RECORDS)
        return messages

    def latest(self, records: int) -> list[Message]:
        per_partition = max(records // len(self.extent), MEDIAN_RECORDS)
        return list(
            self.messages({partition: offsets[-per_partition:] for partition, offsets in self.extent.items()})
        )

    @cached_property
    def event_source(self) -> EventSource:
        return EventSource(self.config, self.source, self._more_paths)

    def items(self, messages: Sequence[Message]) -> Items:
        """The messages' events, whether or not the id field is right."""
        return KeyReader(self.source, ids=False).items(self.event_source.events(messages))

    def decode(self, messages: Sequence[Message]) -> Sample:
        items = self.items(messages)
        good = np.flatnonzero(items.keys.problems == 0)
        examples = items.examples.take(good)
        partitions = np.fromiter(map(partition_of, messages), np.int64, len(messages))
        return Sample(examples.whole_events(), partitions[items.message_of[good]], examples.time_ms)

    def count(self, ranges: Ranges) -> int:
        """About how many events that count lie in the ranges. Where records hold several, it samples."""
        if self.source.is_plain or not size(ranges):
            return size(ranges)
        records = 0
        events = 0
        for step in range(_DENSITY_PLACES):
            short_ranges = {
                partition: _part(offsets, step, _DENSITY_PLACES)[:_DENSITY_RECORDS]
                for partition, offsets in ranges.items()
            }
            records += size(short_ranges)
            events += self._count_events(list(self.messages(short_ranges)))
        return int(size(ranges) * events // max(records, 1))

    def count_between(self, start_ms: int, end_ms: int) -> int:
        return self.count(self._between(start_ms, end_ms))

    def sample_between(self, start_ms: int, end_ms: int, count: int, partition: int | None = None) -> Items:
        """About so many events at most, from several places in a stretch of event time."""
        ranges = self._between(start_ms, end_ms)
        if partition is not None:
            ranges = {partition: ranges[partition]}
        wanted = shares(ranges, self.affordable(count) // _SAMPLE_PLACES + 1)
        messages: list[Message] = []
        for step in range(_SAMPLE_PLACES):
            parts = {
                number: _part(offsets, step, _SAMPLE_PLACES)[: wanted[number]]
                for number, offsets in ranges.items()
            }
            messages += self.messages(parts)
        return KeyReader(self.source).items(self.event_source.events(messages))

    def read(self, ranges: Ranges) -> Sample:
        return self.decode(list(self.messages(ranges)))

    def affordable(self, count: int) -> int:
        """How many records hold `count` events, or fewer if that would be too large a sample."""
        records = len(self.tail) + 1
        if not self.source.is_plain:
            count = count * records // (self._count_events(self.tail) + 1)
        return min(count, _SAMPLE_BYTES * records // (sum(map(len, self.tail)) + 1))

    def times_at(self, offsets: Mapping[int, int]) -> list[int]:
        """The typical event time at each of these offsets, leaving out those where no event has a time."""
        short_ranges = {
            partition: range(offset, min(offset + MEDIAN_RECORDS, self.extent[partition].stop))
            for partition, offset in offsets.items()
        }
        return [int(np.median(time_ms)) for time_ms in self._times_in(short_ranges).values() if len(time_ms)]

    def after(self, time_ms: int) -> dict[int, range]:
        """About where each partition's events from a time on lie. All partitions are bisected at once."""
        # In each partition, the first such event lies in its bracket.
        brackets = dict(self.extent)
        while upper_halves := {
            partition: range(_round_middle(offsets), offsets.stop)
            for partition, offsets in brackets.items()
            if len(offsets) > _LAST_BISECTION_RECORDS
        }:
            short_ranges = {partition: half[:MEDIAN_RECORDS] for partition, half in upper_halves.items()}
            for partition, middle_ms in self._times_in(short_ranges).items():
                upper = upper_halves[partition]
                lower = range(brackets[partition].start, upper.start)
                brackets[partition] = upper if not len(middle_ms) or np.median(middle_ms) < time_ms else lower
        found = {}
        for partition, bracket_ms in self._times_in(brackets).items():
            # In proportion, since transaction markers and unreadable events take offsets but give no time.
            bracket = brackets[partition]
            later = len(bracket) * int((bracket_ms >= time_ms).sum()) // max(len(bracket_ms), 1)
            found[partition] = range(bracket.stop - later, self.extent[partition].stop)
        return found

    def _between(self, start_ms: int, end_ms: int) -> dict[int, range]:
        starts = self.after(start_ms)
        ends = self.after(end_ms)
        return {partition: range(starts[partition].start, ends[partition].start) for partition in starts}

    def _count_events(self, messages: Sequence[Message]) -> int:
        return int(np.count_nonzero(self.items(messages).keys.problems == 0))

    def _times_in(self, ranges: Ranges) -> dict[int, I64]:
        """The event times in each range. They are remembered, since bisections share their first steps."""
        unknown = {
            partition: offsets
            for partition, offsets in ranges.items()
            if (partition, offsets) not in self._known_times_ms
        }
        if unknown:
            messages = list(self.messages(unknown))
            partitions, time_ms = self._record_times(messages)
            for partition, offsets in unknown.items():
                self._known_times_ms[partition, offsets] = time_ms[partitions == partition]
        return {partition: self._known_times_ms[partition, offsets] for partition, offsets in ranges.items()}

    def _record_times(self, messages: Sequence[Message]) -> tuple[I64, I64]:
        """The partition and time of each message that has a time. Events of any kind show what time it is."""
        items = self.items(messages)
        timed = np.flatnonzero(
            (items.places == 0) & (items.keys.time_ms > 0) & ~is_refused(items.keys.problems)
        )
        message_of = items.message_of[timed]
        time_ms = items.keys.time_ms[timed]
        if self._by_arrival and len(messages):
            arrival_ms = arrivals_ms(timestamps_of(messages), now_ms())
            time_ms = np.minimum(time_ms, arrival_ms[message_of])
        return np.fromiter(map(partition_of, messages), np.int64, len(messages))[message_of], time_ms
