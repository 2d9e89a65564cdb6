"""Appends a row's fields to an event, but for those that the event has itself."""

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import U8, U64, helper, inline
from streamer.compiled.layout import read_only
from streamer.events import writing
from streamer.events.hashing import hash_bytes
from streamer.events.wire import MAP, NIL, TEXT, header, skip

#: Each of a row's fields is compared with each of these, so they are limited.
MOST_OWN_NAMES = 256
_DOT = ord(".")


@inline
def _first_part(data: U8, at: int, end: int) -> np.uint64:
    """The hash of a dotted name up to its first dot."""
    stop = at
    while stop < end and data[stop] != _DOT:
        stop += 1
    return hash_bytes(data, at, stop - at)


@inline
def _starts_with(data: U8, at: int, size: int, name: U8) -> bool:
    same = 0
    while same < min(size, len(name)) and data[at + same] == name[same]:
        same += 1
    return same == len(name)


@helper
def list_own_names(event: U8, table: U8, out: U64, count: int) -> int:
    """Add to the `count` in `out` the fields under a table's name that a valid event has. Returns the count.

    They may be in a map of that name, or have dotted keys. One that is null does not count.
    """
    end = len(event)
    _, at, entries = header(event, 0, end)
    # The entries of the table's map are read by this loop too.
    inner = 0
    while entries + inner and count < len(out):
        kind, key_at, size = header(event, at, end)
        value_at = key_at + size
        value_kind, content, items = header(event, value_at, end)
        name_at = value_at
        if inner:
            inner -= 1
            name_at = key_at if kind == TEXT else value_at
        else:
            entries -= 1
            is_under_table = kind == TEXT and _starts_with(event, key_at, size, table)
            if is_under_table and size == len(table) and value_kind == MAP:
                inner = items
                at = content
                continue
            if is_under_table and size > len(table) and event[key_at + len(table)] == _DOT:
                name_at = key_at + len(table) + 1
        if name_at < value_at and value_kind != NIL:
            out[count] = _first_part(event, name_at, value_at)
            count += 1
        at = skip(event, value_at, end)
    return count


@inline
def _is_among(names: U64, data: U8, at: int, end: int) -> bool:
    if not len(names):
        return False
    name = _first_part(data, at, end)
    i = 0
    while i < len(names) and names[i] != name:
        i += 1
    return i < len(names)


@helper
def append_row(row: U8, table: U8, own_names: U64, out: U8, to: int) -> tuple[int, int]:
    """Returns where its entries end, or -1 if they do not fit; and their number.

    The row may change while it is read. So each value is checked once it is copied, and a broken row adds
    none.
    """
    first = to
    added = 0
    kind, at, entries = header(row, 0, len(row))
    for _ in range(entries if kind == MAP else 0):
        kind, key_at, size = header(row, at, len(row))
        value_at = skip(row, at, len(row))
        at = skip(row, value_at, len(row)) if value_at >= 0 else -1
        if at < 0 or (kind == TEXT and key_at + size != value_at):
            return first, 0
        if kind != TEXT or not size or _is_among(own_names, row, key_at, value_at):
            continue
        name_size = len(table) + 1 + size
        if to + writing.HEADER_BYTES + name_size + at - value_at > len(out):
            return -1, 0
        to = writing.write_text_header(out, to, name_size)
        copy_bytes(out, to, table, 0, len(table))
        out[to + len(table)] = _DOT
        copy_bytes(out, to + len(table) + 1, row, key_at, at - key_at)
        end = to + name_size + at - value_at
        if skip(read_only(out), to + name_size, end) != end:
            return first, 0
        to = end
        added += 1
    return to, added
