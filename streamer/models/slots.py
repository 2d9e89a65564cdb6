"""A feature's slot in the table, and the rule for features of one event that share a slot.

That happens when a list repeats an item, or two hashes collide. They have one weight between them, so
k such features are one coordinate with x = k, which takes the priors of the first one's group. Treating
them as k coordinates would give adPredictor a variance of k s2 where k² s2 is right.

Comparing all pairs of features would be slow, so a small hash table of *marks* is consulted first. A slot
picks a mark by its low bits, and the mark holds the position in the event of the first feature that
picked it. Only a feature whose mark is taken walks the chain of the distinct slots with that mark.

Invariant: marks never need clearing. One counts only if it points at an earlier feature of this event
that picks the same mark.
"""

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F64, I32, I64, U64, helper, inline, kernel
from streamer.config.features import MAX_FOUND
from streamer.events.limits import MAX_FEATURES
from streamer.features.batch import Features
from streamer.models.state import WIDTH

#: A power of two. Two features of an event rarely pick one mark, and all fit the fastest cache.
_MARKS = 4096
_MOST_FEATURES = MAX_FEATURES + MAX_FOUND
#: After the marks come two entries for each position in the event: the position of the next distinct slot
#: with the same mark, or 0, and how often the slot has been repeated.
_NEXT = _MARKS
_REPEATS = _NEXT + _MOST_FEATURES
MARKS_SIZE = _REPEATS + _MOST_FEATURES
#: An entry of a large array is fetched into the processor's cache this many features before it is needed.
_PREFETCH_FEATURES = 32
#: And a row of the table, this many rows before.
PREFETCH_ROWS = 16


@inline
def slot_of(feature: np.uint64, mask: np.int64) -> np.int64:
    """`mask` is the table's length, a power of two, less 1."""
    return np.int64(feature) & mask


def new_marks() -> I32:
    """Scratch space for `earlier_in_slot`."""
    return np.zeros(MARKS_SIZE, np.int32)


@inline
def earlier_in_slot(hashes: U64, start: int, j: int, mask: np.int64, marks: I32) -> tuple[int, int]:
    """The first feature that has the slot of feature `j`, and how many before `j` have that slot.

    It returns `(j, 0)` if none has. The event's features begin at `start`. Call it for each in turn.
    """
    mark = np.uint64(slot_of(hashes[j], mask) & (_MARKS - 1))
    marked = start + marks[mark]
    its_mark = slot_of(hashes[np.uint64(min(marked, j))], mask) & (_MARKS - 1)
    # This means `its_mark == mark and marked < j`. The processor cannot predict the second test for a mark
    # left by another event, but both together are nearly always false, so they are made one branch.
    if (its_mark ^ np.int64(mark)) | (marked >= j) == 0:
        return _search(hashes, start, marked, j, mask, marks)
    marks[mark] = j - start
    marks[np.uint64(_NEXT + j - start)] = 0
    marks[np.uint64(_REPEATS + j - start)] = 0
    return j, 0


@helper
def _search(hashes: U64, start: int, i: int, j: int, mask: np.int64, marks: I32) -> tuple[int, int]:
    """`earlier_in_slot`, by following the chain from feature `i`. A new slot goes to the chain's end."""
    while slot_of(hashes[i], mask) != slot_of(hashes[j], mask):
        if marks[_NEXT + i - start] == 0:
            marks[_NEXT + i - start] = j - start
            marks[_NEXT + j - start] = 0
            marks[_REPEATS + j - start] = 0
            return j, 0
        i = start + marks[_NEXT + i - start]
    marks[_REPEATS + i - start] += 1
    return i, int(marks[_REPEATS + i - start])


@kernel
def copy_rows(table: F64, slots: I64, rows: F64) -> None:
    """`rows[: len(slots)] = table[slots]`."""
    for i in range(len(slots)):
        prefetch(table, slots[min(i + PREFETCH_ROWS, len(slots) - 1)] * WIDTH)
        for column in range(WIDTH):
            rows[i, column] = table[slots[i], column]


def renumber(features: Features, row_of_slot: I32) -> tuple[Features, I64]:
    """The features for a small table that has only their rows, and the model's slot for each of those rows.

    `row_of_slot` is scratch space with an entry for each slot of the model.
    """
    bounds, hashes, groups, magnitudes = features
    own = slice(bounds[0], bounds[-1])
    rows = np.empty_like(hashes[own])
    slots = np.empty(len(rows), np.int64)
    count = _renumber(hashes[own], row_of_slot, slots, rows)
    return Features(bounds - bounds[0], rows, groups[own], magnitudes[own]), slots[:count]


@kernel
def _renumber(hashes: U64, row_of_slot: I32, slots: I64, rows: U64) -> int:
    """List the distinct slots of `hashes` in `slots`, and write each hash's index in that list to `rows`.

    Returns the length of the list.
    """
    count = 0
    mask = np.int64(len(row_of_slot) - 1)
    for j in range(len(hashes)):
        ahead = min(j + _PREFETCH_FEATURES, len(hashes) - 1)
        prefetch(row_of_slot, int(slot_of(hashes[ahead], mask)))
        slot = slot_of(hashes[j], mask)
        row = row_of_slot[slot]
        # `row_of_slot` is too large to clear for each shard. An entry is valid only if the list agrees.
        if row >= count or slots[row] != slot:
            row = count
            row_of_slot[slot] = row
            slots[row] = slot
            count += 1
        rows[j] = row
    return count
