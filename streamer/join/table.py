"""The clicks that may still label an impression."""

import numpy as np

from streamer.join.records import NEVER
from streamer.kernels import I32, I64, U64, kernel

_ID, _TIME, _ARRIVAL, _PARTITION, _OFFSET = range(5)
_NO_ROW = -1
_SMALLEST = 1024


class ClickTable:
    """Rows in the order they were read, chained by id hash. Every click of an id has a row."""

    def __init__(self, gap_ms: int) -> None:
        self._gap_ms = gap_ms
        self._count = 0
        #: The lowest offset held of each partition.
        self.first_offsets: dict[int, int] = {}
        #: Sorted click times, thinned out in a way that leaves every gap of over `gap_ms` as it is.
        self.beats_ms: I64 = np.empty(0, np.int64)
        self._rebuild(np.empty((0, 5), np.int64))

    def __len__(self) -> int:
        return self._count

    @property
    def time_ms(self) -> I64:
        return self._rows[: self._count, _TIME]

    def add(self, partition: int, ids: U64, time_ms: I64, arrival_ms: I64, offsets: I64) -> None:
        rows = np.column_stack(
            [ids.view(np.int64), time_ms, arrival_ms, np.full(len(ids), partition), offsets]
        )
        start, stop = self._count, self._count + len(rows)
        if stop > len(self._rows):
            self._rebuild(np.concatenate([self._rows[:start], rows]))
        elif len(rows):
            self._rows[start:stop], self._count = rows, stop
            _link(self._rows, start, stop, self._latest, self._earlier)
            self.first_offsets.setdefault(partition, int(offsets[0]))
            self.beats_ms = self._thin(np.concatenate([self.beats_ms, time_ms]))

    def evict(self, before_ms: int) -> None:
        """Rebuilding takes a pass over the table, so it waits until an eighth can go."""
        keep = self.time_ms >= before_ms
        if 8 * np.count_nonzero(keep) < 7 * self._count:
            self._rebuild(self._rows[: self._count][keep])

    def remove(self, partition: int, offsets: I64) -> None:
        rows = self._rows[: self._count]
        self._rebuild(rows[(rows[:, _PARTITION] != partition) | ~np.isin(rows[:, _OFFSET], offsets)])

    def match(self, ids: U64, time_ms: I64, early_ms: int, window_ms: int) -> tuple[I64, int]:
        """Each impression's delay to its first click in range (NEVER for none), and how many clicks match."""
        delay_ms = np.empty(len(ids), np.int64)
        index = self._latest, self._earlier
        return delay_ms, _match(self._rows, index, ids.view(np.int64), time_ms, early_ms, window_ms, delay_ms)

    def split_by_arrival(self, arrival_ms: int, from_ms: int, stopped_ms: int) -> tuple[int, int]:
        """The newest time among clicks that had arrived by then, and the others' oldest from `from_ms`.

        One and the same time that has been coming in for `stopped_ms` is a stopped clock's, and is left out.
        """
        rows = self._rows[: self._count]
        while True:
            newest_ms, oldest_ms = _split_by_arrival(rows, arrival_ms, from_ms)
            if oldest_ms > arrival_ms - stopped_ms or _came_over_ms(rows, oldest_ms, arrival_ms) < stopped_ms:
                return newest_ms, oldest_ms
            from_ms = oldest_ms + 1

    def _rebuild(self, rows: I64) -> None:
        capacity = max(len(rows) * 3 // 2, _SMALLEST)
        self._rows, self._count = np.empty((capacity, 5), np.int64), len(rows)
        self._rows[: len(rows)] = rows
        self._latest = np.full(2 << capacity.bit_length(), _NO_ROW, np.int32)
        self._earlier = np.empty(capacity, np.int32)
        _link(self._rows, 0, len(rows), self._latest, self._earlier)
        partitions, first_rows = np.unique(rows[:, _PARTITION], return_index=True)
        self.first_offsets = dict(zip(partitions.tolist(), rows[first_rows, _OFFSET].tolist(), strict=True))
        self.beats_ms = self._thin(rows[:, _TIME])

    def _thin(self, time_ms: I64) -> I64:
        time_ms = np.sort(time_ms)
        changes = np.diff(time_ms // self._gap_ms, prepend=-NEVER, append=NEVER) != 0
        thinned: I64 = time_ms[changes[:-1] | changes[1:]]
        return thinned


@kernel
def _link(rows: I64, start: int, stop: int, latest: I32, earlier: I32) -> None:
    for row in range(start, stop):
        bucket = rows[row, _ID] & (len(latest) - 1)
        earlier[row], latest[bucket] = latest[bucket], row


@kernel
def _match(
    rows: I64, index: tuple[I32, I32], ids: I64, time_ms: I64, early_ms: int, window_ms: int, delay_ms: I64
) -> int:
    latest, earlier = index
    matched = 0
    for i in range(len(ids)):
        delay_ms[i] = NEVER
        row = latest[ids[i] & (len(latest) - 1)]
        while row != _NO_ROW:
            delay = rows[row, _TIME] - time_ms[i]
            if rows[row, _ID] == ids[i] and -early_ms <= delay <= window_ms:
                delay_ms[i] = min(delay_ms[i], delay)
                matched += 1
            row = earlier[row]
    return matched


@kernel
def _split_by_arrival(rows: I64, arrival_ms: int, from_ms: int) -> tuple[int, int]:
    newest_before_ms, oldest_after_ms = -NEVER, NEVER
    for row in range(len(rows)):
        if rows[row, _ARRIVAL] <= arrival_ms:
            newest_before_ms = max(newest_before_ms, rows[row, _TIME])
        elif rows[row, _TIME] >= from_ms:
            oldest_after_ms = min(oldest_after_ms, rows[row, _TIME])
    return newest_before_ms, oldest_after_ms


@kernel
def _came_over_ms(rows: I64, time_ms: int, arrival_ms: int) -> int:
    """From the first to the last click of this time, among those that had arrived by then."""
    first_ms, last_ms = arrival_ms, -NEVER
    for row in range(len(rows)):
        if rows[row, _TIME] == time_ms and rows[row, _ARRIVAL] <= arrival_ms:
            first_ms, last_ms = min(first_ms, rows[row, _ARRIVAL]), max(last_ms, rows[row, _ARRIVAL])
    return last_ms - first_ms
