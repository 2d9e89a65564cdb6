"""A table's records as changes to its rows, which wait until their times. Topics and files both come here."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import I64, U64, Mask
from streamer.config import Config
from streamer.config.lookups import is_within
from streamer.config.sources import KEY, TIMESTAMP, Source
from streamer.events.batch import Batch
from streamer.events.limits import Problem
from streamer.events.redact import Redactor
from streamer.events.wire import EMPTY_MAP
from streamer.lookups.rows import MAX_ROW_BYTES
from streamer.prepare.keys import KeyReader, is_left_out
from streamer.prepare.pages import values_at

_EMPTY_MAPS = (bytes([EMPTY_MAP]), b"\xdf\0\0\0\0")


@dataclass(frozen=True)
class Changes:
    keys: U64
    time_ms: I64
    #: No bytes at all for a deletion.
    rows: Batch

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), Batch.of([]))

    @classmethod
    def in_order_of_time(cls, parts: list[Self]) -> Self:
        """The parts are in the order of their records, and of two for one key the later always wins."""
        keys = np.concatenate([part.keys for part in parts])
        time_ms = _never_earlier_than_the_last(keys, np.concatenate([part.time_ms for part in parts]))
        order = np.argsort(time_ms, kind="stable")
        rows = Batch.concatenate(part.rows for part in parts).take(order)
        return cls(keys[order], time_ms[order], rows)

    def __len__(self) -> int:
        return len(self.keys)

    def slice(self, start: int, stop: int) -> Self:
        own = slice(start, stop)
        return type(self)(self.keys[own], self.time_ms[own], self.rows.slice(start, stop))

    def split(self, until_ms: int) -> tuple[Self, Self]:
        """Those up to a time, and the rest. They must be in order."""
        count = int(self.time_ms.searchsorted(until_ms, "right"))
        return self.slice(0, count), self.slice(count, len(self))


def _never_earlier_than_the_last(keys: U64, time_ms: I64) -> I64:
    """A running maximum for each key. Times become ranks, and each key's are raised above the last key's."""
    by_key = np.argsort(keys, kind="stable")
    distinct_ms, ranks = np.unique(time_ms[by_key], return_inverse=True)
    raises = np.cumsum(np.diff(keys[by_key], prepend=keys[by_key[:1]]) != 0) * len(distinct_ms)
    latest_ms = np.empty_like(time_ms)
    latest_ms[by_key] = distinct_ms[np.maximum.accumulate(ranks + raises) - raises]
    return latest_ms


class ChangeReader:
    """It takes events that have the fields `$key` and `$timestamp`, as far as their records have those."""

    def __init__(self, config: Config, name: str) -> None:
        table = config.tables[name]
        self._value = table.value
        plain = replace(table, where={}, unless={})
        # Each is read by itself, since a deletion has little more than its key.
        self._rules = KeyReader(replace(table, time=TIMESTAMP), ids=False)
        self._times = [KeyReader(replace(plain, time=path), ids=False) for path in (table.time, TIMESTAMP)]
        self._ids = [_id_reader(plain, path) for path in _id_paths(table.id, table.value)]
        self._key = _id_reader(plain, KEY)
        needed = [path for path in config.lookup_paths if is_within(path, name)]
        dropped = [path for path in config.examples.drop if not any(_is_at(each, path) for each in needed)]
        is_kept_whole = not config.examples.keep or name in config.examples.keep
        kept = [] if is_kept_whole else _inside([*config.examples.keep, *needed], name) or [KEY]
        self._redactor = Redactor([KEY, TIMESTAMP, *_inside(dropped, name)], kept)

    def read(self, events: Batch) -> tuple[Changes, int]:
        """The changes, and how many records were refused. A row whose record is refused stays as it was.

        A change holds from its record's timestamp at the latest, and with no time at all from the beginning.
        """
        problems = self._rules.read(events).problems
        readable = np.flatnonzero((problems == 0) | (problems >= Problem.NO_ID))
        records = events.take(readable)
        rows = values_at(records, self._value) if self._value else records
        is_map = self._are_maps(rows)
        rows = self._redactor.redact(_emptied(rows, ~is_map))
        is_deletion = is_left_out(problems[readable]) | _are_empty(rows)
        rows = _emptied(rows, is_deletion)

        keys = np.zeros(len(records), np.uint64)
        for reader in self._ids:
            keys = np.where(keys, keys, _ids(reader, records))
        keys = np.where((keys == 0) & is_deletion, _ids(self._key, records), keys)
        stated, written = (reader.read(records) for reader in self._times)
        time_ms = np.where(written.problems == 0, written.time_ms, 0)
        is_in_time = (written.problems != 0) | (stated.time_ms < time_ms)
        time_ms = np.where((stated.problems == 0) & is_in_time, stated.time_ms, time_ms)

        good = np.flatnonzero((keys != 0) & is_map & (rows.sizes <= MAX_ROW_BYTES))
        changes = Changes(keys[good], time_ms[good], rows.take(good))
        return changes, len(events) - len(good)

    def _are_maps(self, rows: Batch) -> Mask:
        """Or nothing at all."""
        are_maps: Mask = self._key.read(rows).problems != Problem.NOT_A_MAP
        return are_maps


def _id_paths(name: str, value: str | None) -> list[str]:
    """In an envelope, an id may also be named as a field of the row."""
    return [name, f"{value}.{name}"] if value and name != KEY else [name]


def _id_reader(source: Source, path: str) -> KeyReader:
    return KeyReader(replace(source, id=path))


def _ids(reader: KeyReader, records: Batch) -> U64:
    """0 where a record has none."""
    ids, _, problems = reader.read(records)
    return np.where((problems == 0) | (problems >= Problem.NO_TIME), ids, np.uint64(0))


def _is_at(path: str, name: str) -> bool:
    return is_within(f"{path}.", name)


def _inside(paths: list[str], name: str) -> list[str]:
    return [path.removeprefix(f"{name}.") for path in paths if is_within(path, name)]


def _are_empty(rows: Batch) -> Mask:
    are_empty: Mask = rows.sizes == 0
    for index in np.flatnonzero(np.isin(rows.sizes, list(map(len, _EMPTY_MAPS)))).tolist():
        are_empty[index] = rows.event(index) in _EMPTY_MAPS
    return are_empty


def _emptied(rows: Batch, which: Mask) -> Batch:
    kept = rows.take(np.flatnonzero(~which))
    return Batch.from_sizes(kept.data, np.where(which, 0, rows.sizes))
