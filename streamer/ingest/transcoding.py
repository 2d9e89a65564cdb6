"""What the Avro and Protobuf kernels share: how they are run, how they decline, and their common values.

A format's library defines what each message means. Its kernel is a shortcut for the usual ones. It *declines*
a message that is damaged, unusual or very large, which leaves that event empty for the library to fill in.

A kernel reads one `message` at `at`, and writes one `event` at `to`. Both positions also report failure:

- A read that fails returns an `at` beyond the message's end, from which every later read fails too.
- A write that fails returns a `to` of DECLINED or more, and so does every later write.

Invariant: a kernel checks both positions before each step. One step writes any number of bytes through
`append`, which checks its room, and at most `_STEP_BYTES` in other ways.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, U64, helper, inline
from streamer.events.batch import Batch
from streamer.events.hashing import hash_bytes
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES
from streamer.events.utf8 import is_utf8
from streamer.events.values import POWERS_OF_TEN
from streamer.events.writing import write_binary_header, write_float, write_text_header

#: Takes a buffer, and where each message's body starts and ends in it. A declined message's event is empty.
Shortcut = Callable[[U8, I64, I64], Batch]

#: The first position that no event may reach.
DECLINED = MAX_EVENT_BYTES + 1
#: More than the longest value of a fixed size takes, which is a uuid, with the writers' spare bytes.
_STEP_BYTES = 64
#: The room that a kernel needs to begin another event.
EVENT_ROOM = DECLINED + _STEP_BYTES
#: The first guess at an event's size, in sizes of its message, which has no field names.
_GROWTH = 4
#: Each key of a map is compared with all before it, so a larger map is left to the library.
_MAX_MAP_ENTRIES = 256

#: A varint holds 7 bits a byte, so its tenth byte has only the 64th bit.
_LAST_VARINT_SHIFT = 63
#: Up to this power of ten, the product with a 32-bit float is exact: 24 bits and the 28 of 5^12.
_MAX_EXACT_PLACES = 12
#: An inexact product that is further than this from a whole number might have been rounded the wrong way.
_NEAR_TIE = 0.499999
_LOG10_OF_2 = math.log10(2)


class Literals:
    """The bytes that a schema gives to every event, such as its keys, in one array."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, literal: bytes) -> tuple[int, int]:
        """Returns its position and its size."""
        self._data += literal
        return len(self._data) - len(literal), len(literal)

    def array(self) -> U8:
        # Read-only like a message, so that `append` is compiled once for both.
        return np.frombuffer(bytes(self._data), np.uint8)


class Nesting(NamedTuple):
    """Scratch space, with a row for each depth of the message."""

    #: What the kernel must know to go on with the value that is open there.
    stack: I64
    #: For `check_key`: the hashes of the keys of the map that is open there.
    keys: U64


def run_kernel(transcode: Callable[..., int], schema: object, data: U8, starts: I64, ends: I64) -> Batch:
    """`transcode` begins at a given message, and returns the first for which it had no room."""
    nesting = Nesting(
        np.empty((MAX_DEPTH, 3), np.int64), np.empty((MAX_DEPTH + 1, _MAX_MAP_ENTRIES), np.uint64)
    )
    out = np.empty(_GROWTH * int((ends - starts).sum()) + EVENT_ROOM, np.uint8)
    bounds = np.zeros(len(starts) + 1, np.int64)
    done = 0
    while (done := transcode(data, starts, ends, done, schema, nesting, out, bounds)) < len(starts):
        out = np.concatenate([out, np.empty_like(out)])
    # A view would keep all the spare room alive.
    return Batch(out[: bounds[-1]].copy(), bounds)


@helper
def check_key(event: U8, key_at: int, to: int, keys: U64, entry: int) -> int:
    """Note the key `event[key_at:to]` of a map's entry, and decline if an earlier entry had it.

    The libraries keep only the last value of such a key, and features would be made of them all.
    """
    if entry >= _MAX_MAP_ENTRIES or to >= DECLINED:
        return DECLINED
    keys[entry] = hash_bytes(event, key_at, to - key_at)
    for earlier in range(entry):
        if keys[earlier] == keys[entry]:
            return DECLINED
    return to


@inline
def read_varint(message: U8, at: int) -> tuple[np.uint64, int]:
    """A number of up to 64 bits, written 7 to a byte with the lowest first, and where it ends."""
    word = np.uint64(0)
    shift = 0
    while at < len(message):
        byte = np.uint64(message[np.uint64(at)])
        if shift == _LAST_VARINT_SHIFT and byte > np.uint64(1):
            break
        word |= (byte & np.uint64(0x7F)) << np.uint64(shift)
        at += 1
        if byte < np.uint64(0x80):
            return word, at
        shift += 7
    return np.uint64(0), len(message) + 1


@inline
def from_zigzag(word: np.uint64) -> int:
    """0, 1, 2, 3 stand for 0, -1, 1, -2."""
    return np.int64(word >> np.uint64(1)).item() ^ -np.int64(word & np.uint64(1)).item()


@inline
def append(event: U8, to: int, source: U8, at: int, size: int) -> int:
    if to + size >= DECLINED:
        return DECLINED
    copy_bytes(event, to, source, at, size)
    return to + size


@inline
def append_binary(event: U8, to: int, message: U8, at: int, size: int) -> int:
    return append(event, write_binary_header(event, to, size), message, at, size)


@helper
def append_text(event: U8, to: int, message: U8, at: int, size: int) -> int:
    """Declines what is not UTF-8, which the libraries mend or refuse."""
    if not is_utf8(message, at, at + size):
        return DECLINED
    return append(event, write_text_header(event, to, size), message, at, size)


@helper
def append_float32(event: U8, to: int, bits: np.uint64) -> int:
    """The number with the fewest digits that gives these 32 bits, such as 0.1 for 0.10000000149.

    It is rounded to ever more places, until it gives the same bits. At most one number of 6 digits does,
    so starting with 5 or 6 also finds any shorter one. Declines if a power of ten would not be exact, which
    takes a size under about 1e-14 or over 1e22.
    """
    narrow = np.uint32(bits).view(np.float32)
    number = np.float64(narrow)
    if number == 0 or not math.isfinite(number):
        return write_float(event, to, math.nan if math.isnan(number) else number)
    exponent = (np.int64(bits).item() >> 23 & 0xFF) - 127
    magnitude = math.floor(exponent * _LOG10_OF_2)
    if magnitude >= len(POWERS_OF_TEN) - 1:
        return DECLINED
    for places in range(4 - magnitude, len(POWERS_OF_TEN)):
        power = POWERS_OF_TEN[abs(places)]
        scaled = number * power if places >= 0 else number / power
        digits = np.rint(scaled)
        rounded = digits / power if places >= 0 else digits * power
        if np.float32(rounded) == narrow:
            is_sure = 0 <= places <= _MAX_EXACT_PLACES or abs(scaled - digits) < _NEAR_TIE
            return write_float(event, to, rounded) if is_sure else DECLINED
    return DECLINED
