"""The JSON numbers that `json_tokens` gives up, for callers that have no Python to hand them to.

They get the values that `from_json` gives: NaN and Infinity are taken, an integer that may not fit 64 bits
becomes its text, and the C library rounds any other.
"""

import math

import numpy as np

from streamer.compiled.foreign import strtod
from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import U8, helper, inline
from streamer.events import writing
from streamer.events.json_tokens import GIVE_UP, byte_at, word_at

#: Beyond a token's own size, so many bytes of the output are used while it is read.
RARE_SPARE_BYTES = 32
_MINUS = ord("-")
_ZERO = ord("0")
_NAN = int.from_bytes(b"NaN", "little")
_INFINITY = int.from_bytes(b"Infinity", "little")
#: An exponent is held at this, which no number of digits can make up for.
_HUGE_EXPONENT = 10**9
_EXPONENT_DIGITS = 10


@inline
def _end_of_digits(data: U8, at: int, end: int) -> int:
    while 0 <= byte_at(data, at, end) - _ZERO <= 9:
        at += 1
    return at


@helper
def write_rare_number(data: U8, at: int, end: int, out: U8, to: int) -> tuple[int, int]:
    """Like `write_number`."""
    sign = -1.0 if byte_at(data, at, end) == _MINUS else 1.0
    start = at + (sign < 0)
    if np.int64(word_at(data, at, end)) & 0xFFFFFF == _NAN:
        return at + 3, writing.write_float(out, to, math.nan)
    if np.int64(word_at(data, start, end)) == _INFINITY:
        return start + 8, writing.write_float(out, to, sign * math.inf)
    whole_stop = stop = _end_of_digits(data, start, end)
    if stop == start or (data[start] == _ZERO and stop > start + 1):
        return GIVE_UP, to

    # The point is left out, since the locale decides how `strtod` spells it.
    copy_bytes(out, to, data, start, stop - start)
    size = stop - start
    power = 0
    if byte_at(data, stop, end) == ord("."):
        stop = _end_of_digits(data, whole_stop + 1, end)
        places = stop - whole_stop - 1
        if not places:
            return GIVE_UP, to
        copy_bytes(out, to + size, data, whole_stop + 1, places)
        size += places
        power = -places
    if byte_at(data, stop, end) in (ord("e"), ord("E")):
        exponent_sign = byte_at(data, stop + 1, end)
        digits_at = stop + 1 + (exponent_sign in (_MINUS, ord("+")))
        stop = _end_of_digits(data, digits_at, end)
        if stop == digits_at:
            return GIVE_UP, to
        exponent = 0
        for digit in range(digits_at, stop):
            exponent = min(10 * exponent + byte_at(data, digit, end) - _ZERO, _HUGE_EXPONENT)
        power += -exponent if exponent_sign == _MINUS else exponent
    if stop == whole_stop:
        to = writing.write_text_header(out, to, stop - at)
        copy_bytes(out, to, data, at, stop - at)
        return stop, to + stop - at

    out[to + size] = ord("e")
    out[to + size + 1] = _MINUS if power < 0 else ord("+")
    power = abs(power)
    for digit in range(_EXPONENT_DIGITS, 0, -1):
        out[to + size + 1 + digit] = _ZERO + power % 10
        power //= 10
    out[to + size + 2 + _EXPONENT_DIGITS] = 0
    return stop, writing.write_float(out, to, sign * strtod(out, to))
