"""Gives bytes that are no text the text that a log would show for them.

An ad server may hold an id as bytes, while its table or its JSON has a UUID or hexadecimal digits.
"""

import uuid

import numpy as np

from streamer.compiled.intrinsics import HIGH_BITS, SPACES, load64
from streamer.compiled.kernels import U8, helper, inline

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
def write_hex(data: U8, at: int, size: int, is_uuid: bool, out: U8) -> int:
    """Write small letters and digits, with dashes for a UUID, at the start of `out`. Returns their number."""
    place = 0
    for i in range(at, at + size):
        if is_uuid and place in DASH_PLACES:
            out[place] = _DASH
            place += 1
        out[place] = _HEX_DIGITS[data[i] >> 4]
        out[place + 1] = _HEX_DIGITS[data[i] & 15]
        place += 2
    return place


def binary_as_text(value: bytes) -> str:
    """For callers in Python. Bytes that are UTF-8 are that text."""
    if len(value) == UUID_BYTES and not all(0x20 <= byte <= 0x7F for byte in value):
        return str(uuid.UUID(bytes=value))
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
