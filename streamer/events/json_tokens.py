"""Turns single JSON strings and numbers into msgpack, inside a kernel.

Each function takes the place of a token in `data[:end]` and a place in `out`. It returns the places after
the token and after what it wrote, or GIVE_UP for the first if the token is invalid or unusual.
"""

from fractions import Fraction

import numpy as np

from streamer.compiled.intrinsics import HIGH_BITS, ONES, copy_bytes, load64, store64, trailing_zeros
from streamer.compiled.kernels import I64, U8, U64, helper, inline
from streamer.events import writing
from streamer.events.utf8 import FIRST_SURROGATE, LAST_SURROGATE, is_utf8, write_character
from streamer.events.values import POWERS_OF_TEN
from streamer.events.wire import little_endian

GIVE_UP = -1
QUOTE = ord('"')
_BACKSLASH = ord("\\")
_MINUS = ord("-")
_PLUS = ord("+")
_POINT = ord(".")
_ZERO = ord("0")
_LOWER_E = ord("e")
_LOWER_U = ord("u")
#: Setting this bit makes a letter lower case.
_LOWER = 0x20
_FIRST_LOW_SURROGATE = 0xDC00

_ONE = np.uint64(1)
#: One more digit after this many might not fit 64 bits.
_MOST_DIGITS_SO_FAR = np.uint64(2**64 // 10 - 1)
_MOST_NEGATIVE = np.uint64(2**63)
#: Whole numbers up to this are exact as floats.
_MOST_EXACT_DIGITS = np.uint64(2**53)
#: Powers of ten beyond this are left to the caller. It covers all that 32-bit floats are printed with.
_MOST_POWER = 70
#: An exponent is given up at this size, so that its digits cannot overflow.
_HUGE_EXPONENT = 1_000_000
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023


def _byte_table(letters: bytes, meanings: bytes) -> I64:
    """What each byte stands for, or -1."""
    table = np.full(256, -1)
    table[list(letters)] = list(meanings)
    return table


def _powers_of_ten() -> tuple[U64, I64]:
    """From 10^-_MOST_POWER on: each one's leading 64 bits, rounded down, and their power of two."""
    leading = []
    scales = []
    for power in range(-_MOST_POWER, _MOST_POWER + 1):
        # Scaled up first, so that every power has a whole part of over 64 bits.
        shift = 64 + 4 * _MOST_POWER
        scaled = int(Fraction(10) ** power * 2**shift)
        excess = scaled.bit_length() - 64
        leading.append(scaled >> excess)
        scales.append(excess - shift)
    return np.array(leading, np.uint64), np.array(scales)


_ESCAPES = _byte_table(b'"\\/bfnrt', b'"\\/\b\f\n\r\t')
_HEX_DIGITS = _byte_table(b"0123456789abcdefABCDEF", bytes([*range(16), *range(10, 16)]))
_LEADING_BITS, _SCALES = _powers_of_ten()


@inline
def byte_at(data: U8, at: int, end: int) -> int:
    """Past the end it is 0, which JSON allows nowhere."""
    return np.int64(data[np.uint64(at)]).item() if at < end else 0


@inline
def word_at(data: U8, at: int, end: int) -> np.uint64:
    """The next 8 bytes, with zeros past the end."""
    return load64(data, at) if at + 8 <= end else _last_word(data, at, end)


@helper
def _last_word(data: U8, at: int, end: int) -> np.uint64:
    return little_endian(data, at, end - at)


@inline
def _bytes_under(word: np.uint64, limit: int) -> np.uint64:
    """The high bit of the first byte that is under a limit. Those of later bytes mean nothing."""
    return (word - ONES * np.uint64(limit)) & ~word & HIGH_BITS


@inline
def write_string(data: U8, at: int, end: int, out: U8, to: int) -> tuple[int, int]:
    """`at` is after the opening quote. Text is copied a word at a time, up to a byte that needs a look."""
    start = to + 1
    to = start
    seen = np.uint64(0)
    while True:
        word = word_at(data, at, end)
        store64(out, to, word)
        stops = _bytes_under(word ^ (ONES * np.uint64(QUOTE)), 1)
        stops |= _bytes_under(word ^ (ONES * np.uint64(_BACKSLASH)), 1)
        stops |= _bytes_under(word, ord(" "))
        seen |= word
        if not stops:
            at += 8
            to += 8
            continue
        plain = trailing_zeros(stops) >> 3
        at += plain
        to += plain
        if byte_at(data, at, end) == QUOTE:
            break
        at, to = _write_escape(data, at, end, out, to)
        if at == GIVE_UP:
            return GIVE_UP, to
    # An escape gives a whole character, so it cannot mend the bytes around it.
    if seen & HIGH_BITS and not is_utf8(out, start, to):
        return GIVE_UP, to
    if to - start > writing.SHORT_TEXT_BYTES:
        step = writing.width_step(np.uint64(to - start))
        return at + 1, widen_header(out, start - 1, to, writing.TEXT_8 + step, to - start, 1 << step)
    out[np.uint64(start - 1)] = writing.SHORT_TEXT + to - start
    return at + 1, to


@helper
def widen_header(out: U8, header_at: int, to: int, first: int, size: int, width: int) -> int:
    """A value that ends at `to` was given one byte for its header. Move it up, and write a longer one."""
    copy_bytes(out, header_at + 1 + width, out, header_at + 1, to - header_at - 1)
    out[header_at] = first
    for byte in range(width):
        out[header_at + width - byte] = (size >> (8 * byte)) & 0xFF
    return to + width


@helper
def _write_escape(data: U8, at: int, end: int, out: U8, to: int) -> tuple[int, int]:
    meaning = _ESCAPES[byte_at(data, at + 1, end)]
    if byte_at(data, at, end) == _BACKSLASH and meaning >= 0:
        out[to] = meaning
        return at + 2, to + 1
    character = _code_unit(data, at, end)
    at += 6
    if FIRST_SURROGATE <= character <= LAST_SURROGATE:
        low = _code_unit(data, at, end)
        if not character < _FIRST_LOW_SURROGATE <= low <= LAST_SURROGATE:
            out[to] = ord("?")  # As `from_python` writes half of a pair.
            return at, to + 1
        at += 6
        character = 0x10000 + ((character - FIRST_SURROGATE) << 10) + low - _FIRST_LOW_SURROGATE
    if character < 0:
        return GIVE_UP, to
    return at, write_character(out, to, character)


@helper
def _code_unit(data: U8, at: int, end: int) -> int:
    """The number in an escape of a backslash, "u" and four hex digits. It is negative for anything else."""
    if at + 6 > end or data[at] != _BACKSLASH or data[at + 1] != _LOWER_U:
        return -1
    unit = 0
    for digit in range(at + 2, at + 6):
        unit = (unit << 4) | _HEX_DIGITS[data[digit]]
    return unit


@inline
def _read_digits(data: U8, at: int, end: int, digits: np.uint64) -> tuple[int, np.uint64]:
    """Append one or more digits to a number."""
    start = at
    while True:
        digit = byte_at(data, at, end) - _ZERO
        if not 0 <= digit <= 9:
            return (at if at > start else GIVE_UP), digits
        if digits > _MOST_DIGITS_SO_FAR:
            return GIVE_UP, digits
        digits = digits * np.uint64(10) + np.uint64(digit)
        at += 1


@inline
def write_number(data: U8, at: int, end: int, out: U8, to: int) -> tuple[int, int]:
    is_negative = byte_at(data, at, end) == _MINUS
    start = at + is_negative
    at, digits = _read_digits(data, start, end, np.uint64(0))
    if at == GIVE_UP or (byte_at(data, start, end) == _ZERO) & (at > start + 1):
        return GIVE_UP, to
    following = byte_at(data, at, end)
    if following == _POINT or following | _LOWER == _LOWER_E:
        return _write_float(data, at, end, digits, is_negative, out, to)
    if not is_negative or not digits:
        return at, writing.write_unsigned(out, to, digits)
    if digits > _MOST_NEGATIVE:
        return GIVE_UP, to
    return at, writing.write_negative(out, to, np.int64(~digits + _ONE))


@helper
def _write_float(
    data: U8, at: int, end: int, digits: np.uint64, is_negative: bool, out: U8, to: int
) -> tuple[int, int]:
    """`at` is after the whole part, which is `digits`."""
    power = 0
    if byte_at(data, at, end) == _POINT:
        start = at + 1
        at, digits = _read_digits(data, start, end, digits)
        if at == GIVE_UP:
            return GIVE_UP, to
        power = start - at
    if byte_at(data, at, end) | _LOWER == _LOWER_E:
        sign = byte_at(data, at + 1, end)
        at, exponent = _read_digits(data, at + 1 + ((sign == _MINUS) | (sign == _PLUS)), end, np.uint64(0))
        if at == GIVE_UP or exponent > np.uint64(_HUGE_EXPONENT):
            return GIVE_UP, to
        power += -np.int64(exponent).item() if sign == _MINUS else np.int64(exponent).item()
    is_sure, bits = _nearest_float(digits, power)
    bits |= np.uint64(is_negative) << np.uint64(63)
    return (at if is_sure else GIVE_UP), writing.write_float_bits(out, to, bits)


@inline
def _nearest_float(digits: np.uint64, power: int) -> tuple[bool, np.uint64]:
    """Whether the float nearest to `digits * 10^power` is known for sure, and its bits.

    If both factors are exact as floats, one operation rounds correctly. Otherwise the digits are multiplied
    by the power's leading bits. The high word of that is less than 2 under the true one, which settles the
    rounding unless it lies that close to halfway between two floats.
    """
    if not digits:
        return True, digits
    if digits <= _MOST_EXACT_DIGITS and abs(power) < len(POWERS_OF_TEN):
        scale = POWERS_OF_TEN[abs(power)]
        value = np.float64(digits) / scale if power < 0 else np.float64(digits) * scale
        return True, np.float64(value).view(np.uint64)
    if abs(power) > _MOST_POWER:
        return False, digits
    exponent = _SCALES[power + _MOST_POWER] + 64
    while digits < _MOST_NEGATIVE:
        digits <<= _ONE
        exponent -= 1
    product = _high_product(digits, _LEADING_BITS[power + _MOST_POWER])
    # The product has 63 or 64 bits, of which a float keeps 53.
    cut = np.uint64(10) + (product >> np.uint64(63))
    half = _ONE << (cut - _ONE)
    rest = product & (half + half - _ONE)
    mantissa = (product >> cut) + np.uint64(rest > half)
    # The mantissa's leading one is added to the exponent's field, as is a carry from rounding up.
    field = exponent + np.int64(cut) + _MANTISSA_BITS + _EXPONENT_BIAS - 1
    return bool(rest != half and rest + _ONE != half), np.uint64(field << _MANTISSA_BITS) + mantissa


@inline
def _high_product(a: np.uint64, b: np.uint64) -> np.uint64:
    """The upper 64 bits of the product, from those of its factors' halves."""
    shift = np.uint64(32)
    mask = np.uint64(0xFFFFFFFF)
    lower = (a >> shift) * (b & mask) + (((a & mask) * (b & mask)) >> shift)
    middle = (a & mask) * (b >> shift) + (lower & mask)
    return (a >> shift) * (b >> shift) + (lower >> shift) + (middle >> shift)
