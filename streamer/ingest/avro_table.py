"""Makes the table that `avro_kernel` walks, from a layout that `avro_schemas` has made of a schema.

A type that the kernel does not cover gets a row that declines, so only messages that hold such a value are
left to the library.
"""

from functools import partial
from typing import Any, NamedTuple

import msgpack

from streamer.compiled.kernels import records
from streamer.events.values import shortest_float
from streamer.ingest import avro_kernel as kinds
from streamer.ingest import avro_values as values
from streamer.ingest.avro_kernel import MAX_SCALE, VARIABLE, AvroRow, AvroTable, transcode_avro
from streamer.ingest.transcoding import Literals, Shortcut


class _Draft(NamedTuple):
    """An `AvroRow` that still holds its literal."""

    kind: int
    first: int = 0
    size: int = 0
    scale: int = 0
    literal: bytes = b""


_UNCOVERED = _Draft(kinds.UNCOVERED)
#: By stored type and conversion.
_SCALARS: dict[tuple[str, values.Convert | None], _Draft] = {
    ("null", None): _Draft(kinds.NOTHING, literal=msgpack.packb(None)),
    ("null", values.count_empty): _Draft(kinds.NOTHING, literal=msgpack.packb(None)),
    ("boolean", None): _Draft(kinds.BOOLEAN, size=1),
    ("int", None): _Draft(kinds.INTEGER),
    ("int", values.day): _Draft(kinds.DATE),
    ("long", None): _Draft(kinds.INTEGER),
    ("float", shortest_float): _Draft(kinds.FLOAT, size=4),
    ("double", None): _Draft(kinds.DOUBLE, size=8),
    ("bytes", None): _Draft(kinds.BINARY, size=VARIABLE),
    ("string", None): _Draft(kinds.TEXT, size=VARIABLE),
    ("string", values.uuid_from_text): _Draft(kinds.UUID_TEXT, size=VARIABLE),
}


def shortcut_of(layout: Any) -> Shortcut | None:
    """None if the schema nests too deeply for Python, or has a name or size that a table cannot hold."""
    try:
        table = _Table(layout)
        literals = Literals()
        rows = [
            AvroRow(row.kind, row.first, row.size, row.scale, *literals.add(row.literal))
            for row in table.rows
        ]
        return partial(transcode_avro, AvroTable(records(AvroRow, rows), literals.array()))
    except (RecursionError, UnicodeEncodeError, OverflowError):
        return None


class _Table:
    def __init__(self, layout: Any) -> None:
        self.rows: list[_Draft] = []
        self._records: dict[str, _Draft] = {}
        # By the id() of their symbols, since a layout spells an enum out at each use.
        self._enums: dict[int, _Draft] = {}
        self._add([layout])

    def _add(self, schemas: list[Any], keys: list[bytes] | None = None) -> int:
        """Add consecutive rows for these types, and return the first."""
        first = len(self.rows)
        self.rows += [_UNCOVERED] * len(schemas)
        for index, schema in enumerate(schemas):
            row = self._type(schema)
            self.rows[first + index] = row._replace(literal=keys[index] + row.literal) if keys else row
        return first

    def _type(self, schema: Any) -> _Draft:
        if isinstance(schema, list):
            return _Draft(kinds.CHOICE, self._add(schema), len(schema))
        if isinstance(schema, str):
            return self._records.get(schema) or _SCALARS[schema, None]
        stored = schema["type"]
        convert = schema.get("convert")
        if stored == "record":
            return self._record(schema["name"], schema["fields"])
        if stored == "array":
            return _Draft(kinds.ARRAY, self._add([schema["items"]]), 1)
        if stored == "map":
            return _Draft(kinds.MAP, self._add([schema["values"]]), 1)
        if isinstance(convert, partial) and convert.func is values.symbol:
            return self._enum(*convert.args)
        if isinstance(convert, partial) and convert.func is values.decimal:
            return _decimal(schema.get("size", VARIABLE), *convert.args)
        if stored == "fixed" and convert is None:
            return _Draft(kinds.BINARY, size=schema["size"])
        return _SCALARS.get((stored, convert), _UNCOVERED)

    def _record(self, name: str, fields: list[dict[str, Any]]) -> _Draft:
        keys = [msgpack.packb(field["name"]) for field in fields]
        header = msgpack.Packer().pack_map_header(len(fields))
        record = _Draft(kinds.RECORD, len(self.rows), len(fields), literal=header)
        # Noted before its fields are added, since they may name it.
        self._records[name] = record if len(set(keys)) == len(keys) else _UNCOVERED
        self._add([field["type"] for field in fields], keys)
        return self._records[name]

    def _enum(self, symbols: list[object]) -> _Draft:
        if id(symbols) not in self._enums:
            self._enums[id(symbols)] = _Draft(kinds.CHOICE, len(self.rows), len(symbols))
            self.rows += map(_symbol, symbols)
        return self._enums[id(symbols)]


def _symbol(symbol: object) -> _Draft:
    return _Draft(kinds.NOTHING, literal=msgpack.packb(symbol)) if isinstance(symbol, str) else _UNCOVERED


def _decimal(size: int, scale: int) -> _Draft:
    return _Draft(kinds.DECIMAL, size=size, scale=scale) if 0 <= scale <= MAX_SCALE else _UNCOVERED
