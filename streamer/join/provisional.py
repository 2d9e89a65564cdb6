"""The join at the first look's delay: impressions leave with the clicks that they have so far.

It differs from the final join in three ways. It waits for clicks only as long as they lately took to arrive,
not for the whole grace. It holds nothing back for an outage, since the looks pass a guard of their own. And
it has no state to commit: when it cannot keep up, it is dropped.

Invariant: no impression leaves until every click partition has been read past the first look's age.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U64
from streamer.config import Config
from streamer.events.examples import NO_DELAY, Examples
from streamer.events.interleave import interleave
from streamer.formats.positions import NEVER, Position, Skip
from streamer.join.clicks import ClickStore, Watermark
from streamer.join.feeds import EndOffsets
from streamer.join.stream_join import StreamJoin
from streamer.join.waiting import ImpressionQueue
from streamer.join.watermarks import PartitionState
from streamer.prepare.entries import Entries
from streamer.prepare.repeats import IdBudget

#: A start reads back at most so many impressions. More than that in a row, all too old, show an old log.
READ_BACK_RECORDS = 500_000
#: The delay with which clicks reach their topic is taken as this quantile of the last so many.
_LAG_QUANTILE = 0.9
_LAG_CLICKS = 200
#: An eighth of a joiner's, since they take the learner's memory.
_REMEMBERED_IDS = 1 << 20


class FellBehind(Exception):
    """The impressions are too old to be looked at, or the clicks too many. Start again from the ends."""


class DueImpressions(NamedTuple):
    #: In order of time.
    entries: Entries
    #: Where each one's event is among the batches, which also have those of entries that do not count.
    rows: I64
    batches: list[Examples]

    def examples(self, indexes: I64) -> Examples:
        return interleave(self.batches, self.rows[indexes])


class ProvisionalJoin(StreamJoin[ImpressionQueue]):
    """It takes the impressions after `from_ms`. Open each partition before its records come."""

    def __init__(self, config: Config, from_ms: int) -> None:
        super().__init__(config, ClickStore(config, drain=False), {}, partitions=1)
        self._config = config
        self._floor_ms = from_ms + 1
        self._budget = IdBudget(_REMEMBERED_IDS)
        self._lags_ms = deque([0], _LAG_CLICKS)
        self._asked_ms = 0
        #: Until the clicks have once been read to their end, the time of reading says nothing of their lag.
        self._has_caught_up = False
        self._too_old_in_a_row = 0

    def open(self, partition: int, offset: int) -> None:
        """A partition of the impressions."""
        position = Position(next_offset=offset, reread_offset=offset)
        self.waiting[partition] = ImpressionQueue(self._config, position, self._budget, drain=False)
        self._floors.raise_all(self._floor_ms, Skip.LATE)

    def note_ends(self, ends: EndOffsets) -> None:
        super().note_ends(ends)
        self._asked_ms = ends.asked_ms

    @property
    def has_unread_due(self) -> bool:
        """After `take_due`: whether a partition ran out of impressions before one that is not due."""
        return any(
            not len(each) and each.clock.state is PartitionState.READING for each in self.waiting.values()
        )

    def watermark_ms(self) -> int | None:
        """The event time up to which clicks are known. None until they are read to the ends last noted."""
        clocks = self.clicks.clocks.values()
        if any(clock.state is PartitionState.READING for clock in clocks):
            return None
        self._has_caught_up = True
        if any(clock.preparer.held.size for clock in clocks):
            return (
                self._asked_ms - self._join.grace
            )  # Good clicks may be held behind a wrong one for so long.
        lag_ms = np.clip(np.quantile(self._lags_ms, _LAG_QUANTILE), 0, self._join.grace)
        return self._asked_ms - int(lag_ms)

    def take_due(self, watermark_ms: int, settled_ms: int) -> DueImpressions:
        """Those as old as the first look, but for any up to `settled_ms`, which have their final labels."""
        self._floor_ms = max(self._floor_ms, settled_ms + 1, watermark_ms - self._join.window + 1)
        self._floors.raise_all(self._floor_ms, Skip.LATE)
        self.clicks.evict()
        due = Watermark(watermark_ms - self._join.first_look, NEVER)
        taken = [queue.take(queue.count_within(due)) for queue in self.waiting.values()]
        entries = Entries.concatenate([part for part, _ in taken])
        is_good = entries.problems == 0
        rows = np.flatnonzero(is_good & (entries.trusted_ms >= self._floor_ms))
        self._too_old_in_a_row = 0 if len(rows) else self._too_old_in_a_row + int(is_good.sum())
        if self._too_old_in_a_row > READ_BACK_RECORDS:
            raise FellBehind
        rows = rows[np.argsort(entries.trusted_ms[rows], kind="stable")]
        batches = [batch for _, events in taken for batch in events]
        return DueImpressions(entries.rows(rows).with_wrong_times_mended(), rows, batches)

    def delays_ms(self, ids: U64, time_ms: I64, trusted_ms: I64) -> I64:
        """From each of some impressions to its first click so far, or NO_DELAY."""
        matches = self.clicks.table.match(ids, time_ms, trusted_ms)
        return np.where(matches.clicked, matches.delay_ms, NO_DELAY)

    def _hold_clicks(self, partition: int, entries: Entries) -> None:
        if self._has_caught_up:
            lags_ms = (entries.arrival_ms - entries.trusted_ms)[entries.problems == 0]
            self._lags_ms.extend(lags_ms[-_LAG_CLICKS:].tolist())
        # A final label needs only a delay within the window, but a look needs the true one.
        self.clicks.hold(partition, entries.with_wrong_times_mended())
        if self.clicks.is_full:
            self.clicks.table.evict(self.clicks.floor_ms)
        if self.clicks.is_full:
            raise FellBehind
