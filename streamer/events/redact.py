"""Removes fields from events, so that they never reach Streamer's own topics."""

from collections.abc import Sequence

import numpy as np

from streamer.events.batch import Batch
from streamer.events.limits import MAX_DEPTH
from streamer.events.paths import NOWHERE, ROOT, Paths, child_of
from streamer.events.values import SPELLING_END
from streamer.events.wire import LIST, MAP, TEXT, header, skip
from streamer.intrinsics import copy_bytes
from streamer.kernels import I64, U8, Mask, inline, kernel

_DOT = ord(".")


class Redactor:
    """A name reaches through lists too: "people.email" leaves no email in a list of people."""

    def __init__(self, names: Sequence[str]) -> None:
        self._paths = Paths(names)
        self._dropped = np.zeros(len(self._paths), np.bool_)
        self._dropped[[self._paths.node(name) for name in names]] = True

    def redact(self, events: Batch) -> Batch:
        """The events must have been checked."""
        if not self._dropped.any():
            return events
        data, bounds = np.empty(len(events.used), np.uint8), np.zeros(len(events) + 1, np.int64)
        space = np.empty((MAX_DEPTH + 1, 3), np.int64), np.empty(SPELLING_END, np.uint8)
        paths = self._paths
        _redact(events.data, events.bounds, paths.edges, paths.keys, self._dropped, space, data, bounds)
        return Batch(data, bounds)


@inline
def _count_down(out: U8, map_at: int) -> None:
    """Take one off the big-endian count in a map's header, which keeps its width."""
    at = map_at + (2 if out[map_at] == 0xDE else 4 if out[map_at] == 0xDF else 0)
    while out[at] == 0:
        out[at] = 0xFF
        at -= 1
    out[at] -= 1


@kernel
def _redact(
    data: U8,
    bounds: I64,
    edges: I64,
    keys: U8,
    dropped: Mask,
    space: tuple[I64, U8],
    out: U8,
    out_bounds: I64,
) -> None:
    stack, scratch = space
    to = 0
    for i in range(len(bounds) - 1):
        at, end = bounds[i], bounds[i + 1]
        # The event is read as the one item of a list. `map_at` is -1 within a list.
        node, left, map_at, depth = ROOT, 1, -1, 0
        while at < end:
            if not left:
                depth -= 1
                node, left, map_at = stack[depth, 0], stack[depth, 1], stack[depth, 2]
                continue
            left -= 1
            start, child = at, node
            if map_at >= 0:
                kind, at, size = header(data, at, end)
                child = child_of(edges, keys, node, data, kind, at, size, scratch)
                goes = child != NOWHERE and dropped[child]
                # The flat key "user.email" lies within "user".
                for cut in range(size if kind == TEXT else 0):
                    if data[at + cut] == _DOT:
                        outer = child_of(edges, keys, node, data, kind, at, cut, scratch)
                        goes |= outer != NOWHERE and dropped[outer]
                at += size
                if goes:
                    _count_down(out, map_at)
                    at = skip(data, at, end)
                    continue
            kind, content, size = header(data, at, end)
            if kind >= LIST and child != NOWHERE:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = node, left, map_at
                node, left, map_at, depth = child, size, (to + at - start if kind == MAP else -1), depth + 1
                at = content
            else:
                at = skip(data, at, end)
            copy_bytes(out, to, data, start, at - start)
            to += at - start
        out_bounds[i + 1] = to
