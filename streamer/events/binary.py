"""Hashes bytes that are no text by the text that a log would show for them.

An ad server may hold an id as bytes, while its table or its JSON has a UUID or hexadecimal digits.
"""

import numpy as np

from streamer.events.hashing import hash_bytes
from streamer.intrinsics import HIGH_BITS, SPACES, load64
from streamer.kernels import U8, helper, inline

UUID_BYTES = 16
UUID_CHARACTERS = 36
DASH_PLACES = (8, 13, 18, 23)
#: Enough for the longest usual digest, SHA-512.
MOST_HEX_BYTES = 64
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_DASH = ord("-")


@inline
def is_uuid_bytes(data: U8, at: int, size: int) -> bool:
    """16 bytes, of which any is below 0x20 or above 0x7F, as the ninth of a standard UUID always is.

    msgpack's own mark for binary is no guide: some producers write text with it, and others bytes without.
    """
    if size != UUID_BYTES:
        return False
    first = load64(data, at)
    second = load64(data, at + 8)
    # Subtracting a space from a smaller byte sets its high bit.
    return bool((first | second | (first - SPACES) | (second - SPACES)) & HIGH_BITS)


@helper
def hash_as_hex(data: U8, at: int, size: int, is_uuid: bool, scratch: U8) -> np.uint64:
    """The digits are small letters, with dashes for a UUID. `scratch` must have room for them."""
    place = 0
    for i in range(at, at + size):
        if is_uuid and place in DASH_PLACES:
            scratch[place] = _DASH
            place += 1
        scratch[place] = _HEX_DIGITS[data[i] >> 4]
        scratch[place + 1] = _HEX_DIGITS[data[i] & 15]
        place += 2
    return hash_bytes(scratch, 0, place)
