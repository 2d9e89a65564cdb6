"""Finding the features of one event that share a slot. Together they are one coordinate."""

import numpy as np

from streamer.kernels import I32, U64, inline

_MARKS = 4096


def new_marks() -> I32:
    """Working space for `first_in_slot`. It never needs clearing."""
    return np.zeros(_MARKS, np.int32)


@inline
def first_in_slot(hashes: U64, start: int, j: int, mask: np.int64, marks: I32) -> int:
    """The first of `start..j` with the slot of feature `j`. Call it for each feature in turn."""
    slot = np.int64(hashes[j]) & mask
    mark = np.uint64(slot & (_MARKS - 1))
    earlier = start + marks[mark]
    marked = np.int64(hashes[np.uint64(min(earlier, j))]) & mask & (_MARKS - 1)
    # Stale marks make either test a coin toss, while both together hardly ever hold.
    if (marked ^ np.int64(mark)) | (earlier >= j) == 0:
        for i in range(earlier, j):
            if np.int64(hashes[i]) & mask == slot:
                return i
    else:
        marks[mark] = j - start
    return j
