"""The values of one field, as the 64-bit words that its features are made from."""

import math
import sys

import numpy as np

from streamer.events.hashing import combine
from streamer.events.values import MISSING, SPELLING_END, hash_value, read_number, spell
from streamer.events.wire import LIST, MAP, TEXT, header, skip
from streamer.features.words import hash_words
from streamer.kernels import F32, I32, U8, U64, helper, inline

CATEGORICAL, NUMERIC, WORDS = range(3)

_LARGEST = sys.float_info.max
_SMALLEST = sys.float_info.min
_ROOT_TWO_MANTISSA = np.uint64(0x6A09E667F3BCD)
_MANTISSA = np.uint64(2**52 - 1)


@inline
def bucket(number: float) -> tuple[np.uint64, float]:
    """A number's half octave and sign, taken from its bits so that no libm can round it otherwise.

    Also returns its magnitude.
    """
    if math.isnan(number):
        return MISSING, math.nan
    size = min(abs(number), _LARGEST)
    if size < _SMALLEST:
        return np.uint64(1), math.nan
    bits = np.float64(size).view(np.uint64)
    half_octave = 2 * np.int64(bits >> np.uint64(52)) + (bits & _MANTISSA >= _ROOT_TWO_MANTISSA)
    return np.uint64(2 * half_octave + (number < 0)), math.log2(size)


@helper
def _sort(words: U64, magnitudes: F32, start: int, stop: int) -> None:
    """Shell sort. Sums then run in one order, whatever the order of a list's items."""
    gap = (stop - start) // 3 + 1
    while gap:
        for i in range(start + gap, stop):
            word, magnitude, j = words[i], magnitudes[i], i - gap
            while j >= start and (words[j] > word or (words[j] == word and magnitudes[j] > magnitude)):
                words[j + gap], magnitudes[j + gap] = words[j], magnitudes[j]
                j -= gap
            words[j + gap], magnitudes[j + gap] = word, magnitude
        gap = (gap + 1) // 3


@helper
def append_values(
    data: U8, at: int, use: int, table: I32, scratch: U8, words: U64, magnitudes: F32, count: int
) -> int:
    """Append the words of a text, or the items of a list or map, as many as fit. Returns the new count."""
    first, end = count, len(data)
    container, content, items = header(data, at, end)
    at, items = (at, 1) if container < LIST else (content, items)
    while items and count < len(words):
        key, before = MISSING, count
        if container == MAP:
            kind, content, size = header(data, at, end)
            key, at = hash_value(data, kind, content, size, scratch), content + size
        kind, content, size = header(data, at, end)
        magnitude = math.nan
        if use == WORDS and kind == TEXT:
            count = hash_words(data, content, content + size, table, scratch, words, count)
        elif use == WORDS:
            start = spell(data, kind, content, size, scratch)
            count = hash_words(scratch, start, SPELLING_END, table, scratch, words, count)
        else:
            if use == NUMERIC:
                words[count], magnitude = bucket(read_number(data, kind, content, size))
            else:
                words[count] = hash_value(data, kind, content, size, scratch)
            count += words[count] != MISSING
        while before < count:
            words[before] = combine(key, words[before]) if container == MAP else words[before]
            magnitudes[before] = magnitude
            before += 1
        items, at = items - 1, skip(data, at, end)
    if count == first and count < len(words):
        words[count], magnitudes[count] = MISSING, math.nan
        count += 1
    _sort(words, magnitudes, first, count)
    return count
