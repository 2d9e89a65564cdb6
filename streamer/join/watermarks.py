"""How far one partition, of either topic, has been read, and what time it is there.

A `PartitionClock` passes the partition's records through their `Preparer`, and keeps two watermarks:

- In *event time*: the oldest of the last few events' times, less the grace. It lets a backlog run flat out.
- In *arrival time*: the broker is asked now and then where the partition ends. Once reading reaches that end,
  the time of the question is *confirmed*: all that had arrived by then has been read. The watermark is that
  time less the grace. It covers a quiet partition, where silence alone proves nothing, since a broker that is
  away is silent too.

In a drain the end is final, so reaching it puts both watermarks at ALL_KNOWN.

Invariant: only trusted times move a watermark, so no producer's wrong clock moves one ahead.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import U8
from streamer.formats.alarms import Alarm
from streamer.formats.positions import NEVER
from streamer.prepare.entries import REPEAT, Entries
from streamer.prepare.preparer import Preparer, Progress
from streamer.prepare.records import Records

#: The two extremes of a watermark: before every time, and after every time.
NOTHING_KNOWN = -NEVER
ALL_KNOWN = NEVER
#: The watermark goes by the oldest of so many events, so that no few of them can push it ahead.
WATERMARK_EVENTS = 64


class PartitionState(Enum):
    #: Records are unread, or its end is not known yet.
    READING = auto()
    #: It has been read to its end, and usable events have come within the grace.
    ACTIVE = auto()
    #: It has been read to its end, and none has.
    IDLE = auto()
    #: It has been read to its end, and in a drain nothing more will come.
    COMPLETE = auto()


class _End(NamedTuple):
    offset: int
    asked_ms: int


class PartitionClock:
    def __init__(self, preparer: Preparer, grace_ms: int, next_offset: int, drain: bool) -> None:
        self.preparer = preparer
        #: The next offset to come from the broker.
        self.next_offset = next_offset
        #: No later event is expected to have a time up to this.
        self.event_watermark_ms = NOTHING_KNOWN
        self._confirmed_ms = NOTHING_KNOWN
        self._grace_ms = grace_ms
        self._drain = drain
        self._end_offset: int | None = None
        #: The oldest and the newest end that reading has yet to reach.
        self._unreached_ends: list[_End] = []
        #: Of the last usable events: their times, and when the very last arrived.
        self._recent_ms = np.empty(0, np.int64)
        self._last_arrival_ms: int | None = None

    @property
    def state(self) -> PartitionState:
        if self._end_offset is None or self.next_offset < self._end_offset:
            return PartitionState.READING
        if self._drain:
            return PartitionState.COMPLETE
        confirmed_ms, last_arrival_ms = self._progress
        if self.preparer.held.size or confirmed_ms - last_arrival_ms < self._grace_ms:
            return PartitionState.ACTIVE
        return PartitionState.IDLE

    @property
    def arrival_watermark_ms(self) -> int:
        """Everything that was sent by this time has been read, if it arrived within the grace."""
        return ALL_KNOWN if self._confirmed_ms == ALL_KNOWN else self._confirmed_ms - self._grace_ms

    @property
    def oldest_held_ms(self) -> int:
        """The oldest time among the events that the preparer holds back, or NEVER."""
        held = self.preparer.held
        return int(held.time_ms[held.problems == 0].min(initial=NEVER))

    @property
    def next_ready(self) -> tuple[int, int]:
        """The offset, and the place in its page, of the next entry that `take_ready` will give."""
        held = self.preparer.held
        return (int(held.offsets[0]), int(held.places[0])) if held.size else (self.next_offset, 0)

    @property
    def oldest_recent_ms(self) -> int:
        """The oldest time among the last events, or NOTHING_KNOWN if there has been none."""
        return int(self._recent_ms.min()) if len(self._recent_ms) else NOTHING_KNOWN

    @property
    def newest_recent_ms(self) -> int:
        return int(self._recent_ms.max(initial=NOTHING_KNOWN))

    def add(self, records: Records) -> U8:
        """As `Preparer.add`."""
        problems = self.preparer.add(records, self._progress)
        self.reached(int(records.offsets[-1]) + 1)
        return problems

    def take_ready(self, floor_ms: int) -> Entries:
        """As `Preparer.take_ready`. Events from before `floor_ms` do not move the clock."""
        entries = self.preparer.take_ready(self._progress)
        if not entries.size:
            return entries
        has_time = (entries.problems == 0) | (entries.problems == REPEAT)
        last = np.flatnonzero(has_time & (entries.trusted_ms >= floor_ms))[-WATERMARK_EVENTS:]
        if len(last):
            self._recent_ms = np.append(self._recent_ms, entries.trusted_ms[last])[-WATERMARK_EVENTS:]
            self._last_arrival_ms = int(entries.arrival_ms[last[-1]])
        return entries

    def note_end(self, end_offset: int, asked_ms: int) -> None:
        """The broker has given the partition's end, in answer to a question put at `asked_ms`."""
        self._end_offset = end_offset
        self._unreached_ends[1:] = [_End(end_offset, asked_ms)]
        self.reached(self.next_offset)
        # The event watermark moves only here. Its events were read before the broker listed the partitions,
        # so no partition that has been added meanwhile can hold older ones.
        if self.state is PartitionState.COMPLETE and not self.preparer.held.size:
            self.event_watermark_ms = ALL_KNOWN
        elif len(self._recent_ms) == WATERMARK_EVENTS:
            self.event_watermark_ms = min(self.oldest_recent_ms, asked_ms) - self._grace_ms - 1

    def reached(self, next_offset: int) -> None:
        """Reading has come this far, perhaps over transaction markers and aborted records."""
        self.next_offset = max(self.next_offset, next_offset)
        while self._unreached_ends and self._unreached_ends[0].offset <= self.next_offset:
            asked_ms = self._unreached_ends.pop(0).asked_ms
            self._confirmed_ms = ALL_KNOWN if self._drain else asked_ms
            if self._last_arrival_ms is None:
                self._last_arrival_ms = asked_ms  # An empty partition is idle a grace after it was found so.

    def alarm(self, partition: int) -> Alarm | None:
        return self.preparer.wrong_clock.alarm(partition, self._progress.last_arrival_ms)

    @property
    def _progress(self) -> Progress:
        return Progress(self._confirmed_ms, self._last_arrival_ms or 0)
