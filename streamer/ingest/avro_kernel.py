"""Writes Avro messages as msgpack, by walking a table that `avro_table` has made of their schema.

The table has a row for each use of a type, and the event itself is row 0. A row's *literal* is the msgpack
that comes before its value and is known from the schema: a field's key, a record's header, an enum's symbol.
See `transcoding` for how messages are declined and bounds are kept.

Every step writes or reads at least one byte, so the limit on an event's size also bounds its time.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U8, U64, Array, helper, inline, kernel, records
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.limits import MAX_DEPTH, MAX_ITEMS
from streamer.events.values import POWERS_OF_TEN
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

# The kinds of row. Their order matters: up to DECIMAL a value is a run of bytes, and from INTEGER on it is,
# or begins with, a number. A CHOICE is a union or an enum, and NOTHING is all in its literal, as null is.
TEXT, UUID_TEXT, BINARY, DOUBLE, FLOAT, BOOLEAN, DECIMAL = range(7)
NOTHING, RECORD, UNCOVERED = range(7, 10)
INTEGER, DATE, CHOICE, ARRAY, MAP = range(10, 15)

#: In place of a length: the message gives it, before the bytes.
VARIABLE = -1
#: Ten to this power still fits 64 bits.
MAX_SCALE = 18

#: The columns of the stack, which has a row for each open record, array or map but the innermost.
_PARENT, _DONE, _COUNT = range(3)
#: In place of a parent's row: the value is the event itself.
_NO_PARENT = -1
#: Up to here, a 64-bit float holds every whole number.
_MAX_EXACT_INTEGER = 2**53
#: 0001-01-01 and 9999-12-31, in days since 1970.
_FIRST_DAY = -719_162
_LAST_DAY = 2_932_896
#: From 0000-03-01 to 1970-01-01, and in 400 years, after which the calendar repeats.
_DAYS_TO_1970 = 719_468
_DAYS_PER_ERA = 146_097
_DATE_BYTES = len("1970-01-01")
_UUID_DIGITS = 32
_UUID_BYTES = 36
#: A bit for each position of a hyphen in a uuid.
_UUID_HYPHENS = 1 << 8 | 1 << 13 | 1 << 18 | 1 << 23
_ZERO, _NINE, _A, _F, _HYPHEN = b"09af-"
_LOWER_CASE = 0x20


class AvroRow(NamedTuple):
    kind: int
    #: A record's fields, a choice's branches, or the one row of an array's or map's items are the `size`
    #: rows from `first`. For a run of bytes, `size` is its length.
    first: int = 0
    size: int = 0
    #: Of a decimal.
    scale: int = 0
    literal_at: int = 0
    literal_size: int = 0


class AvroTable(NamedTuple):
    #: Records of `AvroRow`.
    rows: Array
    literals: U8


def transcode_avro(table: AvroTable, data: U8, starts: I64, ends: I64) -> Batch:
    return run_kernel(_transcode, table, data, starts, ends)


def warm_up_avro() -> None:
    """Compile or load the kernel."""
    nothing = Batch.of([]).data
    none = np.empty(0, np.int64)
    transcode_avro(AvroTable(records(AvroRow, []), nothing), nothing, none, none)


@kernel
def _transcode(
    data: U8, starts: I64, ends: I64, first: int, table: AvroTable, nesting: Nesting, out: U8, bounds: I64
) -> int:
    for i in range(first, len(starts)):
        event = out[bounds[i] : bounds[i] + EVENT_ROOM]
        if len(event) < EVENT_ROOM:
            return i
        size = _write_event(data[starts[i] : ends[i]], event, table, nesting)
        bounds[i + 1] = bounds[i] + (size if size < DECLINED else 0)
    return len(starts)


@inline
def _write_event(message: U8, event: U8, table: AvroTable, nesting: Nesting) -> int:
    """Returns the event's size, or DECLINED. Each round writes one value, or closes one."""
    rows, literals = table
    stack, keys = nesting
    at = 0
    to = 0
    depth = 0
    # The innermost open record, array or map, and how many of its values are done.
    parent = _NO_PARENT
    done = 0
    count = 1
    while at <= len(message) and to < DECLINED:
        parent_kind = RECORD if parent == _NO_PARENT else rows[parent].kind
        if done == count:
            if depth == 0:
                return to if at == len(message) else DECLINED
            if parent_kind != RECORD and count:
                # msgpack's header has the count of the first block of items, so there must be no other.
                next_block, at = _read_long(message, at)
                if next_block:
                    return DECLINED
            depth -= 1
            parent = stack[depth, _PARENT]
            done = stack[depth, _DONE]
            count = stack[depth, _COUNT]
            continue

        index = 0 if parent == _NO_PARENT else rows[parent].first
        if parent_kind == RECORD:
            index += done
        elif parent_kind == MAP:
            at, to = _write_key(message, at, event, to, keys[depth], done)
        done += 1

        while True:  # A choice leads to one of its branches, which may be a choice again.
            row: AvroRow = rows[index]
            to = append(event, to, literals, row.literal_at, row.literal_size)
            kind = row.kind
            size = row.size
            number = size
            if kind >= INTEGER or size == VARIABLE:
                number, at = _read_long(message, at)
            if kind != CHOICE:
                break
            if not 0 <= number < size or at > len(message):
                return DECLINED
            index = row.first + number

        if kind <= DECIMAL:
            if not 0 <= number <= len(message) - at:
                return DECLINED
            to = _write_bytes(kind, row.scale, message, at, number, event, to)
            at += number
        elif kind == INTEGER:
            to = writing.write_signed(event, to, number)
        elif kind == DATE:
            to = _write_date(event, to, number)
        elif kind != NOTHING:
            if kind == UNCOVERED or depth == MAX_DEPTH:
                return DECLINED
            stack[depth, _PARENT] = parent
            stack[depth, _DONE] = done
            stack[depth, _COUNT] = count
            depth += 1
            parent = index
            done = 0
            count = abs(number)
            if kind != RECORD:
                at, to = _open_block(kind, number, message, at, event, to)
    return DECLINED


@inline
def _read_long(message: U8, at: int) -> tuple[int, int]:
    word, at = read_varint(message, at)
    return from_zigzag(word), at


@helper
def _open_block(kind: int, count: int, message: U8, at: int, event: U8, to: int) -> tuple[int, int]:
    """Begin an array or map. A negative count is followed by the block's size in bytes, which is skipped."""
    if not -MAX_ITEMS <= count <= MAX_ITEMS:
        return at, DECLINED
    if count < 0:
        _, at = read_varint(message, at)
    if kind == MAP:
        return at, writing.write_map_header(event, to, abs(count))
    return at, writing.write_list_header(event, to, abs(count))


@helper
def _write_key(message: U8, at: int, event: U8, to: int, keys: U64, entry: int) -> tuple[int, int]:
    size, at = _read_long(message, at)
    if not 0 <= size <= len(message) - at:
        return at, DECLINED
    key_end = append_text(event, to, message, at, size)
    return at + size, check_key(event, to, key_end, keys, entry)


@inline
def _write_bytes(kind: int, scale: int, message: U8, at: int, size: int, event: U8, to: int) -> int:
    """The value that `message[at : at + size]` holds."""
    # A text with too few digits is no uuid, and stays as it is.
    if kind == TEXT or (kind == UUID_TEXT and size < _UUID_DIGITS):
        return append_text(event, to, message, at, size)
    if kind == UUID_TEXT:
        return _write_uuid(message, at, size, event, to)
    if kind == BINARY:
        return append_binary(event, to, message, at, size)
    if kind == DECIMAL:
        return _write_decimal(scale, message, at, size, event, to)
    word = little_endian(message, at, size)
    if kind == DOUBLE:
        return writing.write_float_bits(event, to, word)
    if kind == FLOAT:
        return append_float32(event, to, word)
    return writing.write_bool(event, to, bool(word))


@helper
def _write_uuid(message: U8, at: int, size: int, event: U8, to: int) -> int:
    """In lower case. Declines all but the usual spelling, with four hyphens."""
    if size != _UUID_BYTES:
        return DECLINED
    to = writing.write_text_header(event, to, size)
    for i in range(size):
        byte = message[at + i]
        lower = byte | _LOWER_CASE
        # Without branches, since a processor cannot guess between digits and letters.
        is_digit = (byte >= _ZERO) & (byte <= _NINE) | (lower >= _A) & (lower <= _F)
        if not (byte == _HYPHEN if _UUID_HYPHENS >> i & 1 else is_digit):
            return DECLINED
        event[to + i] = lower
    return to + size


@helper
def _write_decimal(scale: int, message: U8, at: int, size: int, event: U8, to: int) -> int:
    """A big-endian integer over a power of ten. Declines one that 64-bit arithmetic would not get exactly."""
    digits = -1 if size and message[at] >= 0x80 else 0
    for i in range(at, at + size):
        if not -(1 << 55) <= digits < 1 << 55:  # Another byte would overflow.
            return DECLINED
        digits = digits << 8 | message[i]
    power = int(POWERS_OF_TEN[scale])
    if digits % power == 0:
        return writing.write_signed(event, to, digits // power)
    if not -_MAX_EXACT_INTEGER <= digits <= _MAX_EXACT_INTEGER:
        return DECLINED
    return writing.write_float(event, to, digits / power)


@helper
def _write_date(event: U8, to: int, days: int) -> int:
    """ISO 8601 text, for days since 1970. Years are counted from March, so that a leap day comes last."""
    if not _FIRST_DAY <= days <= _LAST_DAY:
        return DECLINED
    era = (days + _DAYS_TO_1970) // _DAYS_PER_ERA
    day_of_era = (days + _DAYS_TO_1970) % _DAYS_PER_ERA
    leap_days = day_of_era // 1460 - day_of_era // 36_524 + day_of_era // (_DAYS_PER_ERA - 1)
    year_of_era = (day_of_era - leap_days) // 365
    day_of_year = day_of_era - (365 * year_of_era + year_of_era // 4 - year_of_era // 100)
    # From March on, every five months have 153 days.
    since_march = (5 * day_of_year + 2) // 153
    day = day_of_year - (153 * since_march + 2) // 5 + 1
    month = (since_march + 2) % 12 + 1
    year = 400 * era + year_of_era + (month <= 2)
    # The digits YYYY0MM0DD, whose two zeros then become hyphens.
    digits = (year * 1000 + month) * 1000 + day
    to = writing.write_text_header(event, to, _DATE_BYTES)
    for i in range(_DATE_BYTES - 1, -1, -1):
        event[to + i] = _ZERO + digits % 10
        digits //= 10
    event[to + 4] = _HYPHEN
    event[to + 7] = _HYPHEN
    return to + _DATE_BYTES
