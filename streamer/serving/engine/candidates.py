"""Reads the amounts of an auction's candidates, and writes a position into each."""

import math

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import F64, I64, U8, helper, inline
from streamer.events import writing
from streamer.events.limits import MAX_DEPTH
from streamer.events.paths import ABSENT
from streamer.events.wire import (
    FLOAT,
    LIST,
    MAP,
    NIL,
    SIGNED,
    TEXT,
    UNSIGNED,
    big_endian,
    header,
    read_float,
    read_signed,
    skip,
)
from streamer.serving.engine import failures
from streamer.serving.engine.requests import START, Request, option
from streamer.serving.engine.workspace import EVENT_AT_FAULT

_DOT = ord(".")
#: Besides a position and the name of its field, a candidate grows by no more than this.
PLACING_BYTES = 2 * writing.HEADER_BYTES + writing.SPARE_BYTES


@helper
def _find_entry(data: U8, at: int, key: U8) -> tuple[int, int, int]:
    """In the map at `at`, where the last entry with this key starts, where its value does, and where it ends.

    All are ABSENT if there is none, or no map.
    """
    found = ABSENT, ABSENT, ABSENT
    kind, at, entries = header(data, at, len(data))
    for _ in range(entries if kind == MAP else 0):
        kind, content, size = header(data, at, len(data))
        is_same = kind == TEXT and size == len(key)
        for i in range(size if is_same else 0):
            is_same &= data[content + i] == key[i]
        value_at = content + size if kind < LIST else skip(data, at, len(data))
        stop = skip(data, value_at, len(data))
        if is_same:
            found = at, value_at, stop
        at = stop
    return found


@inline
def _find_field(data: U8, at: int, name: U8) -> int:
    """Where a dotted name's value is, or ABSENT."""
    for _ in range(MAX_DEPTH):
        _, value_at, _ = _find_entry(data, at, name)
        dot = 0
        while dot < len(name) and name[dot] != _DOT:
            dot += 1
        if value_at != ABSENT or dot == len(name):
            return value_at
        _, at, _ = _find_entry(data, at, name[:dot])
        if at == ABSENT:
            break
        name = name[dot + 1 :]
    return ABSENT


@helper
def amount_at(data: U8, at: int) -> float:
    """A finite number of zero or more, or else -1."""
    if at == ABSENT:
        return -1.0
    kind, content, size = header(data, at, len(data))
    number = -1.0
    if kind == UNSIGNED:
        number = np.float64(big_endian(data, content, size))
    elif kind == SIGNED:
        number = np.float64(read_signed(data, content, size))
    elif kind == FLOAT:
        number = read_float(data, content, size)
    return number if 0 <= number < math.inf else -1.0


@helper
def read_amounts(request: Request, key: int, field: U8, work: I64, out: F64) -> int:
    """One for each candidate. Returns a failure or 0.

    The key's value is a list of them, the name of their field, or one number for all. Without the key they
    are in `field`, and without that they are 0.
    """
    data = request.data
    kind, content, size = option(request, key)
    if kind == TEXT:
        field = data[content : content + size]
    elif kind == LIST and size != len(out):
        return failures.BAD_AMOUNT
    elif kind == NIL and not len(field):
        out[:] = 0.0
        return 0
    for i in range(len(out)):
        at = request.parts[key, START]
        if kind == LIST:
            at = content
            content = skip(data, content, len(data))
        elif kind in (NIL, TEXT):
            at = _find_field(data, request.bounds[i], field)
        out[i] = amount_at(data, at)
        if out[i] < 0:
            work[EVENT_AT_FAULT] = i
            return failures.BAD_AMOUNT
    return 0


@helper
def write_placed(data: U8, at: int, end: int, field: U8, position: U8, out: U8, to: int) -> int:
    """Copy the candidate `data[at:end]`, with this msgpack value for its field. Returns the end."""
    kind, content, entries = header(data, at, end)
    if kind != MAP or not len(field):
        copy_bytes(out, to, data, at, end - at)
        return to + end - at
    old_start, _, old_stop = _find_entry(data, at, field)
    if old_start == ABSENT:
        entries += 1
        old_start = old_stop = end
    to = writing.write_map_header(out, to, entries)
    for start, stop in ((content, old_start), (old_stop, end)):
        copy_bytes(out, to, data, start, stop - start)
        to += stop - start
    to = writing.write_text_header(out, to, len(field))
    copy_bytes(out, to, field, 0, len(field))
    copy_bytes(out, to + len(field), position, 0, len(position))
    return to + len(field) + len(position)


@inline
def write_positions(request: Request, list_at: int, out: U8, bounds: I64) -> None:
    """The first positions as msgpack, one after the other: the items from `list_at` on, or else 1, 2, 3..."""
    bounds[0] = 0
    for i in range(len(bounds) - 1):
        if list_at == ABSENT:
            bounds[i + 1] = writing.write_unsigned(out, bounds[i], np.uint64(i + 1))
        else:
            size = skip(request.data, list_at, len(request.data)) - list_at
            copy_bytes(out, bounds[i], request.data, list_at, size)
            bounds[i + 1] = bounds[i] + size
            list_at += size
