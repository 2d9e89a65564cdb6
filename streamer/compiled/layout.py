"""Arrays that a kernel finds by their addresses, which is how C can hand them over, and Python cheaply.

A *table* lists the arrays in a named tuple, with a row for each. Its offsets count from some base, such as
the start of a mapped file. An *arena* is a block of free memory, from which a kernel takes arrays in turn.

Nothing here checks bounds.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from streamer.compiled.kernels import I64, U8, Array, Intrinsic, inline, spliced
from streamer.compiled.prebuilt import leaves

#: The columns of a table. An array of one dimension has 1 for its columns.
OFFSET, ROWS, COLUMNS = range(3)
#: An arena's first two words are the address of its free memory, and the address where that ends.
NEXT, END = range(2)
#: Every array starts at a cache line.
ALIGNMENT = 64
NO_BYTES = np.frombuffer(b"", np.uint8)

Arena = I64
_Arrays = TypeVar("_Arrays", bound=tuple[Any, ...])


def address_of(array: Array) -> int:
    return int(array.ctypes.data)


def table_of(arrays: _Arrays, example: _Arrays, offset_of: Callable[[Array], int] = address_of) -> I64:
    """The arrays must have the types of the example's, and must outlive the table."""
    rows = []
    for array, expected in zip(leaves(arrays), leaves(example), strict=True):
        if (array.dtype, array.ndim) != (expected.dtype, expected.ndim) or not array.flags.c_contiguous:
            raise TypeError(
                f"a table cannot hold an array of {array.dtype} with the shape {array.shape} there"
            )
        rows.append((offset_of(array), *array.shape, 1)[: COLUMNS + 1])
    return np.array(rows, np.int64)


def views(example: _Arrays, memory: U8, table_at: int) -> _Arrays:
    """For Python, the arrays of a table that lies in this memory, and counts from its start."""
    table = np.ndarray((len(list(leaves(example))), COLUMNS + 1), np.int64, memory, table_at)
    return cast(_Arrays, _views(example, memory, iter(table.tolist())))


def _views(example: Any, memory: U8, table: Iterator[list[int]]) -> Any:
    if isinstance(example, tuple):
        return cast(Any, example)._make(_views(part, memory, table) for part in example)
    offset, *shape = next(table)
    return np.ndarray(shape[: example.ndim], example.dtype, memory, offset)


def reader(example: _Arrays) -> Callable[[int, int], _Arrays]:
    """For kernels, a function from a table's address and its base to arrays with the example's types."""
    return cast(Callable[[int, int], _Arrays], Intrinsic(lambda jit: jit.reader_type(example)))


def _allocate(arena: Arena | None, dtype: Any, shape: tuple[int, ...]) -> Array:
    return np.zeros(shape, dtype)


#: The next array of an arena. It holds whatever was there, and may be used only if the arena `has_room`.
#: Python has no arena, and gets a new array. So one function can describe a workspace for both.
take = cast(
    Callable[[Arena | None, Any, tuple[int, ...]], Array],
    Intrinsic(lambda jit: jit.take_type(ALIGNMENT), in_python=_allocate),
)
#: For kernels: so many bytes at an address, to be read only; and so many words, which may be written.
bytes_at = cast(Callable[[int, int], U8], Intrinsic(lambda jit: jit.array_at_type(NO_BYTES)))
words_at = cast(Callable[[int, int], I64], Intrinsic(lambda jit: jit.array_at_type(np.zeros(0, np.int64))))


@inline
def has_room(arena: Arena) -> bool:
    """Whether all the arrays that were taken lie within it."""
    return bool(arena[NEXT] <= arena[END])


@spliced
def read_only(data: U8) -> U8:
    """Events are read-only everywhere, and a kernel would be compiled again for writable ones."""
    return bytes_at(data.ctypes.data, len(data))
