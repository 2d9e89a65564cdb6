"""Removes fields from events, so that they never reach Streamer's own topics.

The kernel walks an event as `paths.locate` does, and copies its bytes on the way. A dropped key and its
value are not copied, and the count in their map's header, which is already in the output, is lowered.
Keeping only some fields is the same walk, in which the keys that lead to none of them are dropped.

Invariant: the result is valid msgpack, no longer than the event, and every kept value has its old bytes.
"""

from collections.abc import Sequence

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, Mask, kernel
from streamer.events.batch import Batch
from streamer.events.limits import MAX_DEPTH
from streamer.events.paths import NOWHERE, ROOT, Paths, child_of
from streamer.events.values import SPELLING_END
from streamer.events.wire import LIST, MAP, TEXT, decrement_map_size, header, skip
from streamer.events.writing import NIL_BYTE

_DOT = ord(".")
#: In place of the position of a map's header: the walk is in a list.
_IN_LIST = -1


class _Selection:
    """With `keeps`, the named fields stay and all others go. Without, the named ones go."""

    def __init__(self, names: Sequence[str], keeps: bool) -> None:
        self._keeps = keeps
        self._paths = Paths(names)
        self._named = np.zeros(len(self._paths), np.bool_)
        self._named[[self._paths.node(name) for name in names]] = True

    def apply(self, events: Batch) -> Batch:
        data = np.empty(len(events.used), np.uint8)
        bounds = np.zeros(len(events) + 1, np.int64)
        workspace = np.empty((MAX_DEPTH + 1, 3), np.int64), np.empty(SPELLING_END, np.uint8)
        tree = self._paths.edges, self._paths.keys, self._named
        _redact(events.data, events.bounds, tree, self._keeps, workspace, data, bounds)
        return Batch(data, bounds)


class Redactor:
    """A name reaches through lists too: dropping "people.email" leaves no email in a list of people.

    If `kept` names any fields, all others go. Keeping "user.age" turns a `user` that is a scalar into nil.
    """

    def __init__(self, dropped: Sequence[str], kept: Sequence[str] = ()) -> None:
        self._selections = [_Selection(kept, keeps=True)] if kept else []
        if dropped:
            self._selections.append(_Selection(dropped, keeps=False))

    def redact(self, events: Batch) -> Batch:
        """The events without the fields. `paths.locate` must have accepted them all."""
        for selection in self._selections:
            events = selection.apply(events)
        return events


@kernel
def _redact(
    data: U8,
    bounds: I64,
    tree: tuple[I64, U8, Mask],
    keeps: bool,
    workspace: tuple[I64, U8],
    out: U8,
    out_bounds: I64,
) -> None:
    edges, keys, named = tree
    stack, scratch = workspace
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
                node = stack[depth, 0]
                items_left = stack[depth, 1]
                map_at = stack[depth, 2]
                continue
            items_left -= 1
            start = at
            child = node
            if map_at != _IN_LIST:
                kind, at, size = header(data, at, end)
                child = child_of(edges, keys, node, data, kind, at, size, scratch)
                is_named = child != NOWHERE and named[child]
                # "user" also names a single key called "user.email", so try each part before a dot.
                for cut in range(size if kind == TEXT else 0):
                    if data[at + cut] == _DOT:
                        outer = child_of(edges, keys, node, data, kind, at, cut, scratch)
                        is_named |= outer != NOWHERE and named[outer]
                at += size
                if (child == NOWHERE and not is_named) if keeps else is_named:
                    decrement_map_size(out, map_at)
                    at = skip(data, at, end)
                    continue
                if is_named:
                    child = NOWHERE
            kind, content, size = header(data, at, end)
            # A list or map that may hold a named field is entered. Any other value is copied whole.
            if kind >= LIST and child != NOWHERE:
                stack[depth, 0] = node
                stack[depth, 1] = items_left
                stack[depth, 2] = map_at
                node = child
                items_left = size
                map_at = to + at - start if kind == MAP else _IN_LIST
                depth += 1
                at = content
            elif keeps and child != NOWHERE:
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
