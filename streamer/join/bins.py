"""How many clicks each click partition had in each short stretch of event time."""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64
from streamer.formats.positions import MAX_CLICK_PARTITIONS, NEVER


class Bins(NamedTuple):
    """The bins that have clicks, in rising order, and their cells: one for each partition that has some."""

    width_ms: int
    start_ms: I64
    clicks: I64
    cell_bins: I64
    cell_partitions: I64
    cell_clicks: I64

    def clicks_between(self, start_ms: int, end_ms: int) -> int:
        first, stop = np.searchsorted(self.start_ms, [start_ms, end_ms])
        return int(self.clicks[first:stop].sum())


class ClickBins:
    """Only cells with clicks take room, so a gap of years in a log costs nothing."""

    def __init__(self, width_ms: int) -> None:
        self.width_ms = width_ms
        #: Sorted. A key is a bin's number and a partition's.
        self._keys = np.empty(0, np.int64)
        self._clicks = np.empty(0, np.int64)
        self._added: list[I64] = []

    @property
    def newest_ms(self) -> int:
        """The end of the last bin that has a click."""
        self._merge()
        return self._start_ms(self._keys[-1]) + self.width_ms if len(self._keys) else -NEVER

    def add(self, partition: int, trusted_ms: I64) -> None:
        self._added.append(trusted_ms // self.width_ms * MAX_CLICK_PARTITIONS + partition)

    def forget_before(self, time_ms: int, kept_bins: int = 0) -> None:
        """Drop the bins before a time, except for the last so many that have clicks."""
        self._merge()
        first = int(np.searchsorted(self._keys, self._key(time_ms)))
        if kept_bins:
            bin_starts = np.flatnonzero(np.diff(self._keys[:first] // MAX_CLICK_PARTITIONS, prepend=-1))
            first = int(bin_starts[-kept_bins]) if len(bin_starts) > kept_bins else 0
        self._keys = self._keys[first:]
        self._clicks = self._clicks[first:]

    def until(self, end_ms: int) -> Bins:
        """The bins that end by a time."""
        self._merge()
        stop = np.searchsorted(self._keys, self._key(end_ms))
        numbers, partitions = np.divmod(self._keys[:stop], MAX_CLICK_PARTITIONS)
        opens_a_bin = np.diff(numbers, prepend=-1) != 0
        cell_bins = np.cumsum(opens_a_bin) - 1
        cell_clicks = self._clicks[:stop]
        clicks = np.bincount(cell_bins, cell_clicks).astype(np.int64)
        start_ms = numbers[opens_a_bin] * self.width_ms
        return Bins(self.width_ms, start_ms, clicks, cell_bins, partitions, cell_clicks)

    def _merge(self) -> None:
        if not self._added:
            return
        added = np.concatenate(self._added)
        self._added = []
        # New clicks nearly always belong to the last few bins, so only those are sorted again.
        kept = np.searchsorted(self._keys, added.min())
        keys, cells = np.unique(np.concatenate([self._keys[kept:], added]), return_inverse=True)
        clicks = np.bincount(cells, np.concatenate([self._clicks[kept:], np.ones(len(added))]))
        self._keys = np.concatenate([self._keys[:kept], keys])
        self._clicks = np.concatenate([self._clicks[:kept], clicks.astype(np.int64)])

    def _key(self, time_ms: int) -> int:
        return min(max(time_ms, 0) // self.width_ms * MAX_CLICK_PARTITIONS, NEVER)

    def _start_ms(self, key: np.int64) -> int:
        return int(key) // MAX_CLICK_PARTITIONS * self.width_ms
