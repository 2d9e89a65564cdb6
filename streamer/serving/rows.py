"""A scorer's table, in which every version stays readable and a delta costs only its own size.

Copying the table for each delta would be slow, and changing it in place would alter a model that another
thread is scoring with. So all versions share three arrays, and a delta only appends rows:

    values[row]     a serving row; row 0 is all zeros, and stands for every slot that has none
    latest[slot]    the slot's newest row, in any version
    earlier[row]    the row that this one replaced

A version is its `count` of rows. To read a slot it takes `latest`, and follows `earlier` while the row is
newer than itself. When `values` is full, the current rows are copied into new arrays.

Invariant: rows below a version's `count` never change. For that, only the newest version may take a delta.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamer.compiled.kernels import F32, I32, I64, inline, kernel

#: New arrays have room for twice their rows, and this many more so that a tiny model is not often copied.
_SPARE_ROWS = 1024


@dataclass(frozen=True)
class Rows:
    """One version of the table."""

    values: F32
    latest: I32
    earlier: I32
    count: int

    @classmethod
    def of(cls, bits: int, slots: I64, values: F32, room: int = 0) -> Self:
        """A table in new arrays, with space for at least `room` more rows."""
        capacity = 1 + 2 * len(slots) + room + _SPARE_ROWS
        empty = cls(
            values=np.zeros((capacity, values.shape[1]), np.float32),
            latest=np.zeros(1 << bits, np.int32),
            earlier=np.zeros(capacity, np.int32),
            count=1,
        )
        return empty.changed(slots, values)

    def changed(self, slots: I64, values: F32) -> Self:
        """The next version, in which these slots have these rows."""
        stop = self.count + len(slots)
        if stop > len(self.values):
            bits = len(self.latest).bit_length() - 1
            return self.of(bits, *self.in_use(), room=len(slots)).changed(slots, values)
        self.values[self.count : stop] = values
        # A reader of an older version that finds a new row in `latest` follows `earlier` from it, so that
        # must be written first. In one kernel, the compiler or the processor could reorder the two.
        _link_back(self.latest, self.earlier, slots, self.count)
        _link(self.latest, slots, self.count)
        return type(self)(self.values, self.latest, self.earlier, stop)

    def in_use(self) -> tuple[I64, F32]:
        """The slots whose row in this version is not all zeros, in rising order, and those rows."""
        slots, rows = self._written_since(1)
        values = self.values.take(rows, axis=0)
        used = values.any(axis=1)
        return slots[used], values[used]

    def copied_to(self, copy: Self) -> Self:
        """This version in other arrays, which hold an earlier version of it. They stay readable."""
        new = slice(copy.count, self.count)
        copy.values[new] = self.values[new]
        copy.earlier[new] = self.earlier[new]
        slots, rows = self._written_since(copy.count)
        copy.latest[slots] = rows
        return replace(copy, count=self.count)

    def _written_since(self, count: int) -> tuple[I64, I32]:
        """The slots that any version after the one with `count` rows has set, and their rows in this one."""
        slots = np.flatnonzero(self.latest >= count)
        rows = self.latest[slots]
        while (newer := rows >= self.count).any():
            rows[newer] = self.earlier[rows[newer]]
        return slots, rows


@kernel
def _link_back(latest: I32, earlier: I32, slots: I64, first_row: int) -> None:
    for i in range(len(slots)):
        earlier[first_row + i] = latest[slots[i]]


@kernel
def _link(latest: I32, slots: I64, first_row: int) -> None:
    for i in range(len(slots)):
        latest[slots[i]] = first_row + i


@inline
def row_of(latest: I32, earlier: I32, count: int, feature: np.uint64) -> int:
    """A feature's row in the version that has `count` rows. It is negative if the links are damaged."""
    row = latest[feature & np.uint64(len(latest) - 1)]
    while row >= count:
        if row >= len(earlier) or earlier[row] >= row:
            return -1
        row = earlier[row]
    return int(row)
