"""Cuts UTF-8 text into words, and hashes them. See schemas/features.md.

A run of letters and digits is a word, and is case-folded. Chinese and Japanese have no spaces, so a run of
ideographs gives each overlapping pair. A symbol, such as an emoji, is a word by itself.
"""

import functools
import json
from importlib import resources

import numpy as np

from streamer.compiled.kernels import I32, U8, U64, helper, inline
from streamer.events.hashing import hash_bytes
from streamer.events.values import SPELLING_END

_SEPARATOR, _LETTER, _IDEOGRAPH, _SYMBOL = range(4)
#: The table covers Unicode's first four planes. Anything beyond them separates words.
_CODE_POINTS = 0x40000
#: A longer word is cut to this length, which keeps the scratch space fixed.
_MAX_WORD_CHARACTERS = 64
#: A word is put together in the scratch array, from this index on. Numbers are spelled before it.
_WORD = SPELLING_END
#: A character folds to at most 3, of at most 4 bytes each.
SCRATCH_BYTES = _WORD + _MAX_WORD_CHARACTERS * 3 * 4


@functools.cache
def character_table() -> I32:
    """For each code point, its class and up to three code points that it folds to. With none, it stays.

    The table is pinned in a file, because Python's own follows the Unicode version of the day, and a
    scorer must cut words exactly as its learner does.
    """
    pinned = json.loads(resources.files(__package__).joinpath("characters.json").read_bytes())
    table = np.zeros((_CODE_POINTS, 4), np.int32)
    for name, kind in (("letter", _LETTER), ("ideograph", _IDEOGRAPH), ("symbol", _SYMBOL)):
        for first, last in pinned[name]:
            table[first : last + 1, 0] = kind
    for code, *folded in pinned["fold"]:
        table[code, 1 : 1 + len(folded)] = folded
    return table


@inline
def _decode(data: U8, at: int, end: int) -> tuple[int, int]:
    """The code point at `at` and its width. A byte that is not valid UTF-8 reads as NUL."""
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
def _encode(code: int, out: U8, at: int) -> int:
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


@inline
def _fold(code: int, table: I32, out: U8, at: int) -> int:
    """Like `_encode`, for the code point's case-folded form."""
    if not table[code, 1]:
        return _encode(code, out, at)
    for i in range(1, 4):
        if table[code, i]:
            at = _encode(table[code, i], out, at)
    return at


@inline
def fold_text(data: U8, at: int, end: int, table: I32, out: U8) -> int:
    """Write a text, case-folded, at the start of `out`, and return its size. Invalid bytes stay."""
    size = 0
    while at < end:
        code, width = _decode(data, at, end)
        if code < _CODE_POINTS and table[code, 1]:
            size = _fold(code, table, out, size)
        else:
            for i in range(width):
                out[size + i] = data[at + i]
            size += width
        at += width
    return size


@inline
def _character_at(data: U8, at: int, end: int, table: I32) -> tuple[int, int, int]:
    """The class, code point and width in bytes of the character at `at`. The end is a separator."""
    if at >= end:
        return _SEPARATOR, 0, 0
    code, width = _decode(data, at, end)
    return (table[code, 0] if code < _CODE_POINTS else _SEPARATOR), code, width


@helper
def hash_words(data: U8, at: int, end: int, table: I32, scratch: U8, out: U64, count: int) -> int:
    """Append each word's hash to `out[:count]` until it is full; returns the new count."""
    previous = _SEPARATOR
    while at < end and count < len(out):
        kind, code, width = _character_at(data, at, end, table)
        if kind == _LETTER:
            word_end = _WORD
            characters = 0
            following = kind
            while following == _LETTER:
                if characters < _MAX_WORD_CHARACTERS:
                    word_end = _fold(code, table, scratch, word_end)
                at += width
                characters += 1
                following, code, width = _character_at(data, at, end, table)
            out[count] = hash_bytes(scratch, _WORD, word_end - _WORD)
            count += 1
        else:
            size = width if kind == _SYMBOL else 0
            if kind == _IDEOGRAPH:
                following, _, following_width = _character_at(data, at + width, end, table)
                if following == _IDEOGRAPH:
                    size = width + following_width
                elif previous != _IDEOGRAPH:  # It stands alone, and so is in no pair.
                    size = width
            if size:
                out[count] = hash_bytes(data, at, size)
                count += 1
            at += width
        previous = kind
    return count
