"""SHA-256, by FIPS 180-4, which a split's draw needs. A kernel cannot call Python's `hashlib`."""

import numpy as np

from streamer.compiled.kernels import I64, U8, helper, inline
from streamer.events.wire import big_endian

BLOCK_BYTES = 64
#: `scratch` has a word for each round, and then the state.
_ROUNDS = 64
SCRATCH_WORDS = _ROUNDS + 8
_MASK = 0xFFFFFFFF
_PRIMES = np.array([n for n in range(2, 312) if all(n % divisor for divisor in range(2, n))])
#: The first 32 bits of the fractions of their roots.
_FIRST_STATE = (np.sqrt(_PRIMES[:8]) % 1 * 2**32).astype(np.int64)
_CONSTANTS = (np.cbrt(_PRIMES) % 1 * 2**32).astype(np.int64)


@inline
def _rotate(word: int, bits: int) -> int:
    return (word >> bits | word << (32 - bits)) & _MASK


@helper
def first_48_bits(message: U8, size: int, scratch: I64) -> int:
    """Of the digest of `message[:size]`. It is padded in place, so two more blocks must fit."""
    padded = (size + 8) // BLOCK_BYTES * BLOCK_BYTES + BLOCK_BYTES
    message[size:padded] = 0
    message[size] = 0x80
    for i in range(8):
        message[padded - 1 - i] = (8 * size >> 8 * i) & 0xFF
    w, state = scratch[:_ROUNDS], scratch[_ROUNDS:]
    for i in range(8):
        state[i] = _FIRST_STATE[i]
    for block in range(0, padded, BLOCK_BYTES):
        for t in range(16):
            w[t] = big_endian(message, block + 4 * t, 4)
        for t in range(16, _ROUNDS):
            small_0 = _rotate(w[t - 15], 7) ^ _rotate(w[t - 15], 18) ^ w[t - 15] >> 3
            small_1 = _rotate(w[t - 2], 17) ^ _rotate(w[t - 2], 19) ^ w[t - 2] >> 10
            w[t] = (w[t - 16] + small_0 + w[t - 7] + small_1) & _MASK
        a, b, c, d, e, f, g, h = state
        for t in range(_ROUNDS):
            choice = (e & f) ^ (~e & g)
            majority = (a & b) ^ (a & c) ^ (b & c)
            first = h + (_rotate(e, 6) ^ _rotate(e, 11) ^ _rotate(e, 25)) + choice + _CONSTANTS[t] + w[t]
            second = (_rotate(a, 2) ^ _rotate(a, 13) ^ _rotate(a, 22)) + majority
            a, b, c, d, e, f, g, h = (first + second) & _MASK, a, b, c, (d + first) & _MASK, e, f, g
        for i, word in enumerate((a, b, c, d, e, f, g, h)):
            state[i] = (state[i] + word) & _MASK
    return int(state[0] << 16 | state[1] >> 16)
