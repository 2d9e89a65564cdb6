"""Reads, checks and writes UTF-8 inside kernels, by the rules of RFC 3629, which are also Python's."""

import numpy as np

from streamer.compiled.intrinsics import HIGH_BITS, load64
from streamer.compiled.kernels import U8, helper, inline

FIRST_SURROGATE = 0xD800
LAST_SURROGATE = 0xDFFF
_LAST_CHARACTER = 0x10FFFF


@inline
def read_character(data: U8, at: int, end: int) -> tuple[int, int]:
    """The code point at `at` and its width. A byte that begins no character reads as NUL."""
    first = np.int64(data[at]).item()
    if first < 0x80:
        return first, 1
    width = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    if not 0xC2 <= first <= 0xF4 or at + width > end:
        return 0, 1
    code = first & (0x7F >> width)
    for i in range(at + 1, at + width):
        if data[i] & 0xC0 != 0x80:
            return 0, 1
        code = code << 6 | data[i] & 0x3F
    # UTF-8 forbids more bytes than a code point needs.
    smallest = (0, 0, 0x80, 0x800, 0x10000)[width]
    return (code, width) if code >= smallest else (0, 1)


@inline
def write_character(out: U8, at: int, code: int) -> int:
    """Write a code point as UTF-8 at `out[at]`, and return where it ends."""
    if code < 0x80:
        out[at] = code
        return at + 1
    width = 2 if code < 0x800 else 3 if code < 0x10000 else 4
    # The first byte starts with as many 1 bits as there are bytes.
    out[at] = (0xF00 >> width) & 0xFF | code >> 6 * (width - 1)
    for i in range(1, width):
        out[at + i] = 0x80 | (code >> 6 * (width - 1 - i)) & 0x3F
    return at + width


@helper
def is_utf8(data: U8, at: int, end: int) -> bool:
    while at + 8 <= end and not load64(data, at) & HIGH_BITS:
        at += 8
    while at < end:
        code, width = read_character(data, at, end)
        is_stray_byte = width == 1 and code != data[at]
        if is_stray_byte or FIRST_SURROGATE <= code <= LAST_SURROGATE or code > _LAST_CHARACTER:
            return False
        at += width
    return True
