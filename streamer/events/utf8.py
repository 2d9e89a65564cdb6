"""Checks and writes UTF-8 inside kernels, by the rules of RFC 3629, which are also Python's."""

from streamer.compiled.intrinsics import HIGH_BITS, load64
from streamer.compiled.kernels import U8, helper

FIRST_SURROGATE = 0xD800
LAST_SURROGATE = 0xDFFF
_LAST_CHARACTER = 0x10FFFF
#: The least character that takes 2, 3 and 4 bytes. A longer spelling of a smaller one is invalid.
_LEAST = (0x80, 0x800, 0x10000)


@helper
def is_utf8(data: U8, at: int, end: int) -> bool:
    while at + 8 <= end and not load64(data, at) & HIGH_BITS:
        at += 8
    while at < end:
        first = data[at] + 0
        at += 1
        if first < 0x80:
            continue
        more = 1 + (first >= 0xE0) + (first >= 0xF0)
        if not 0xC0 <= first < 0xF8 or at + more > end:
            return False
        character = first & (0x3F >> more)
        for _ in range(more):
            if data[at] & 0xC0 != 0x80:
                return False
            character = (character << 6) | (data[at] & 0x3F)
            at += 1
        is_surrogate = FIRST_SURROGATE <= character <= LAST_SURROGATE
        if is_surrogate or not _LEAST[more - 1] <= character <= _LAST_CHARACTER:
            return False
    return True


@helper
def write_character(out: U8, to: int, character: int) -> int:
    """Returns where it ends."""
    more = (character >= _LEAST[0]) + (character >= _LEAST[1]) + (character >= _LEAST[2])
    # The first byte of several starts with as many ones as there are bytes.
    ones = (0xFF80 >> more) & 0xFF if more else 0
    out[to] = ones | (character >> (6 * more))
    for byte in range(1, more + 1):
        out[to + byte] = 0x80 | ((character >> (6 * (more - byte))) & 0x3F)
    return to + more + 1
