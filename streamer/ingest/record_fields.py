"""Adds a Kafka record's key, timestamp and headers to its event, as the fields `$key` and so on.

Only the parts that the configuration names are added, since headers may hold what must not be stored.
"""

from collections.abc import Iterable

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, Mask, kernel
from streamer.config.sources import HEADERS, KEY, TIMESTAMP
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.utf8 import is_utf8
from streamer.events.wire import MAP, header
from streamer.kafka.columns import Columns, Headers, Parts, RecordKeys


class RecordFields:
    """`paths` are all the fields that are read from a topic's events."""

    def __init__(self, paths: Iterable[str]) -> None:
        paths = set(paths)
        self._timestamp = TIMESTAMP in paths
        self._all_headers = HEADERS in paths
        self._headers = {path.partition(".")[2] for path in paths if path.startswith(f"{HEADERS}.")}
        #: What the columns must have, and no more.
        self.parts = Parts.KEYS if KEY in paths else Parts.NONE
        if self._all_headers or self._headers:
            self.parts |= Parts.HEADERS

    def add(self, events: Batch, columns: Columns, empty_is_event: bool) -> Batch:
        """With `empty_is_event`, a record without a value is an event that has only these fields."""
        if columns.keys is not None:
            events = _with_field(events, KEY, _encode_keys(columns.keys), empty_is_event)
        if self._timestamp:
            events = _with_field(events, TIMESTAMP, _encode_times(columns.timestamps_ms), empty_is_event)
        if columns.headers is not None:
            values = Batch.of(list(map(self._encode_headers, columns.headers)))
            events = _with_field(events, HEADERS, values, empty_is_event)
        return events

    def _encode_headers(self, headers: Headers) -> bytes:
        wanted = headers.keys() if self._all_headers else headers.keys() & self._headers
        return from_python({name: _as_text(headers[name]) for name in sorted(wanted)})


def _as_text(value: bytes | str | None) -> bytes | str | None:
    """Bytes that are not UTF-8, such as a UUID's 16, stay bytes. Both hash alike; text reads better."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def _room_for(events: int, size_bytes: int) -> tuple[U8, I64]:
    return np.empty(size_bytes + writing.SPARE_BYTES, np.uint8), np.zeros(events + 1, np.int64)


def _encode_keys(keys: RecordKeys) -> Batch:
    count = len(keys.data)
    out, bounds = _room_for(count, len(keys.data.used) + writing.HEADER_BYTES * count)
    _write_keys(keys.data.data, keys.data.bounds, keys.is_null, out, bounds)
    return Batch(out, bounds)


def _encode_times(timestamps_ms: I64) -> Batch:
    out, bounds = _room_for(len(timestamps_ms), writing.NUMBER_BYTES * len(timestamps_ms))
    _write_times(timestamps_ms, out, bounds)
    return Batch(out, bounds)


def _with_field(events: Batch, name: str, values: Batch, empty_is_event: bool) -> Batch:
    key = np.frombuffer(from_python(name), np.uint8)
    added_bytes = len(values.used) + (writing.HEADER_BYTES + len(key)) * len(events)
    out, bounds = _room_for(len(events), len(events.used) + added_bytes)
    _append(events.data, events.bounds, key, values.data, values.bounds, empty_is_event, out, bounds)
    return Batch(out, bounds)


@kernel
def _write_keys(data: U8, bounds: I64, is_null: Mask, out: U8, out_bounds: I64) -> None:
    """Each as msgpack, by the rule of `_as_text`."""
    for i in range(len(is_null)):
        to = out_bounds[i]
        size = bounds[i + 1] - bounds[i]
        if is_null[i]:
            out[to] = writing.NIL_BYTE
            to += 1
        elif is_utf8(data, bounds[i], bounds[i + 1]):
            to = writing.write_text_header(out, to, size)
        else:
            to = writing.write_binary_header(out, to, size)
        copy_bytes(out, to, data, bounds[i], size)
        out_bounds[i + 1] = to + size


@kernel
def _write_times(timestamps_ms: I64, out: U8, out_bounds: I64) -> None:
    for i in range(len(timestamps_ms)):
        to = out_bounds[i]
        if timestamps_ms[i] > 0:
            out_bounds[i + 1] = writing.write_unsigned(out, to, np.uint64(timestamps_ms[i]))
        else:
            out[to] = writing.NIL_BYTE
            out_bounds[i + 1] = to + 1


@kernel
def _append(
    data: U8,
    bounds: I64,
    key: U8,
    values: U8,
    value_bounds: I64,
    empty_is_event: bool,
    out: U8,
    out_bounds: I64,
) -> None:
    """Give each event one more entry. What is no map is copied, and will be refused."""
    to = 0
    for i in range(len(bounds) - 1):
        start = bounds[i]
        end = bounds[i + 1]
        kind, content, entries = header(data, start, end)
        if kind == MAP or (start == end and empty_is_event):
            to = writing.write_tagged(
                out, to, writing.MAP_32, np.uint64(entries + 1), writing.HEADER_BYTES - 1
            )
            copy_bytes(out, to, data, content, end - content)
            to += end - content
            copy_bytes(out, to, key, 0, len(key))
            to += len(key)
            copy_bytes(out, to, values, value_bounds[i], value_bounds[i + 1] - value_bounds[i])
            to += value_bounds[i + 1] - value_bounds[i]
        else:
            copy_bytes(out, to, data, start, end - start)
            to += end - start
        out_bounds[i + 1] = to
