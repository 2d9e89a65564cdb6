"""The impressions of one partition that have been read and wait for their labels.

They leave in the partition's order, so that one offset says which have been dealt with.
"""

from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import I64, U8, Mask, inline, kernel
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.formats.positions import NEVER, Position
from streamer.join.clicks import Watermark
from streamer.join.shown import WhatWasShown
from streamer.join.table import ClickTable
from streamer.join.unmatched import Exclusion, UnmatchedRuns
from streamer.join.watermarks import PartitionClock, PartitionState
from streamer.prepare.entries import Entries
from streamer.prepare.preparer import ImpressionPreparer
from streamer.prepare.records import Records
from streamer.prepare.repeats import IdBudget


class Times(NamedTuple):
    """Of the impressions that need a label. Without any, the first three are NEVER and the last is -NEVER."""

    next_ms: int
    next_arrival_ms: int
    oldest_ms: int
    newest_ms: int

    @classmethod
    def combined(cls, times: list[Self]) -> Self:
        """Of several partitions together. The next impression is the oldest of their next ones."""
        first = min(times)
        oldest_ms = min(each.oldest_ms for each in times)
        return cls(first.next_ms, first.next_arrival_ms, oldest_ms, max(each.newest_ms for each in times))

    @property
    def is_empty(self) -> bool:
        return self.next_ms == NEVER


class Leaving(NamedTuple):
    entries: Entries
    events: list[Examples]
    #: An `Exclusion` for each.
    exclusions: U8


class ImpressionQueue:
    """`position` says where it starts, and has its floor. An entry needs a label if it is over the floor."""

    def __init__(self, config: Config, position: Position, budget: IdBudget, drain: bool) -> None:
        self.position = position
        self._preparer = ImpressionPreparer(config, budget, position.reread_offset)
        self.clock = PartitionClock(self._preparer, int(config.join.grace), position.reread_offset, drain)
        #: The offset and place of the first new entry. Earlier ones are read for the clock and the repeats.
        self._start = position.next_offset, position.next_place
        self._parts: list[Entries] = []

    def __len__(self) -> int:
        return sum(part.size for part in self._parts)

    @property
    def bytes(self) -> int:
        """The events that the preparer holds back count too."""
        return self._preparer.events.bytes

    def add(self, records: Records) -> U8:
        """Returns each event's `Problem`."""
        problems = self.clock.add(records)
        self._take_ready()
        return problems

    def note_end(self, end_offset: int, asked_ms: int) -> None:
        self.clock.note_end(end_offset, asked_ms)
        self._take_ready()

    def times(self, count: int | None = None) -> Times:
        """Of all, or of the first `count`."""
        entries = self._entries()
        floor_ms = self.position.floor_ms
        return Times(*_times(entries.trusted_ms[:count], entries.arrival_ms, entries.problems, floor_ms))

    def count_within(self, limit: Watermark) -> int:
        """How many of the first impressions are up to a limit, or need no label."""
        entries = self._entries()
        floor_ms = self.position.floor_ms
        return _count_within(entries.trusted_ms, entries.arrival_ms, entries.problems, floor_ms, limit)

    def take(self, count: int) -> tuple[Entries, list[Examples]]:
        entries = self._entries()
        self._parts = [entries.rows(slice(count, None))] if count < entries.size else []
        return entries.rows(slice(count)), self._preparer.events.take(count)

    def _take_ready(self) -> None:
        entries = self.clock.take_ready(self.position.floor_ms)
        if not entries.size:
            return
        if self._preparer.stopped.take_new():
            self._retime()
        offset, place = self._start
        in_first_page = np.count_nonzero((entries.offsets == offset) & (entries.places < place))
        reread = int(np.searchsorted(entries.offsets, offset) + in_first_page)
        self._preparer.events.take(reread)
        if reread < entries.size:
            self._parts.append(entries.rows(slice(reread, None)))

    def _retime(self) -> None:
        """A clock is found to have stopped only after a while, so some of its impressions already wait."""
        self._parts = list(map(self._preparer.stopped.with_trusted_times, self._parts))

    def _entries(self) -> Entries:
        if len(self._parts) > 1:
            self._parts = [Entries.concatenate(self._parts)]
        return self._parts[0] if self._parts else Entries.empty()


class JoinerQueue(ImpressionQueue):
    """For final labels. Its first impressions are matched ahead, and *released* before they are taken."""

    def __init__(
        self,
        config: Config,
        partition: int,
        position: Position,
        budget: IdBudget,
        shown: WhatWasShown,
        drain: bool,
    ) -> None:
        super().__init__(config, position, budget, drain)
        self.unmatched = UnmatchedRuns(config.join, partition, position.matching, shown)
        self._window_ms = int(config.join.window)
        #: What the last `match` found, for as many of the first impressions as there were then.
        self._clicked = np.empty(0, np.bool_)
        self._delay_ms = np.empty(0, np.int64)
        #: The `Exclusion` of each impression that is released.
        self._exclusions = np.empty(0, np.uint8)

    @property
    def released(self) -> int:
        return len(self._exclusions)

    @property
    def next_to_leave(self) -> tuple[int, int]:
        """An offset, and a place in its page. Everything before them has left."""
        if self._parts:
            return int(self._parts[0].offsets[0]), int(self._parts[0].places[0])
        return max(self.clock.next_ready, self._start)

    @property
    def has_match(self) -> bool:
        return self.unmatched.has_matched or bool(self._clicked.any())

    def save_offsets(self) -> None:
        position = self.position
        position.next_offset, position.next_place = self.next_to_leave
        position.reread_offset = self._preparer.recent_ids.reread_offset(position.next_offset)

    def can_read_on(self, lookahead_bytes: int) -> bool:
        """Whether the partition has unread impressions, and there is room for them."""
        return self.clock.state is PartitionState.READING and self.bytes < lookahead_bytes

    def read_past_ms(self, lookahead_bytes: int) -> int:
        """The time up to which impressions, in any partition, have enough read behind them in this one.

        That is a window, or else `lookahead_bytes`. It keeps the examples of a backlog in order of time.
        """
        if self.clock.state is not PartitionState.READING:
            return NEVER
        count = len(self) * max(self.bytes - lookahead_bytes, 0) // max(self.bytes, 1)
        return max(self.clock.oldest_recent_ms - self._window_ms, self.times(count).newest_ms)

    def match(self, table: ClickTable, oldest_added_ms: int) -> None:
        """Look up the clicks of the new impressions, and of those that a click added since could match."""
        entries = self._entries()
        unchanged = Watermark(oldest_added_ms - self._window_ms - 1, NEVER)
        known = min(self.count_within(unchanged), len(self._clicked))
        found = table.match(entries.ids[known:], entries.time_ms[known:], entries.trusted_ms[known:])
        self._clicked = np.concatenate([self._clicked[:known], found.clicked])
        self._delay_ms = np.concatenate([self._delay_ms[:known], found.delay_ms])

    def release(self, count: int, in_sight: int, horizon_ms: int) -> None:
        """Release the first `count`, unless they must wait to see whether clicks still match.

        The first `in_sight` have had most of their clicks, and `match` has run.
        """
        ahead = self._entries().rows(slice(max(count, in_sight)))
        clicked = self._clicked[: ahead.size]
        delay_ms = self._delay_ms[: ahead.size]
        exclusions = self.unmatched.exclusions(ahead, self.usable(ahead), clicked, delay_ms, horizon_ms)
        self._exclusions = exclusions[:count]

    def release_as(self, count: int, exclusion: Exclusion) -> None:
        self._exclusions = np.full(count, exclusion, np.uint8)

    def usable(self, entries: Entries) -> Mask:
        """Which of this partition's entries are impressions that the floors allow a label."""
        usable: Mask = (entries.problems == 0) & (entries.trusted_ms >= self.position.floor_ms)
        return usable & (entries.arrival_ms >= self.position.arrival_floor_ms)

    def take_released(self, count: int) -> Leaving:
        leaving = Leaving(*self.take(count), self._exclusions[:count])
        self._clicked = self._clicked[count:]
        self._delay_ms = self._delay_ms[count:]
        self._exclusions = self._exclusions[count:]
        return leaving

    def _retime(self) -> None:
        super()._retime()
        self._exclusions = self._exclusions[:0]
        self._clicked = self._clicked[:0]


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
