"""Writes single msgpack values inside kernels, each in its shortest form, as msgspec does.

Numbers are written a whole word at a time, so a buffer needs SPARE_BYTES after the last value's end.
"""

import numpy as np

from streamer.compiled.intrinsics import store64, swap_bytes
from streamer.compiled.kernels import U8, inline

SPARE_BYTES = 8
#: The most bytes that a number takes, and that the header of a text, binary string, list or map does.
NUMBER_BYTES = 9
HEADER_BYTES = 5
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


@inline
def write_signed(out: U8, to: int, number: int) -> int:
    if number < 0:
        return write_negative(out, to, np.int64(number))
    return write_unsigned(out, to, np.uint64(number))


@inline
def write_float_bits(out: U8, to: int, bits: np.uint64) -> int:
    return write_tagged(out, to, FLOAT_64, bits, 8)


@inline
def write_float(out: U8, to: int, number: float) -> int:
    return write_float_bits(out, to, np.float64(number).view(np.uint64))


@inline
def write_bool(out: U8, to: int, truth: bool) -> int:
    out[to] = FALSE_BYTE + truth
    return to + 1


@inline
def write_text_header(out: U8, to: int, size: int) -> int:
    if size <= SHORT_TEXT_BYTES:
        out[to] = SHORT_TEXT + size
        return to + 1
    return write_sized(out, to, TEXT_8, size)


@inline
def write_binary_header(out: U8, to: int, size: int) -> int:
    return write_sized(out, to, BINARY_8, size)


@inline
def _write_count(out: U8, to: int, count: int, first_short: int, first_16: int) -> int:
    if count <= SHORT_ITEMS:
        out[to] = first_short + count
        return to + 1
    is_long = int(count > 0xFFFF)
    return write_tagged(out, to, first_16 + is_long, np.uint64(count), 2 << is_long)


@inline
def write_list_header(out: U8, to: int, items: int) -> int:
    return _write_count(out, to, items, SHORT_LIST, LIST_16)


@inline
def write_map_header(out: U8, to: int, entries: int) -> int:
    return _write_count(out, to, entries, SHORT_MAP, MAP_16)
