"""The impressions of one partition that have been read and wait for their labels.

They leave in the partition's order, so that one offset says which have been dealt with.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U8, Mask, inline, kernel
from streamer.config.schema import Join
from streamer.events.examples import Examples
from streamer.events.keys import Items
from streamer.formats.positions import NEVER, Position
from streamer.ingest.records import Records
from streamer.join.clicks import Watermark
from streamer.join.clock import Clock, Kind, State
from streamer.join.entries import Entries
from streamer.join.repeats import IdBudget, RecentIds
from streamer.join.shown import WhatWasShown
from streamer.join.table import ClickTable
from streamer.join.unmatched import UnmatchedRuns

#: What an impression takes besides its event.
_COLUMN_BYTES = 70
#: Live traffic comes a few events at a time. Batches are joined up to this size.
_SMALL_BATCH_BYTES = 64 << 10


class Times(NamedTuple):
    """Of the impressions that need a label. Without any, the first three are NEVER and the last is -NEVER."""

    next_ms: int
    next_arrival_ms: int
    oldest_ms: int
    newest_ms: int


class Leaving(NamedTuple):
    entries: Entries
    events: list[Examples]
    doubts: U8


class _Events:
    """A queue of events, in the batches that they came in. They are `Examples` that have no labels yet."""

    def __init__(self) -> None:
        self.bytes = 0
        #: Each batch, and how many of the bytes are its.
        self._batches: deque[tuple[Examples, int]] = deque()

    def append(self, batch: Examples) -> None:
        size = len(batch.events.used) + _COLUMN_BYTES * len(batch)
        size += len(batch.contexts.used) if batch.contexts is not None else 0
        self.bytes += size
        if self._batches and self._batches[-1][1] + size < _SMALL_BATCH_BYTES:
            last, last_size = self._batches.pop()
            batch = Examples.concatenate([last, batch])
            size += last_size
        self._batches.append((batch, size))

    def take(self, count: int) -> list[Examples]:
        taken = []
        while count:
            batch, size = self._batches.popleft()
            if len(batch) > count:
                size_left = size - size * count // len(batch)
                self._batches.appendleft((batch.slice(count, len(batch)), size_left))
                batch = batch.slice(0, count)
                size -= size_left
            taken.append(batch)
            count -= len(batch)
            self.bytes -= size
        return taken


class Waiting:
    def __init__(
        self,
        join: Join,
        partition: int,
        position: Position,
        budget: IdBudget,
        shown: WhatWasShown,
        drain: bool,
    ) -> None:
        self.position = position
        self.clock = Clock(join, Kind.impressions(join), position.reread_offset, drain)
        self.unmatched = UnmatchedRuns(join, partition, position.matching, shown)
        self._window_ms = int(join.window)
        self._resume_offset = position.next_offset
        self._resume_place = position.next_place
        self._recent = RecentIds(int(join.grace), budget, position.reread_offset)
        #: It also holds the events that the clock has not admitted yet.
        self._events = _Events()
        self._parts: list[Entries] = []
        #: What the last `match` found, for as many of the first impressions as there were then.
        self._clicked = np.empty(0, np.bool_)
        self._delay_ms = np.empty(0, np.int64)
        #: The `Doubt` of each of the first impressions, which are cleared to leave.
        self._doubts = np.empty(0, np.uint8)

    def __len__(self) -> int:
        return sum(part.size for part in self._parts)

    @property
    def bytes(self) -> int:
        return self._events.bytes

    @property
    def cleared(self) -> int:
        return len(self._doubts)

    @property
    def next_offset(self) -> int:
        """Everything before this has left."""
        if self._parts:
            return int(self._parts[0].offsets[0])
        return max(self.clock.admitted_offset, self._resume_offset)

    @property
    def next_place(self) -> int:
        """How many items of the page at `next_offset` have left."""
        if self._parts:
            return int(self._parts[0].places[0])
        admitted = self.clock.admitted_offset, self.clock.admitted_place
        return max(admitted, (self._resume_offset, self._resume_place))[1]

    @property
    def reread_offset(self) -> int:
        return self._recent.reread_offset(self.next_offset)

    @property
    def has_match(self) -> bool:
        return self.unmatched.has_matched or bool(self._clicked.any())

    def add(self, records: Records, items: Items) -> None:
        if len(items.examples):
            self._events.append(items.examples)
        self._take_in(self.clock.admit(records, items, self.position.floor_ms))

    def note_end(self, end_offset: int, asked_ms: int) -> None:
        self.clock.note_end(end_offset, asked_ms)
        self._take_in(self.clock.judge(self.position.floor_ms))

    def times(self, count: int | None = None) -> Times:
        """Of all, or of the first `count`."""
        entries = self._entries()
        return Times(
            *_times(entries.trusted_ms[:count], entries.arrival_ms, entries.problems, self.position.floor_ms)
        )

    def can_read_on(self, lookahead_bytes: int) -> bool:
        """Whether the partition has unread impressions, and there is room for them."""
        return self.clock.state is State.READING and self.bytes < lookahead_bytes

    def read_past_ms(self, lookahead_bytes: int) -> int:
        """The time up to which impressions, in any partition, have enough read behind them in this one.

        That is a window, or else `lookahead_bytes`. It keeps the examples of a backlog in order of time.
        """
        if self.clock.state is not State.READING:
            return NEVER
        count = len(self) * max(self.bytes - lookahead_bytes, 0) // max(self.bytes, 1)
        return max(self.clock.oldest_recent_ms - self._window_ms, self.times(count).newest_ms)

    def count_within(self, limit: Watermark) -> int:
        """How many of the first impressions are up to a limit, or need no label."""
        entries = self._entries()
        floor_ms = self.position.floor_ms
        return _count_within(entries.trusted_ms, entries.arrival_ms, entries.problems, floor_ms, limit)

    def match(self, table: ClickTable, oldest_added_ms: int) -> None:
        """Look up the clicks of the new impressions, and of those that a click added since could match."""
        entries = self._entries()
        unchanged = Watermark(oldest_added_ms - self._window_ms - 1, NEVER)
        known = min(self.count_within(unchanged), len(self._clicked))
        found = table.match(entries.ids[known:], entries.time_ms[known:], entries.trusted_ms[known:])
        self._clicked = np.concatenate([self._clicked[:known], found.clicked])
        self._delay_ms = np.concatenate([self._delay_ms[:known], found.delay_ms])

    def clear(self, count: int, in_sight: int, horizon_ms: int) -> None:
        """Let the first `count` leave, unless they must wait to see whether clicks still match.

        The first `in_sight` have had most of their clicks, and `match` has run.
        """
        ahead = self._entries().rows(slice(max(count, in_sight)))
        clicked = self._clicked[: ahead.size]
        doubts = self.unmatched.doubts(
            ahead, self.usable(ahead), clicked, self._delay_ms[: ahead.size], horizon_ms
        )
        self._doubts = doubts[:count]

    def clear_with(self, count: int, doubt: int) -> None:
        self._doubts = np.full(count, doubt, np.uint8)

    def usable(self, entries: Entries) -> Mask:
        """Which of this partition's entries are impressions that the floors allow a label."""
        position = self.position
        above_floors = (entries.trusted_ms >= position.floor_ms) & (
            entries.arrival_ms >= position.arrival_floor_ms
        )
        usable: Mask = (entries.problems == 0) & above_floors
        return usable

    def take(self, count: int) -> Leaving:
        """The first `count` of those that are cleared."""
        entries = self._entries()
        events = self._events.take(count)
        leaving = Leaving(entries.rows(slice(count)), events, self._doubts[:count])
        self._parts = [entries.rows(slice(count, None))] if count < entries.size else []
        self._clicked = self._clicked[count:]
        self._delay_ms = self._delay_ms[count:]
        self._doubts = self._doubts[count:]
        return leaving

    def _take_in(self, entries: Entries) -> None:
        if not entries.size:
            return
        self._recent.mark_repeats(entries)
        # What lies before the committed offset is read again only for the clock and the repeats.
        is_done = (entries.offsets == self._resume_offset) & (entries.places < self._resume_place)
        reread = int(np.searchsorted(entries.offsets, self._resume_offset) + np.count_nonzero(is_done))
        self._events.take(reread)
        if self.clock.stopped.take_new():
            self._parts = list(map(self.clock.retimed, self._parts))
            self._doubts = self._doubts[:0]
            self._clicked = self._clicked[:0]
        if reread < entries.size:
            self._parts.append(entries.rows(slice(reread, None)))

    def _entries(self) -> Entries:
        if len(self._parts) > 1:
            self._parts = [Entries.concatenate(self._parts)]
        return self._parts[0] if self._parts else Entries.empty()


@inline
def _needs_label(trusted_ms: int, problem: int, floor_ms: int) -> bool:
    return (problem == 0) & (trusted_ms >= floor_ms)


@kernel
def _times(trusted_ms: I64, arrival_ms: I64, problems: U8, floor_ms: int) -> tuple[int, int, int, int]:
    oldest_ms = NEVER
    newest_ms = -NEVER
    # With no branch, the processor takes several at a time.
    for i in range(len(trusted_ms)):
        needs_label = _needs_label(trusted_ms[i], problems[i], floor_ms)
        oldest_ms = min(oldest_ms, trusted_ms[i] if needs_label else NEVER)
        newest_ms = max(newest_ms, trusted_ms[i] if needs_label else -NEVER)
    for i in range(len(trusted_ms)):
        if _needs_label(trusted_ms[i], problems[i], floor_ms):
            return trusted_ms[i], arrival_ms[i], oldest_ms, newest_ms
    return NEVER, NEVER, oldest_ms, newest_ms


@kernel
def _count_within(trusted_ms: I64, arrival_ms: I64, problems: U8, floor_ms: int, limit: Watermark) -> int:
    for i in range(len(trusted_ms)):
        is_beyond = (trusted_ms[i] > limit.event_ms) | (arrival_ms[i] > limit.arrival_ms)
        if is_beyond and _needs_label(trusted_ms[i], problems[i], floor_ms):
            return i
    return len(trusted_ms)
