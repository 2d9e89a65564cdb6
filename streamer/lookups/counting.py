"""Counts impressions and clicks into the history.

A click has only its impression's id, so the writer remembers each impression's keys for a window. That memory
is not published. A writer that takes over therefore misses the clicks of earlier impressions, which lowers
every click rate alike, and so no relative one.
"""

import numpy as np

from streamer.compiled.kernels import I64, U8, U64, inline, kernel
from streamer.config import Config
from streamer.config.lookups import FIRST_BY, History
from streamer.events.labels import LabelWindow, in_window
from streamer.formats.lookups import RECORD_WORDS
from streamer.lookups.cells import HALF, KEY, TIME, HashTable, prefetch_key, probe
from streamer.lookups.history import CLICK, IMPRESSION, advance, count, seconds

#: The words of what is remembered of an id, after KEY and TIME: its exact time, and its impression's keys.
#: The low half of TIME has these flags. Until the impression has come, the times are its first click's.
_TIME_MS, _KEYS = 2, 3
_SHOWN = np.uint64(1)
_CLICKED = np.uint64(2)
#: A run of events needs at most this share of the records.
_RUN_SHARE = 1 / 32
#: Expired keys are dropped so often in the time that they are kept, or else hourly.
_SWEEPS = 8
_HOUR_MS = 3_600_000
_PREFETCH_EVENTS = 8


class HistoryRecords:
    """The records, kept within their limits. `stored` are their cells as replicas have them, if any do."""

    def __init__(self, history: History, stored: U64 | None = None) -> None:
        self.table = HashTable(RECORD_WORDS, stored)
        #: Records whose last impression was no later than this have made way for newer ones.
        self.dropped_until_ms = 0
        self.keys_of_event = FIRST_BY + len(history.by)
        self._history = history
        self._expired_ms = 0

    @property
    def count(self) -> int:
        """All traffic's own two do not count."""
        return max(self.table.used - 2, 0)

    def runs(self, events: int) -> list[slice]:
        """So many events, cut so that room is made for them little by little."""
        size = int(_RUN_SHARE * self._history.max_records / self.keys_of_event)
        return [slice(start, start + size) for start in range(0, events, size)]

    def make_room(self, events: int) -> None:
        keys = events * self.keys_of_event + 2
        until_s = self.table.make_room(keys, max(self._history.max_records, 2 * keys))
        self.dropped_until_ms = max(self.dropped_until_ms, 1000 * until_s)

    def expire(self, now_ms: int) -> None:
        keep_ms = self._history.keep
        if now_ms - self._expired_ms > min(keep_ms // _SWEEPS, _HOUR_MS):
            self._expired_ms = now_ms
            self.table.drop_until(seconds(now_ms - keep_ms) - 1)


class HistoryCounter:
    def __init__(self, config: Config, stored: U64 | None = None) -> None:
        self.records = HistoryRecords(config.history, stored)
        self._ids = HashTable(_KEYS + self.records.keys_of_event)
        self._most_ids = config.history.max_records
        self._window = LabelWindow.of(config.join)
        self._remember_ms = int(config.join.window + config.join.grace)
        self._forgot_ms = 0

    def add_impressions(self, ids: U64, time_ms: I64, keys: U64) -> None:
        for run in self.records.runs(len(ids)):
            self._count(ids[run], time_ms[run], keys[run])

    def add_clicks(self, ids: U64, time_ms: I64) -> None:
        for run in self.records.runs(len(ids)):
            self._count(ids[run], time_ms[run], np.zeros((0, 0), np.uint64))

    def advance(self, now_ms: int) -> None:
        """Make this the present for all who read the records."""
        if now_ms - self._forgot_ms > self._remember_ms // _SWEEPS:
            self._forgot_ms = now_ms
            self._ids.drop_until(seconds(now_ms - self._remember_ms) - 1)
        self.records.expire(now_ms)
        self.records.make_room(0)
        table = self.records.table
        table.used += advance(table.cells, table.changed, now_ms)

    def _count(self, ids: U64, time_ms: I64, keys: U64) -> None:
        self.records.make_room(len(ids))
        self._ids.make_room(len(ids), self._most_ids)
        table = self.records.table
        arrays = self._ids.cells, table.cells, table.changed
        new_ids, new_records = _count(*arrays, self._window, ids, time_ms, keys)
        self._ids.used += new_ids
        table.used += new_records


@inline
def _remember_time(cell: U64, time_ms: int, flags: np.uint64) -> None:
    cell[TIME] = np.uint64(seconds(time_ms)) << HALF | flags
    cell[_TIME_MS] = time_ms


@kernel
def _count(
    remembered: U64, cells: U64, changed: U8, window: LabelWindow, ids: U64, time_ms: I64, keys: U64
) -> tuple[int, int]:
    """Without `keys` the events are clicks. Returns the numbers of new ids and of new records."""
    new_ids = 0
    new_records = 0
    for i in range(len(ids)):
        ahead = min(i + _PREFETCH_EVENTS, len(ids) - 1)
        prefetch_key(remembered, ids[ahead])
        for record in range(keys.shape[1]):
            prefetch_key(cells, keys[ahead, record])
        cell = remembered[probe(remembered, ids[i])]
        new_ids += cell[KEY] != ids[i]
        cell[KEY] = ids[i]
        was_shown = cell[TIME] & _SHOWN != 0
        was_clicked = cell[TIME] & _CLICKED != 0
        earlier_ms = np.int64(cell[_TIME_MS])

        is_first_click = False
        if len(keys) and not was_shown:
            is_first_click = was_clicked and in_window(earlier_ms - time_ms[i], window)
            _remember_time(cell, time_ms[i], _SHOWN)
            for record in range(keys.shape[1]):
                cell[_KEYS + record] = keys[i, record]
            new_records += count(cells, changed, cell[_KEYS:], seconds(time_ms[i]), IMPRESSION, ids[i])
        elif not len(keys) and not was_clicked:
            is_first_click = was_shown and in_window(time_ms[i] - earlier_ms, window)
            if not was_shown:
                _remember_time(cell, time_ms[i], _CLICKED)
        if is_first_click:
            cell[TIME] |= _CLICKED
            new_records += count(
                cells, changed, cell[_KEYS:], np.int64(cell[TIME] >> HALF).item(), CLICK, ids[i]
            )
    return new_ids, new_records
