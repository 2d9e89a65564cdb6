"""The hash of one part of an id. See schemas/events.md.

It is the hash of the value's text, except that a UUID has one hash in all its usual forms: that of its text
in small letters. Databases, phones and binary formats each prefer another form, so an impression and its
click often differ in it. Any other id costs only a look at its length and a few of its bits.
"""

import numpy as np

from streamer.compiled.intrinsics import SPACES, load64
from streamer.compiled.kernels import U8, helper, inline
from streamer.events.binary import DASH_PLACES, UUID_CHARACTERS, is_uuid_bytes, write_hex
from streamer.events.hashing import hash_bytes
from streamer.events.values import hash_value
from streamer.events.wire import TEXT

_DASH, _ZERO, _NINE, _A, _F = b"-09af"
#: Set in digits, dashes and small letters, and clear in capitals.
_LOWER_CASE = 0x20


@inline
def hash_id(data: U8, kind: int, at: int, size: int, scratch: U8) -> np.uint64:
    """The arguments are those of `hash_value`. `scratch` must have room for a UUID's text."""
    if kind == TEXT and size == UUID_CHARACTERS and _may_have_capitals(data, at):
        return _hash_uuid_text(data, at, scratch)
    if kind == TEXT and is_uuid_bytes(data, at, size):
        return hash_bytes(scratch, 0, write_hex(data, at, size, True, scratch))
    return hash_value(data, kind, at, size, scratch)


@inline
def _may_have_capitals(data: U8, at: int) -> bool:
    common_bits = SPACES
    for offset in (0, 8, 16, 24, UUID_CHARACTERS - 8):
        common_bits &= load64(data, at + offset)
    return bool(common_bits != SPACES)


@helper
def _hash_uuid_text(data: U8, at: int, scratch: U8) -> np.uint64:
    """Text of this length that is no UUID is hashed as it is."""
    for place in range(UUID_CHARACTERS):
        character = data[at + place]
        small = character | _LOWER_CASE
        is_hex = (_ZERO <= character <= _NINE) | (_A <= small <= _F)
        if not (character == _DASH if place in DASH_PLACES else is_hex):
            return hash_bytes(data, at, UUID_CHARACTERS)
        scratch[place] = small
    return hash_bytes(scratch, 0, UUID_CHARACTERS)
