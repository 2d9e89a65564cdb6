"""Reads the inputs that are more than one scalar: lists, maps, text, functions and wildcards."""

import math

import numpy as np

from streamer.compiled.kernels import I64, U8, helper, inline
from streamer.config.expressions import Function
from streamer.events.paths import ABSENT, ROOT
from streamer.events.values import MISSING
from streamer.events.wire import LIST, header
from streamer.features.fields import append_text, append_values, bucket, finish_words
from streamer.features.functions import write_clock
from streamer.features.matching import NAME_HASH, VALUE_AT, find_matches
from streamer.features.plan import NAME_SIZE, NUMERIC, PARENT, VECTOR, WILD, Input, Plan
from streamer.features.vectors import append_vector, dot, dot_magnitude
from streamer.features.workspace import Located, Scratch, Words

#: In place of a count of words: the event has nothing for the input.
NOT_FOUND = -1
#: In place of the present: an absent time is a missing value.
NO_CLOCK = -1


@inline
def _is_list(data: U8, at: int) -> bool:
    return at != ABSENT and header(data, at, len(data))[0] == LIST


@inline
def is_in_list(event: Located, nodes: I64, node: int) -> bool:
    """Whether the event has a list somewhere on the way to this node."""
    node = nodes[node, PARENT]
    while node != ROOT and not _is_list(event.data, event.found[node]):
        node = nodes[node, PARENT]
    return bool(node != ROOT)


@helper
def append_input(
    event: Located,
    context: Located,
    input_: Input,
    now_ms: int,
    plan: Plan,
    scratch: Scratch,
    out: Words,
    first: int,
) -> int:
    """Append an input's words to the `first` that `out` has. Returns the new count, or NOT_FOUND.

    It first lists the values that the input's name stands for in `scratch.matches`, and then reads each.
    """
    matches = scratch.matches
    function = input_.function
    at = event.found[input_.node]
    has_context = context.start != ABSENT
    if at != ABSENT:
        # A field that has the input's very name is read as it is.
        function = Function.NONE.value
        in_event = _add_match(matches, 0, at)
    elif function == Function.DOT.value:
        return _append_dot(event, context, input_, out, first)
    else:
        in_event = _match(event, input_, plan, scratch, 0)
    if not in_event:
        # Only a request's missing time has a stand-in, which is the present. Its context is read first.
        reads_clock = function == Function.HOUR.value or function == Function.WEEKDAY.value
        if not reads_clock or now_ms == NO_CLOCK or input_.form == WILD or has_context:
            return NOT_FOUND
        size = write_clock(function, now_ms, plan.utc_offsets, scratch.derived)
        count = append_text(scratch.derived, size, input_.use, plan.characters, scratch.spelling, out, first)
        return finish_words(out, first, count)

    # A wildcard may match in both. Then it takes those of the context's fields that the event lacks.
    total = in_event
    if at == ABSENT and input_.form == WILD and has_context:
        total = _match(context, input_, plan, scratch, in_event)
    if total == len(matches):  # A full `out` tells the caller that there are too many features.
        return len(out.values)
    count = first
    for i in range(total):
        if i >= in_event and _has_name(matches, in_event, matches[i, NAME_HASH]):
            continue
        data = event.data if i < in_event else context.data
        value_at = matches[i, VALUE_AT]
        key = np.uint64(matches[i, NAME_HASH])
        if input_.use == VECTOR:
            count = append_vector(data, value_at, out, count)
        else:
            count = append_values(data, value_at, key, input_, function, plan, scratch, out, count)
    return finish_words(out, first, count)


@inline
def _add_match(matches: I64, count: int, value_at: int) -> int:
    matches[count, VALUE_AT] = value_at
    matches[count, NAME_HASH] = MISSING
    return count + 1


@inline
def _match(event: Located, input_: Input, plan: Plan, scratch: Scratch, count: int) -> int:
    """Append the values of an input's argument to the matches, and return their new count."""
    pattern = plan.patterns[input_.pattern_start : input_.pattern_stop]
    wildcard = input_.form == WILD
    node = input_.argument
    if not wildcard and event.found[node] != ABSENT:
        return _add_match(scratch.matches, count, event.found[node])
    # A wildcard is sought in the whole event, and a path in each list on the way to it.
    while node != ROOT:
        node = ROOT if wildcard else plan.nodes[node, PARENT]
        at = event.start if wildcard else event.found[node]
        if wildcard or _is_list(event.data, at):
            name_size = plan.nodes[node, NAME_SIZE]
            count = find_matches(event.data, at, name_size, pattern, wildcard, plan.dropped, scratch, count)
    return count


@inline
def _has_name(matches: I64, count: int, name_hash: int) -> bool:
    i = 0
    while i < count and matches[i, NAME_HASH] != name_hash:
        i += 1
    return i < count


@inline
def _append_dot(event: Located, context: Located, input_: Input, out: Words, count: int) -> int:
    """Either vector may be the context's. If both are, the event takes the context's product."""
    has_first = event.found[input_.argument] != ABSENT
    has_second = event.found[input_.second_argument] != ABSENT
    if not has_first and not has_second:
        return NOT_FOUND
    if count == len(out.values):
        return count
    first = event if has_first else context
    second = event if has_second else context
    first_at = first.found[input_.argument]
    second_at = second.found[input_.second_argument]
    product = math.nan
    if first_at != ABSENT and second_at != ABSENT:
        product = dot(first.data, first_at, second.data, second_at)
    out.values[count], _ = bucket(product)
    has_slope = input_.use == NUMERIC and not math.isnan(product)
    out.magnitudes[count] = dot_magnitude(product) if has_slope else math.nan
    return count + 1
