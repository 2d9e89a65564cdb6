"""The values of one field, as the 64-bit words that its features are made from."""

import math
import sys
from typing import NamedTuple

import numpy as np

from streamer.events.hashing import combine
from streamer.events.paths import ABSENT
from streamer.events.values import MISSING, SPELLING_END, hash_value, read_number, spell
from streamer.events.wire import LIST, MAP, TEXT, header, skip
from streamer.features.words import hash_words
from streamer.kernels import F32, I32, U8, U64, inline

CATEGORICAL, NUMERIC, WORDS = range(3)

_LARGEST = sys.float_info.max
_SMALLEST = sys.float_info.min
_ROOT_TWO_MANTISSA = np.uint64(0x6A09E667F3BCD)
_MANTISSA = np.uint64(2**52 - 1)


class Values(NamedTuple):
    """Working space for the values of one event's fields."""

    words: U64
    magnitudes: F32


@inline
def _bucket(number: float) -> tuple[np.uint64, float]:
    """A number's half octave and sign, taken from its bits so that no libm can round it otherwise."""
    if math.isnan(number):
        return MISSING, math.nan
    size = min(abs(number), _LARGEST)
    if size < _SMALLEST:
        return np.uint64(1), math.nan
    bits = np.float64(size).view(np.uint64)
    half_octave = 2 * np.int64(bits >> np.uint64(52)) + (bits & _MANTISSA >= _ROOT_TWO_MANTISSA)
    return np.uint64(2 * half_octave + (number < 0)), math.log2(size)


@inline
def _append(
    data: U8, value: tuple[int, int, int], use: int, table: I32, scratch: U8, values: Values, count: int
) -> int:
    kind, at, size = value
    if use == WORDS:
        if kind == TEXT:
            return hash_words(data, at, at + size, table, scratch, values.words, count)
        start = spell(data, kind, at, size, scratch)
        return hash_words(scratch, start, SPELLING_END, table, scratch, values.words, count)
    if use == NUMERIC:
        values.words[count], values.magnitudes[count] = _bucket(read_number(data, kind, at, size))
    else:
        values.words[count] = hash_value(data, kind, at, size, scratch)
    return count + bool(values.words[count] != MISSING)


@inline
def _sort(values: Values, start: int, stop: int) -> None:
    """Shell sort. Sums then run in one order, whatever the order of a list's items."""
    words, magnitudes = values
    gap = (stop - start) // 3 + 1
    while gap:
        for i in range(start + gap, stop):
            j = i
            while j - gap >= start and (words[j - gap], magnitudes[j - gap]) > (words[j], magnitudes[j]):
                words[j - gap], words[j] = words[j], words[j - gap]
                magnitudes[j - gap], magnitudes[j] = magnitudes[j], magnitudes[j - gap]
                j -= gap
        gap = (gap + 1) // 3


@inline
def append_field(data: U8, at: int, use: int, table: I32, scratch: U8, values: Values, count: int) -> int:
    """Append the values of the checked field at `at`, as many as fit; returns the new count."""
    first, end = count, len(data)
    container, items = LIST, 0
    if at != ABSENT:
        container, content, items = header(data, at, end)
        if container < LIST:
            items = 1
        else:
            at = content
    while items and count < len(values.words):
        key, before = MISSING, count
        if container == MAP:
            kind, at, size = header(data, at, end)
            key = hash_value(data, kind, at, size, scratch)
            at += size
        count = _append(data, header(data, at, end), use, table, scratch, values, count)
        if container == MAP:
            for i in range(before, count):
                values.words[i] = combine(key, values.words[i])
        items -= 1
        if items:
            at = skip(data, at, end)
    if count == first and count < len(values.words):
        values.words[count], values.magnitudes[count] = MISSING, math.nan
        count += 1
    if count > first + 1:
        if use != NUMERIC:
            values.magnitudes[first:count] = 0
        _sort(values, first, count)
    return count
