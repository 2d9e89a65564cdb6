"""XXH64, the hash behind every id and feature. See schemas/features.md."""

import numpy as np

from streamer.events.wire import little_endian
from streamer.intrinsics import load64
from streamer.kernels import U8, helper, inline, kernel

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
    return _rotate(state ^ _round(_ZERO, word), 27) * _P1 + _P4


@inline
def _avalanche(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    return state ^ (state >> np.uint64(32))


@inline
def combine(seed: np.uint64, word: np.uint64) -> np.uint64:
    """XXH64 of a word's eight little-endian bytes."""
    return _avalanche(_absorb(seed + _P5 + np.uint64(8), word))


@inline
def _pick(condition: bool, chosen: np.uint64, otherwise: np.uint64) -> np.uint64:
    return otherwise ^ ((chosen ^ otherwise) & (_ZERO - np.uint64(condition)))


@inline
def _finish(state: np.uint64, rest: np.uint64, size: int) -> np.uint64:
    """Take in the last 0 to 7 bytes. Lengths vary at random, so doing every step beats branching."""
    half = size >= 4
    state = _pick(half, _rotate(state ^ ((rest & np.uint64(0xFFFFFFFF)) * _P1), 23) * _P2 + _P3, state)
    rest >>= np.uint64(32 * half)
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
    state, whole = _P5 + np.uint64(size), size & 8
    state = _pick(whole != 0, _absorb(state, little_endian(data, at, whole)), state)
    return _finish(state, little_endian(data, at + whole, size & 7), size & 7)


@helper
def hash_bytes(data: U8, at: int, size: int) -> np.uint64:
    """XXH64 with seed 0."""
    end = at + size
    state = _P5
    if size >= 32:
        a, b, c, d = _P1 + _P2, _P2, _ZERO, _ZERO - _P1
        while at + 32 <= end:
            a, b = _round(a, load64(data, at)), _round(b, load64(data, at + 8))
            c, d = _round(c, load64(data, at + 16)), _round(d, load64(data, at + 24))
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
    data = np.frombuffer(text.encode(), np.uint8)
    return int(_hash_all(data))


@kernel
def _hash_all(data: U8) -> np.uint64:
    return hash_bytes(data, 0, len(data))
