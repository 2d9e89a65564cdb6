"""The clicks that may still label an impression, in a hash table by id.

Questions about time come several times a second, and the table may hold millions of clicks. Rows that were
read together have similar times, so each block of rows has a summary, which mostly answers for all of them.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I32, I64, U64, Mask, inline, kernel
from streamer.events.labels import LabelWindow, in_window
from streamer.formats.positions import NEVER
from streamer.prepare.entries import AHEAD_MS, Entries, has_wrong_clock

_ID, _TIME, _TRUSTED, _ARRIVAL, _PARTITION, _OFFSET = range(6)
_NO_ROW = -1
_SMALLEST = 1024
#: The columns of a block's summary: the range of its trusted times, and its latest arrival.
_OLDEST, _NEWEST, _LAST_ARRIVAL = range(3)
#: A question reads every summary and the rows of a few blocks. This balances the two in a full table.
_BLOCK_ROWS = 512


class ClickMatches(NamedTuple):
    """For each of some impressions."""

    clicked: Mask
    #: To its first click in the window, or else to the nearest one outside. NEVER if no click has its id.
    delay_ms: I64
    #: How many clicks lie in their impressions' windows, repeated ones included.
    clicks: int


class ClickTable:
    """Rows in the order they were read, chained by id hash. Every click of an id has a row."""

    def __init__(self, window: LabelWindow) -> None:
        self._window = window
        self._count = 0
        #: The lowest offset held of each partition.
        self.first_offsets: dict[int, int] = {}
        self._rebuild(np.empty((0, 6), np.int64))

    def __len__(self) -> int:
        return self._count

    @property
    def trusted_ms(self) -> I64:
        return self._rows[: self._count, _TRUSTED]

    def add(self, partition: int, clicks: Entries) -> None:
        partitions = np.full(clicks.size, partition)
        rows = np.column_stack(
            [
                clicks.ids.view(np.int64),
                clicks.time_ms,
                clicks.trusted_ms,
                clicks.arrival_ms,
                partitions,
                clicks.offsets,
            ]
        )
        start = self._count
        stop = start + len(rows)
        if stop > len(self._rows):
            self._rebuild(np.concatenate([self._rows[:start], rows]))
            return
        self._rows[start:stop] = rows
        self._count = stop
        _link(self._rows, start, stop, self._latest, self._earlier)
        _summarise(self._rows[:stop], start, self._summaries)
        self.first_offsets.setdefault(partition, int(clicks.offsets[0]))

    def of_partitions(self, partitions: Collection[int]) -> "ClickTable":
        """A copy with only their clicks."""
        rows = self._rows[: self._count]
        table = ClickTable(self._window)
        table._rebuild(rows[np.isin(rows[:, _PARTITION], list(partitions))])
        return table

    def retime(self, stopped_ms: Collection[int]) -> None:
        """Trust the arrival of the clicks that have one of these times."""
        rows = self._rows[: self._count]
        stopped = np.isin(rows[:, _TIME], list(stopped_ms))
        rows[stopped, _TRUSTED] = rows[stopped, _ARRIVAL]
        _summarise(rows, 0, self._summaries)

    def count_before(self, before_ms: int) -> int:
        return _count_before(self._rows[: self._count], self._summaries, before_ms)

    def evict(self, before_ms: int) -> None:
        self._rebuild(self._rows[: self._count][self.trusted_ms >= before_ms])

    def match(self, ids: U64, time_ms: I64, trusted_ms: I64) -> ClickMatches:
        clicked = np.empty(len(ids), np.bool_)
        delay_ms = np.empty(len(ids), np.int64)
        index = self._latest, self._earlier
        impressions = ids.view(np.int64), time_ms, trusted_ms
        return ClickMatches(
            clicked, delay_ms, _match(self._rows, index, impressions, self._window, clicked, delay_ms)
        )

    def oldest_arriving_ms(self, after_arrival_ms: int, floor_ms: int, grace_ms: int) -> int:
        """How far back the clicks reach that have arrived since a time, leaving out those under the floor.

        A click that is over a grace late may itself be a grace ahead of its neighbours, which is allowed for.
        """
        rows = self._rows[: self._count]
        return _oldest_arriving_ms(rows, self._summaries, after_arrival_ms, floor_ms, grace_ms)

    def first_arrival_ms(self, from_ms: int) -> int:
        """When the first click with a time from `from_ms` on arrived, or NEVER."""
        return int(self._rows[: self._count, _ARRIVAL][self.trusted_ms >= from_ms].min(initial=NEVER))

    def _rebuild(self, rows: I64) -> None:
        capacity = max(len(rows) * 3 // 2, _SMALLEST)
        self._rows = np.empty((capacity, rows.shape[1]), np.int64)
        self._count = len(rows)
        self._rows[: len(rows)] = rows
        #: The last row of each bucket, and for each row the one before it in its bucket.
        self._latest = np.full(2 << capacity.bit_length(), _NO_ROW, np.int32)
        self._earlier = np.empty(capacity, np.int32)
        _link(self._rows, 0, len(rows), self._latest, self._earlier)
        self._summaries = np.empty((capacity // _BLOCK_ROWS + 1, 3), np.int64)
        _summarise(self._rows[: len(rows)], 0, self._summaries)
        partitions, first_rows = np.unique(rows[:, _PARTITION], return_index=True)
        self.first_offsets = dict(zip(partitions.tolist(), rows[first_rows, _OFFSET].tolist(), strict=True))


@kernel
def _link(rows: I64, start: int, stop: int, latest: I32, earlier: I32) -> None:
    for row in range(start, stop):
        bucket = rows[row, _ID] & (len(latest) - 1)
        earlier[row] = latest[bucket]
        latest[bucket] = row


@inline
def _delay_ms(
    shown_ms: int, shown_trusted_ms: int, click_ms: int, click_trusted_ms: int, window: LabelWindow
) -> int:
    """By the events' own times, unless those give no match and a clock is known to be wrong."""
    delay_ms = click_ms - shown_ms
    has_wrong = has_wrong_clock(shown_ms, shown_trusted_ms) or has_wrong_clock(click_ms, click_trusted_ms)
    if in_window(delay_ms, window) or not has_wrong:
        return delay_ms
    # Two clocks in the same wrong time zone still give the right delay.
    both_ahead = min(shown_ms - shown_trusted_ms, click_ms - click_trusted_ms) > AHEAD_MS
    if both_ahead and abs(delay_ms) < window.max_delay_ms + AHEAD_MS:
        return delay_ms
    return click_trusted_ms - shown_trusted_ms


@kernel
def _match(
    rows: I64,
    index: tuple[I32, I32],
    impressions: tuple[I64, I64, I64],
    window: LabelWindow,
    clicked: Mask,
    delay_ms: I64,
) -> int:
    latest, earlier = index
    ids, time_ms, trusted_ms = impressions
    clicks = 0
    for i in range(len(ids)):
        clicked[i] = False
        delay_ms[i] = NEVER
        row = latest[ids[i] & (len(latest) - 1)]
        while row != _NO_ROW:
            if rows[row, _ID] == ids[i]:
                delay = _delay_ms(time_ms[i], trusted_ms[i], rows[row, _TIME], rows[row, _TRUSTED], window)
                if in_window(delay, window):
                    delay_ms[i] = min(delay_ms[i], delay) if clicked[i] else delay
                    clicked[i] = True
                    clicks += 1
                elif not clicked[i] and abs(delay) < abs(delay_ms[i]):
                    delay_ms[i] = delay
            row = earlier[row]
    return clicks


@kernel
def _summarise(rows: I64, start: int, summaries: I64) -> None:
    """Take in the rows from `start` on."""
    for row in range(start, len(rows)):
        summary = summaries[row // _BLOCK_ROWS]
        if row % _BLOCK_ROWS == 0:
            summary[_OLDEST] = rows[row, _TRUSTED]
            summary[_NEWEST] = rows[row, _TRUSTED]
            summary[_LAST_ARRIVAL] = rows[row, _ARRIVAL]
        summary[_OLDEST] = min(summary[_OLDEST], rows[row, _TRUSTED])
        summary[_NEWEST] = max(summary[_NEWEST], rows[row, _TRUSTED])
        summary[_LAST_ARRIVAL] = max(summary[_LAST_ARRIVAL], rows[row, _ARRIVAL])


@kernel
def _count_before(rows: I64, summaries: I64, before_ms: int) -> int:
    count = 0
    for start in range(0, len(rows), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(rows))
        summary = summaries[start // _BLOCK_ROWS]
        if summary[_NEWEST] < before_ms:
            count += stop - start
        elif summary[_OLDEST] < before_ms:
            for row in range(start, stop):
                count += rows[row, _TRUSTED] < before_ms
    return count


@kernel
def _oldest_arriving_ms(
    rows: I64, summaries: I64, after_arrival_ms: int, floor_ms: int, grace_ms: int
) -> int:
    oldest_ms = NEVER
    for start in range(0, len(rows), _BLOCK_ROWS):
        summary = summaries[start // _BLOCK_ROWS]
        if summary[_LAST_ARRIVAL] <= after_arrival_ms or summary[_OLDEST] - grace_ms >= oldest_ms:
            continue
        for row in range(start, min(start + _BLOCK_ROWS, len(rows))):
            trusted_ms = rows[row, _TRUSTED]
            if rows[row, _ARRIVAL] > after_arrival_ms and trusted_ms >= floor_ms:
                lags = rows[row, _ARRIVAL] - trusted_ms > grace_ms
                oldest_ms = min(oldest_ms, trusted_ms - grace_ms * lags)
    return oldest_ms
