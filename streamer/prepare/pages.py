"""Splits *pages*, messages that hold a list of impressions, into items and the context that they share.

With `each = "ads"`, the message `{"user": 7, "ads": [{"id": 1}, {"id": 2}]}` gives the context `{"user": 7}`
and the items `{"ads": {"id": 1}}` and `{"ads": {"id": 2}}`. A field is looked up in the item, and then in its
context.

Invariant: every item and context is a msgpack map, in which each value has the bytes it had in the message.
"""

import functools
from typing import NamedTuple

import msgpack
import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I32, I64, U8, inline, kernel
from streamer.events.batch import Batch
from streamer.events.limits import Problem
from streamer.events.paths import ABSENT, Paths, locate, new_stack
from streamer.events.values import SPELLING_END
from streamer.events.wire import EMPTY_MAP, LIST, NIL, TEXT, decrement_map_size, header, skip

_MAP_OF_ONE = b"\x81"


class Pages(NamedTuple):
    #: An event for each item of each message, in order.
    items: Batch
    #: For each message, the message without its list. One with a problem has an empty map.
    contexts: Batch
    #: For each item, the index of its message, and so of its context.
    message_of: I32
    #: For each item, its index in its list.
    places: I32
    #: A `Problem` for each message. One with a problem gives no items.
    problems: U8


def split_pages(messages: Batch, each: str) -> Pages:
    """Check the messages, and split each at the list with the dotted name `each`.

    A missing value gives no items, like an empty list. Any other value that is no list is a list of one.
    """
    paths, wrapping = _plan(each)
    lists_at = np.empty(len(messages), np.int64)
    counts = np.empty(len(messages), np.int64)
    problems = np.empty(len(messages), np.uint8)
    workspace = np.empty(len(paths), np.int64), new_stack(), np.empty(SPELLING_END, np.uint8)
    tree = paths.edges, paths.keys, paths.node(each)
    total = _find_lists(messages.data, messages.bounds, tree, workspace, lists_at, counts, problems)

    size = len(messages.used)
    items = np.empty(size + total * len(wrapping), np.uint8), np.zeros(total + 1, np.int64)
    contexts = np.empty(size + len(messages), np.uint8), np.zeros(len(messages) + 1, np.int64)
    origins = np.empty(total, np.int32), np.empty(total, np.int32)
    _split(messages.data, messages.bounds, (lists_at, counts, problems), wrapping, items, contexts, origins)
    return Pages(Batch(*items), Batch(*contexts), *origins, problems)


@functools.lru_cache(maxsize=16)
def _plan(each: str) -> tuple[Paths, U8]:
    """The tree that finds the list, and the bytes that put an item at its path when written before it."""
    wrapping = b"".join(_MAP_OF_ONE + msgpack.packb(key) for key in each.split("."))
    return Paths([each]), np.frombuffer(wrapping, np.uint8)


@kernel
def _find_lists(
    data: U8,
    bounds: I64,
    tree: tuple[I64, U8, int],
    workspace: tuple[I64, I64, U8],
    lists_at: I64,
    counts: I64,
    problems: U8,
) -> int:
    """Note where each message's list is, and how many items it has. Returns the number of all items."""
    edges, keys, node = tree
    found, stack, scratch = workspace
    total = 0
    for i in range(len(bounds) - 1):
        found[node] = ABSENT
        problem = locate(data, bounds[i], bounds[i + 1], edges, keys, found, stack, scratch)
        problems[i] = problem.value
        lists_at[i] = found[node]
        counts[i] = 0
        if problem == Problem.NONE and found[node] != ABSENT:
            kind, _, size = header(data, found[node], bounds[i + 1])
            missing = kind == NIL or (kind == TEXT and size == 0)
            counts[i] = size if kind == LIST else 0 if missing else 1
        total += counts[i]
    return total


@inline
def _entry_of(data: U8, map_at: int, end: int, value_at: int) -> tuple[int, int]:
    """Where the map starts that holds the value at `value_at`, and where that value's key starts."""
    _, key_at, _ = header(data, map_at, end)
    while True:
        at = skip(data, key_at, end)
        if at == value_at:
            return map_at, key_at
        key_at = skip(data, at, end)
        if key_at > value_at:  # The value is within this one, which is then a map.
            map_at = at
            _, key_at, _ = header(data, map_at, end)


@kernel
def _split(
    data: U8,
    bounds: I64,
    lists: tuple[I64, I64, U8],
    wrapping: U8,
    items: tuple[U8, I64],
    contexts: tuple[U8, I64],
    origins: tuple[I32, I32],
) -> None:
    lists_at, counts, problems = lists
    item_data, item_bounds = items
    context_data, context_bounds = contexts
    message_of, places = origins
    item = 0
    for i in range(len(bounds) - 1):
        start = bounds[i]
        end = bounds[i + 1]
        to = context_bounds[i]
        if problems[i] != Problem.NONE.value:
            context_data[to] = EMPTY_MAP
            context_bounds[i + 1] = to + 1
            continue
        if lists_at[i] == ABSENT:
            copy_bytes(context_data, to, data, start, end - start)
            context_bounds[i + 1] = to + end - start
            continue

        kind, content, _ = header(data, lists_at[i], end)
        at = content if kind == LIST else lists_at[i]
        for place in range(counts[i]):
            size = skip(data, at, end) - at
            copy_bytes(item_data, item_bounds[item], wrapping, 0, len(wrapping))
            copy_bytes(item_data, item_bounds[item] + len(wrapping), data, at, size)
            item_bounds[item + 1] = item_bounds[item] + len(wrapping) + size
            message_of[item] = i
            places[item] = place
            item += 1
            at += size
        list_end = at if counts[i] else skip(data, lists_at[i], end)

        map_at, key_at = _entry_of(data, start, end, lists_at[i])
        copy_bytes(context_data, to, data, start, key_at - start)
        copy_bytes(context_data, to + key_at - start, data, list_end, end - list_end)
        decrement_map_size(context_data, to + map_at - start)
        context_bounds[i + 1] = to + (key_at - start) + (end - list_end)
