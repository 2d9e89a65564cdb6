"""Arrow arrays to msgpack, a column at a time.

A packed column is a `Batch` with one msgpack value a row. A null takes no bytes, and a map leaves it out.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.events.batch import Batch
from streamer.events.encoding import from_json
from streamer.intrinsics import copy_bytes
from streamer.kernels import I64, U8, U64, Mask, inline, kernel

_NIL = 0xC0


def pack(array: pa.Array) -> Batch:
    """Pack each value. Dates and other types that JSON lacks become text."""
    kind, types = array.type, pa.types
    if isinstance(kind, pa.JsonType):
        return _pack_json(array.storage)
    if types.is_dictionary(kind):
        return pack(array.dictionary_decode())
    if types.is_struct(kind):
        return pack_maps(dict(zip(kind.names, map(pack, array.flatten()), strict=True)), len(array))

    valid = np.array(array.is_valid())
    bounds = np.zeros(len(array) + 1, np.int64)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        counts = np.array(pc.list_value_length(array).fill_null(0), np.int64)
        items = pack(array.flatten())
        out = np.empty(5 * len(array) + len(items) + len(items.data), np.uint8)
        _write_lists(counts, items.data, items.bounds, valid, out, bounds)
    elif types.is_integer(kind):
        out = np.empty(9 * len(array), np.uint8)
        signed = types.is_signed_integer(kind)
        words = np.array(array.fill_null(0), np.int64 if signed else np.uint64).view(np.uint64)
        _write_integers(words, signed, valid, out, bounds)
    elif types.is_floating(kind):
        out = np.empty(9 * len(array), np.uint8)
        _write_floats(np.array(array.cast(pa.float64()), np.float64).view(np.uint64), valid, out, bounds)
    elif types.is_boolean(kind):
        out = 0xC2 + np.array(array.drop_null(), np.uint8)
        np.cumsum(valid, out=bounds[1:])
    else:
        texts = text_bytes(array)
        out = np.empty(5 * len(array) + len(texts.used), np.uint8)
        _write_texts(texts.data, texts.bounds, valid, out, bounds)
    return Batch(out[: bounds[-1]], bounds)


def pack_maps(columns: Mapping[str, Batch], rows: int) -> Batch:
    """One map a row, of the packed columns that have a value there. A map with no entry is null."""
    keys = [np.frombuffer(msgspec.msgpack.encode(name), np.uint8) for name in columns]
    counts, sizes = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
    for key, column in zip(keys, columns.values(), strict=True):
        _measure_entries(len(key), column.bounds, counts, sizes)
    out, bounds = np.empty(sizes.sum() + 5 * rows, np.uint8), np.zeros(rows + 1, np.int64)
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


def _pack_json(texts: pa.Array) -> Batch:
    return Batch.of(from_json(texts.cast(pa.binary()).fill_null(b"").to_pylist()))


@inline
def _write_word(out: U8, at: int, tag: int, word: np.uint64, width: int) -> int:
    out[at] = tag
    for i in range(width):
        out[at + width - i] = np.uint8(word >> np.uint64(8 * i))
    return at + 1 + width


@inline
def _write_length(out: U8, at: int, length: int, short_tag: int, short_limit: int, long_tag: int) -> int:
    if length < short_limit:
        out[at] = short_tag + length
        return at + 1
    if length < 1 << 16:
        return _write_word(out, at, long_tag, np.uint64(length), 2)
    return _write_word(out, at, long_tag + 1, np.uint64(length), 4)


@kernel
def _write_integers(words: U64, signed: bool, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(words)):
        if valid[i]:
            word, value = words[i], np.int64(words[i])
            if signed and value < -32:
                at = _write_word(out, at, 0xD3, word, 8)
            elif (signed and value < 0) or word < np.uint64(128):
                out[at] = np.uint8(word)
                at += 1
            elif word < np.uint64(1 << 16):
                at = _write_word(out, at, 0xCD, word, 2)
            elif word < np.uint64(1 << 32):
                at = _write_word(out, at, 0xCE, word, 4)
            else:
                at = _write_word(out, at, 0xCF, word, 8)
        bounds[i + 1] = at


@kernel
def _write_floats(words: U64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(words)):
        if valid[i]:
            at = _write_word(out, at, 0xCB, words[i], 8)
        bounds[i + 1] = at


@kernel
def _write_texts(data: U8, starts: I64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(valid)):
        if valid[i]:
            size = starts[i + 1] - starts[i]
            at = _write_length(out, at, size, 0xA0, 32, 0xDA)
            copy_bytes(out, at, data, starts[i], size)
            at += size
        bounds[i + 1] = at


@kernel
def _write_lists(counts: I64, data: U8, starts: I64, valid: Mask, out: U8, bounds: I64) -> None:
    at = item = 0
    for i in range(len(valid)):
        if valid[i]:
            at = _write_length(out, at, counts[i], 0x90, 16, 0xDC)
            for _ in range(counts[i]):
                size = starts[item + 1] - starts[item]
                out[at] = _NIL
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
            cursors[i] = _write_length(out, at, counts[i], 0x80, 16, 0xDE)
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
