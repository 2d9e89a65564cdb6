"""Writes single msgpack values inside kernels, each in its shortest form, as msgspec does.

Numbers are written a whole word at a time, so a buffer needs SPARE_BYTES after the last value's end.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamer.intrinsics import swap_bytes
from streamer.kernels import U8, inline

SPARE_BYTES = 8
#: Values that are one byte.
NIL_BYTE = 0xC0
FALSE_BYTE = 0xC2
TRUE_BYTE = 0xC3
#: The first bytes of short texts, lists and maps, to which their size is added, and the sizes that they hold.
SHORT_TEXT = 0xA0
SHORT_LIST = 0x90
SHORT_MAP = 0x80
SHORT_TEXT_BYTES = 31
SHORT_ITEMS = 15
#: The first bytes of values whose size or number follows in 1 byte. Those for 2, 4 and 8 bytes come next.
BINARY_8 = 0xC4
TEXT_8 = 0xD9
_UNSIGNED_8 = 0xCC
_SIGNED_8 = 0xD0
#: Lists and maps have no form with 1 byte.
LIST_16 = 0xDC
MAP_16 = 0xDE
MAP_32 = 0xDF
FLOAT_64 = 0xCB
_LEAST_SHORT_NUMBER = -32
_MOST_SHORT_NUMBER = 127


def _store(typing_context: Any, out: Any, to: Any, word: Any) -> Any:
    """It has the form that `intrinsics` explains."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        if context.enable_boundscheck:
            for index in (args[1], builder.add(args[1], args[1].type(7))):
                cgutils.do_boundscheck(context, builder, index, array.nitems, 0)
        address = builder.bitcast(builder.gep(array.data, [args[1]]), ir.IntType(64).as_pointer())
        builder.store(args[2], address, align=1)
        return context.get_dummy_value()

    return types.none(out, types.intp, types.uint64), generate


#: `store64(out, to, word)`: write a little-endian word at a byte position, aligned or not.
store64: Callable[[U8, int, np.uint64], None] = intrinsic(_store)


@inline
def write_tagged(out: U8, to: int, first: int, number: np.uint64, width: int) -> int:
    """A first byte, and a number's lowest `width` bytes, big-endian. Like all writers, it returns the end."""
    out[np.uint64(to)] = first
    store64(out, to + 1, swap_bytes(number << np.uint64((64 - 8 * width) & 63)))
    return to + 1 + width


@inline
def width_step(number: np.uint64) -> int:
    """0, 1, 2 or 3, for a number that needs 1, 2, 4 or 8 bytes."""
    return (
        int(number > np.uint64(0xFF)) + int(number > np.uint64(0xFFFF)) + int(number > np.uint64(0xFFFFFFFF))
    )


@inline
def write_unsigned(out: U8, to: int, number: np.uint64) -> int:
    step = width_step(number)
    # It has no branch, since a field's width changes unpredictably from event to event.
    is_long = int(number > np.uint64(_MOST_SHORT_NUMBER))
    first = is_long * (_UNSIGNED_8 + step) + (1 - is_long) * int(np.int64(number))
    return write_tagged(out, to, first, number, is_long << step)


@inline
def write_negative(out: U8, to: int, number: np.int64) -> int:
    if number >= _LEAST_SHORT_NUMBER:
        out[to] = number & 0xFF
        return to + 1
    # The sign takes one more bit.
    step = width_step(np.uint64(~number) << np.uint64(1))
    return write_tagged(out, to, _SIGNED_8 + step, np.uint64(number), 1 << step)


@inline
def write_sized(out: U8, to: int, first_8: int, size: int) -> int:
    """The header of a binary string or a long text."""
    step = width_step(np.uint64(size))
    return write_tagged(out, to, first_8 + step, np.uint64(size), 1 << step)
