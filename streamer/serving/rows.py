"""Serving rows that a delta changes at the cost of the delta, while every older version stays as it was."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamer.kernels import F32, I32, I64, U64, brief_kernel, kernel


@dataclass(frozen=True)
class Rows:
    """One version of the table. Versions share their arrays, and only the newest may be changed further.

    Rows are only appended. `latest[slot]` is a slot's newest row and `earlier[row]` the one that it
    replaced, so a version steps back over the rows from its `count` on. Row 0 is all zeros.
    """

    values: F32
    latest: I32
    earlier: I32
    count: int

    @classmethod
    def of(cls, bits: int, slots: I64, values: F32, room: int = 0) -> Self:
        capacity = 1 + 2 * len(slots) + room + 1024
        empty = np.zeros((capacity, values.shape[1]), np.float32)
        return cls(empty, np.zeros(1 << bits, np.int32), np.zeros(capacity, np.int32), 1).changed(
            slots, values
        )

    def changed(self, slots: I64, values: F32) -> Self:
        stop = self.count + len(slots)
        if stop > len(self.values):
            bits = len(self.latest).bit_length() - 1
            return self.of(bits, *self.in_use(), room=len(slots)).changed(slots, values)
        self.values[self.count : stop] = values
        # Two calls, so that a reader on another core cannot meet a new row before its way back.
        _link_back(self.latest, self.earlier, slots, self.count)
        _link(self.latest, slots, self.count)
        return type(self)(self.values, self.latest, self.earlier, stop)

    def find(self, hashes: U64) -> I32:
        """The row of each feature."""
        rows = np.empty(len(hashes), np.int32)
        _find(self.latest, self.earlier, self.count, hashes, rows)
        return rows

    def in_use(self) -> tuple[I64, F32]:
        slots = np.flatnonzero(self.latest)
        rows = self.latest[slots]
        while (newer := rows >= self.count).any():
            rows[newer] = self.earlier[rows[newer]]
        values = self.values.take(rows, axis=0)
        used = values.any(axis=1)
        return slots[used], values[used]


@kernel
def _link_back(latest: I32, earlier: I32, slots: I64, first_row: int) -> None:
    for i in range(len(slots)):
        earlier[first_row + i] = latest[slots[i]]


@kernel
def _link(latest: I32, slots: I64, first_row: int) -> None:
    for i in range(len(slots)):
        latest[slots[i]] = first_row + i


@brief_kernel
def _find(latest: I32, earlier: I32, count: int, hashes: U64, rows: I32) -> None:
    mask = np.uint64(len(latest) - 1)
    for j in range(len(hashes)):
        row = latest[hashes[j] & mask]
        while row >= count:
            row = earlier[row]
        rows[j] = row
