"""Arrow arrays to msgpack, a column at a time.

A packed column is a `Batch` with one msgpack value a row. A null takes no bytes, and a map leaves it out.
A msgpack library would need a Python object for every cell, which takes several times as long as these
kernels and would be most of the cost of a replay.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.events.batch import Batch
from streamer.events.encoding import from_json, from_python
from streamer.intrinsics import copy_bytes
from streamer.kernels import I64, U8, U64, Mask, inline, kernel

# The first bytes of msgpack's types. A short length is added to the FIX tag of its type. A longer one
# follows the 16-bit tag, or the 32-bit tag, which is one higher.
_FIX_MAP = 0x80
_FIX_LIST = 0x90
_FIX_TEXT = 0xA0
_NIL = 0xC0
_FALSE = 0xC2
_FLOAT_64 = 0xCB
_UINT_16 = 0xCD
_UINT_32 = 0xCE
_UINT_64 = 0xCF
_INT_64 = 0xD3
_TEXT_16 = 0xDA
_LIST_16 = 0xDC
_MAP_16 = 0xDE
#: The most bytes that a number takes, and that the header of a text, list or map does.
_NUMBER_BYTES = 9
_HEADER_BYTES = 5


def pack(array: pa.Array) -> Batch:
    """Pack each value. Dates and other types that JSON lacks become text."""
    kind = array.type
    if isinstance(kind, pa.JsonType):
        return _pack_json(array.storage)
    if pa.types.is_dictionary(kind):
        return pack(array.dictionary_decode())
    if pa.types.is_float32(kind):
        # A direct cast would turn 0.1 into 0.10000000149, which is not the 0.1 that a log would hold.
        return pack(array.cast(pa.string()).cast(pa.float64()))
    if pa.types.is_timestamp(kind):
        # Without its zone it is in UTC, and times that name no zone are read so.
        return pack(array.cast(pa.timestamp("ms"), safe=False).cast(pa.string()))
    if pa.types.is_map(kind):
        return Batch.of([b"" if pairs is None else from_python(dict(pairs)) for pairs in array.to_pylist()])
    if pa.types.is_struct(kind):
        return pack_maps(dict(zip(kind.names, map(pack, array.flatten()), strict=True)), len(array))

    valid = np.array(array.is_valid())
    bounds = np.zeros(len(array) + 1, np.int64)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        counts = np.array(pc.list_value_length(array).fill_null(0), np.int64)
        items = pack(array.flatten())
        out = np.empty(_HEADER_BYTES * len(array) + len(items) + len(items.data), np.uint8)
        _write_lists(counts, items.data, items.bounds, valid, out, bounds)
    elif pa.types.is_integer(kind):
        out = np.empty(_NUMBER_BYTES * len(array), np.uint8)
        signed = pa.types.is_signed_integer(kind)
        words = np.array(array.fill_null(0), np.int64 if signed else np.uint64).view(np.uint64)
        _write_integers(words, signed, valid, out, bounds)
    elif pa.types.is_floating(kind):
        out = np.empty(_NUMBER_BYTES * len(array), np.uint8)
        _write_floats(np.array(array.cast(pa.float64()), np.float64).view(np.uint64), valid, out, bounds)
    elif pa.types.is_boolean(kind):
        out = _FALSE + np.array(array.drop_null(), np.uint8)
        np.cumsum(valid, out=bounds[1:])
    else:
        texts = text_bytes(array)
        out = np.empty(_HEADER_BYTES * len(array) + len(texts.used), np.uint8)
        _write_texts(texts.data, texts.bounds, valid, out, bounds)
    return Batch(out[: bounds[-1]], bounds)


def pack_maps(columns: Mapping[str, Batch], rows: int) -> Batch:
    """One map a row, of the packed columns that have a value there. A map with no entry is null."""
    keys = [np.frombuffer(msgspec.msgpack.encode(name), np.uint8) for name in columns]
    counts = np.zeros(rows, np.int64)
    sizes = np.zeros(rows, np.int64)
    for key, column in zip(keys, columns.values(), strict=True):
        _measure_entries(len(key), column.bounds, counts, sizes)
    out = np.empty(sizes.sum() + _HEADER_BYTES * rows, np.uint8)
    bounds = np.zeros(rows + 1, np.int64)
    # Where the next entry of each row's map goes.
    cursors = np.empty(rows, np.int64)
    _write_map_headers(counts, sizes, out, bounds, cursors)
    for key, column in zip(keys, columns.values(), strict=True):
        _write_entries(key, column.data, column.bounds, out, cursors)
    return Batch(out[: bounds[-1]], bounds)


def text_bytes(array: pa.Array) -> Batch:
    """Each value as UTF-8 text, without any msgpack around it."""
    is_binary = pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type)
    is_binary |= pa.types.is_binary_view(array.type) or pa.types.is_fixed_size_binary(array.type)
    texts = array.cast(pa.large_binary() if is_binary else pa.large_string())
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return Batch(np.frombuffer(data or b"", np.uint8), bounds.copy())


def _pack_json(texts: pa.Array) -> Batch:
    return Batch.of(from_json(texts.cast(pa.binary()).fill_null(b"").to_pylist()))


@inline
def _write_word(out: U8, at: int, tag: int, word: np.uint64, width: int) -> int:
    """A tag, then the low `width` bytes of `word`, big-endian. Returns where they end."""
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
            word = words[i]
            value = np.int64(words[i])
            if signed and value < -32:
                at = _write_word(out, at, _INT_64, word, 8)
            elif (signed and value < 0) or word < np.uint64(128):
                # From -32 to 127, the number is its own tag.
                out[at] = np.uint8(word)
                at += 1
            elif word < np.uint64(1 << 16):
                at = _write_word(out, at, _UINT_16, word, 2)
            elif word < np.uint64(1 << 32):
                at = _write_word(out, at, _UINT_32, word, 4)
            else:
                at = _write_word(out, at, _UINT_64, word, 8)
        bounds[i + 1] = at


@kernel
def _write_floats(words: U64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(words)):
        if valid[i]:
            at = _write_word(out, at, _FLOAT_64, words[i], 8)
        bounds[i + 1] = at


@kernel
def _write_texts(data: U8, starts: I64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    for i in range(len(valid)):
        if valid[i]:
            size = starts[i + 1] - starts[i]
            at = _write_length(out, at, size, _FIX_TEXT, 32, _TEXT_16)
            copy_bytes(out, at, data, starts[i], size)
            at += size
        bounds[i + 1] = at


@kernel
def _write_lists(counts: I64, data: U8, starts: I64, valid: Mask, out: U8, bounds: I64) -> None:
    at = 0
    item = 0
    for i in range(len(valid)):
        if valid[i]:
            at = _write_length(out, at, counts[i], _FIX_LIST, 16, _LIST_16)
            for _ in range(counts[i]):
                size = starts[item + 1] - starts[item]
                # A null item has no bytes to copy over this, and so stays nil.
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
            cursors[i] = _write_length(out, at, counts[i], _FIX_MAP, 16, _MAP_16)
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
