"""Writes single msgpack values from inside a kernel, each in its shortest form, as msgspec would.

Every function writes at `out[at]` and returns where the value ends. None checks for room: the caller must
leave NUMBER_BYTES for a number, and LENGTH_BYTES for the header of a text, binary string, list or map.
"""

import numpy as np

from streamer.kernels import U8, helper, inline

#: The most bytes that a number takes.
NUMBER_BYTES = 9
#: The most bytes that the header of a text, binary string, list or map takes.
LENGTH_BYTES = 5

NIL_BYTE = 0xC0
#: True is one higher.
FALSE_BYTE = 0xC2
# A short length is added to the FIX tag of its type. The other tags are followed by a number of so many
# bits, and the tag for twice as many bits is always one higher.
_FIX_MAP = 0x80
_FIX_LIST = 0x90
_FIX_TEXT = 0xA0
_BINARY_8 = 0xC4
_FLOAT_64 = 0xCB
_UINT_8 = 0xCC
_INT_8 = 0xD0
_TEXT_8 = 0xD9
_LIST_16 = 0xDC
_MAP_16 = 0xDE


@inline
def _write_word(out: U8, at: int, tag: int, word: np.uint64, width: int) -> int:
    """A tag, then the low `width` bytes of `word`, big-endian."""
    out[at] = tag
    for i in range(width):
        out[np.uint64(at + width - i)] = np.uint8((word >> np.uint64(8 * i)) & np.uint64(0xFF))
    return at + 1 + width


@helper
def _write_narrowest(out: U8, at: int, tag_8: int, word: np.uint64, magnitude: np.uint64) -> int:
    """`word` in the fewest of 1, 2, 4 or 8 bytes that hold `magnitude`, after the tag for that width."""
    if magnitude < np.uint64(1 << 8):
        return _write_word(out, at, tag_8, word, 1)
    if magnitude < np.uint64(1 << 16):
        return _write_word(out, at, tag_8 + 1, word, 2)
    if magnitude < np.uint64(1 << 32):
        return _write_word(out, at, tag_8 + 2, word, 4)
    return _write_word(out, at, tag_8 + 3, word, 8)


@inline
def write_unsigned(out: U8, at: int, number: np.uint64) -> int:
    if number < np.uint64(128):  # The number is its own tag.
        out[at] = number
        return at + 1
    return _write_narrowest(out, at, _UINT_8, number, number)


@inline
def write_signed(out: U8, at: int, number: int) -> int:
    if number >= 0:
        return write_unsigned(out, at, np.uint64(number))
    if number >= -32:  # The number is its own tag.
        out[at] = number & 0xFF
        return at + 1
    # The shift makes room for the sign bit.
    magnitude = np.uint64(~number) << np.uint64(1)
    return _write_narrowest(out, at, _INT_8, np.uint64(number), magnitude)


@inline
def write_float_bits(out: U8, at: int, bits: np.uint64) -> int:
    """A 64-bit float, given as its bits."""
    return _write_word(out, at, _FLOAT_64, bits, 8)


@inline
def write_float(out: U8, at: int, number: float) -> int:
    return write_float_bits(out, at, np.float64(number).view(np.uint64))


@inline
def write_bool(out: U8, at: int, truth: bool) -> int:
    out[at] = FALSE_BYTE + truth
    return at + 1


@inline
def write_text_header(out: U8, at: int, size: int) -> int:
    if size < 32:
        out[at] = _FIX_TEXT + size
        return at + 1
    return _write_narrowest(out, at, _TEXT_8, np.uint64(size), np.uint64(size))


@inline
def write_binary_header(out: U8, at: int, size: int) -> int:
    return _write_narrowest(out, at, _BINARY_8, np.uint64(size), np.uint64(size))


@inline
def _write_count(out: U8, at: int, count: int, fix_tag: int, tag_16: int) -> int:
    if count < 16:
        out[at] = fix_tag + count
        return at + 1
    # Lists and maps have no form with a count of 8 bits.
    return _write_narrowest(out, at, tag_16 - 1, np.uint64(count), np.uint64(max(count, 1 << 8)))


@inline
def write_list_header(out: U8, at: int, items: int) -> int:
    return _write_count(out, at, items, _FIX_LIST, _LIST_16)


@inline
def write_map_header(out: U8, at: int, entries: int) -> int:
    return _write_count(out, at, entries, _FIX_MAP, _MAP_16)
