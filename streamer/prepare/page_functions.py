"""The functions that need a whole page, such as `rank_in_page(ads.price)`.

They are worked out while the page is still whole, and each item gets the result as a field of the function's
own name. So they survive the sampling of negatives, and the extractor reads them like any other field.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import F64, I32, I64, U8, helper, inline, kernel
from streamer.compiled.layout import NO_BYTES, Arena, take
from streamer.config.expressions import Expression, Function
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import Examples
from streamer.events.hashing import combine
from streamer.events.limits import MAX_DEPTH, Problem
from streamer.events.paths import ABSENT, Paths, locate
from streamer.events.values import MISSING, SPELLING_END, hash_category, read_number
from streamer.events.wire import MAP, NIL, header

#: The columns of a call: its `Function`, the nodes of its argument and of its own name, and where that name
#: is in `PagePlan.names`.
_FUNCTION, _NODE, _OWN_NODE, _NAME_START, _NAME_STOP = range(5)
#: A sequence is as many bits of its hash as a float holds exactly.
_SEQUENCE_SHIFT = np.uint64(64 - 53)


class PagePlan(NamedTuple):
    #: The tree of the calls and their arguments, as `Paths` has it, and an entry for each of its nodes.
    edges: I64
    keys: U8
    nodes: I64
    calls: I64
    #: As msgpack.
    names: U8


_TABLE = np.zeros((0, 0), np.int64)
NO_PAGE_PLAN = PagePlan(_TABLE, NO_BYTES, np.zeros(0, np.int64), _TABLE, NO_BYTES)


@functools.lru_cache(maxsize=16)
def new_page_plan(names: tuple[str, ...]) -> PagePlan:
    if not names:
        return NO_PAGE_PLAN
    expressions = list(map(Expression.parse, names))
    paths = Paths([*names, *(each.arguments[0] for each in expressions)])
    packed = Batch.of(list(map(from_python, names)))
    calls = [
        (
            each.function,
            paths.node(each.arguments[0]),
            paths.node(names[index]),
            *packed.bounds[index : index + 2],
        )
        for index, each in enumerate(expressions)
    ]
    return PagePlan(paths.edges, paths.keys, np.arange(len(paths)), np.array(calls, np.int64), packed.data)


class PageArrays(NamedTuple):
    found: I64
    stack: I64
    spelling: U8
    #: A row for each call and a column for each item: what the call is given, and what it gives.
    arguments: F64
    results: F64
    #: The items with their new fields, as in a `Batch`.
    data: U8
    bounds: I64


@inline
def new_page_arrays(arena: Arena | None, plan: PagePlan, items: int, size: int) -> PageArrays:
    """For so many items, of this size in all."""
    calls = len(plan.calls)
    added = writing.HEADER_BYTES + len(plan.names) + calls * writing.NUMBER_BYTES
    return PageArrays(
        take(arena, np.int64, (len(plan.nodes),)),
        take(arena, np.int64, (MAX_DEPTH, 2)),
        take(arena, np.uint8, (SPELLING_END,)),
        take(arena, np.float64, (calls, items)),
        take(arena, np.float64, (calls, items)),
        take(arena, np.uint8, (size + items * added + writing.SPARE_BYTES,)),
        take(arena, np.int64, (items + 1,)),
    )


def apply_to_pages(
    names: tuple[str, ...], items: Batch, page_of: I32, contexts: Batch | None = None
) -> PageArrays:
    """A page is a run of items with the same number, which is the index of their context if there are any.

    A page whose context has results already is left as it is. `streamer replay` sends such pages of one item.
    """
    plan = new_page_plan(names)
    arrays = new_page_arrays(None, plan, len(items), len(items.used))
    starts = np.flatnonzero(np.diff(page_of, prepend=-1, append=-1))
    own = Batch.of([]) if contexts is None else contexts.take(page_of[starts[:-1]].astype(np.int64))
    _apply_to_pages(items.data, items.bounds, starts, (own.data, own.bounds), plan[:], arrays[:])
    return arrays


def with_page_fields(names: tuple[str, ...], examples: Examples) -> Examples:
    """The examples must be whole pages, each with a context of its own."""
    if not names or examples.context_of is None:
        return examples
    arrays = apply_to_pages(names, examples.events, examples.context_of, examples.contexts)
    return replace(examples, events=Batch(arrays.data, arrays.bounds))


@kernel
def _apply_to_pages(
    data: U8,
    bounds: I64,
    starts: I64,
    contexts: tuple[U8, I64],
    plan_arrays: tuple[I64, U8, I64, I64, U8],
    page_arrays: tuple[I64, I64, U8, F64, F64, U8, I64],
) -> None:
    context_data, context_bounds = contexts
    plan = PagePlan(*plan_arrays)
    arrays = PageArrays(*page_arrays)
    for page in range(len(starts) - 1):
        calls = plan.calls
        if len(context_bounds) > 1:
            _find_fields(context_data, context_bounds[page], context_bounds[page + 1], plan, arrays)
            for call in plan.calls:
                calls = calls if arrays.found[call[_OWN_NODE]] == ABSENT else calls[:0]
        wanted = PagePlan(plan.edges, plan.keys, plan.nodes, calls, plan.names)
        apply_to_page(data, bounds, starts[page], starts[page + 1], wanted, arrays)


@inline
def _find_fields(data: U8, start: int, end: int, plan: PagePlan, arrays: PageArrays) -> None:
    """An event that is not valid has none."""
    found = arrays.found
    found[:] = ABSENT
    if locate(data, start, end, plan.edges, plan.keys, found, arrays.stack, arrays.spelling) != Problem.NONE:
        found[:] = ABSENT


@helper
def apply_to_page(data: U8, bounds: I64, first: int, stop: int, plan: PagePlan, arrays: PageArrays) -> None:
    """For the items from `first` to before `stop`. `arrays.bounds[first]` says where to write them."""
    for i in range(first, stop):
        _read_arguments(data, bounds[i], bounds[i + 1], plan, arrays, i)
    for index, call in enumerate(plan.calls):
        _evaluate(call[_FUNCTION], arrays.arguments[index][first:stop], arrays.results[index][first:stop])

    out = arrays.data
    to = arrays.bounds[first]
    for i in range(first, stop):
        kind, content, entries = header(data, bounds[i], bounds[i + 1])
        if kind == MAP:
            to = writing.write_wide_map_header(out, to, entries + len(plan.calls))
        else:
            content = bounds[i]
        copy_bytes(out, to, data, content, bounds[i + 1] - content)
        to += bounds[i + 1] - content
        for index in range(len(plan.calls) if kind == MAP else 0):
            name_at = plan.calls[index, _NAME_START]
            name_size = plan.calls[index, _NAME_STOP] - name_at
            copy_bytes(out, to, plan.names, name_at, name_size)
            to = _write_number(out, to + name_size, arrays.results[index, i])
        arrays.bounds[i + 1] = to


@inline
def _read_arguments(data: U8, start: int, end: int, plan: PagePlan, arrays: PageArrays, item: int) -> None:
    """NaN stands for a missing one."""
    _find_fields(data, start, end, plan, arrays)
    for index, call in enumerate(plan.calls):
        at = arrays.found[call[_NODE]]
        kind, content, size = (NIL, 0, 0) if at == ABSENT else header(data, at, end)
        if call[_FUNCTION] == Function.SEQUENCE.value:
            word = hash_category(data, kind, content, size, arrays.spelling)
            argument = np.float64(word >> _SEQUENCE_SHIFT)
        elif call[_FUNCTION] == Function.COUNT.value:
            argument = np.float64(kind != NIL)
        else:
            argument = np.float64(read_number(data, kind, content, size))
        arrays.arguments[index, item] = argument


@inline
def _evaluate(function: int, arguments: F64, results: F64) -> None:
    sequence = MISSING
    known = 0
    for argument in arguments:
        sequence = combine(sequence, np.float64(argument).view(np.uint64))
        known += argument > 0 if function == Function.COUNT.value else not math.isnan(argument)
    if function == Function.SEQUENCE.value:
        results[:] = np.float64(sequence >> _SEQUENCE_SHIFT)
    elif function == Function.COUNT.value:
        results[:] = known
    elif function == Function.INDEX.value:
        for i in range(len(results)):
            results[i] = i
    else:
        median = _rank(arguments, known, results)
        for i in range(len(results) if function == Function.OVER_MEDIAN.value else 0):
            results[i] = arguments[i] / median if median else math.nan


@inline
def _rank(numbers: F64, known: int, ranks: F64) -> float:
    """The lowest has the rank 1, and equal numbers share theirs. Returns the median of the `known` ones.

    Pages are short, so counting is faster than sorting.
    """
    low = high = math.nan
    for i, number in enumerate(numbers):
        below = up_to = 0
        for other in numbers:
            below += other < number
            up_to += other <= number
        ranks[i] = below + 1 if up_to else math.nan
        if below <= (known - 1) // 2 < up_to:
            low = number
        if below <= known // 2 < up_to:
            high = number
    return (low + high) / 2


@inline
def _write_number(out: U8, to: int, number: float) -> int:
    if math.isnan(number):
        out[to] = writing.NIL_BYTE
        return to + 1
    if 0 <= number < 2.0**53 and number == math.floor(number):
        return writing.write_unsigned(out, to, np.uint64(number))
    return writing.write_float(out, to, number)
