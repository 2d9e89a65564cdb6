"""Turns what Avro stores into the value that a JSON event would hold.

No conversion refuses a value, since the event may not even use the field. Text that does not fit its type
stays as it is, and any other such value becomes null.
"""

import struct
import threading
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import Any
from uuid import UUID

from fastavro.read import LOGICAL_READERS

from streamer.events.limits import MAX_EVENT_BYTES

Convert = Callable[[Any], object]

# Far beyond any database's decimals, and together below the 4,300 digits that Python will print.
MAX_DECIMAL_SCALE = 1000
_MAX_DECIMAL_BYTES = 1000
_DAYS_PER_MONTH = 30
_EPOCH = date(1970, 1, 1)
_message = threading.local()


def converted(schema: dict[str, Any], convert: Convert) -> dict[str, Any]:
    """The schema, marked so that fastavro passes each of its values through `convert`."""
    return {**schema, "logicalType": "streamer", "convert": convert}


def _apply(value: object, schema: Any, *_: object) -> object:
    return schema["convert"](value)


for _stored in ("null", "int", "long", "float", "bytes", "string", "fixed", "record"):
    LOGICAL_READERS[f"{_stored}-streamer"] = _apply


def decimal(scale: int, stored: bytes) -> int | float | None:
    """A whole number keeps every digit, since it may be an id."""
    if len(stored) > _MAX_DECIMAL_BYTES:
        return None
    numerator: int = int.from_bytes(stored, signed=True) * 10 ** max(-scale, 0)
    denominator: int = 10 ** max(scale, 0)
    try:
        return numerator / denominator if numerator % denominator else numerator // denominator
    except OverflowError:
        return None


def symbol(symbols: list[object], index: int) -> object:
    return symbols[index] if 0 <= index < len(symbols) else None


def uuid_from_text(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        return text


def uuid_from_bytes(stored: bytes) -> str:
    return str(UUID(bytes=stored))


def day(days: int) -> date | None:
    try:
        return _EPOCH + timedelta(days)
    except OverflowError:
        return None


def time_from_micros(since_midnight_us: int) -> time | None:
    if not 0 <= since_midnight_us < 86_400 * 10**6:
        return None
    return (datetime.min + timedelta(microseconds=since_midnight_us)).time()


def time_from_millis(since_midnight_ms: int) -> time | None:
    return time_from_micros(since_midnight_ms * 1000)


def duration(stored: bytes) -> timedelta | None:
    months, days, milliseconds = struct.unpack("<III", stored)
    try:
        return timedelta(days=months * _DAYS_PER_MONTH + days, milliseconds=milliseconds)
    except OverflowError:
        return None


def begin_message() -> None:
    _message.empty_values = 0


def count_empty(value: object) -> object:
    """Some values take no bytes, so a short message could claim billions. That one is not an event."""
    _message.empty_values += 1
    if _message.empty_values > MAX_EVENT_BYTES:
        raise ValueError("too many values that take no bytes")
    return value


def no_bytes(_: None) -> object:
    return count_empty(b"")
