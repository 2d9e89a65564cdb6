"""Brings JSON and Python values to msgpack, so that the kernels need to read only that, and back again.

Each conversion first tries msgspec, which is fast, and takes a slower way only for what that refuses.
"""

import json
import numbers
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from types import GenericAlias
from typing import Any, cast

import msgpack
import msgspec
import numpy as np

from streamer.errors import EventError
from streamer.events.batch import Batch
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, Problem
from streamer.events.times import to_iso

#: Known by name, since pandas need not be installed.
_PANDAS_MISSING = ("NAType", "NaTType")


def _plain(value: object) -> object:
    """A built-in equivalent of a value that msgspec does not know, such as a NumPy scalar."""
    if type(value).__name__ in _PANDAS_MISSING:
        return None
    if isinstance(value, np.generic | np.ndarray):
        # In a finer unit than Python's, NumPy gives a time or a duration as a bare count.
        is_time = value.dtype.kind in "Mm"
        return (value.astype(f"{value.dtype.kind}8[us]") if is_time else value).tolist()
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if hasattr(value, "DESCRIPTOR") and hasattr(value, "ListFields"):
        from streamer.events.protobuf_values import to_event  # Whoever has such a message has the library.

        return to_event(cast(Any, value))
    raise EventError(f"an event cannot hold a value of type {type(value).__name__}")


def _plain_type(depth: int) -> Any:
    """What JSON can hold, nested so deep at most. msgspec decodes it just as `to_python` does."""
    scalar = None | bool | int | float | str
    if not depth:
        return scalar
    inner = _plain_type(depth - 1)
    return scalar | GenericAlias(list, inner) | GenericAlias(dict, (str, inner))


_decode_plain = msgspec.msgpack.Decoder(_plain_type(5)).decode
_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode
_json = msgspec.json.Encoder()
_decode_json = msgspec.json.Decoder().decode

# A message that cannot be converted is replaced by one of these, which is msgpack with the same kind of
# fault. `paths.locate` then refuses it with the right reason, as it would any other event. The first is a
# byte that msgpack never uses, and the second is maps within maps.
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
    except EventError as error:
        if field := _field_at_fault(event):
            raise EventError(f"the field {field!r:.100}: {error}", field=field) from None
        raise


def from_python_many(events: Iterable[object]) -> list[bytes]:
    """`from_python` of each. An error's `index` says which it was."""
    events = events if isinstance(events, Sequence) else list(events)
    with suppress(OverflowError, UnicodeEncodeError, RecursionError, EventError):
        return list(map(_encode, events))
    packed = []
    for index, event in enumerate(events):
        try:
            packed.append(from_python(event))
        except EventError as error:
            error.index = index
            raise
    return packed


def _field_at_fault(event: object) -> str:
    """The dotted name of the first value that cannot be encoded."""
    for key, value in event.items() if isinstance(event, Mapping) else ():
        try:
            _encode(_encodable(value))
        except EventError:
            return f"{key}.{_field_at_fault(value)}".removesuffix(".")
    return ""


def _encodable(value: object) -> object:
    """Replace what msgpack cannot hold.

    An integer beyond 64 bits becomes its text, which is the same id and the same category. Half of a
    surrogate pair becomes "?".
    """
    if isinstance(value, Mapping):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_encodable(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def from_json(messages: Sequence[bytes]) -> list[bytes]:
    """One msgpack event for each message. A bad message gives an event that will be refused, not an error."""
    if max(map(len, messages), default=0) <= MAX_EVENT_BYTES:
        try:
            return list(map(_encode, map(_decode_json, messages)))
        except (ValueError, OverflowError, RecursionError):
            pass
    return list(map(_from_json_leniently, messages))


def _from_json_leniently(message: bytes) -> bytes:
    """Slower, but takes the NaN and Infinity that Python's and Java's writers emit."""
    if not 0 < len(message) <= MAX_EVENT_BYTES:
        return message  # It will be refused for its size, so it need not be parsed.
    try:
        return from_python(json.loads(message))
    except (RecursionError, EventError):
        return TOO_DEEP_EVENT
    except ValueError:
        return MALFORMED_EVENT


def to_python(event: bytes) -> Any:
    """Decode an event that `paths.locate` has accepted."""
    return msgpack.unpackb(event, strict_map_key=False, unicode_errors="replace")


def to_python_many(events: Batch) -> list[Any]:
    """`to_python` of each, by one call that reads them as a list."""
    listed = msgpack.Packer().pack_array_header(len(events)) + events.used.tobytes()
    try:
        return cast(list[Any], _decode_plain(listed))
    except ValueError:
        return cast(list[Any], to_python(listed))


def merged(event: object, context: object) -> Any:
    """A decoded event with the fields of its context that it lacks, at any depth."""
    if not isinstance(event, dict) or not isinstance(context, dict):
        return event
    return context | {key: merged(value, context.get(key)) for key, value in event.items()}


def value_at(event: object, name: str) -> Any:
    """The field with a dotted name in a decoded event, or None. As in `paths`, the last match counts."""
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
    with suppress(TypeError, UnicodeEncodeError):
        return _json.encode(value)
    # Text that came from JSON may hold half of a surrogate pair.
    return _json.encode(_encodable(printable(value)))


def to_json_lines(values: Sequence[object]) -> bytes:
    with suppress(TypeError, UnicodeEncodeError):
        return _json.encode_lines(values)
    return b"".join(to_json(value) + b"\n" for value in values)


def printable(value: object) -> object:
    """The value with text for its keys and times."""
    if isinstance(value, msgspec.Struct):
        return printable(msgspec.structs.asdict(value))
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key): printable(item) for key, item in value.items()}
    if isinstance(value, msgpack.Timestamp):
        # 2^37 seconds is in the year 6325, well within what `datetime` can show.
        return to_iso(value.to_unix_nano() // 10**6) if 0 <= value.seconds < 2**37 else value.seconds
    return list(map(printable, value)) if isinstance(value, list | tuple) else value
