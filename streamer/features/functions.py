"""`lower`, `host`, `hour` and `weekday`. Each turns a scalar into text, which is then read like any other.

A function writes its text at the start of `out`, and returns its size. Empty text is a missing value.
"""

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I32, I64, U8, helper, inline
from streamer.config.expressions import Function
from streamer.events.limits import MAX_EVENT_BYTES
from streamer.events.times import INVALID, read_time_ms
from streamer.events.values import SPELLING_END, spell
from streamer.events.wire import LIST, TEXT
from streamer.features.words import fold_text

#: The size of `out`. Case folding makes a text at most three times as long.
DERIVED_BYTES = 3 * MAX_EVENT_BYTES

_ZERO, _SPACE, _DOT, _COLON, _SLASH, _BACKSLASH, _QUESTION, _HASH, _AT, _OPEN, _CLOSE = b"0 .:/\\?#@[]"
_HOUR_S = 3600
_DAY_S = 86_400
#: 1 January 1970 was a Thursday, three days after a Monday.
_EPOCH_DAYS_AFTER_MONDAY = 3


@helper
def derive(
    function: int, data: U8, kind: int, at: int, size: int, characters: I32, utc_offsets: I64, out: U8
) -> int:
    """Apply a `Function` to the value for which `wire.header` returned `kind`, `at` and `size`."""
    if kind >= LIST:
        return 0
    if function == Function.HOUR.value or function == Function.WEEKDAY.value:
        time_ms = read_time_ms(data, kind, at, size)
        return 0 if time_ms == INVALID else write_clock(function, time_ms, utc_offsets, out)
    if kind == TEXT:
        end = at + size
        if function == Function.HOST.value:
            at, end = _find_host(data, at, end)
        return fold_text(data, at, end, characters, out)
    if function == Function.HOST.value:
        return 0
    start = spell(data, kind, at, size, out)
    copy_bytes(out, 0, out, start, SPELLING_END - start)
    return SPELLING_END - start


@helper
def write_clock(function: int, time_ms: int, utc_offsets: I64, out: U8) -> int:
    """The local hour, from 0 to 23, or the weekday, from 1 for Monday to 7."""
    local_s = time_ms // 1000 + _offset_s(utc_offsets, time_ms // 1000)
    if function == Function.HOUR.value:
        number = local_s % _DAY_S // _HOUR_S
    else:
        number = (local_s // _DAY_S + _EPOCH_DAYS_AFTER_MONDAY) % 7 + 1
    size = 1 if number < 10 else 2
    out[0] = _ZERO + number // 10
    out[size - 1] = _ZERO + number % 10
    return size


@inline
def _offset_s(utc_offsets: I64, time_s: int) -> int:
    """The offset of the last row that begins no later than `time_s`, by bisection."""
    low = 0
    high = len(utc_offsets)
    while low < high:
        middle = (low + high) // 2
        if utc_offsets[middle, 0] <= time_s:
            low = middle + 1
        else:
            high = middle
    return int(utc_offsets[low - 1, 1]) if low else 0


@inline
def _authority_end(data: U8, at: int, end: int) -> int:
    while at < end and data[at] not in (_SLASH, _BACKSLASH, _QUESTION, _HASH):
        at += 1
    return at


@inline
def _find_host(data: U8, at: int, end: int) -> tuple[int, int]:
    """Where the host starts and ends in `[[scheme:]//][login@]host[.][:port][/path][?query][#fragment]`."""
    while at < end and data[at] == _SPACE:
        at += 1
    while at < end and data[end - 1] == _SPACE:
        end -= 1
    stop = _authority_end(data, at, end)
    two_slashes = stop + 1 < end and data[stop] == _SLASH and data[stop + 1] == _SLASH
    if two_slashes and (stop == at or data[stop - 1] == _COLON):
        at = stop + 2
        stop = _authority_end(data, at, end)
    for i in range(at, stop):
        if data[i] == _AT:
            at = i + 1
    # An IPv6 address is in brackets, since it has colons of its own.
    bracketed = at < stop and data[at] == _OPEN
    at += bracketed
    host_end = at
    while host_end < stop and data[host_end] != (_CLOSE if bracketed else _COLON):
        if data[host_end] == _SPACE:  # This is prose, and no URL.
            return at, at
        host_end += 1
    if host_end > at and data[host_end - 1] == _DOT:
        host_end -= 1
    return at, host_end
