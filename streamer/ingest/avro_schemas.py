"""Builds the reader of an Avro schema.

Registries hold schemas that fastavro refuses, mostly over things that do not change a message's bytes:
defaults, aliases, the spelling of names and symbols, logical types. So fastavro never sees the user's schema.
It gets a new one with only the layout of the bytes, generated type names, and the conversions of
`avro_values`. A schema is unreadable only if it leaves that layout open.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import fastavro
from fastavro import _read_py

from streamer.events.values import shortest_float
from streamer.ingest import avro_values as values
from streamer.ingest.framing import ReadPayload, UnreadableSchemaError

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_RECORDS = ("record", "error")
_NAMED = (*_RECORDS, "enum", "fixed")
# By stored type and logical type. Any other logical type is ignored, so a timestamp stays an epoch number.
_CONVERSIONS: dict[tuple[str, str], values.Convert] = {
    ("string", "uuid"): values.uuid_from_text,
    ("int", "date"): values.day,
    ("int", "time-millis"): values.time_from_millis,
    ("long", "time-micros"): values.time_from_micros,
    ("fixed(16)", "uuid"): values.uuid_from_bytes,
    ("fixed(12)", "duration"): values.duration,
}
# The compiled reader ends the process if it overflows the stack. Unless a schema is recursive, a value
# nests no deeper than the schema has types, and this many levels fit any thread's stack.
_MAX_COMPILED_TYPES = 2000


class AvroReader(NamedTuple):
    #: The schema that fastavro is given.
    layout: Any
    read: ReadPayload


def reader_of(texts: Sequence[str]) -> AvroReader:
    """The last text is the message's schema. The others define types that it may name."""
    try:
        documents = [json.loads(text) for text in texts]
        layout = _Layout(documents)
        # A record with one field is written as that field alone. Unlike a union, it can carry named types.
        field = {"name": "event", "type": layout.of(documents[-1], "")}
        parsed = fastavro.parse_schema({"type": "record", "name": "Message", "fields": [field]})
    except json.JSONDecodeError as error:
        raise UnreadableSchemaError(f"it is not JSON: {error}") from None
    except (RecursionError, ValueError, TypeError) as error:
        raise UnreadableSchemaError(f"it cannot be parsed: {error}") from None
    may_nest_deeply = layout.is_recursive or layout.types > _MAX_COMPILED_TYPES
    decode: Any = _read_py.schemaless_reader if may_nest_deeply else fastavro.schemaless_reader

    def read(payload: bytes) -> object:
        values.begin_message()
        stream = BytesIO(payload)
        event = decode(stream, parsed, handle_unicode_errors="replace")["event"]
        if stream.read(1):
            raise ValueError("bytes are left over")
        return event

    return AvroReader(field["type"], read)


class _Layout:
    """Rewrites a schema. A record is spelled out where it is first used, and named from then on."""

    def __init__(self, documents: list[Any]) -> None:
        self.is_recursive = False
        self.types = 0
        self._definitions = {_full_name(*found): found for found in _definitions(documents, "")}
        # Both hold records by their id(), since two may share a name.
        self._new_names: dict[int, str] = {}
        self._unfinished: set[int] = set()

    def of(self, schema: Any, namespace: str) -> Any:
        self.types += 1
        if isinstance(schema, list):
            # A union's index takes a byte, so its null needs no counting.
            return [branch if branch == "null" else self.of(branch, namespace) for branch in schema]
        if isinstance(schema, str):
            return (
                self._primitive({"type": schema}) if schema in _PRIMITIVES else self._named(schema, namespace)
            )
        kind = _part(schema, "type")
        if kind in _PRIMITIVES:
            return self._primitive(schema)
        if kind in _RECORDS:
            return self._record(schema, namespace)
        if kind == "array":
            return {"type": kind, "items": self.of(_part(schema, "items"), namespace)}
        if kind == "map":
            return {"type": kind, "values": self.of(_part(schema, "values"), namespace)}
        if kind == "enum":
            return values.converted({"type": "int"}, partial(values.symbol, _part(schema, "symbols", list)))
        return self._fixed(schema) if kind == "fixed" else self.of(kind, namespace)

    def _named(self, name: str, namespace: str) -> Any:
        found = self._definitions.get(_full_name({"name": name}, namespace)) or self._definitions.get(name)
        if found is None:
            raise UnreadableSchemaError(f"neither it nor its references define the type {name!r}")
        return self.of(*found)

    def _primitive(self, schema: dict[str, Any]) -> Any:
        kind = schema["type"]
        convert = _conversion(schema, kind)
        return values.converted({"type": kind}, convert) if convert else kind

    def _fixed(self, schema: dict[str, Any]) -> Any:
        size = _part(schema, "size")
        if not str(size).isdecimal():
            raise UnreadableSchemaError(f"a fixed type has the size {size!r}")
        if int(size) == 0:
            return values.converted({"type": "null"}, values.no_bytes)
        plain = {"type": "fixed", "name": f"Fixed{self.types}", "size": int(size)}
        convert = _conversion(schema, f"fixed({size})")
        return values.converted(plain, convert) if convert else plain

    def _record(self, schema: dict[str, Any], namespace: str) -> Any:
        key = id(schema)
        if key in self._new_names:
            self.is_recursive |= key in self._unfinished
            return self._new_names[key]
        self._new_names[key] = f"Record{self.types}"
        self._unfinished.add(key)
        inner = _namespace(schema, namespace)
        fields = [
            {"name": _part(field, "name", str), "type": self.of(_part(field, "type"), inner)}
            for field in _part({"fields": [], **schema}, "fields", list)
        ]
        self._unfinished.remove(key)
        plain = {"type": "record", "name": self._new_names[key], "fields": fields}
        return plain if fields else values.converted(plain, values.count_empty)


def _conversion(schema: dict[str, Any], stored: str) -> values.Convert | None:
    if stored == "null":
        return values.count_empty
    if stored == "float":
        return shortest_float
    logical = str(schema.get("logicalType"))
    if logical == "decimal" and schema["type"] in ("bytes", "fixed"):
        scale = schema.get("scale", 0)
        fits = isinstance(scale, int) and abs(scale) <= values.MAX_DECIMAL_SCALE
        return partial(values.decimal, scale) if fits else None
    return _CONVERSIONS.get((stored, logical))


def _part(schema: object, key: str, kind: type = object) -> Any:
    if not isinstance(schema, dict) or key not in schema or not isinstance(schema[key], kind):
        raise UnreadableSchemaError(f"there is no valid {key!r} in {json.dumps(schema)}")
    return schema[key]


def _definitions(schema: object, namespace: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each named type in a schema, with the namespace around it."""
    if isinstance(schema, list):
        for item in schema:
            yield from _definitions(item, namespace)
    elif isinstance(schema, dict):
        if schema.get("type") in _NAMED:
            yield schema, namespace
            namespace = _namespace(schema, namespace)
        for key in ("type", "fields", "items", "values"):
            yield from _definitions(schema.get(key), namespace)


def _full_name(schema: dict[str, Any], around: str) -> str:
    name = str(schema.get("name"))
    namespace = schema.get("namespace", around)
    return f"{namespace}.{name}" if namespace and "." not in name else name.removeprefix(".")


def _namespace(schema: dict[str, Any], around: str) -> str:
    return _full_name(schema, around).rpartition(".")[0]
