"""Removes fields from events, so that they never reach Streamer's own topics.

The kernel walks an event as `paths.locate` does, and copies its bytes on the way. A dropped key and its
value are not copied, and the count in their map's header, which is already in the output, is lowered.
Keeping only some fields is the same walk, in which the keys that lead to none of them are dropped.

Invariant: the result is valid msgpack, no longer than the event, and every kept value has its old bytes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, Mask, inline, kernel
from streamer.events.batch import Batch
from streamer.events.limits import MAX_DEPTH
from streamer.events.paths import NOWHERE, ROOT, Paths, child_of
from streamer.events.values import SPELLING_END
from streamer.events.wire import LIST, MAP, TEXT, decrement_map_size, header, skip
from streamer.events.writing import NIL_BYTE

_DOT = ord(".")
#: In place of the position of a map's header: the walk is in a list.
_IN_LIST = -1
#: The columns of the stack, for each list or map around the present one.
_NODE, _ITEMS_LEFT, _MAP_AT = range(3)


class _Selection(NamedTuple):
    #: The tree of `Paths`, and which of its nodes are named.
    edges: I64
    keys: U8
    is_named: Mask
    #: If so, the named fields stay and all others go. If not, the named ones go.
    keeps: bool


def _select(names: Sequence[str], keeps: bool) -> _Selection:
    paths = Paths(names)
    is_named = np.isin(np.arange(len(paths)), [paths.node(name) for name in names])
    return _Selection(paths.edges, paths.keys, is_named, keeps)


class Redactor:
    """A name reaches through lists too: dropping "people.email" leaves no email in a list of people.

    If `kept` names any fields, all others go. Keeping "user.age" turns a `user` that is a scalar into nil.
    """

    def __init__(self, dropped: Sequence[str], kept: Sequence[str] = ()) -> None:
        self._selections = [_select(kept, keeps=True)] if kept else []
        if dropped:
            self._selections.append(_select(dropped, keeps=False))

    def redact(self, events: Batch) -> Batch:
        """The events without the fields. `paths.locate` must have accepted them all."""
        for selection in self._selections:
            data = np.empty(len(events.used), np.uint8)
            bounds = np.zeros(len(events) + 1, np.int64)
            stack = np.empty((MAX_DEPTH + 1, 3), np.int64)
            _redact(
                events.data, events.bounds, selection, stack, np.empty(SPELLING_END, np.uint8), data, bounds
            )
            events = Batch(data, bounds)
        return events


@inline
def _follow_key(
    selection: _Selection, node: int, data: U8, at: int, end: int, scratch: U8
) -> tuple[int, bool, int]:
    """For the map key at `at`: the node that it leads to, whether its field is named, and where it ends."""
    kind, at, size = header(data, at, end)
    child = child_of(selection.edges, selection.keys, node, data, kind, at, size, scratch)
    is_named = child != NOWHERE and selection.is_named[child]
    # "user" also names a single key called "user.email", so try each part before a dot.
    for cut in range(size if kind == TEXT else 0):
        if data[at + cut] == _DOT:
            outer = child_of(selection.edges, selection.keys, node, data, kind, at, cut, scratch)
            is_named |= outer != NOWHERE and selection.is_named[outer]
    return child, is_named, at + size


@kernel
def _redact(
    data: U8, bounds: I64, selection: _Selection, stack: I64, scratch: U8, out: U8, out_bounds: I64
) -> None:
    to = 0
    for i in range(len(bounds) - 1):
        at = bounds[i]
        end = bounds[i + 1]
        # The event is read as the one item of a list. `map_at` is where the current map starts in `out`.
        node = ROOT
        items_left = 1
        map_at = _IN_LIST
        depth = 0
        while at < end:
            if not items_left:
                depth -= 1
                node = stack[depth, _NODE]
                items_left = stack[depth, _ITEMS_LEFT]
                map_at = stack[depth, _MAP_AT]
                continue
            items_left -= 1
            start = at
            child = node
            if map_at != _IN_LIST:
                child, is_named, at = _follow_key(selection, node, data, at, end, scratch)
                is_dropped = (child == NOWHERE and not is_named) if selection.keeps else is_named
                if is_dropped:
                    decrement_map_size(out, map_at)
                    at = skip(data, at, end)
                    continue
                if is_named:  # All that is under a kept field stays.
                    child = NOWHERE
            kind, content, size = header(data, at, end)
            # A list or map that may hold a named field is entered. Any other value is copied whole.
            if kind >= LIST and child != NOWHERE:
                stack[depth, _NODE] = node
                stack[depth, _ITEMS_LEFT] = items_left
                stack[depth, _MAP_AT] = map_at
                node = child
                items_left = size
                map_at = to + at - start if kind == MAP else _IN_LIST
                depth += 1
                at = content
            elif selection.keeps and child != NOWHERE:
                # A scalar, where a map with a kept field was expected.
                copy_bytes(out, to, data, start, at - start)
                to += at - start + 1
                out[to - 1] = NIL_BYTE
                at = content + size
                continue
            else:
                at = skip(data, at, end)
            copy_bytes(out, to, data, start, at - start)
            to += at - start
        out_bounds[i + 1] = to
