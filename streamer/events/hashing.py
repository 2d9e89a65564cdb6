"""XXH64, the hash behind every id and feature. See schemas/features.md.

It is written out here so that kernels can inline it, and the tests hold it to the xxhash library. The
constants and steps are those of XXH64's specification. Most values are a few bytes long, and their lengths
vary in a way that the processor cannot predict, so the short forms have no branches.
"""

import numpy as np

from streamer.compiled.intrinsics import load64
from streamer.compiled.kernels import U8, helper, inline, kernel
from streamer.events.wire import little_endian

_P1 = np.uint64(0x9E3779B185EBCA87)
_P2 = np.uint64(0xC2B2AE3D27D4EB4F)
_P3 = np.uint64(0x165667B19E3779F9)
_P4 = np.uint64(0x85EBCA77C2B2AE63)
_P5 = np.uint64(0x27D4EB2F165667C5)
_ZERO = np.uint64(0)


@inline
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))


@inline
def _round(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate(state + word * _P2, 31) * _P1


@inline
def _absorb(state: np.uint64, word: np.uint64) -> np.uint64:
    """Take in 8 bytes."""
    return _rotate(state ^ _round(_ZERO, word), 27) * _P1 + _P4


@inline
def _avalanche(state: np.uint64) -> np.uint64:
    """The last step, which makes every bit of the hash depend on every bit of the state."""
    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    return state ^ (state >> np.uint64(32))


@inline
def combine(seed: np.uint64, word: np.uint64) -> np.uint64:
    """XXH64 of a word's eight little-endian bytes, with this seed."""
    return _avalanche(_absorb(seed + _P5 + np.uint64(8), word))


@inline
def _pick(condition: bool, chosen: np.uint64, otherwise: np.uint64) -> np.uint64:
    """`chosen if condition else otherwise`, without a branch."""
    return otherwise ^ ((chosen ^ otherwise) & (_ZERO - np.uint64(condition)))


@inline
def _finish(state: np.uint64, rest: np.uint64, size: int) -> np.uint64:
    """Take in the last 0 to 7 bytes, given as a word. Every step is computed, and kept only if it applies."""
    has_four = size >= 4
    state = _pick(has_four, _rotate(state ^ ((rest & np.uint64(0xFFFFFFFF)) * _P1), 23) * _P2 + _P3, state)
    rest >>= np.uint64(32 * has_four)
    for i in range(3):
        byte = (rest >> np.uint64(8 * i)) & np.uint64(0xFF)
        state = _pick(i < (size & 3), _rotate(state ^ (byte * _P5), 11) * _P1, state)
    return _avalanche(state)


@inline
def hash_short(text: np.uint64, size: int) -> np.uint64:
    """`hash_bytes` of up to 7 bytes, given as a little-endian word."""
    return _finish(_P5 + np.uint64(size), text, size)


@inline
def hash_medium(data: U8, at: int, size: int) -> np.uint64:
    """`hash_bytes` of up to 15 bytes."""
    state = _P5 + np.uint64(size)
    first_eight = size & 8
    state = _pick(first_eight != 0, _absorb(state, little_endian(data, at, first_eight)), state)
    return _finish(state, little_endian(data, at + first_eight, size & 7), size & 7)


@helper
def hash_bytes(data: U8, at: int, size: int) -> np.uint64:
    """XXH64 with seed 0."""
    end = at + size
    state = _P5
    if size >= 32:
        # Four independent lanes take in 32 bytes at a time.
        a = _P1 + _P2
        b = _P2
        c = _ZERO
        d = _ZERO - _P1
        while at + 32 <= end:
            a = _round(a, load64(data, at))
            b = _round(b, load64(data, at + 8))
            c = _round(c, load64(data, at + 16))
            d = _round(d, load64(data, at + 24))
            at += 32
        state = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(_ZERO, lane)) * _P1 + _P4
    state += np.uint64(size)
    while at + 8 <= end:
        state = _absorb(state, load64(data, at))
        at += 8
    return _finish(state, little_endian(data, at, end - at), end - at)


def hash_text(text: str) -> int:
    """`hash_bytes` of a text's UTF-8, for callers in Python."""
    return hash_data(text.encode())


def hash_data(data: bytes) -> int:
    return int(_hash_all(np.frombuffer(data, np.uint8)))


@kernel
def _hash_all(data: U8) -> np.uint64:
    return hash_bytes(data, 0, len(data))
