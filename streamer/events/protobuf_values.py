"""A Protobuf message as the event that it stands for. The joiner and the scorers both use this one rule.

proto3 does not send a field that holds its zero, so a reader cannot tell 0 from absent. Such a field always
counts as present, with its zero. Only a field that tracks presence can be absent.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from streamer.events.values import shortest_float

#: None stands for a value that needs no conversion.
_Convert = Callable[[Any], Any] | None

WRAPPERS_FILE = "google/protobuf/wrappers.proto"
WELL_KNOWN: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda time: time.seconds * 1000 + time.nanos // 10**6,
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
}
#: Bounds the memory of a process that meets ever new schemas.
_CACHED_MESSAGE_TYPES = 4096


class _Conversions(NamedTuple):
    zeros: dict[str, Any]
    #: The name and conversion of each field that has been met, extensions included.
    fields: dict[FieldDescriptor, tuple[str, _Convert]]


def to_event(message: Message) -> dict[str, Any]:
    """Fields have their names from the .proto file."""
    zeros, fields = _conversions(message.DESCRIPTOR)
    event = zeros.copy()
    for field, value in message.ListFields():
        if field not in fields:
            fields[field] = field.name, _field_conversion(field)
        name, convert = fields[field]
        event[name] = convert(value) if convert else value
    return event


def has_zero(field: FieldDescriptor) -> bool:
    """Whether the field counts as present even if it was not sent."""
    return not field.has_presence and not field.is_repeated


def zeros_of(fields: Iterable[FieldDescriptor]) -> dict[str, Any]:
    zeros = {}
    for field in fields:
        convert = _value_conversion(field)
        zeros[field.name] = convert(field.default_value) if convert else field.default_value
    return zeros


@functools.lru_cache(_CACHED_MESSAGE_TYPES)
def _conversions(descriptor: Descriptor) -> _Conversions:
    return _Conversions(zeros_of(filter(has_zero, descriptor.fields)), {})


def _field_conversion(field: FieldDescriptor) -> _Convert:
    entry = field.message_type
    if entry and entry.GetOptions().map_entry:
        convert_value = _value_conversion(entry.fields_by_name["value"])
        if convert_value is None:
            return dict
        return lambda entries: {key: convert_value(value) for key, value in entries.items()}
    convert = _value_conversion(field)
    if not field.is_repeated:
        return convert
    return list if convert is None else lambda items: list(map(convert, items))


def _value_conversion(field: FieldDescriptor) -> _Convert:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.message_type is None:
        return shortest_float if field.type == FieldDescriptor.TYPE_FLOAT else None
    if field.message_type.file.name == WRAPPERS_FILE:
        return lambda wrapper: to_event(wrapper)["value"]
    return WELL_KNOWN.get(field.message_type.full_name, to_event)
