"""Random Avro schemas of the types that the kernel covers, and messages that fit them."""

import json
import struct
from uuid import UUID

from streamer.ingest.avro_schemas import reader_of
from streamer.ingest.avro_table import shortcut_of
from tests.ingest import random_values as values
from tests.ingest.comparing import Case
from tests.ingest.random_values import zigzag

_SCALARS = [
    *("null", "boolean", "int", "long", "float", "double", "bytes", "string"),
    {"type": "long", "logicalType": "timestamp-micros"},
    {"type": "int", "logicalType": "date"},
    {"type": "string", "logicalType": "uuid"},
    *({"type": "bytes", "logicalType": "decimal", "scale": scale} for scale in (0, 2, 18)),
]


def case_of(schema, messages):
    layout, read = reader_of([json.dumps(schema)])
    return Case(shortcut_of(layout), read, messages)


def random_case(rng, count):
    named = {}
    schema = _record(rng, named, 0)
    return case_of(schema, [_value(rng, schema, named, 0) for _ in range(count)])


def _record(rng, named, depth):
    record = _define(named, type="record")
    size = rng.choice([3, 8, 17] if depth == 0 else [0, 1, 3])
    record["fields"] = [{"name": f"é{n}", "type": _type(rng, named, depth + 1)} for n in range(size)]
    return record


def _define(named, **schema):
    name = f"T{len(named)}"
    named[name] = {"name": name, **schema}
    return named[name]


def _type(rng, named, depth):
    match rng.randrange(16 if depth < 4 else 8):
        case 8:
            return _record(rng, named, depth)
        case 9:
            return {"type": "array", "items": _type(rng, named, depth + 1)}
        case 10:
            return {"type": "map", "values": _type(rng, named, depth + 1)}
        case 11 | 12:
            return ["null", *(_type(rng, named, depth + 1) for _ in range(rng.randint(1, 2)))]
        case 13:
            return _define(named, type="enum", symbols=[f"S{n}" for n in range(rng.choice([1, 3, 70]))])
        case 14:
            logical = rng.choice([{}, {"logicalType": "decimal", "scale": 3}])
            return _define(named, type="fixed", size=rng.choice([8, 16]), **logical)
        case 15:  # It may be a record around this one.
            return ["null", rng.choice(list(named))]
    return rng.choice(_SCALARS)


def _sized(content):
    return zigzag(len(content)) + content


def _value(rng, schema, named, depth):
    if isinstance(schema, list):
        branch = rng.randrange(len(schema)) if depth < 4 else 0
        return zigzag(branch) + _value(rng, schema[branch], named, depth)
    if isinstance(schema, str):
        schema = named.get(schema, {"type": schema})
    match schema.get("logicalType", schema["type"]):
        case "null":
            return b""
        case "boolean":
            return bytes([rng.randrange(2)])
        case "int":
            return zigzag(values.integer(rng, 32))
        case "long" | "timestamp-micros":
            return zigzag(values.integer(rng, 64))
        case "date":
            return zigzag(rng.randint(-719_162, 2_932_896))
        case "float":
            return values.float32(values.real(rng))
        case "double":
            return struct.pack("<d", values.real(rng))
        case "bytes":
            return _sized(values.binary(rng))
        case "string":
            return _sized(values.text(rng).encode())
        case "uuid":
            uuid = str(UUID(int=rng.getrandbits(128)))
            return _sized(rng.choice([uuid, uuid.upper(), "", "n/a"]).encode())
        case "decimal":
            digits = values.integer(rng, 54).to_bytes(schema.get("size", 7), signed=True)
            return digits if "size" in schema else _sized(digits)
        case "fixed":
            return rng.randbytes(schema["size"])
        case "enum":
            return zigzag(rng.randrange(len(schema["symbols"])))
        case "record":
            return b"".join(_value(rng, field["type"], named, depth + 1) for field in schema["fields"])
    count = values.count(rng, depth - 1)
    keys = [_sized(str(n).encode()) if "values" in schema else b"" for n in range(count)]
    item = schema.get("items") or schema["values"]
    block = b"".join(key + _value(rng, item, named, depth + 1) for key in keys)
    return (rng.choice([zigzag(count) + block, zigzag(-count) + _sized(block)]) if count else b"") + b"\0"
