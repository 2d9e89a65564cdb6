"""Reads the inputs that are more than one scalar: lists, maps, text, functions and wildcards."""

import math

import numpy as np

from streamer.compiled.kernels import F32, I64, U8, U64, helper, inline
from streamer.config.expressions import Function
from streamer.events.paths import ABSENT, ROOT
from streamer.events.values import MISSING
from streamer.events.wire import LIST, header
from streamer.features.fields import NUMERIC, VECTOR, append_text, append_values, bucket, finish_words
from streamer.features.functions import write_clock
from streamer.features.matching import NAME_HASH, VALUE_AT, Walk, find_matches
from streamer.features.plan import (
    ARGUMENT,
    FORM,
    FUNCTION,
    NAME_SIZE,
    NODE,
    PARENT,
    PATTERN_START,
    PATTERN_STOP,
    RESPELLS,
    SECOND_ARGUMENT,
    USE,
    WILD,
    Reading,
)
from streamer.features.vectors import append_vector, dot, dot_magnitude

#: In place of a count of words: the event has nothing for the input.
NOT_FOUND = -1
#: In place of the present: an absent time is a missing value.
NO_CLOCK = -1

#: An event or a context: its buffer, where it starts, and the positions of its fields. A context that is
#: not there starts at ABSENT, and has no fields.
Located = tuple[U8, int, I64]
#: What `find_matches` needs, and room for a function's text.
Scratch = tuple[Walk, U8]
#: Words, and their magnitudes.
Words = tuple[U64, F32]


@inline
def _is_list(data: U8, at: int) -> bool:
    return at != ABSENT and header(data, at, len(data))[0] == LIST


@inline
def is_in_list(data: U8, found: I64, nodes: I64, node: int) -> bool:
    """Whether the event has a list somewhere on the way to this node."""
    node = nodes[node, PARENT]
    while node != ROOT and not _is_list(data, found[node]):
        node = nodes[node, PARENT]
    return bool(node != ROOT)


@helper
def append_input(
    event: Located,
    context: Located,
    input_: int,
    now_ms: int,
    reading: Reading,
    scratch: Scratch,
    out: Words,
    first: int,
) -> int:
    """Append an input's words to the `first` that `out` has. Returns the new count, or NOT_FOUND."""
    inputs, _, _, _, characters, utc_offsets = reading
    (_, _, spelling, matches), derived = scratch
    words, magnitudes = out
    row = inputs[input_]
    use = row[USE]
    function = row[FUNCTION]
    at = event[2][row[NODE]]
    if at != ABSENT:
        # A field that has the input's very name is read as it is.
        function = 0
        matches[0, VALUE_AT] = at
        matches[0, NAME_HASH] = MISSING
        own = 1
    elif function == Function.DOT.value:
        return _append_dot(event, context, row, out, first)
    else:
        own = _match(event, row, reading, scratch, 0)
    if not own:
        reads_clock = function == Function.HOUR.value or function == Function.WEEKDAY.value
        if not reads_clock or now_ms == NO_CLOCK or row[FORM] == WILD or context[1] != ABSENT:
            return NOT_FOUND
        size = write_clock(function, now_ms, utc_offsets, derived)
        count = append_text(derived, size, use, characters, spelling, words, magnitudes, first)
        return finish_words(words, magnitudes, first, count)

    # A wildcard may match in both. Then it takes those of the context's fields that the event lacks.
    total = own
    if at == ABSENT and row[FORM] == WILD and context[1] != ABSENT:
        total = _match(context, row, reading, scratch, own)
    if total == len(matches):
        return len(words)
    count = first
    respells = row[RESPELLS] != 0
    tools = characters, utc_offsets, spelling, derived
    for i in range(total):
        if i >= own and _has_name(matches, own, matches[i, NAME_HASH]):
            continue
        data = event[0] if i < own else context[0]
        value_at = matches[i, VALUE_AT]
        key = np.uint64(matches[i, NAME_HASH])
        if use == VECTOR:
            count = append_vector(data, value_at, words, magnitudes, count)
        else:
            count = append_values(
                data, value_at, key, use, function, respells, tools, words, magnitudes, count
            )
    return finish_words(words, magnitudes, first, count)


@helper
def _match(event: Located, row: I64, reading: Reading, scratch: Scratch, count: int) -> int:
    """Append the values of an input's argument to the matches, and return their new count."""
    data, start, found = event
    _, nodes, patterns, dropped, _, _ = reading
    walk, _ = scratch
    _, _, _, matches = walk
    pattern = patterns[row[PATTERN_START] : row[PATTERN_STOP]]
    wildcard = row[FORM] == WILD
    node = row[ARGUMENT]
    if not wildcard and found[node] != ABSENT:
        matches[count, VALUE_AT] = found[node]
        matches[count, NAME_HASH] = MISSING
        return count + 1
    # A wildcard is sought in the whole event, and a path in each list on the way to it.
    while node != ROOT:
        node = ROOT if wildcard else nodes[node, PARENT]
        at = start if wildcard else found[node]
        if wildcard or _is_list(data, at):
            count = find_matches(data, at, nodes[node, NAME_SIZE], pattern, wildcard, dropped, walk, count)
    return count


@inline
def _has_name(matches: I64, count: int, name_hash: int) -> bool:
    i = 0
    while i < count and matches[i, NAME_HASH] != name_hash:
        i += 1
    return i < count


@inline
def _look_up(event: Located, context: Located, node: int) -> tuple[U8, int]:
    data, _, found = event
    context_data, _, context_found = context
    return (data, found[node]) if found[node] != ABSENT else (context_data, context_found[node])


@inline
def _append_dot(event: Located, context: Located, row: I64, out: Words, count: int) -> int:
    words, magnitudes = out
    _, _, found = event
    if found[row[ARGUMENT]] == ABSENT and found[row[SECOND_ARGUMENT]] == ABSENT:
        return NOT_FOUND
    if count == len(words):
        return count
    first, first_at = _look_up(event, context, row[ARGUMENT])
    second, second_at = _look_up(event, context, row[SECOND_ARGUMENT])
    product = (
        math.nan if first_at == ABSENT or second_at == ABSENT else dot(first, first_at, second, second_at)
    )
    words[count], _ = bucket(product)
    has_slope = row[USE] == NUMERIC and not math.isnan(product)
    magnitudes[count] = dot_magnitude(product) if has_slope else math.nan
    return count + 1
