"""Numbers and texts for random messages, many of them at the edges of an encoding."""

import math
import struct

_TEXTS = ["", "a", "b", "site-17", "Ελλάδα", "東京😀", "\x00", "x" * 31, "x" * 32, "é" * 128]
_FLOATS = [0.0, -0.0, 0.1, 1.0, math.inf, -math.inf, math.nan, 16777216.0, 1.00390625]


def integer(rng, bits, signed=True):
    low = -(2 ** (bits - 1)) if signed else 0
    edge = rng.choice([1, -1 if signed else 1]) * 2 ** rng.randint(0, bits) + rng.randint(-1, 1)
    number = rng.choice([0, edge, edge, rng.randint(-40, 300), rng.getrandbits(rng.randint(1, bits))])
    return min(max(number, low), low + 2**bits - 1)


def real(rng):
    number = rng.choice([-1, 1]) * rng.lognormvariate(0, 5)
    return rng.choice([rng.choice(_FLOATS), number, round(number, 2)])


def text(rng):
    return rng.choice(_TEXTS)


def binary(rng):
    return rng.randbytes(rng.choice([0, 1, 3, 8, 256]))


def count(rng, depth):
    """How many items a list gets. Only outer ones are long enough for msgpack's second form."""
    return rng.choice([0, 1, 2, 3, 16 if depth == 0 else 1]) if depth < 4 else 0


def varint(number):
    written = bytearray()
    while number >= 0x80:
        written.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*written, number])


def zigzag(number):
    return varint(2 * number if number >= 0 else -2 * number - 1)


def float32(number):
    return struct.pack("<f", number)
