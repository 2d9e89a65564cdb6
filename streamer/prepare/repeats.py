"""Recognises an impression id that came shortly before in the same partition.

"Shortly" is within the grace, by the partition's newest time, or within _REMEMBERED_RECORDS. The ids stand in
a ring, numbered from 1 and chained by hash bucket. An old link expires by its number, so nothing is deleted.
The ring doubles when the grace holds more ids, as far as the join's budget allows.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import I64, U8, U64, kernel
from streamer.formats.positions import NEVER
from streamer.prepare.entries import REPEAT, Entries

_REMEMBERED_RECORDS = 10_000
_SMALLEST_RING = 1 << 14
#: A successor starts to reread at one of the marks that are set every so many records.
_MARK_EVERY = 1024
#: The bucket of an id so far ahead is fetched into the cache meanwhile.
_PREFETCH = 8


@dataclass
class IdBudget:
    """How many more ids the partitions of one join may remember between them, at 28 bytes each."""

    ids: int = 1 << 23


class _Ring(NamedTuple):
    ids: U64
    #: The partition's newest time when each id came. It never falls.
    newest_ms: I64
    #: The number of the id before it in its bucket.
    earlier: I64
    #: For each bucket, the number of its latest id.
    latest: I64

    @classmethod
    def of_size(cls, size: int) -> "_Ring":
        return cls(
            np.zeros(size, np.uint64),
            np.full(size, -NEVER),
            np.zeros(size, np.int64),
            np.zeros(size, np.int64),
        )


class _Mark(NamedTuple):
    number: int
    offset: int
    newest_ms: int


class RecentIds:
    def __init__(self, grace_ms: int, budget: IdBudget, first_offset: int) -> None:
        self._grace_ms = grace_ms
        self._budget = budget
        self._ring = _Ring.of_size(_SMALLEST_RING)
        self._next_number = 1
        self._newest_ms = -NEVER
        self._marks = deque([_Mark(1, first_offset, -NEVER)])

    def mark_repeats(self, entries: Entries) -> None:
        """Set the problem of each repeat to REPEAT."""
        newest_ms = np.maximum.accumulate(np.where(entries.problems == 0, entries.trusted_ms, -NEVER))
        np.maximum(newest_ms, self._newest_ms, out=newest_ms)
        self._grow(newest_ms)
        _mark(entries.ids, newest_ms, entries.problems, self._next_number, self._grace_ms, self._ring)
        for i in range(-self._next_number % _MARK_EVERY, entries.size, _MARK_EVERY):
            self._marks.append(_Mark(self._next_number + i, int(entries.offsets[i]), int(newest_ms[i])))
        self._next_number += entries.size
        self._newest_ms = int(newest_ms[-1])

    def reread_offset(self, next_offset: int) -> int:
        """Where a successor must start, to recognise the same repeats from `next_offset` on."""
        marks = self._marks
        last = next((mark for mark in reversed(marks) if mark.offset <= next_offset), marks[0])
        while len(marks) > 1 and self._is_forgotten(marks[1], last):
            marks.popleft()
        return marks[0].offset

    def _is_forgotten(self, mark: _Mark, by: _Mark) -> bool:
        records = by.number - mark.number
        is_old = records > _REMEMBERED_RECORDS and by.newest_ms - mark.newest_ms > self._grace_ms
        return is_old or records > len(self._ring.ids)

    def _grow(self, newest_ms: I64) -> None:
        """Double the ring while any of the coming ids would overwrite one that is within its grace."""
        while (size := len(self._ring.ids)) <= self._budget.ids:
            overwritten_ms = self._ring.newest_ms[
                (self._next_number + np.arange(min(len(newest_ms), size))) % size
            ]
            overwritten_ms = np.concatenate([overwritten_ms, newest_ms[: max(len(newest_ms) - size, 0)]])
            if not (overwritten_ms >= newest_ms - self._grace_ms)[overwritten_ms != -NEVER].any():
                return
            self._budget.ids -= size
            numbers = np.arange(max(self._next_number - size, 1), self._next_number)
            old = self._ring
            self._ring = _Ring.of_size(2 * size)
            if len(numbers):
                ids = old.ids[numbers % size]
                no_problems = np.zeros(len(ids), np.uint8)
                _mark(ids, old.newest_ms[numbers % size], no_problems, int(numbers[0]), 0, self._ring)


@kernel
def _mark(ids: U64, newest_ms: I64, problems: U8, first_number: int, grace_ms: int, ring: _Ring) -> None:
    mask = len(ring.ids) - 1
    for i in range(len(ids)):
        prefetch(ring.latest, int(np.int64(ids[min(i + _PREFETCH, len(ids) - 1)]) & mask))
        number = first_number + i
        slot = number & mask
        if problems[i]:
            ring.ids[slot] = 0
            ring.newest_ms[slot] = newest_ms[i]
            continue
        bucket = np.int64(ids[i]) & mask
        other = ring.latest[bucket]
        while other > max(number - mask - 1, 0):
            is_near = number - other <= _REMEMBERED_RECORDS
            if not is_near and newest_ms[i] - ring.newest_ms[other & mask] > grace_ms:
                break
            if ring.ids[other & mask] == ids[i]:
                problems[i] = REPEAT
                break
            other = ring.earlier[other & mask]
        ring.ids[slot] = ids[i]
        ring.newest_ms[slot] = newest_ms[i]
        ring.earlier[slot] = ring.latest[bucket]
        ring.latest[bucket] = number
