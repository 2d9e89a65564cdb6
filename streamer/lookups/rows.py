"""A table's rows in cells: an *index* from each key to its row, and a *heap* with the rows as msgpack maps.

A changed row is appended to the heap, and its old cells are cleared. When the heap is full, the rows move to
a new one. An index cell has a row's place and size in one word, so a reader never mixes those of two
versions.
"""

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, U64, inline, kernel, spliced
from streamer.compiled.layout import bytes_at
from streamer.config.lookups import Table
from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer.formats.lookups import HEAP_WORDS, INDEX_WORDS
from streamer.lookups.cells import KEY, HashTable, Part, probe, remove

#: Every event with a row's key gets a copy of it.
MAX_ROW_BYTES = 16 << 10
_CELL_BYTES = 8 * HEAP_WORDS
#: The index's word after KEY: the row's first cell in the heap, and in the lowest bits its size in bytes.
_PLACE = 1
_SIZE_BITS = 16
_SIZE_MASK = (1 << _SIZE_BITS) - 1
#: A new heap has room for this many times its rows.
_HEAP_GROWTH = 1.5
_FIRST_HEAP_CELLS = 1024
#: What a key takes in an index that has just grown.
_INDEX_BYTES = 43
_RUN_ROWS = 1 << 16


class TableRows:
    """`index` and `heap` are the cells as replicas have them, if any do."""

    def __init__(self, name: str, table: Table, index: U64 | None = None, heap: U64 | None = None) -> None:
        self.index = HashTable(INDEX_WORDS, index)
        self.heap = Part(_new_heap(0) if heap is None else heap, is_new=heap is None)
        self._name = name
        self._most_megabytes = table.max_megabytes
        _, starts, sizes = self._places()
        #: The heap's first free cell, and how many before it hold rows.
        self._end = int((starts + _cells_for(sizes)).max(initial=0))
        self._used = int(_cells_for(sizes).sum())

    def __len__(self) -> int:
        return self.index.used

    @property
    def bytes(self) -> int:
        """The most memory that these rows can take."""
        return int(self._used * _CELL_BYTES * _HEAP_GROWTH + len(self) * _INDEX_BYTES)

    def put(self, keys: U64, rows: Batch) -> None:
        """In order. No bytes at all delete a row. Raises ConfigError if the table grows past its limit."""
        for start in range(0, len(keys), _RUN_ROWS):
            self._put(keys[start : start + _RUN_ROWS], rows.slice(start, start + _RUN_ROWS))
            if self.bytes > self._most_megabytes << 20:
                raise ConfigError(
                    f"the table {self._name!r} takes over {self._most_megabytes} MB with {len(self):,} rows. "
                    f"Raise tables.{self._name}.max_megabytes, leave rows out with `where`, or leave fields "
                    "out with examples.drop."
                )

    def _put(self, keys: U64, rows: Batch) -> None:
        needed = int(_cells_for(rows.sizes).sum())
        if self._end + needed > len(self.heap.cells):
            self._move_to_new_heap(needed)
        index = self.index
        index.grow_for(len(keys), 1 << 32)
        heap = self.heap.cells.reshape(-1).view(np.uint8), self.heap.changed
        end, added, freed = _put(index.cells, index.changed, heap, self._end, keys, rows.data, rows.bounds)
        index.used += added
        self._used += end - self._end - freed
        self._end = end

    def _places(self) -> tuple[I64, I64, I64]:
        """The index's cells that are in use, with their rows' first cells and sizes."""
        at = np.flatnonzero(self.index.cells[:, KEY])
        places = self.index.cells[at, _PLACE].astype(np.int64)
        return at, places >> _SIZE_BITS, places & _SIZE_MASK

    def _move_to_new_heap(self, spare_cells: int) -> None:
        at, old_starts, sizes = self._places()
        counts = _cells_for(sizes)
        starts = np.cumsum(counts) - counts
        heap = _new_heap(self._used + spare_cells)
        heap[: self._used] = self.heap.cells[np.repeat(old_starts - starts, counts) + np.arange(self._used)]
        # Both are replaced, so that a reader of the old index never meets the new heap.
        index = self.index.cells.copy()
        index[at, _PLACE] = starts << _SIZE_BITS | sizes
        self.index.replace(index)
        self.heap.replace(heap)
        self._end = self._used


def _new_heap(cells: int) -> U64:
    return np.zeros((max(int(cells * _HEAP_GROWTH), _FIRST_HEAP_CELLS), HEAP_WORDS), np.uint64)


def _cells_for(sizes: I64) -> I64:
    return -(-sizes // _CELL_BYTES)


@spliced
def find_row(index: U64, heap: U64, key: np.uint64) -> U8:
    """Its bytes, or none. They may be any bytes, since the row may be replaced meanwhile."""
    start = size = 0
    if key and len(index):
        cell = index[probe(index, key)]
        place = np.int64(cell[_PLACE]).item() if cell[KEY] == key else 0
        start = (place >> _SIZE_BITS) * _CELL_BYTES
        size = place & _SIZE_MASK
    is_in_heap = 0 <= start <= heap.nbytes - size
    return bytes_at(np.int64(heap.ctypes.data).item() + start, size if is_in_heap else 0)


@inline
def _is_same(heap: U8, start: int, data: U8, at: int, size: int) -> bool:
    same = 0
    while same < size and heap[start + same] == data[at + same]:
        same += 1
    return same == size


@inline
def _mark(changed: U8, first_cell: int, size: int) -> int:
    """Returns how many cells a row of this size has."""
    cells = -(-size // _CELL_BYTES)
    changed[first_cell : first_cell + cells] = 1
    return cells


@kernel
def _put(
    index: U64, index_changed: U8, heap: tuple[U8, U8], end: int, keys: U64, data: U8, bounds: I64
) -> tuple[int, int, int]:
    """Returns the heap's new end, by how many the keys have grown, and how many cells were freed."""
    heap_bytes, heap_changed = heap
    added = freed = 0
    for i in range(len(keys)):
        size = bounds[i + 1] - bounds[i]
        at = probe(index, keys[i])
        place = np.int64(index[at, _PLACE]).item()
        old_size = place & _SIZE_MASK
        old_start = (place >> _SIZE_BITS) * _CELL_BYTES
        if size == old_size and _is_same(heap_bytes, old_start, data, bounds[i], size):
            continue
        heap_bytes[old_start : old_start + old_size] = 0
        freed += _mark(heap_changed, place >> _SIZE_BITS, old_size)
        added += (size > 0) - (old_size > 0)
        if not size:
            remove(index, index_changed, at)
            continue
        copy_bytes(heap_bytes, end * _CELL_BYTES, data, bounds[i], size)
        index[at, KEY] = keys[i]
        index[at, _PLACE] = end << _SIZE_BITS | size
        index_changed[at] = 1
        end += _mark(heap_changed, end, size)
    return end, added, freed
