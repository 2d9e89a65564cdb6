"""Hash tables in arrays of cells. A cell's first word is its key, or 0 if it is empty.

A key lies in its home cell or in the run of cells after it (linear probing). Replicas copy cells to the same
places, so only the writer ever decides where a key goes, or which keys make way.

Invariant: a search stays within the array and ends, whatever the cells hold.
"""

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import U8, U64, helper, inline, kernel

KEY = 0
#: In a table whose keys expire, the high half of this word is when the key was last used, in seconds.
TIME = 1
HALF = np.uint64(32)
#: With more of the cells in use, a search for an absent key would take over 8 steps.
_MOST_LOAD = 0.75
#: Far more than any run at that load.
_MOST_STEPS = 4096
_FIRST_CELLS = 1024
#: A full table drops its oldest keys until this share of it is free, so that it is seldom swept.
_FREED_SHARE = 1 / 16
_SAMPLED_CELLS = 4096


class Part:
    """An array of cells as the writer has it."""

    def __init__(self, cells: U64, is_new: bool = True) -> None:
        self.replace(cells)
        self.is_new = is_new

    def replace(self, cells: U64) -> None:
        self.cells = cells
        #: 1 for each cell that has changed since the last update.
        self.changed: U8 = np.zeros(len(cells), np.uint8)
        #: Replicas do not have this array yet.
        self.is_new = True


class HashTable(Part):
    """It grows with its keys. `stored` are its cells as replicas have them, if any do."""

    def __init__(self, width: int, stored: U64 | None = None) -> None:
        cells = np.zeros((_FIRST_CELLS, width), np.uint64) if stored is None else stored
        super().__init__(cells, is_new=stored is None)
        self.used = int(np.count_nonzero(cells[:, KEY]))

    def grow_for(self, keys: int, most_keys: int) -> None:
        """Have room for so many more. It takes no more memory than `most_keys` need."""
        most_cells = int(most_keys / _MOST_LOAD) + 1
        size = len(self.cells)
        if self.used + keys > _MOST_LOAD * size:
            size = max(2 * size, int((self.used + keys) / _MOST_LOAD) + 1)
        size = min(size, most_cells)
        if size != len(self.cells):
            cells = np.zeros((size, self.cells.shape[1]), np.uint64)
            _rehash(self.cells, cells)
            self.replace(cells)

    def make_room(self, keys: int, most_keys: int) -> int:
        """Like `grow_for`, but at the limit the oldest keys go. Returns up to which time, or 0."""
        until_s = 0
        while self.used + keys > most_keys:
            sample = self.cells[:: len(self.cells) // _SAMPLED_CELLS + 1]
            times_s = sample[sample[:, KEY] != 0, TIME] >> HALF
            share = min(1 - (most_keys * (1 - _FREED_SHARE) - keys) / self.used, 1)
            until_s = int(np.quantile(times_s, share, method="higher")) if len(times_s) else 1 << 32
            self.drop_until(until_s)
        self.grow_for(keys, most_keys)
        return until_s

    def drop_until(self, until_s: int) -> None:
        """Drop the keys that have not been used after this time."""
        self.used -= _drop_until(self.cells, self.changed, until_s)


@inline
def _home(cells: U64, key: np.uint64) -> int:
    return np.int64((key >> HALF) * np.uint64(len(cells)) >> HALF).item()


@inline
def _after(cells: U64, at: int) -> int:
    return at + 1 if at + 1 < len(cells) else 0


@inline
def prefetch_key(cells: U64, key: np.uint64) -> None:
    prefetch(cells, _home(cells, key) * cells.shape[1])


@inline
def probe(cells: U64, key: np.uint64) -> int:
    """The cell that has a key, or else the one where it would go."""
    at = _home(cells, key)
    for _ in range(_MOST_STEPS):
        found = cells[np.uint64(at), KEY]
        if found == key or not found:
            break
        at = _after(cells, at)
    return at


@helper
def remove(cells: U64, changed: U8, hole: int) -> None:
    """Empty a cell. Later keys of its run move up, if the hole would cut them off from their homes."""
    at = _after(cells, hole)
    while cells[at, KEY]:
        from_home = (at - _home(cells, cells[at, KEY])) % len(cells)
        if from_home >= (at - hole) % len(cells):
            for word in range(cells.shape[1]):
                cells[hole, word] = cells[at, word]
            changed[hole] = 1
            hole = at
        at = _after(cells, at)
    cells[hole, :] = 0
    changed[hole] = 1


@kernel
def _rehash(old: U64, new: U64) -> None:
    for i in range(len(old)):
        if old[i, KEY]:
            at = probe(new, old[i, KEY])
            for word in range(old.shape[1]):
                new[at, word] = old[i, word]


@kernel
def _drop_until(cells: U64, changed: U8, until_s: int) -> int:
    dropped = 0
    for at in range(len(cells)):
        while cells[at, KEY] and np.int64(cells[at, TIME] >> HALF) <= until_s:
            remove(cells, changed, at)
            dropped += 1
    return dropped
