"""What a scalar means as a category, an id or a number, however it was encoded.

Producers differ in how they write one value: 7, 7.0 or "7". So a category or an id is hashed by its text,
and a number is first *spelled* as text. A numeric field goes the other way, and parses text as a number.
See schemas/features.md.

The arguments `kind`, `at` and `size` are always what `wire.header` returned for the value.
"""

import math

import numpy as np

from streamer.compiled.intrinsics import HIGH_BITS, ONES, trailing_zeros
from streamer.compiled.kernels import U8, helper, inline
from streamer.events.binary import MOST_HEX_BYTES, UUID_BYTES, is_uuid_bytes, write_hex
from streamer.events.hashing import combine, hash_bytes, hash_medium, hash_short
from streamer.events.utf8 import is_utf8
from streamer.events.wire import (
    BOOL,
    EXTENSION,
    FLOAT,
    SIGNED,
    TEXT,
    UNSIGNED,
    big_endian,
    little_endian,
    read_float,
    read_signed,
)

#: The word of a value that is absent, null or empty.
MISSING = np.uint64(0)
#: `spell` writes the last digit first, so a text ends at this index of the scratch array and grows down.
#: It is also that array's size, in which `binary` writes its digits.
SPELLING_END = 2 * MOST_HEX_BYTES

_FALSE_TRUE = np.frombuffer(b"falsetrue", np.uint8)
#: The powers of ten that a float holds exactly.
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
#: Every decimal of up to 15 digits survives the way to a float and back.
MAX_PLACES = 15
#: `parse_number` keeps 18 digits, which is more than a float holds and fits a 64-bit integer.
_MAX_MANTISSA = 10**17
#: A larger exponent gives 0 or infinity anyway, and must not overflow.
_MAX_EXPONENT = 1_000_000
#: A point in each of a word's bytes.
_POINTS = np.uint64(0x2E2E2E2E2E2E2E2E)
#: Texts as little-endian words, and the bit that turns each of their capitals into a small letter.
_TRUE = np.uint64(int.from_bytes(b"true", "little"))
_FALSE = np.uint64(int.from_bytes(b"false", "little"))
_FOUR_SMALL = np.uint64(0x20202020)
_FIVE_SMALL = np.uint64(0x2020202020)
_TEN = np.uint64(10)
_ZERO, _POINT, _MINUS, _PLUS, _SPACE, _E = b"0.-+ e"


def shortest_float(value: float) -> float:
    """For a 32-bit float, the number that a JSON request would have, such as 0.1 for 0.10000000149."""
    return float(str(np.float32(value)))


@inline
def _spell_decimal(digits: np.uint64, places: int, negative: bool, scratch: U8) -> int:
    """Write `digits`, with a point before the last `places` of them. Returns where the text starts."""
    at = SPELLING_END
    for _ in range(places):
        at -= 1
        scratch[at] = np.uint64(_ZERO) + digits % _TEN
        digits //= _TEN
    if places:
        at -= 1
        scratch[at] = _POINT
    while True:
        at -= 1
        scratch[at] = np.uint64(_ZERO) + digits % _TEN
        digits //= _TEN
        if not digits:
            break
    if negative:
        at -= 1
        scratch[at] = _MINUS
    return at


@helper
def spell_float(number: float, scratch: U8) -> int:
    """Write the shortest decimal that reads back as `number`, or nothing if it needs over 15 digits."""
    size = abs(number)
    if size < 2.0**64 and size == np.floor(size):
        return _spell_decimal(np.uint64(size), 0, number < 0, scratch)
    for places in range(1, MAX_PLACES + 1):
        digits = np.floor(size * POWERS_OF_TEN[places] + 0.5)
        if digits < POWERS_OF_TEN[MAX_PLACES] and digits / POWERS_OF_TEN[places] == size:
            return _spell_decimal(np.uint64(digits), places, number < 0, scratch)
    return SPELLING_END


@helper
def spell(data: U8, kind: int, at: int, size: int, scratch: U8) -> int:
    """Write a number or boolean as text; returns where it starts. Other values give empty text."""
    if kind == UNSIGNED:
        return _spell_decimal(big_endian(data, at, size), 0, False, scratch)
    if kind == SIGNED:
        number = read_signed(data, at, size)
        return _spell_decimal(np.uint64(abs(number)), 0, bool(number < 0), scratch)
    if kind == FLOAT:
        return spell_float(read_float(data, at, size), scratch)
    if kind == BOOL:
        is_true = data[at - 1] & 1  # A boolean has no content. Its value is in its header.
        first = 5 if is_true else 0
        length = 4 if is_true else 5
        for i in range(length):
            scratch[SPELLING_END - length + i] = _FALSE_TRUE[first + i]
        return SPELLING_END - length
    return SPELLING_END


@inline
def _hash_digits(number: np.uint64) -> np.uint64:
    """The hash of the decimal text of a number below 10^7, without a loop or a branch.

    The number is split within one 64-bit word: into two lanes of four digits, then four lanes of two, then
    eight bytes of one digit each, in the order of the text. A multiplication and a shift divide all lanes
    at once: `* 10486 >> 20` by 100, and `* 103 >> 10` by 10.
    """
    high = number // np.uint64(10_000)
    fours = high | ((number - high * np.uint64(10_000)) << np.uint64(32))
    high = ((fours * np.uint64(10_486)) >> np.uint64(20)) & np.uint64(0x0000007F0000007F)
    twos = high | ((fours - high * np.uint64(100)) << np.uint64(16))
    high = ((twos * np.uint64(103)) >> np.uint64(10)) & np.uint64(0x000F000F000F000F)
    ones = high | ((twos - high * _TEN) << np.uint64(8))
    # The text's leading zeros are the word's low bytes. The extra bit keeps the last digit, for the number 0.
    zeros = trailing_zeros(ones | np.uint64(1 << 56)) // 8
    # 0x30 is the character "0".
    return hash_short((ones | np.uint64(0x3030303030303030)) >> np.uint64(8 * zeros), 8 - zeros)


@inline
def hash_value(data: U8, kind: int, at: int, size: int, scratch: U8) -> np.uint64:
    """The hash of a scalar's text, so that 7, 7.0 and "7" are one value. Lists and maps are MISSING."""
    # Short texts and small whole numbers are most of all values, and have faster ways to the same hash.
    if kind == TEXT and 0 < size < 16:
        return hash_medium(data, at, size)
    if kind == UNSIGNED and big_endian(data, at, size) < np.uint64(10**7):
        return _hash_digits(big_endian(data, at, size))
    return _hash_slowly(data, kind, at, size, scratch)


@helper
def _hash_slowly(data: U8, kind: int, at: int, size: int, scratch: U8) -> np.uint64:
    if kind in (TEXT, EXTENSION):
        return hash_bytes(data, at, size) if size else MISSING
    start = spell(data, kind, at, size, scratch)
    if start < SPELLING_END:
        return hash_bytes(scratch, start, SPELLING_END - start)
    # A float with no short spelling is hashed by its bits.
    if kind == FLOAT and not math.isnan(read_float(data, at, size)):
        return combine(MISSING, np.float64(read_float(data, at, size)).view(np.uint64))
    return MISSING


@inline
def hash_category(data: U8, kind: int, at: int, size: int, scratch: U8) -> np.uint64:
    """Like `hash_value`, but a text that spells a boolean or a decimal in another way is that value.

    So "17.0" is 17 and "True" is true, as a file has them. An id gets no such licence. Bytes that are no
    text count as their hexadecimal digits, which is also how a file has them.
    """
    if kind == TEXT and size:
        # One branch, which is seldom taken: ids end in 0 at random, but a short one has no point.
        start = little_endian(data, at, min(size, 8))
        unlike_points = start ^ _POINTS
        has_point = (unlike_points - ONES) & ~unlike_points & HIGH_BITS != 0
        may_be_padded = (data[np.uint64(at + size - 1)] == _ZERO) & (has_point | (size > 8))
        may_be_boolean = (start | _FOUR_SMALL == _TRUE) | (start | _FIVE_SMALL == _FALSE)
        ending = little_endian(data, at + max(size - 8, 0), min(size, 8))
        may_be_binary = ((start | ending) & HIGH_BITS != 0) | (size >= UUID_BYTES)
        if may_be_padded | may_be_boolean | may_be_binary:
            return _hash_respelled(data, at, size, scratch)
    return hash_value(data, kind, at, size, scratch)


@helper
def _hash_respelled(data: U8, at: int, size: int, scratch: U8) -> np.uint64:
    """With binary as digits, a boolean in small letters, and a decimal without the zeros that pad it."""
    is_uuid = is_uuid_bytes(data, at, size)
    if is_uuid or (size <= MOST_HEX_BYTES and not is_utf8(data, at, at + size)):
        return hash_bytes(scratch, 0, write_hex(data, at, size, is_uuid, scratch))
    start = little_endian(data, at, min(size, 8))
    if size == 4 and start | _FOUR_SMALL == _TRUE:
        return hash_short(_TRUE, size)
    if size == 5 and start | _FIVE_SMALL == _FALSE:
        return hash_short(_FALSE, size)
    end = at + size
    digits_at = at + 1 if data[at] == _MINUS else at
    point_at = end_of_digits(data, digits_at, end)
    # Leading zeros mark a code, such as "007.10", and no number.
    has_whole_part = point_at == digits_at + 1 or (point_at > digits_at and data[digits_at] != _ZERO)
    has_fraction = point_at + 1 < end and data[point_at] == _POINT
    if has_whole_part and has_fraction and end_of_digits(data, point_at + 1, end) == end:
        while data[end - 1] == _ZERO:
            end -= 1
        if end == point_at + 1:
            end = point_at
            if data[digits_at] == _ZERO:  # Zero has no sign.
                at = digits_at
    return hash_bytes(data, at, end - at)


@inline
def end_of_digits(data: U8, at: int, end: int) -> int:
    while is_digit(data, at, end):
        at += 1
    return at


@inline
def is_digit(data: U8, at: int, end: int) -> bool:
    return at < end and bool(_ZERO <= data[at] <= _ZERO + 9)


@inline
def _sign(data: U8, at: int, end: int) -> tuple[int, int]:
    """Read an optional sign. Returns 1 or -1, and where the digits start."""
    if at < end and data[at] in (_MINUS, _PLUS):
        return (-1 if data[at] == _MINUS else 1), at + 1
    return 1, at


@helper
def parse_number(data: U8, at: int, end: int) -> float:
    """Decimal text such as "-1.5e3" as a number, or NaN."""
    while at < end and data[at] == _SPACE:
        at += 1
    while at < end and data[end - 1] == _SPACE:
        end -= 1
    sign, at = _sign(data, at, end)
    # The number is `digits` times 10 to the `power`.
    digits = 0
    power = 0
    any_digit = False
    in_fraction = False
    while is_digit(data, at, end) or (at < end and data[at] == _POINT and not in_fraction):
        if data[at] == _POINT:
            in_fraction = True
        else:
            any_digit = True
            power -= in_fraction
            if digits < _MAX_MANTISSA:
                digits = digits * 10 + data[at] - _ZERO
            else:
                power += 1
        at += 1
    if at < end and data[at] | 0x20 == _E:  # "e" or "E".
        exponent_sign, at = _sign(data, at + 1, end)
        exponent = 0
        any_digit = any_digit and is_digit(data, at, end)
        while is_digit(data, at, end):
            exponent = min(exponent * 10 + data[at] - _ZERO, _MAX_EXPONENT)
            at += 1
        power += exponent_sign * exponent
    if at < end or not any_digit:
        return math.nan
    scale = POWERS_OF_TEN[abs(power)] if abs(power) < len(POWERS_OF_TEN) else math.pow(10.0, abs(power))
    return float(sign * (digits * scale if power > 0 and digits else digits / scale))


@inline
def read_number(data: U8, kind: int, at: int, size: int) -> float:
    """A number, numeric text or boolean as a float; anything else is NaN."""
    if kind == UNSIGNED:
        return np.float64(big_endian(data, at, size))
    if kind == SIGNED:
        return np.float64(read_signed(data, at, size))
    if kind == FLOAT:
        return read_float(data, at, size)
    if kind == TEXT:
        return parse_number(data, at, at + size)
    return np.float64(data[at - 1] & 1) if kind == BOOL else math.nan
