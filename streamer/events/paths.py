"""Checks an event and finds named fields in it, in one pass over its bytes.

The wanted names form a tree: "user.country" is the node `country` under the node `user`. `locate` walks the
event and the tree together. At each map key it looks up the *edge* from the current node by that key, in a
hash table, and notes where the value starts. Nothing is decoded or copied.

Invariant: `locate` accepts an event only if every length in it lies within the event, and it keeps to the
limits. Other kernels rely on that, and read an accepted event without checking again.
"""

from collections.abc import Iterable

import numpy as np

from streamer.compiled.kernels import I64, U8, helper, inline
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_ITEMS, Problem
from streamer.events.values import SPELLING_END, spell
from streamer.events.wire import BROKEN, LIST, MAP, TEXT, header, little_endian

#: In place of a position: the event does not have the field.
ABSENT = -1
#: The node of the event itself.
ROOT = 0
#: In place of a node: no wanted field is at or under this key.
NOWHERE = -1
#: In place of a node: the walk is in a list, whose items have no keys.
_IN_LIST = -2

#: The columns of an edge. Its key is `keys[key_at : key_at + key_size]`. `_PREFIX` holds the key's first 8
#: bytes as a number, so one comparison settles most keys. In an empty row of the table, `_CHILD` is 0.
_PARENT, _CHILD, _KEY_AT, _KEY_SIZE, _PREFIX = range(5)
#: The columns of the stack, for each list or map around the present one.
_NODE, _ITEMS_LEFT = range(2)
#: The table has at least this many rows for each edge, so an unwanted key nearly always meets an empty row.
_ROWS_PER_EDGE = 16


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
        # A node has an edge from each of its ancestors, whose key is the rest of the dotted name.
        edges = [
            (nodes[parts[:cut]], node, ".".join(parts[cut:]).encode())
            for parts, node in nodes.items()
            for cut in range(len(parts))
        ]
        self._nodes = nodes
        self.keys = np.frombuffer(b"".join(key for _, _, key in edges), np.uint8)
        self.edges = np.zeros((_ROWS_PER_EDGE << len(edges).bit_length(), 5), np.int64)
        key_at = 0
        for parent, child, key in edges:
            prefix = int.from_bytes(key[:8].ljust(8, b"\0"), "little", signed=True)
            row = _first_row(parent, prefix, len(key), len(self.edges) - 1)
            while self.edges[row, _CHILD]:
                row = (row + 1) % len(self.edges)
            self.edges[row] = parent, child, key_at, len(key), prefix
            key_at += len(key)

    def node(self, name: str) -> int:
        return self._nodes[tuple(name.split("."))]

    def __len__(self) -> int:
        return len(self._nodes)


def new_stack() -> I64:
    """Scratch space for `locate`."""
    return np.empty((MAX_DEPTH, 2), np.int64)


@inline
def _first_row(parent: int, prefix: int, size: int, mask: int) -> int:
    """The hash of an edge: the row at which the search for it starts.

    Python builds the table with unbounded integers, and kernels search it with 64-bit ones that overflow.
    Only bits below the 64th are used, on which both agree.
    """
    return (((prefix ^ (prefix >> 32) ^ (size * 131 + parent * 977)) * 0x9E3779B185EB) >> 32) & mask


@inline
def follow_edge(edges: I64, keys: U8, parent: int, key: U8, at: int, size: int) -> int:
    """The child of `parent` by the key `key[at : at + size]`, or NOWHERE."""
    prefix = np.int64(little_endian(key, at, min(size, 8))).item()
    row = _first_row(parent, prefix, size, len(edges) - 1)
    while edges[np.uint64(row), _CHILD]:
        edge = edges[np.uint64(row)]
        if edge[_PREFIX] == prefix and edge[_KEY_SIZE] == size and edge[_PARENT] == parent:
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
        return follow_edge(edges, keys, parent, data, at, size)
    start = spell(data, kind, at, size, scratch)
    return follow_edge(edges, keys, parent, scratch, start, SPELLING_END - start)


@helper
def locate(data: U8, at: int, end: int, edges: I64, keys: U8, found: I64, stack: I64, scratch: U8) -> Problem:
    """Check the event `data[at:end]`, and set `found[node]` to the position of each field in it.

    The entries of fields that the event lacks are left as they were.
    """
    if not 0 < end - at <= MAX_EVENT_BYTES:
        return Problem.EMPTY if end == at else Problem.TOO_LARGE
    kind, at, items_left = header(data, at, end)
    if kind != MAP:
        return Problem.MALFORMED if kind == BROKEN else Problem.NOT_A_MAP
    node = ROOT
    depth = 0
    while items_left or depth:
        if items_left > MAX_ITEMS:
            return Problem.TOO_MANY_ITEMS
        if not items_left:  # This list or map has ended. Go on with the one around it.
            depth -= 1
            node = stack[depth, _NODE]
            items_left = stack[depth, _ITEMS_LEFT]
            continue
        items_left -= 1
        child = NOWHERE
        if node != _IN_LIST:  # In a map, a key comes before the value. It must be a scalar.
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
            stack[depth, _NODE] = node
            stack[depth, _ITEMS_LEFT] = items_left
            node = child if kind == MAP else _IN_LIST
            items_left = size
            depth += 1
    return Problem.NONE if at == end else Problem.MALFORMED
