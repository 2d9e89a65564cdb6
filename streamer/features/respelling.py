"""Gives one text to a value that libraries and encodings write in several ways. See schemas/features.md.

A time is its milliseconds, a duration its seconds, a 32-bit float the shortest decimal that gives it, and
binary its hexadecimal digits. The text is then read like any other. Since this happens here, the code that
reads frames, files and requests need only keep a value whole, and not agree on its spelling.
"""

import math

import numpy as np

from streamer.compiled.intrinsics import HIGH_BITS, ONES, copy_bytes
from streamer.compiled.kernels import U8, helper, inline
from streamer.events.binary import MOST_HEX_BYTES, is_uuid_bytes, write_hex
from streamer.events.times import INVALID, parse_date_ms, read_timestamp_ms
from streamer.events.utf8 import is_utf8
from streamer.events.values import (
    MAX_PLACES,
    POWERS_OF_TEN,
    SPELLING_END,
    end_of_digits,
    is_digit,
    parse_number,
    spell_float,
)
from streamer.events.wire import EXTENSION, FLOAT, TEXT, little_endian, read_float

_ZERO, _POINT, _MINUS, _PLUS, _COLON, _E, _P, _T = b"0.-+:ePT"
#: "+", "-" and "." are among the eight characters that start with the five bits of "(".
_FIVE_BITS = np.uint64(0xF8F8F8F8F8F8F8F8)
_OPENING_BRACKETS = np.uint64(0x2828282828282828)
#: In a pattern, "0" stands for any digit.
_DATE = np.frombuffer(b"0000-00-00", np.uint8)
_TIME_OF_DAY = np.frombuffer(b"00:00:00.0", np.uint8)
_DURATION_UNITS = np.frombuffer(b"DHMS", np.uint8)
_UNIT_MICROSECONDS = np.array([86_400e6, 3600e6, 60e6, 1e6])
#: msgpack's three headers for binary.
_FIRST_BINARY_HEADER, _LAST_BINARY_HEADER = 0xC4, 0xC6
#: A 32-bit float with more digits before the point has none after it.
_MOST_WHOLE_DIGITS = 7
#: A 32-bit float that was printed in full and parsed again is this close to what it was.
_PARSING_ERROR = 1e-15


@inline
def is_marked_binary(data: U8, header_at: int) -> bool:
    return bool(_FIRST_BINARY_HEADER <= data[header_at] <= _LAST_BINARY_HEADER)


@inline
def may_respell_category(data: U8, kind: int, at: int, size: int) -> bool:
    """False for nearly all values that `respell` would leave as they are, and quick."""
    if kind != TEXT:
        return kind in (FLOAT, EXTENSION)
    start = little_endian(data, at, min(size, 8))
    first = start & np.uint64(0xFF)
    unlike_marks = (start & _FIVE_BITS) ^ _OPENING_BRACKETS
    has_mark = (unlike_marks - ONES) & ~unlike_marks & HIGH_BITS != 0
    has_colon = (start >> np.uint64(16)) & np.uint64(0xFF) == _COLON
    # `hash_category` sees to shorter binary.
    is_long = size > MOST_HEX_BYTES
    return bool(((has_mark | has_colon) & (first < _COLON)) | (first == _P) | is_long)


@helper
def respell(data: U8, kind: int, at: int, size: int, may_be_binary: bool, out: U8) -> int:
    """Write a scalar's text at the start of `out`, and return its size. 0 leaves the scalar as it is."""
    number = math.nan
    if kind == FLOAT:
        number = read_float(data, at, size)
        if _shortest_single(number) == number:
            return 0
    elif kind == EXTENSION:
        number = _as_number(read_timestamp_ms(data, data[at], at + 1, size - 1))
    elif kind == TEXT and size:
        end = at + size
        is_uuid = is_uuid_bytes(data, at, size)
        if may_be_binary and (is_uuid or not is_utf8(data, at, end)):
            return write_hex(data, at, size, is_uuid, out)
        if _starts_like(data, at, end, _TIME_OF_DAY):
            return _write_time_of_day(data, at, end, out)
        if _starts_like(data, at, end, _DATE):
            number = _as_number(parse_date_ms(data, at, end))
        elif _is_decimal(data, at, end):
            number = parse_number(data, at, end)
        else:
            number = _duration_s(data, at, end)
    if not math.isfinite(number):
        return 0
    start = spell_float(_shortest_single(number), out)
    copy_bytes(out, 0, out, start, SPELLING_END - start)
    return SPELLING_END - start


@inline
def _as_number(time_ms: int) -> float:
    return math.nan if time_ms == INVALID else float(time_ms)


@helper
def _shortest_single(number: float) -> float:
    """The 4.9 that was meant by 4.900000095367432. A number that no 32-bit float holds stays as it is."""
    single = np.float64(np.float32(number))
    if single == np.floor(single) or not abs(single - number) <= _PARSING_ERROR * abs(number):
        return number
    for places in range(1, MAX_PLACES + 1):
        rounded = np.rint(single * POWERS_OF_TEN[places]) / POWERS_OF_TEN[places]
        if np.float32(rounded) == single:
            return float(rounded)
    return number


@helper
def _starts_like(data: U8, at: int, end: int, pattern: U8) -> bool:
    if end - at < len(pattern):
        return False
    for i in range(len(pattern)):
        fits = is_digit(data, at + i, end) if pattern[i] == _ZERO else data[at + i] == pattern[i]
        if not fits:
            return False
    return True


@inline
def _write_time_of_day(data: U8, at: int, end: int, out: U8) -> int:
    """Without the zeros that pad its fraction."""
    fraction_at = at + len(_TIME_OF_DAY) - 1
    if end_of_digits(data, fraction_at, end) != end:
        return 0
    while data[end - 1] == _ZERO:
        end -= 1
    if end == fraction_at:
        end -= 1
    copy_bytes(out, 0, data, at, end - at)
    return end - at


@inline
def _is_decimal(data: U8, at: int, end: int) -> bool:
    """Whether it is written as programs print a fraction: -12.5, or 1.25E-7. 007.1 and 12e4567 are codes."""
    digits_at = at + 1 if data[at] == _MINUS else at
    at = end_of_digits(data, digits_at, end)
    whole_digits = at - digits_at
    if not 1 <= whole_digits <= _MOST_WHOLE_DIGITS or (whole_digits > 1 and data[digits_at] == _ZERO):
        return False
    if is_digit(data, at + 1, end) and data[at] == _POINT:
        at = end_of_digits(data, at + 1, end)
        if at == end:
            return True
    has_exponent = is_digit(data, at + 2, end) and data[at] | 0x20 == _E and data[at + 1] in (_MINUS, _PLUS)
    return has_exponent and whole_digits == 1 and end_of_digits(data, at + 2, end) == end


@inline
def _duration_s(data: U8, at: int, end: int) -> float:
    """ISO 8601's -P1DT2H3M4.5S, which is how Python's `timedelta` is encoded. NaN for any other text."""
    sign = -1 if data[at] == _MINUS else 1
    at += sign < 0
    if at + 1 >= end or data[at] != _P:
        return math.nan
    at += 1
    microseconds = 0.0
    for unit in range(len(_DURATION_UNITS)):
        if unit == 1 and at < end:
            if data[at] != _T or at + 1 == end:
                return math.nan
            at += 1
        unit_at = end_of_digits(data, at, end)
        if unit_at > at and is_digit(data, unit_at + 1, end) and data[unit_at] == _POINT:
            unit_at = end_of_digits(data, unit_at + 1, end)
        if at < unit_at < end and data[unit_at] == _DURATION_UNITS[unit]:
            microseconds += np.rint(parse_number(data, at, unit_at) * _UNIT_MICROSECONDS[unit])
            at = unit_at + 1
    return sign * microseconds / 1e6 if at == end else math.nan
