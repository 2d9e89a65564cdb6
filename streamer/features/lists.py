"""`sequence`, `count` and `overlap`, each of which makes one word of a field's many values."""

import math

import numpy as np

from streamer.compiled.kernels import I64, U8, helper, inline
from streamer.config.expressions import Function
from streamer.events.hashing import combine, hash_bytes
from streamer.events.values import MISSING, SPELLING_END, hash_category, spell_float
from streamer.events.wire import LIST, MAP, NIL, header, skip
from streamer.features.fields import append_text, bucket, sort_words
from streamer.features.functions import derive
from streamer.features.matching import VALUE_AT
from streamer.features.plan import CATEGORICAL, NUMERIC, WORDS, Plan
from streamer.features.workspace import Scratch, Words


@inline
def _items(data: U8, at: int) -> tuple[int, int]:
    """Where a list's items start, and how many there are. Any other value but null is a list of itself."""
    kind, content, size = header(data, at, len(data))
    return (content, size) if kind == LIST else (at, int(kind != NIL))


@inline
def holds_a_list(data: U8, matches: I64) -> bool:
    return len(matches) > 1 or header(data, matches[0, VALUE_AT], len(data))[0] == LIST


@helper
def count_items(data: U8, matches: I64) -> int:
    total = 0
    for match in matches:
        kind, _, size = header(data, match[VALUE_AT], len(data))
        total += size if kind in (LIST, MAP) else kind != NIL
    return total


@helper
def hash_sequence(data: U8, matches: I64, scratch: Scratch) -> np.uint64:
    """The items' words, combined in their order. It is MISSING if there are none."""
    sequence = MISSING
    for match in matches:
        at, items = _items(data, match[VALUE_AT])
        for _ in range(items):
            kind, content, size = header(data, at, len(data))
            sequence = combine(sequence, hash_category(data, kind, content, size, scratch.spelling))
            at = skip(data, at, len(data))
    return sequence


@helper
def append_shared(
    data: U8, matches: I64, other_is_list: bool, plan: Plan, scratch: Scratch, out: Words, count: int
) -> int:
    """Append, sorted, what one field of `overlap` may share with the other. Returns the new count.

    A list has its items, and a text its words. Against a list, a text also has itself, so that an id is found
    in a list of ids. Letter case never counts.
    """
    first = count
    is_list = holds_a_list(data, matches)
    text = scratch.derived
    for match in matches:
        at, items = _items(data, match[VALUE_AT])
        for _ in range(items):
            kind, content, size = header(data, at, len(data))
            size = derive(
                Function.LOWER.value, data, kind, content, size, plan.characters, plan.utc_offsets, text
            )
            for use in (CATEGORICAL, WORDS):
                if not is_list if use == WORDS else is_list or other_is_list:
                    count = append_text(text, size, use, plan.characters, scratch.spelling, out, count)
            at = skip(data, at, len(data))
    sort_words(out, first, count)
    return count


@helper
def count_common(words: Words, first: int, second: int, stop: int) -> int:
    """How many different words are in both of two sorted runs."""
    values = words.values
    common = 0
    j = second
    for i in range(first, second):
        while j < stop and values[j] < values[i]:
            j += 1
        is_repeat = i > first and values[i] == values[i - 1]
        common += j < stop and values[j] == values[i] and not is_repeat
    return common


@helper
def write_count(number: int, use: int, spelling: U8, out: Words, at: int) -> None:
    """As a field with this number would be read."""
    if use == NUMERIC:
        out.values[at], out.magnitudes[at] = bucket(float(number))
    else:
        start = spell_float(float(number), spelling)
        out.values[at] = hash_bytes(spelling, start, SPELLING_END - start)
        out.magnitudes[at] = math.nan
