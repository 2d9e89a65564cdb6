"""Checks an event and finds named fields in it, in one pass."""

from collections.abc import Iterable

import numpy as np

from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_ITEMS, Problem
from streamer.events.values import SPELLING_END, spell
from streamer.events.wire import BROKEN, LIST, MAP, TEXT, header, little_endian
from streamer.kernels import I64, U8, helper, inline

ABSENT = -1
ROOT = 0
#: Stands for a map that leads to no wanted field.
NOWHERE = -1
_IN_LIST = -2
#: An edge. Its head is the first 8 bytes of its key, which is all of most keys.
_PARENT, _CHILD, _KEY_AT, _KEY_SIZE, _HEAD = range(5)


class Paths:
    """Dotted names as a tree of nodes, whose edges are map keys in an open-addressed table.

    "a.b" is found as key "b" within key "a", and as the single key "a.b" that a table column has.
    """

    def __init__(self, names: Iterable[str]) -> None:
        nodes: dict[tuple[str, ...], int] = {(): ROOT}
        for name in names:
            parts = tuple(name.split("."))
            for length in range(1, len(parts) + 1):
                nodes.setdefault(parts[:length], len(nodes))
        edges = [
            (nodes[parts[:cut]], node, ".".join(parts[cut:]).encode())
            for parts, node in nodes.items()
            for cut in range(len(parts))
        ]
        self._nodes = nodes
        self.keys = np.frombuffer(b"".join(key for _, _, key in edges), np.uint8)
        self.edges = np.zeros((16 << len(edges).bit_length(), 5), np.int64)
        key_at = 0
        for parent, child, key in edges:
            head = int.from_bytes(key[:8].ljust(8, b"\0"), "little", signed=True)
            row = _home(parent, head, len(key), len(self.edges) - 1)
            while self.edges[row, _CHILD]:
                row = (row + 1) % len(self.edges)
            self.edges[row] = parent, child, key_at, len(key), head
            key_at += len(key)

    def node(self, name: str) -> int:
        return self._nodes[tuple(name.split("."))]

    def __len__(self) -> int:
        return len(self._nodes)


def new_stack() -> I64:
    """Working space for `locate`."""
    return np.empty((MAX_DEPTH, 2), np.int64)


@inline
def _home(parent: int, head: int, size: int, mask: int) -> int:
    """Where an edge's search starts. It takes only bits that are the same with and without overflow."""
    return (((head ^ (head >> 32) ^ (size * 131 + parent * 977)) * 0x9E3779B185EB) >> 32) & mask


@inline
def _follow(edges: I64, keys: U8, parent: int, key: U8, at: int, size: int) -> int:
    head = np.int64(little_endian(key, at, min(size, 8))).item()
    row = _home(parent, head, size, len(edges) - 1)
    while edges[np.uint64(row), _CHILD]:
        edge = edges[np.uint64(row)]
        if edge[_HEAD] == head and edge[_KEY_SIZE] == size and edge[_PARENT] == parent:
            same = 8
            while same < size and keys[edge[_KEY_AT] + same] == key[at + same]:
                same += 1
            if same >= size:
                return int(edge[_CHILD])
        row = (row + 1) & (len(edges) - 1)
    return NOWHERE


@inline
def child_of(edges: I64, keys: U8, parent: int, data: U8, kind: int, at: int, size: int, scratch: U8) -> int:
    """The node that a map key leads to, or NOWHERE. The key 7 is the key "7"."""
    if kind == TEXT:
        return _follow(edges, keys, parent, data, at, size)
    start = spell(data, kind, at, size, scratch)
    return _follow(edges, keys, parent, scratch, start, SPELLING_END - start)


@helper
def locate(data: U8, at: int, end: int, edges: I64, keys: U8, found: I64, stack: I64, scratch: U8) -> Problem:
    """Check the event `data[at:end]`, and set `found[node]` to the position of each field in it."""
    if not 0 < end - at <= MAX_EVENT_BYTES:
        return Problem.EMPTY if end == at else Problem.TOO_LARGE
    kind, at, left = header(data, at, end)
    if kind != MAP:
        return Problem.MALFORMED if kind == BROKEN else Problem.NOT_A_MAP
    node, depth = ROOT, 0
    while left or depth:
        if left > MAX_ITEMS:
            return Problem.TOO_MANY_ITEMS
        if not left:
            depth -= 1
            node, left = stack[depth, 0], stack[depth, 1]
            continue
        left -= 1
        child = NOWHERE
        if node != _IN_LIST:
            kind, at, size = header(data, at, end)
            if kind >= LIST:
                return Problem.MALFORMED
            if node != NOWHERE:
                child = child_of(edges, keys, node, data, kind, at, size, scratch)
            at += size
            if child != NOWHERE:
                found[child] = at
        kind, at, size = header(data, at, end)
        if kind < LIST:
            at += size
        elif kind == BROKEN:
            return Problem.MALFORMED
        elif depth + 1 == MAX_DEPTH:
            return Problem.TOO_DEEP
        else:
            stack[depth, 0], stack[depth, 1] = node, left
            node, left, depth = (child if kind == MAP else _IN_LIST), size, depth + 1
    return Problem.NONE if at == end else Problem.MALFORMED
