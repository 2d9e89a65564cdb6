"""Arrow arrays to msgpack, a column at a time.

A packed column is a `Batch` with one msgpack value a row. A null takes no bytes, and a map leaves it out.
A msgpack library would need a Python object for every cell, which takes several times as long as these
kernels and would be most of the cost of a replay.
"""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, U64, Mask, kernel
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.json_events import json_to_events
from streamer.features.rules import FEATURES_FORMAT


def pack(array: pa.Array, features_format: int = FEATURES_FORMAT) -> Batch:
    """Pack each value, for a model of this format. Dates and other types that msgpack lacks become text."""
    kind = array.type
    if (simpler := _simplified(array, features_format)) is not None:
        return pack(simpler, features_format)
    if isinstance(kind, pa.JsonType):
        return _pack_json(array.storage)
    if pa.types.is_map(kind):
        return _pack_cells(None if pairs is None else dict(pairs) for pairs in array.to_pylist())
    if _is_binary(kind):
        return _pack_cells(array.to_pylist())
    if pa.types.is_struct(kind):
        members = [pack(member, features_format) for member in array.flatten()]
        return pack_maps(dict(zip(kind.names, members, strict=True)), len(array))

    valid = np.array(array.is_valid())
    bounds = np.zeros(len(array) + 1, np.int64)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        counts = np.array(pc.list_value_length(array).fill_null(0), np.int64)
        items = pack(array.flatten(), features_format)
        out = _room(writing.HEADER_BYTES * len(array) + len(items) + len(items.data))
        _write_lists(counts, items.data, items.bounds, valid, out, bounds)
    elif pa.types.is_integer(kind):
        out = _room(writing.NUMBER_BYTES * len(array))
        signed = pa.types.is_signed_integer(kind)
        words = np.array(array.fill_null(0), np.int64 if signed else np.uint64).view(np.uint64)
        _write_integers(words, signed, valid, out, bounds)
    elif pa.types.is_floating(kind):
        out = _room(writing.NUMBER_BYTES * len(array))
        _write_floats(np.array(array.cast(pa.float64()), np.float64).view(np.uint64), valid, out, bounds)
    elif pa.types.is_boolean(kind):
        out = writing.FALSE_BYTE + np.array(array.drop_null(), np.uint8)
        np.cumsum(valid, out=bounds[1:])
    else:
        texts = text_bytes(array)
        out = _room(writing.HEADER_BYTES * len(array) + len(texts.used))
        _write_texts(texts.data, texts.bounds, valid, out, bounds)
    return Batch(out[: bounds[-1]], bounds)


def pack_maps(columns: Mapping[str, Batch], rows: int) -> Batch:
    """One map a row, of the packed columns that have a value there. A map with no entry is null."""
    keys = [np.frombuffer(msgspec.msgpack.encode(name), np.uint8) for name in columns]
    counts = np.zeros(rows, np.int64)
    sizes = np.zeros(rows, np.int64)
    for key, column in zip(keys, columns.values(), strict=True):
        _measure_entries(len(key), column.bounds, counts, sizes)
    out = _room(sizes.sum() + writing.HEADER_BYTES * rows)
    bounds = np.zeros(rows + 1, np.int64)
    # Where the next entry of each row's map goes.
    cursors = np.empty(rows, np.int64)
    _write_map_headers(counts, sizes, out, bounds, cursors)
    for key, column in zip(keys, columns.values(), strict=True):
        _write_entries(key, column.data, column.bounds, out, cursors)
    return Batch(out[: bounds[-1]], bounds)


def text_bytes(array: pa.Array) -> Batch:
    """Each value as UTF-8 text, without any msgpack around it."""
    texts = array.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return Batch(np.frombuffer(data or b"", np.uint8), bounds.copy())


def _simplified(array: pa.Array, features_format: int) -> pa.Array | None:
    """The same values in a type that is nearer to msgpack's, if there is one."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return array.dictionary_decode()
    if pa.types.is_float16(kind):
        return array.cast(pa.float32())
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return _time_texts(array)
    # Before format 3, a model learned a 32-bit float as it prints, and a duration in its column's unit.
    if pa.types.is_float32(kind) and features_format < 3:
        return array.cast(pa.string()).cast(pa.float64())
    if pa.types.is_duration(kind) and features_format >= 3:
        microseconds = array.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)
    return None


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _pack_cells(cells: Iterable[object]) -> Batch:
    return Batch.of([b"" if cell is None else from_python(cell) for cell in cells])


def _time_texts(times: pa.Array) -> pa.Array:
    """Spelled as DuckDB spells a table's, which is how a model of format 2 knows a time as a category."""
    is_timestamp = pa.types.is_timestamp(times.type)
    # Without its zone it is in UTC, and times that name no zone are read so.
    texts = times.cast(pa.timestamp("us") if is_timestamp else pa.time64("us"), safe=False).cast(pa.string())
    texts = pc.utf8_rtrim(pc.utf8_rtrim(texts, "0"), ".")
    return pc.binary_join_element_wise(texts, "+00", "") if is_timestamp and times.type.tz else texts


def _pack_json(texts: pa.Array) -> Batch:
    return json_to_events(text_bytes(texts.fill_null("")))


def _room(size_bytes: int) -> U8:
    return np.empty(size_bytes + writing.SPARE_BYTES, np.uint8)


@kernel
def _write_integers(words: U64, signed: bool, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(words)):
        if valid[i]:
            word = words[i]
            at = (
                writing.write_signed(out, at, int(np.int64(word)))
                if signed
                else writing.write_unsigned(out, at, word)
            )
        bounds[i + 1] = at


@kernel
def _write_floats(words: U64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(words)):
        if valid[i]:
            at = writing.write_float_bits(out, at, words[i])
        bounds[i + 1] = at


@kernel
def _write_texts(data: U8, starts: I64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(valid)):
        if valid[i]:
            size = starts[i + 1] - starts[i]
            at = writing.write_text_header(out, at, size)
            copy_bytes(out, at, data, starts[i], size)
            at += size
        bounds[i + 1] = at


@kernel
def _write_lists(counts: I64, data: U8, starts: I64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    item = 0
    for i in range(len(valid)):
        if valid[i]:
            at = writing.write_list_header(out, at, counts[i])
            for _ in range(counts[i]):
                size = starts[item + 1] - starts[item]
                # A null item has no bytes to copy over this, and so stays nil.
                out[at] = writing.NIL_BYTE
                copy_bytes(out, at, data, starts[item], size)
                at += max(size, 1)
                item += 1
        bounds[i + 1] = at


@kernel
def _measure_entries(key_size: int, starts: I64, counts: I64, sizes: I64) -> None:
    for i in range(len(counts)):
        size = starts[i + 1] - starts[i]
        if size:
            counts[i] += 1
            sizes[i] += key_size + size


@kernel
def _write_map_headers(counts: I64, sizes: I64, out: U8, bounds: I64, cursors: I64) -> None:
    at = 0
    for i in range(len(counts)):
        if counts[i]:
            cursors[i] = writing.write_map_header(out, at, counts[i])
            at = cursors[i] + sizes[i]
        bounds[i + 1] = at


@kernel
def _write_entries(key: U8, data: U8, starts: I64, out: U8, cursors: I64) -> None:
    for i in range(len(cursors)):
        size = starts[i + 1] - starts[i]
        if size:
            copy_bytes(out, cursors[i], key, 0, len(key))
            copy_bytes(out, cursors[i] + len(key), data, starts[i], size)
            cursors[i] += len(key) + size
