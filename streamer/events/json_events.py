"""Brings a batch of JSON messages to msgpack in one pass, with no Python objects and without the GIL.

The kernel writes each value as it reads it. A text, list or map is given one byte for its header, and is
moved up at its end if that proves too few. The kernel takes only plain, valid JSON. It gives up a message
with anything else, such as a repeated key, NaN or a syntax error, and `from_json` then decides on that one.

Invariant: the result is byte for byte what `from_json` gives.
"""

import numpy as np

from streamer.compiled.kernels import I64, U8, U64, inline, kernel
from streamer.events import writing
from streamer.events.batch import Batch
from streamer.events.encoding import from_json
from streamer.events.json_rare import write_rare_number
from streamer.events.json_tokens import (
    GIVE_UP,
    QUOTE,
    byte_at,
    widen_header,
    word_at,
    write_number,
    write_string,
)
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_ITEMS
from streamer.events.wire import little_endian

#: msgpack is mostly the shorter, but a float of 3 characters takes 9 bytes. Nothing grows by more.
MOST_GROWTH = 3
#: The columns of the stack, for each list or map around the present one.
_HEADER_AT, _ITEMS, _CLOSER, _KEY_BITS = range(4)
STACK_WIDTH = 4
#: The most that a header of 16 bits counts.
_MOST_REQUEST_ITEMS = 0xFFFF
#: In place of a closing bracket: the walk is in no list or map.
_OUTSIDE = -1
_OPEN_LIST = ord("[")
_OPEN_MAP = ord("{")
_CLOSE_LIST = ord("]")
_CLOSE_MAP = ord("}")
_COLON = ord(":")
_COMMA = ord(",")
_SPACE = ord(" ")
#: A bit for each byte that is white space.
_WHITE_SPACE = sum(1 << byte for byte in b" \t\n\r")
#: As little-endian words.
_NULL = int.from_bytes(b"null", "little")
_TRUE = int.from_bytes(b"true", "little")
_FALSE = int.from_bytes(b"false", "little")
#: An odd number with well-mixed bits: 2^64 over the golden ratio.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def json_to_events(messages: Batch) -> Batch:
    """One msgpack event for each message. A bad message gives an event that will be refused, not an error."""
    events = scan(messages)
    given_up = np.flatnonzero(events.sizes == 0)
    if not len(given_up):
        return events
    others = Batch.of(from_json(list(messages.take(given_up))))
    order = np.arange(len(events))
    order[given_up] = len(events) + np.arange(len(others))
    return Batch.concatenate([events, others]).take(order)


def scan(messages: Batch) -> Batch:
    """The kernel's part alone. A message that it gives up is empty."""
    size = len(messages.used)
    largest = min(int(messages.sizes.max(initial=0)), MAX_EVENT_BYTES)
    bounds = np.zeros(len(messages) + 1, np.int64)
    stack = np.empty((MAX_DEPTH, STACK_WIDTH), np.int64)
    key_hashes = np.empty((MAX_DEPTH + 1, MAX_ITEMS), np.uint64)
    # Events may wait for a long time, so their buffer is made large only if they need that.
    for room in (size + MOST_GROWTH * largest, MOST_GROWTH * size):
        out = np.empty(room + writing.SPARE_BYTES + 1, np.uint8)
        if _scan(messages.data, messages.bounds, stack, key_hashes, out, bounds):
            break
    return Batch(out, bounds)


@kernel
def _scan(data: U8, bounds: I64, stack: I64, key_hashes: U64, out: U8, out_bounds: I64) -> bool:
    """Returns whether `out` had room."""
    for i in range(len(bounds) - 1):
        size = bounds[i + 1] - bounds[i]
        to = out_bounds[i]
        if size <= MAX_EVENT_BYTES:
            if to + MOST_GROWTH * size + writing.SPARE_BYTES >= len(out):
                return False
            to = max(to, write_document(data, bounds[i], bounds[i + 1], stack, key_hashes, out, to))
        out_bounds[i + 1] = to
    return True


@inline
def _next_token(data: U8, at: int, end: int) -> tuple[int, int]:
    """The place of the next byte that is not white space, and that byte."""
    while True:
        byte = byte_at(data, at, end)
        if byte > _SPACE or not (_WHITE_SPACE >> byte) & 1:
            return at, byte
        at += 1


@inline
def _hash_key(out: U8, at: int, end: int) -> np.uint64:
    """It is cheaper than `hash_bytes`, and weaker: two keys with one hash only cost their message time."""
    state = np.uint64(0)
    while at < end:
        state = ((state >> np.uint64(29)) ^ state ^ little_endian(out, at, min(end - at, 8))) * _MIXER
        at += 8
    return state


@inline
def _is_among(hashes: U64, depth: int, count: int, wanted: np.uint64) -> bool:
    found = False
    for i in range(count):
        found |= hashes[depth, i] == wanted
    return found


@inline
def _write_literal(data: U8, at: int, end: int, out: U8, to: int) -> tuple[int, int]:
    word = np.int64(word_at(data, at, end))
    if word & 0xFF_FFFF_FFFF == _FALSE:
        out[to] = writing.FALSE_BYTE
        return at + 5, to + 1
    word &= 0xFFFF_FFFF
    out[to] = writing.TRUE_BYTE if word == _TRUE else writing.NIL_BYTE
    return (at + 4 if (word == _TRUE) | (word == _NULL) else GIVE_UP), to + 1


@inline
def _close(out: U8, header_at: int, to: int, items: int, is_map: bool) -> int:
    if items > writing.SHORT_ITEMS:
        return widen_header(out, header_at, to, writing.MAP_16 if is_map else writing.LIST_16, items, 2)
    out[header_at] = (writing.SHORT_MAP if is_map else writing.SHORT_LIST) + items
    return to


@inline
def write_document(data: U8, at: int, end: int, stack: I64, key_hashes: U64 | None, out: U8, to: int) -> int:
    """Returns where it ends in `out`, or GIVE_UP. Each round reads one item, and what follows it.

    Without `key_hashes` it is a request from C, which has no `from_json` to fall back on. Then rare numbers
    and long lists are taken, and a repeated key is kept, as it would be in msgpack.
    """
    depth = 0
    header_at = 0
    items = 0
    closer = _OUTSIDE
    # Each of the present map's keys sets one bit, so most keys are seen to be new without a search.
    key_bits = 0
    while items < (_MOST_REQUEST_ITEMS if key_hashes is None else MAX_ITEMS):
        at, byte = _next_token(data, at, end)
        if closer == _CLOSE_MAP:
            if byte != QUOTE:
                return GIVE_UP
            key_at = to
            at, to = write_string(data, at + 1, end, out, to)
            if at == GIVE_UP:
                return GIVE_UP
            if key_hashes is not None:
                key_hash = _hash_key(out, key_at + 1, to)
                bit = 1 << np.int64(key_hash >> np.uint64(58)).item()
                if key_bits & bit and _is_among(key_hashes, depth, items, key_hash):
                    return GIVE_UP
                key_bits |= bit
                key_hashes[np.uint64(depth), np.uint64(items)] = key_hash
            at, byte = _next_token(data, at, end)
            if byte != _COLON:
                return GIVE_UP
            at, byte = _next_token(data, at + 1, end)
        items += 1

        value_at, value_to = at, to
        if byte == QUOTE:
            at, to = write_string(data, at + 1, end, out, to)
        elif byte < _COLON:  # Digits and the minus sign come before it in ASCII.
            at, to = write_number(data, at, end, out, to)
        elif (byte == _OPEN_MAP) | (byte == _OPEN_LIST):
            if depth == len(stack):
                return GIVE_UP
            stack[depth, _HEADER_AT] = header_at
            stack[depth, _ITEMS] = items
            stack[depth, _CLOSER] = closer
            stack[depth, _KEY_BITS] = key_bits
            depth += 1
            header_at = to
            to += 1
            items = 0
            closer = _CLOSE_MAP if byte == _OPEN_MAP else _CLOSE_LIST
            key_bits = 0
            at, byte = _next_token(data, at + 1, end)
            if byte != closer:
                continue
        else:
            at, to = _write_literal(data, at, end, out, to)
        if key_hashes is None and at == GIVE_UP:
            at, to = write_rare_number(data, value_at, end, out, value_to)
        if at == GIVE_UP:
            return GIVE_UP

        at, byte = _next_token(data, at, end)
        while byte == closer:
            to = _close(out, header_at, to, items, closer == _CLOSE_MAP)
            depth -= 1
            header_at = stack[depth, _HEADER_AT]
            items = stack[depth, _ITEMS]
            closer = stack[depth, _CLOSER]
            key_bits = stack[depth, _KEY_BITS]
            at, byte = _next_token(data, at + 1, end)
        if not depth:
            return to if at == end else GIVE_UP
        if byte != _COMMA:
            return GIVE_UP
        at += 1
    return GIVE_UP
