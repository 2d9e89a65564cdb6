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
from streamer.events.utf8 import read_character, write_character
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
def _fold(code: int, table: I32, out: U8, at: int) -> int:
    """Like `write_character`, for the code point's case-folded form."""
    if not table[code, 1]:
        return write_character(out, at, code)
    for i in range(1, 4):
        if table[code, i]:
            at = write_character(out, at, table[code, i])
    return at


@inline
def fold_text(data: U8, at: int, end: int, table: I32, out: U8) -> int:
    """Write a text, case-folded, at the start of `out`, and return its size. Invalid bytes stay."""
    size = 0
    while at < end:
        code, width = read_character(data, at, end)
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
    code, width = read_character(data, at, end)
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
