"""Writes Protobuf messages as msgpack, by tables that `protobuf_table` has made of their type.

Fields may come in any order or not at all, and msgpack needs its counts first. So each message, nested ones
too, is read twice: `_index` notes in a *slot* where each field is, and then the fields are written in the
order of the table. See `transcoding` for how messages are declined and bounds are kept.

Protobuf merges a field that comes twice, lets a later member of a oneof replace an earlier one, and allows
other fields between the items of a list. Writers do none of this, and such a message is declined.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U8, Array, helper, inline, kernel, records
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.limits import MAX_DEPTH
from streamer.events.wire import little_endian
from streamer.ingest.transcoding import (
    DECLINED,
    EVENT_ROOM,
    Nesting,
    append,
    append_binary,
    append_float32,
    append_text,
    check_key,
    from_zigzag,
    read_varint,
    run_kernel,
)

#: Protobuf's wire types, which say how long a value is. Those of groups are not covered.
VARINT = 0
FIXED_64 = 1
DELIMITED = 2
FIXED_32 = 5

# The kinds of field. Their order matters: up to CLOSED_ENUM, a value is a signed number of 32 bits. A closed
# enum drops a number that it does not know, and an open one keeps it.
INT_32, OPEN_ENUM, CLOSED_ENUM, INT_64, UINT_32, UINT_64, ZIGZAG_32, ZIGZAG_64 = range(8)
BOOLEAN, FLOAT, DOUBLE, TEXT, BINARY, MESSAGE, UNCOVERED = range(8, 15)
#: How many values a field has.
SINGLE, LIST, MAP = range(3)
#: How a message is written: as a map, as its values with no keys, or as one number.
RECORD, ENTRY, WRAPPER, TIMESTAMP, DURATION = range(5)

#: The columns of the hash table that finds a field, or an enum's value, by its type and number.
_LOOKUP_KEY, _LOOKUP_FIELD = range(2)
#: In place of a field: the type has none with this number. It also marks the hash table's empty rows.
UNKNOWN = -1
#: Every message clears a slot for each field of its type, so this bounds the time of a list of empty ones.
MAX_FIELDS = 512

#: The columns of a slot: the field's values, how many of them are written, where the next one is, and the
#: size of the tag between two of them, which is 0 if they are packed.
_COUNT, _DONE, _AT, _TAG_SIZE = range(4)
#: The columns of the stack, which has a row for each open message: its type, the slot of the field that is
#: being written, and where its msgpack starts.
_OPEN_TYPE, _OPEN_SLOT, _OPEN_TO = range(3)
#: The library refuses a tag or a length of more bytes.
_MAX_SHORT_VARINT_BYTES = 5
_MAX_FIELD_NUMBER = 2**29 - 1
#: The milliseconds of more seconds might not fit 64 bits.
_MAX_SECONDS = 2**52
_LOW_32 = 0xFFFFFFFF


class TypeRow(NamedTuple):
    """A message type or an enum."""

    form: int
    #: Its fields or values are the `fields` rows from `first`, of which `zeros` are written even if absent.
    first: int
    fields: int
    zeros: int


class FieldRow(NamedTuple):
    """A field, or an enum's value. The latter has only a key, which is its name."""

    kind: int = UNCOVERED
    wire: int = VARINT
    label: int = SINGLE
    #: The row of its message type or enum, and the bit of its oneof.
    type_row: int = 0
    oneof: int = 0
    #: Two literals. The key is written before its value. The zero includes the key, and stands for no value.
    key_at: int = 0
    key_size: int = 0
    zero_at: int = 0
    zero_size: int = 0


class ProtobufTables(NamedTuple):
    #: Records of `TypeRow`, with the event's own type first, and of `FieldRow`.
    types: Array
    fields: Array
    lookup: I64
    literals: U8


def transcode_protobuf(tables: ProtobufTables, data: U8, starts: I64, ends: I64) -> Batch:
    slots = np.empty((MAX_DEPTH, MAX_FIELDS, 4), np.int64)
    return run_kernel(_transcode, (tables, slots), data, starts, ends)


def warm_up_protobuf() -> None:
    """Compile or load the kernel."""
    nothing = Batch.of([]).data
    none = np.empty(0, np.int64)
    tables = ProtobufTables(records(TypeRow, []), records(FieldRow, []), np.empty((0, 2), np.int64), nothing)
    transcode_protobuf(tables, nothing, none, none)


@inline
def lookup_key(type_row: int, number: int) -> int:
    return type_row << 32 | number & _LOW_32


@inline
def first_row(key: int, mask: int) -> int:
    """Where the search for a key starts. A type's numbers are mostly consecutive, and so are their rows."""
    return (key + (key >> 32) * 0x9E3779B1) & mask


@inline
def _find(lookup: I64, type_row: int, number: int) -> int:
    key = lookup_key(type_row, number)
    row = first_row(key, len(lookup) - 1)
    while lookup[row, _LOOKUP_KEY] != key and lookup[row, _LOOKUP_FIELD] != UNKNOWN:
        row = (row + 1) & (len(lookup) - 1)
    return int(lookup[row, _LOOKUP_FIELD])


@kernel
def _transcode(
    data: U8,
    starts: I64,
    ends: I64,
    first: int,
    schema: tuple[ProtobufTables, I64],
    nesting: Nesting,
    out: U8,
    bounds: I64,
) -> int:
    tables, slots = schema
    for i in range(first, len(starts)):
        event = out[bounds[i] : bounds[i] + EVENT_ROOM]
        if len(event) < EVENT_ROOM:
            return i
        size = _write_event(data[starts[i] : ends[i]], event, tables, slots, nesting)
        bounds[i + 1] = bounds[i] + (size if size < DECLINED else 0)
    return len(starts)


@inline
def _write_event(message: U8, event: U8, tables: ProtobufTables, slots: I64, nesting: Nesting) -> int:
    """Returns the event's size, or DECLINED. Each round writes a value of field `index`, or moves on."""
    stack, keys = nesting
    depth = 0
    type_row = 0
    index = 0
    to = _open(message, 0, event, 0, type_row, tables, slots[depth])
    while to < DECLINED:
        if index == tables.types[type_row].fields:
            if depth == 0:
                return to
            depth -= 1
            type_row = stack[depth, _OPEN_TYPE]
            index = stack[depth, _OPEN_SLOT]
            continue

        field: FieldRow = tables.fields[tables.types[type_row].first + index]
        slot = slots[depth, index]
        if slot[_DONE] == slot[_COUNT]:
            if slot[_COUNT] == 0 and field.zero_size:
                to = append(event, to, tables.literals, field.zero_at, field.zero_size)
            if index == 0 and tables.types[type_row].form == ENTRY:
                entry = slots[depth - 1, stack[depth - 1, _OPEN_SLOT], _DONE] - 1
                to = check_key(event, stack[depth, _OPEN_TO], to, keys[depth], entry)
            index += 1
            continue

        if slot[_DONE] == 0:
            to = append(event, to, tables.literals, field.key_at, field.key_size)
            if field.label == LIST:
                to = writing.write_list_header(event, to, slot[_COUNT])
            elif field.label == MAP:
                to = writing.write_map_header(event, to, slot[_COUNT])
        word, end = _read_value(message, slot[_AT], field.wire)
        if end > len(message):
            return DECLINED
        slot[_AT] = end + slot[_TAG_SIZE]
        slot[_DONE] += 1
        if field.kind != MESSAGE:
            to = _write_scalar(field, word, message, end, event, to, tables)
            continue

        if depth + 1 == MAX_DEPTH:
            return DECLINED
        stack[depth, _OPEN_TYPE] = type_row
        stack[depth, _OPEN_SLOT] = index
        depth += 1
        stack[depth, _OPEN_TO] = to
        type_row = field.type_row
        start = end - np.int64(word).item()
        to = _open(message[:end], start, event, to, type_row, tables, slots[depth])
        # A time has been written whole.
        index = tables.types[type_row].fields if tables.types[type_row].form >= TIMESTAMP else 0
    return DECLINED


@inline
def _read_value(message: U8, at: int, wire: int) -> tuple[np.uint64, int]:
    """A number's bits, or else the length of a delimited value, and where the value ends."""
    failed = (np.uint64(0), len(message) + 1)
    if wire in (FIXED_64, FIXED_32):
        size = 8 if wire == FIXED_64 else 4
        return (little_endian(message, at, size), at + size) if at + size <= len(message) else failed
    word, end = read_varint(message, at)
    if wire == VARINT:
        return word, end
    if wire != DELIMITED or end - at > _MAX_SHORT_VARINT_BYTES:
        return failed
    return word, end + np.int64(word).item()


@helper
def _open(message: U8, at: int, event: U8, to: int, type_row: int, tables: ProtobufTables, slots: I64) -> int:
    """Index the message that fills `message[at:]`, and write what comes before its fields."""
    present = _index(message, at, type_row, tables, slots)
    form = tables.types[type_row].form
    if present < 0:
        return DECLINED
    if form == RECORD:
        return writing.write_map_header(event, to, tables.types[type_row].zeros + present)
    if form == ENTRY:
        # A value that is a message has no zero in the table.
        return to if tables.types[type_row].zeros + present == 2 else DECLINED
    return to if form == WRAPPER else _write_time(form, message, slots, event, to)


@inline
def _index(message: U8, at: int, type_row: int, tables: ProtobufTables, slots: I64) -> int:
    """Fill the slots. Returns how many fields that have no zero are present, or -1 to decline."""
    for index in range(tables.types[type_row].fields):
        slots[index, _COUNT] = 0
        slots[index, _DONE] = 0
    present = 0
    oneofs = 0
    previous_tag = 0
    while at < len(message):
        word, value_at = read_varint(message, at)
        tag = np.int64(word).item()
        tag_size = value_at - at
        if tag_size > _MAX_SHORT_VARINT_BYTES or not 0 < tag >> 3 <= _MAX_FIELD_NUMBER:
            return -1
        word, at = _read_value(message, value_at, tag & 7)
        if at > len(message):
            return -1
        follows_itself = tag == previous_tag
        previous_tag = tag
        row = _find(tables.lookup, type_row, tag >> 3)
        if row == UNKNOWN:
            if tables.types[type_row].form == ENTRY:  # The library then drops the whole entry.
                return -1
            continue

        field: FieldRow = tables.fields[row]
        slot = slots[row - tables.types[type_row].first]
        if slot[_COUNT]:
            if field.label == SINGLE or not follows_itself or tag_size != slot[_TAG_SIZE]:
                return -1
            slot[_COUNT] += 1
            continue
        if field.kind == UNCOVERED or oneofs & field.oneof:
            return -1
        oneofs |= field.oneof
        present += field.zero_size == 0
        if tag & 7 == field.wire:
            slot[_COUNT] = 1
            slot[_AT] = value_at
            slot[_TAG_SIZE] = tag_size
        elif tag & 7 == DELIMITED and field.label == LIST:
            slot[_AT] = at - np.int64(word).item()
            slot[_COUNT] = _count_packed(message, slot[_AT], at, field.wire)
            slot[_TAG_SIZE] = 0
        if slot[_COUNT] == 0:
            return -1
    return present


@helper
def _count_packed(message: U8, at: int, end: int, wire: int) -> int:
    """How many numbers fill `message[at:end]`. 0 if the last is cut short."""
    if wire != VARINT:
        size = 8 if wire == FIXED_64 else 4
        return 0 if (end - at) % size else (end - at) // size
    count = 0
    for i in range(at, end):
        count += message[i] < 0x80
    return count if message[end - 1] < 0x80 else 0


@inline
def _write_scalar(
    field: FieldRow, word: np.uint64, message: U8, end: int, event: U8, to: int, tables: ProtobufTables
) -> int:
    """`word` and `end` are what `_read_value` gave."""
    kind = field.kind
    number = np.int64(word).item()
    if kind == TEXT:
        return append_text(event, to, message, end - number, number)
    if kind == BINARY:
        return append_binary(event, to, message, end - number, number)
    if kind == DOUBLE:
        return writing.write_float_bits(event, to, word)
    if kind == FLOAT:
        return append_float32(event, to, word)
    if kind == BOOLEAN:
        return writing.write_bool(event, to, number != 0)
    if kind == UINT_64:
        return writing.write_unsigned(event, to, word)
    if kind <= CLOSED_ENUM:
        number = _signed_32(number)
    elif kind == UINT_32:
        number &= _LOW_32
    elif kind != INT_64:
        number = from_zigzag(word & np.uint64(_LOW_32) if kind == ZIGZAG_32 else word)
    if kind in (OPEN_ENUM, CLOSED_ENUM):
        value = _find(tables.lookup, field.type_row, number)
        if value != UNKNOWN:
            name: FieldRow = tables.fields[value]
            return append(event, to, tables.literals, name.key_at, name.key_size)
    return DECLINED if kind == CLOSED_ENUM else writing.write_signed(event, to, number)


@inline
def _signed_32(number: int) -> int:
    return ((number & _LOW_32) ^ (1 << 31)) - (1 << 31)


@helper
def _write_time(form: int, message: U8, slots: I64, event: U8, to: int) -> int:
    """A Timestamp in milliseconds, or a Duration in seconds. Both hold seconds and then nanoseconds."""
    seconds = _varint_in(message, slots[0])
    nanos = _signed_32(_varint_in(message, slots[1]))
    if not -_MAX_SECONDS <= seconds <= _MAX_SECONDS:
        return DECLINED
    if form == DURATION:
        return writing.write_float(event, to, seconds + nanos / 1e9)
    return writing.write_signed(event, to, seconds * 1000 + nanos // 1_000_000)


@inline
def _varint_in(message: U8, slot: I64) -> int:
    return np.int64(read_varint(message, slot[_AT])[0]).item() if slot[_COUNT] else 0
