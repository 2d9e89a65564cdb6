"""Finds the parts of a request, which is a msgpack map with the keys of the HTTP scorer's bodies.

Invariant: once a request is read, every length in it lies within it. The limits of its events are checked
later, by the extractor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U8, helper, inline, spliced
from streamer.compiled.layout import has_room, take
from streamer.events.limits import Problem
from streamer.events.paths import ABSENT
from streamer.events.wire import LIST, MAP, NIL, TEXT, header, little_endian, skip
from streamer.models import NAMES
from streamer.serving.engine import failures
from streamer.serving.engine.workspace import EVENT_AT_FAULT

_KEYS = ["events", "candidates", "context", "model", "key", "bids", "reserve", "cap", "seen", "slots"]
_KEYS += ["position_field", "reference_position", "explore", "seed", "ends"]
#: POST /score takes these too, and they change no score.
_KEYS += ["uncertainty", "level", "explain"]
EVENTS, _CANDIDATES, CONTEXT, MODEL, KEY, BIDS, RESERVE, CAP, SEEN, SLOTS = range(10)
POSITION_FIELD, REFERENCE_POSITION, EXPLORE, SEED, ENDS = range(10, 15)
#: The columns of `Request.parts`.
START, STOP = range(2)


class Request(NamedTuple):
    data: U8
    #: For each key, where its value starts and stops. It starts at ABSENT if it is missing or null.
    parts: I64
    #: Those of the events or candidates in `data`. Empty if there is no such list.
    bounds: I64


def _names_table(names: Sequence[str]) -> I64:
    """A row for each name: its size, and its bytes as words."""
    words = [np.frombuffer(name.encode().ljust(24, b"\0"), "<i8") for name in names]
    return np.column_stack([list(map(len, names)), words])


_KEY_NAMES = _names_table(_KEYS)
_MODEL_NAMES = _names_table(NAMES)
_BLEND = NAMES.index("blend")


@helper
def _index_among(names: I64, data: U8, at: int) -> int:
    """Of the text at `at`, or -1."""
    kind, content, size = header(data, at, len(data))
    for index in range(len(names) if kind == TEXT else 0):
        is_same = names[index, 0] == size
        done = 0
        while is_same and done < size:
            word = little_endian(data, content + done, min(size - done, 8))
            is_same = np.int64(word) == names[index, 1 + done // 8]
            done += 8
        if is_same:
            return index
    return -1


@helper
def read_request(data: U8, work: I64) -> tuple[int, Request]:
    """A failure or 0, and the request."""
    end = len(data)
    parts = take(work, np.int64, (len(_KEY_NAMES), 2))
    request = Request(data, parts, take(work, np.int64, (0,)))
    if not has_room(work):
        return failures.NEEDS_WORKSPACE, request
    for key in range(len(parts)):
        parts[key, START] = ABSENT
    kind, at, entries = header(data, 0, end)
    if kind != MAP:
        return failures.BAD_REQUEST, request
    for _ in range(entries):
        key = _index_among(_KEY_NAMES, data, at)
        start = skip(data, at, end)
        if key < 0:
            return failures.BAD_REQUEST if start < 0 else failures.UNKNOWN_KEY, request
        kind, at, items = header(data, start, end)
        # Each item takes a byte at least, so a false count cannot ask for much memory.
        if key <= _CANDIDATES and kind == LIST and items <= end - at:
            bounds = take(work, np.int64, (items + 1,))
            request = Request(data, parts, bounds)
            if not has_room(work):
                return failures.NEEDS_WORKSPACE, request
            bounds[0] = at
            for i in range(items):
                at = bounds[i + 1] = skip(data, at, end)
                if at < 0:
                    work[EVENT_AT_FAULT] = i
                    return -Problem.MALFORMED.value, request
        else:
            at = skip(data, start, end)
        if at < 0:
            return failures.BAD_REQUEST, request
        parts[key, START] = ABSENT if kind == NIL else start
        parts[key, STOP] = at
    return 0 if at == end else failures.BAD_REQUEST, request


@helper
def option(request: Request, key: int) -> tuple[int, int, int]:
    """The `header` of a key's value."""
    at = request.parts[key, START]
    return (NIL, 0, 0) if at == ABSENT else header(request.data, at, len(request.data))


@spliced
def bytes_of(request: Request, key: int) -> U8:
    """A key's value as msgpack, or nothing."""
    start = request.parts[key, START]
    return request.data[:0] if start == ABSENT else request.data[start : request.parts[key, STOP]]


@inline
def column_of(request: Request) -> int:
    """Where in `NAMES` the request's `model` is, or -1."""
    at = request.parts[MODEL, START]
    return _BLEND if at == ABSENT else _index_among(_MODEL_NAMES, request.data, at)
