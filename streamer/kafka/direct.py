"""Copies records from librdkafka's own messages into columns, with no Python object for each.

One kernel lists what the messages hold, another copies their bytes for each partition, and a third destroys
them. None holds the GIL.

Invariant: every message that `read_directly` takes is destroyed exactly once, before it returns or raises.
"""

import ctypes

import numpy as np
from confluent_kafka import KafkaError

from streamer.compiled.foreign import call_function, call_procedure, copy_from, int_at, word_at
from streamer.compiled.kernels import I64, U8, kernel
from streamer.events.batch import Batch
from streamer.kafka.columns import Columns, Parts, RecordKeys, rows_by_partition
from streamer.kafka.librdkafka import Handle
from streamer.kafka.reader import Notice, ends_of

#: Where the public struct `rd_kafka_message_t` has its fields, in bytes.
_ERROR_AT = 0
_PARTITION_AT = 16
_VALUE_AT = 24
_VALUE_SIZE_AT = 32
_KEY_AT = 40
_KEY_SIZE_AT = 48
_OFFSET_AT = 56
#: The rows of a listing, which has a column for each message. `_VALUE` and `_KEY` are addresses, or 0.
_ERROR, _PARTITION, _OFFSET, _TIMESTAMP, _VALUE, _VALUE_SIZE, _KEY, _KEY_SIZE = range(8)
_LISTING_ROWS = 8


def read_directly(
    handle: Handle, count: int, timeout_s: float, parts: Parts
) -> tuple[dict[int, Columns], dict[int, int]]:
    """As `ColumnReader.read_columns`. It cannot give headers."""
    library = handle.library
    messages = np.empty(count, np.int64)
    messages = messages[: handle.consume(messages, timeout_s)]
    if not len(messages):
        return {}, {}
    try:
        listing = np.empty((_LISTING_ROWS, len(messages)), np.int64)
        _list(messages, _address_of(library.rd_kafka_message_timestamp), listing)
        notices = [_notice(library, messages[row], listing[:, row]) for row in listing[_ERROR].nonzero()[0]]
        ends = ends_of(notices)
        if notices:
            listing = listing[:, listing[_ERROR] == 0]
        rows_of = rows_by_partition(listing[_PARTITION])
        return {partition: _columns(listing, rows, parts) for partition, rows in rows_of.items()}, ends
    finally:
        _destroy(messages, _address_of(library.rd_kafka_message_destroy))


def load_kernels() -> None:
    """Compile or load them, on no messages."""
    nothing = np.empty(0, np.int64)
    listing = np.empty((_LISTING_ROWS, 0), np.int64)
    _list(nothing, 0, listing)
    _columns(listing, nothing, Parts.NONE)
    _destroy(nothing, 0)


def _address_of(function: "ctypes._NamedFuncPointer") -> int:
    return ctypes.c_size_t.from_address(ctypes.addressof(function)).value


def _notice(library: ctypes.CDLL, message: np.int64, listed: I64) -> Notice:
    reason = library.rd_kafka_message_errstr(int(message)).decode(errors="replace")
    return Notice(KafkaError(int(listed[_ERROR]), reason), int(listed[_PARTITION]), int(listed[_OFFSET]))


def _columns(listing: I64, rows: I64, parts: Parts) -> Columns:
    keys = None
    if Parts.KEYS in parts:
        addresses = listing[_KEY][rows]
        keys = RecordKeys(_copied(addresses, listing[_KEY_SIZE][rows]), addresses == 0)
    values = _copied(listing[_VALUE][rows], listing[_VALUE_SIZE][rows])
    return Columns(values, listing[_OFFSET][rows], listing[_TIMESTAMP][rows], keys)


def _copied(addresses: I64, sizes: I64) -> Batch:
    data = np.empty(sizes.sum(), np.uint8)
    bounds = np.zeros(len(sizes) + 1, np.int64)
    _copy(addresses, sizes, data, bounds)
    return Batch(data, bounds)


@kernel
def _list(messages: I64, timestamp_function: int, listing: I64) -> None:
    for i in range(len(messages)):
        message = messages[i]
        listing[_ERROR, i] = int_at(message + _ERROR_AT)
        listing[_PARTITION, i] = int_at(message + _PARTITION_AT)
        listing[_OFFSET, i] = word_at(message + _OFFSET_AT)
        listing[_TIMESTAMP, i] = call_function(timestamp_function, message, 0)
        listing[_VALUE, i] = word_at(message + _VALUE_AT)
        listing[_VALUE_SIZE, i] = word_at(message + _VALUE_SIZE_AT) if listing[_VALUE, i] else 0
        listing[_KEY, i] = word_at(message + _KEY_AT)
        listing[_KEY_SIZE, i] = word_at(message + _KEY_SIZE_AT) if listing[_KEY, i] else 0


@kernel
def _copy(addresses: I64, sizes: I64, data: U8, bounds: I64) -> None:
    for i in range(len(addresses)):
        copy_from(data, bounds[i], addresses[i], sizes[i])
        bounds[i + 1] = bounds[i] + sizes[i]


@kernel
def _destroy(messages: I64, destroy_function: int) -> None:
    for i in range(len(messages)):
        call_procedure(destroy_function, messages[i])
