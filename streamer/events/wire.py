"""Reads single msgpack values where they lie, without decoding the event around them.

A msgpack value starts with a header, whose first byte gives its type. A scalar's bytes follow. A list's
items, or a map's keys and values in turn, follow as values of their own. `header` decodes a header, and
the other readers work from what it returns.
"""

import numpy as np

from streamer.compiled.intrinsics import load64, swap_bytes
from streamer.compiled.kernels import U8, helper, inline

#: The kinds of value. Their order matters: `kind < LIST` means a scalar.
NIL, BOOL, UNSIGNED, SIGNED, FLOAT, TEXT, EXTENSION, LIST, MAP, BROKEN = range(10)
#: The extension type -1, as a byte.
TIMESTAMP_TYPE = 0xFF
#: A map without keys is this one byte.
EMPTY_MAP = 0x80
#: The first bytes of maps whose count follows in 2 and in 4 bytes. Smaller maps have it in the first byte.
_MAP16 = 0xDE
_MAP32 = 0xDF


def _formats() -> U8:
    """A row for each first byte that `header` has no faster case for.

    It holds the kind, the width of the length that follows the first byte (0 if none does), and a number to
    add to that length. That number is the whole size of a fixed-size value, or an extension's type byte.
    """
    formats = np.zeros((256, 3), np.uint8)
    formats[:, 0] = BROKEN
    formats[0xC0] = NIL, 0, 0
    formats[0xC2:0xC4] = BOOL, 0, 0
    formats[0xCA] = (FLOAT, 0, 4)
    formats[0xCB] = (FLOAT, 0, 8)
    for i in range(16):
        formats[0x80 + i] = (MAP, 0, i)
        formats[0x90 + i] = (LIST, 0, i)
    for i in range(5):
        formats[0xD4 + i] = EXTENSION, 0, 1 + 2**i
    for i in range(4):
        formats[0xD0 + i] = SIGNED, 0, 2**i
    for i in range(3):
        formats[0xC4 + i] = formats[0xD9 + i] = TEXT, 2**i, 0
        formats[0xC7 + i] = EXTENSION, 2**i, 1
    for i in range(2):
        formats[0xDC + i] = (LIST, 2 << i, 0)
        formats[0xDE + i] = (MAP, 2 << i, 0)
    return formats


_FORMATS = _formats()


@inline
def little_endian(data: U8, at: int, size: int) -> np.uint64:
    """Up to 8 bytes as a word. One load and a mask are faster than a loop of unpredictable length."""
    if at + 8 <= len(data):
        # Two shifts, since a single one by all 64 bits is undefined.
        half_shift = np.uint64(4 * size)
        mask = ((np.uint64(1) << half_shift) << half_shift) - np.uint64(1)
        return load64(data, at) & mask
    word = np.uint64(0)
    for i in range(size):
        word |= np.uint64(data[at + i]) << np.uint64(8 * i)
    return word


@inline
def big_endian(data: U8, at: int, size: int) -> np.uint64:
    return swap_bytes(little_endian(data, at, size)) >> np.uint64((64 - 8 * size) & 63)


@helper
def _is_timestamp(data: U8, at: int, size: int) -> bool:
    """Whether an extension is a valid timestamp: its type byte and 4, 8 or 12 more, with under 10^9 ns."""
    if data[at] != TIMESTAMP_TYPE or size not in (5, 9, 13):
        return False
    return size == 5 or bool(np.int64(big_endian(data, at + 1, 4)) >> (2 if size == 9 else 0) < 10**9)


@inline
def header(data: U8, at: int, end: int) -> tuple[int, int, int]:
    """The kind of the value at `at`, where its content starts, and its size in bytes or items.

    Binary strings count as TEXT. The content of an extension starts with its type byte. The kind
    is BROKEN unless the header, and all of a scalar, lie before `end`.
    """
    if at >= end:
        return BROKEN, at, 0
    first = np.int64(data[np.uint64(at)]).item()
    if 0xA0 <= first < 0xC0:  # A text of up to 31 bytes, with its length in the first byte.
        return (TEXT if at + (first & 31) < end else BROKEN), at + 1, first & 31
    # An unsigned number is the first byte itself, or is `wide` and follows it in 1, 2, 4 or 8 bytes. All
    # share one branch, since a field's width changes unpredictably from event to event.
    wide = 0xCC <= first < 0xD0
    if wide | (first < 0x80):
        content = at + wide
        size = 1 << (wide * (first & 3))
        return (UNSIGNED if content + size <= end else BROKEN), content, size
    if first >= 0xE0:  # A number from -32 to -1, which is the first byte itself.
        return SIGNED, at, 1
    # Adding 0 widens the table's bytes to 64-bit integers.
    kind = _FORMATS[first, 0] + 0
    width = _FORMATS[first, 1] + 0
    size = _FORMATS[first, 2] + 0
    content = at + 1 + width
    if content > end:
        return BROKEN, at, 0
    size += np.int64(big_endian(data, at + 1, width))
    if kind < LIST and content + size > end:
        return BROKEN, at, 0
    # msgpack reserves the negative extension types, and decoders refuse all of them but the timestamp.
    if kind == EXTENSION and data[content] >= 0x80 and not _is_timestamp(data, content, size):
        return BROKEN, at, 0
    return kind, content, size


@inline
def skip(data: U8, at: int, end: int) -> int:
    """Where the value at `at` ends, or -1 if some part of it is BROKEN."""
    values = 1
    while values:
        kind, at, size = header(data, at, end)
        values -= 1
        if kind < LIST:
            at += size
        elif kind == BROKEN:
            return -1
        else:
            values += size if kind == LIST else 2 * size
    return at


@inline
def read_signed(data: U8, at: int, size: int) -> np.int64:
    # Shifting up and back down copies the sign into the unused bits.
    unused = np.uint64(64 - 8 * size)
    return np.int64(big_endian(data, at, size) << unused) >> np.int64(unused)


@inline
def read_float(data: U8, at: int, size: int) -> float:
    word = big_endian(data, at, size)
    if size == 4:
        return np.float64(np.uint32(word).view(np.float32))
    return np.uint64(word).view(np.float64)


@inline
def decrement_map_size(out: U8, map_at: int) -> None:
    """Take one off the big-endian count in a map's header, which keeps its width."""
    at = map_at + (2 if out[map_at] == _MAP16 else 4 if out[map_at] == _MAP32 else 0)
    while out[at] == 0:  # Borrow from the next higher byte.
        out[at] = 0xFF
        at -= 1
    out[at] -= 1
