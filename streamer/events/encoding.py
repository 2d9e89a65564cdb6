"""Brings JSON and Python values to msgpack, so that all events take one path."""

import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import msgspec
import numpy as np

from streamer.errors import EventError
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, Problem
from streamer.events.times import to_iso


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise EventError(f"an event cannot hold a value of type {type(value).__name__}")


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode
_decode_json = msgspec.json.Decoder().decode

# A message that cannot be transcoded is replaced by msgpack with the same fault, which the scanner names.
MALFORMED_EVENT = b"\xc1"
TOO_DEEP_EVENT = b"\x81\xc0" * (MAX_DEPTH + 1) + b"\xc0"


def from_python(event: object) -> bytes:
    try:
        try:
            return _encode(event)
        except (OverflowError, UnicodeEncodeError):
            return _encode(_encodable(event))
    except RecursionError:
        raise EventError(Problem.TOO_DEEP.detail) from None


def _encodable(value: object) -> object:
    """Integers beyond 64 bits become their text, which is the same id and category."""
    if isinstance(value, Mapping):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_encodable(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def from_json(messages: Sequence[bytes]) -> list[bytes]:
    if max(map(len, messages), default=0) <= MAX_EVENT_BYTES:
        try:
            return list(map(_encode, map(_decode_json, messages)))
        except (ValueError, OverflowError, RecursionError):
            pass
    return list(map(_from_odd_json, messages))


def _from_odd_json(message: bytes) -> bytes:
    """Slower, but takes the NaN and Infinity that Python's and Java's writers emit."""
    if not 0 < len(message) <= MAX_EVENT_BYTES:
        return message
    try:
        return from_python(json.loads(message))
    except (RecursionError, EventError):
        return TOO_DEEP_EVENT
    except ValueError:
        return MALFORMED_EVENT


def to_python(event: bytes) -> Any:
    """Decode an event that the scanner has accepted."""
    return msgpack.unpackb(event, strict_map_key=False, unicode_errors="replace")


def value_at(event: object, name: str) -> Any:
    """The field with a dotted name in a decoded event, or None."""
    if not isinstance(event, dict):
        return None
    for key, value in reversed(event.items()):
        if str(key) == name:
            return value
        if name.startswith(f"{key}.") and (found := value_at(value, name[len(str(key)) + 1 :])) is not None:
            return found
    return None


def to_json(value: object) -> bytes:
    """Binary strings become Base64, and numbers that are not finite become null."""
    try:
        return msgspec.json.encode(_printable(value))
    except UnicodeEncodeError:  # JSON's escapes can spell half a character.
        return msgspec.json.encode(_encodable(_printable(value)))


def _printable(value: object) -> object:
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): _printable(item) for key, item in value.items()}
    if isinstance(value, msgpack.Timestamp):
        return to_iso(value.to_unix_nano() // 10**6) if 0 <= value.seconds < 2**37 else value.seconds
    return list(map(_printable, value)) if isinstance(value, list | tuple) else value
