"""An event's time, in whichever way it is written, as milliseconds since 1970. See schemas/events.md.

It may be a number in any unit from seconds to nanoseconds, the text of such a number, a msgpack timestamp,
Fluentd's EventTime, or a date that can be read in only one way: its year comes first, or its month has a
name. Dates are parsed here, and not by `datetime`, because this runs in a kernel.
"""

import math
from datetime import UTC, datetime, timedelta

import numpy as np

from streamer.compiled.kernels import U8, helper, inline
from streamer.events.values import is_digit, read_number
from streamer.events.wire import (
    BOOL,
    EXTENSION,
    SIGNED,
    TEXT,
    TIMESTAMP_TYPE,
    UNSIGNED,
    big_endian,
    read_signed,
)

INVALID = -1
_YEAR_10000_MS = 253_402_300_800_000
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_ZERO, _DASH, _PLUS, _COLON, _POINT, _COMMA, _SPACE, _SLASH, _OPEN, _CLOSE, _A, _T, _Z = b"0-+:., /[]atz"
# Names of three letters each, for `_find_name`.
_MONTHS = np.frombuffer(b"janfebmaraprmayjunjulaugsepoctnovdec", np.uint8)
_WEEKDAYS = np.frombuffer(b"montuewedthufrisatsun", np.uint8)
_UTC_NAMES = np.frombuffer(b"utcgmt", np.uint8)
#: Fluentd's EventTime is the extension of type 0 with 32 bits each of seconds and nanoseconds.
_EVENT_TIME_TYPE = 0
_EVENT_TIME_BYTES = 8
#: Setting this bit turns an ASCII capital into its small letter.
_LOWER_CASE = 0x20
#: A number's unit is told from its size. Each limit is the year 5138 in its own unit and 1973 in the next
#: smaller one, so no time between those years is ambiguous.
SECONDS_BELOW = 10**11
MILLISECONDS_BELOW = 10**14
MICROSECONDS_BELOW = 10**17
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_ms(moment: datetime) -> int:
    """A time without a zone is UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def to_iso(time_ms: int) -> str:
    return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(timespec="milliseconds")[:-6] + "Z"


@helper
def read_time_ms(data: U8, kind: int, at: int, size: int) -> int:
    """A scalar as a time from 1970 to 9999, or INVALID."""
    if kind in (UNSIGNED, SIGNED):
        # An unsigned number with its 64th bit set would turn negative as a signed one, so it goes too.
        negative = data[at] >= 0x80 and (kind == SIGNED or size == 8)
        time_ms = INVALID if negative else _from_epoch(np.int64(big_endian(data, at, size)).item())
    elif kind == EXTENSION:
        time_ms = read_timestamp_ms(data, data[at], at + 1, size - 1)
    elif kind == BOOL:
        time_ms = INVALID
    else:
        number = read_number(data, kind, at, size)
        time_ms = (
            parse_date_ms(data, at, at + size) if kind == TEXT and math.isnan(number) else _from_real(number)
        )
    return time_ms if 0 <= time_ms < _YEAR_10000_MS else INVALID


@inline
def _from_epoch(count: int) -> int:
    if count < SECONDS_BELOW:
        return count * 1000
    if count < MILLISECONDS_BELOW:
        return count
    return count // 1000 if count < MICROSECONDS_BELOW else count // 10**6


@inline
def _from_real(count: float) -> int:
    if not 0 <= count < 2.0**63:
        return INVALID
    # The float nearest to 1.001 s lies just below it, and would be cut down to 1000 ms. So seconds are
    # rounded to microseconds first.
    whole = int(count)
    if count >= SECONDS_BELOW:
        return _from_epoch(whole)
    return whole * 1000 + round((count - whole) * 1e6) // 1000


@inline
def read_timestamp_ms(data: U8, extension_type: int, at: int, size: int) -> int:
    """A timestamp has three forms: 32 bits of seconds, and 30 + 34 or 32 + 64 of nanoseconds and seconds."""
    if extension_type == _EVENT_TIME_TYPE and size == _EVENT_TIME_BYTES:
        seconds = np.int64(big_endian(data, at, 4))
        nanoseconds = np.int64(big_endian(data, at + 4, 4))
    elif extension_type != TIMESTAMP_TYPE:
        return INVALID
    elif size == 4:
        seconds = np.int64(big_endian(data, at, 4))
        nanoseconds = np.int64(0)
    elif size == 8:
        word = big_endian(data, at, 8)
        seconds = np.int64(word & np.uint64(2**34 - 1))
        nanoseconds = np.int64(word >> np.uint64(34))
    else:
        seconds = read_signed(data, at + 4, 8)
        nanoseconds = np.int64(big_endian(data, at, 4))
    return (
        int(seconds * 1000 + nanoseconds // 10**6)
        if -(2**40) < seconds < 2**40 and nanoseconds < 10**9
        else INVALID
    )


@inline
def _digits(data: U8, at: int, end: int, count: int, separator: int) -> tuple[int, int]:
    """Read `count` digits after an optional separator. Returns their number and end, or INVALID and `at`."""
    start = at + 1 if at < end and data[at] == separator else at
    number = 0
    for i in range(start, start + count):
        if not is_digit(data, i, end):
            return INVALID, at
        number = number * 10 + data[i] - _ZERO
    return number, start + count


@helper
def _day_number(year: int, month: int, day: int) -> int:
    """Days since 1 January of the year 1, or INVALID if there is no such date."""
    if year < 1 or not 1 <= month <= 12:
        return INVALID
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    first = _DAYS_BEFORE_MONTH[month - 1] + (leap and month > 2)
    if not 1 <= day <= _DAYS_BEFORE_MONTH[month] + (leap and month >= 2) - first:
        return INVALID
    years = year - 1
    return int(years * 365 + years // 4 - years // 100 + years // 400 + first + day - 1)


@inline
def _find_name(data: U8, at: int, end: int, names: U8) -> int:
    """Which of `names` starts at `at`, in either case and counting from 1, or INVALID."""
    if at + 3 <= end:
        for start in range(0, len(names), 3):
            same = 0
            while same < 3 and data[at + same] | _LOWER_CASE == names[start + same]:
                same += 1
            if same == 3:
                return start // 3 + 1
    return INVALID


@inline
def _skip_separators(data: U8, at: int, end: int) -> int:
    while at < end and data[at] in (_SPACE, _COMMA, _SLASH, _DASH):
        at += 1
    return at


@inline
def _day_of_month(data: U8, at: int, end: int) -> tuple[int, int]:
    return _digits(data, at, end, 2 if is_digit(data, at + 1, end) else 1, _SPACE)


@helper
def parse_date_ms(data: U8, at: int, end: int) -> int:
    """Parse a date that starts `YYYY-MM-DD`. The dashes are optional, or may be slashes."""
    year, after_year = _digits(data, at, end, 4, _SPACE)
    if year == INVALID:
        return _from_named_month(data, at, end)
    separator = _SLASH if after_year < end and data[after_year] == _SLASH else _DASH
    month, at = _digits(data, after_year, end, 2, separator)
    day, at = _digits(data, at, end, 2, separator)
    return _on_day(_day_number(year, month, day), data, at, end)


@helper
def _from_named_month(data: U8, at: int, end: int) -> int:
    """Parse these, in which the weekday is optional and is not checked.

    13/Mar/2026:09:00:00 +0100          nginx and Apache
    Fri, 13 Mar 2026 08:00:00 GMT       HTTP and mail
    Fri Mar 13 08:00:00 UTC 2026        Java's Date, and the date command
    """
    if _find_name(data, at, end, _WEEKDAYS) != INVALID:
        at = _skip_separators(data, at + 3, end)
    month = _find_name(data, at, end, _MONTHS)
    if month == INVALID:
        day, at = _day_of_month(data, at, end)
        at = _skip_separators(data, at, end)
        month = _find_name(data, at, end, _MONTHS)
        year, at = _digits(data, _skip_separators(data, at + 3, end), end, 4, _SPACE)
    else:
        day, at = _day_of_month(data, _skip_separators(data, at + 3, end), end)
        year_at = end - len(" YYYY")
        if year_at < at or data[year_at] != _SPACE:
            return INVALID
        year, _ = _digits(data, year_at, end, 4, _SPACE)
        end = year_at
    return _on_day(_day_number(year, month, day), data, at, end)


@helper
def _on_day(day_number: int, data: U8, at: int, end: int) -> int:
    """Parse what follows a date: `[Thh[:mm[:ss[.fraction]]][zone]]`. The colons are optional.

    Minutes or seconds that are left out read as INVALID, which is negative, and then count as 0.
    """
    if day_number == INVALID:
        return INVALID
    time_ms = (day_number - _day_number(1970, 1, 1)) * 86_400_000
    if at == end:
        return time_ms
    if data[at] not in (_SPACE, _COLON) and data[at] | _LOWER_CASE != _T:
        return INVALID
    hour, at = _digits(data, at + 1, end, 2, _SPACE)
    minute, at = _digits(data, at, end, 2, _COLON)
    second, at = _digits(data, at, end, 2, _COLON)
    if not (0 <= hour <= 23 and minute <= 59 and second <= 60):
        return INVALID
    time_ms += ((hour * 60 + max(minute, 0)) * 60 + max(second, 0)) * 1000
    if second != INVALID and is_digit(data, at + 1, end) and data[at] in (_POINT, _COMMA):
        at += 1
        weight = 100
        while is_digit(data, at, end):
            time_ms += (data[at] - _ZERO) * weight
            at += 1
            weight = weight // 10
    return _in_zone(time_ms, data, at, end)


@inline
def _in_zone(local_ms: int, data: U8, at: int, end: int) -> int:
    """Parse a zone: nothing, `Z`, `UTC`, `GMT` or `±hh[:mm]`."""
    if at + 1 < end and data[at] == _SPACE:
        at += 1
    if at == end or (at + 3 == end and _find_name(data, at, end, _UTC_NAMES) != INVALID):
        return local_ms
    if data[at] | _LOWER_CASE == _Z:
        return local_ms if _is_zone_name(data, at + 1, end) else INVALID
    if data[at] not in (_PLUS, _DASH):
        return INVALID
    sign = 1 if data[at] == _PLUS else -1
    hour, at = _digits(data, at + 1, end, 2, _SPACE)
    minute, at = _digits(data, at, end, 2, _COLON)
    if not (0 <= hour <= 23 and minute <= 59 and _is_zone_name(data, at, end)):
        return INVALID
    return local_ms - sign * (hour * 60 + max(minute, 0)) * 60_000


@inline
def _is_zone_name(data: U8, at: int, end: int) -> bool:
    """Whether the rest adds nothing to an offset: it is empty, Java's `[Europe/Berlin]` or Go's ` CET`."""
    if at == end or (data[at] == _OPEN and data[end - 1] == _CLOSE):
        return True
    letters_end = at + 1
    while letters_end < end and _A <= data[letters_end] | _LOWER_CASE <= _Z:
        letters_end += 1
    # A name has three letters or more, unlike AM and PM.
    return bool(data[at] == _SPACE and letters_end == end and end - at > 3)
