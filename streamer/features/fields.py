"""The values of one field, as the 64-bit words that its features are made from.

A category's word is the hash of its text, a number's is its bucket on a log scale, and a text has the hash
of each word in it. A list gives the words of all its items, and a map those of its values, each combined
with its key. See schemas/features.md.
"""

import math
import sys

import numpy as np

from streamer.compiled.kernels import I32, U8, helper, inline, spliced
from streamer.config.expressions import Function
from streamer.events.hashing import combine
from streamer.events.values import (
    MISSING,
    SPELLING_END,
    hash_category,
    hash_value,
    parse_number,
    read_number,
    spell,
)
from streamer.events.wire import EXTENSION, FLOAT, LIST, MAP, TEXT, header, skip
from streamer.features.functions import derive
from streamer.features.plan import CATEGORICAL, NUMERIC, WORDS, Input, Plan
from streamer.features.respelling import is_marked_binary, may_respell_category, respell
from streamer.features.words import hash_words
from streamer.features.workspace import Scratch, Words

_LARGEST = sys.float_info.max
_SMALLEST = sys.float_info.min
#: The 52 fraction bits of the float sqrt(2), which is half way between two powers of two on a log scale.
_ROOT_TWO_MANTISSA = np.uint64(0x6A09E667F3BCD)
_MANTISSA = np.uint64(2**52 - 1)
_ZERO_BUCKET = np.uint64(1)


@inline
def bucket(number: float) -> tuple[np.uint64, float]:
    """A number's word, and its magnitude: log2 of its absolute value.

    Each bucket spans a factor of sqrt(2), half an octave, and each sign has its own buckets. The bucket is
    read from the float's bits, since `log2` may round differently on a scorer's machine.
    """
    if math.isnan(number):
        return MISSING, math.nan
    size = min(abs(number), _LARGEST)
    if size < _SMALLEST:
        return _ZERO_BUCKET, math.nan
    bits = np.float64(size).view(np.uint64)
    half_octave = 2 * np.int64(bits >> np.uint64(52)) + (bits & _MANTISSA >= _ROOT_TWO_MANTISSA)
    return np.uint64(2 * half_octave + (number < 0)), math.log2(size)


@helper
def _sort(out: Words, start: int, stop: int) -> None:
    """Sort `start:stop` of both arrays by word, and equal words by magnitude. It is a Shell sort.

    Floating-point sums depend on their order. Sorted, a list scores the same in any order of its items.
    """
    words, magnitudes = out
    gap = (stop - start) // 3 + 1
    while gap:
        for i in range(start + gap, stop):
            word = words[i]
            magnitude = magnitudes[i]
            j = i - gap
            while j >= start and (words[j] > word or (words[j] == word and magnitudes[j] > magnitude)):
                words[j + gap] = words[j]
                magnitudes[j + gap] = magnitudes[j]
                j -= gap
            words[j + gap] = word
            magnitudes[j + gap] = magnitude
        gap = (gap + 1) // 3


@inline
def read_scalar(data: U8, kind: int, at: int, size: int, use: int, scratch: U8) -> tuple[np.uint64, float]:
    """The word and the magnitude of a category or a number."""
    if use == CATEGORICAL:
        return hash_category(data, kind, at, size, scratch), math.nan
    if use == NUMERIC:
        return bucket(read_number(data, kind, at, size))
    return hash_value(data, kind, at, size, scratch), math.nan


@inline
def may_respell(data: U8, kind: int, at: int, size: int, use: int) -> bool:
    if use == CATEGORICAL:
        return may_respell_category(data, kind, at, size)
    # As a number, a 32-bit float is as good as its shortest decimal.
    return kind in (TEXT, EXTENSION) or (kind == FLOAT and use == WORDS)


@helper
def append_text(text: U8, size: int, use: int, characters: I32, spelling: U8, out: Words, count: int) -> int:
    """Append the words of `text[:size]`, which a function has made, and return the new count."""
    if not size or count == len(out.values):
        return count
    if use == WORDS:
        stop = hash_words(text, 0, size, characters, spelling, out.values, count)
        out.magnitudes[count:stop] = math.nan
        return stop
    if use == NUMERIC:
        out.values[count], out.magnitudes[count] = bucket(parse_number(text, 0, size))
    else:
        out.values[count] = hash_category(text, TEXT, 0, size, spelling)
        out.magnitudes[count] = math.nan
    return count + int(out.values[count] != MISSING)


@spliced
def append_values(
    data: U8,
    at: int,
    key: np.uint64,
    input_: Input,
    function: int,
    plan: Plan,
    scratch: Scratch,
    out: Words,
    count: int,
) -> int:
    """Append the words of the scalar, list or map at `at` to the `count` in `out`, as many as fit.

    Each is combined with its key in the map, or else with `key` unless that is MISSING. Returns the count.
    """
    words, magnitudes = out
    characters, spelling, derived = plan.characters, scratch.spelling, scratch.derived
    use = input_.use
    is_lowered = function == Function.LOWER.value
    end = len(data)
    container, content, items = header(data, at, end)
    if container < LIST:
        items = 1  # A scalar is read as a list of itself.
    else:
        at = content
    while items and count < len(words):
        before = count
        if container == MAP:
            kind, content, size = header(data, at, end)
            key = hash_value(data, kind, content, size, spelling)
            at = content + size
        kind, content, size = header(data, at, end)

        # Respelling or a function may put a text of this size in `derived`, which replaces the item.
        text_size = 0
        if input_.respells and (is_lowered or (not function and may_respell(data, kind, content, size, use))):
            # A text that was cut in mid-character, or is in another encoding, still has its words.
            may_be_binary = is_marked_binary(data, at) or not (use == WORDS or is_lowered)
            text_size = respell(data, kind, content, size, may_be_binary, derived)
        if function and not text_size:
            text_size = derive(function, data, kind, content, size, characters, plan.utc_offsets, derived)

        if function or text_size:
            count = append_text(derived, text_size, use, characters, spelling, out, count)
        elif use == WORDS:
            if kind == TEXT:
                count = hash_words(data, content, content + size, characters, spelling, words, count)
            else:
                start = spell(data, kind, content, size, spelling)
                count = hash_words(spelling, start, SPELLING_END, characters, spelling, words, count)
            for i in range(before, count):
                magnitudes[i] = math.nan
        else:
            words[count], magnitudes[count] = read_scalar(data, kind, content, size, use, spelling)
            count += words[count] != MISSING  # A missing item is overwritten by the next.
        if container == MAP or key != MISSING:
            for i in range(before, count):
                words[i] = combine(key, words[i])
        items -= 1
        at = skip(data, at, end)
    return count


@inline
def finish_words(out: Words, first: int, count: int) -> int:
    """Sort a field's words, which are `first:count`. If it has none it gets MISSING. Returns the count."""
    if count == first and count < len(out.values):
        out.values[count] = MISSING
        out.magnitudes[count] = math.nan
        return count + 1
    _sort(out, first, count)
    return count
