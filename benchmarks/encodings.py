"""The synthetic traffic as Avro and as Protobuf."""

from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from streamer.compiled.kernels import I64
from streamer.events.batch import Batch

#: The full name of the one type in a descriptor set.
MESSAGE = "Event"
_AVRO_TYPES = {int: "long", float: "double", str: "string"}
_PROTOBUF_TYPES = {
    int: FieldDescriptorProto.TYPE_INT64,
    float: FieldDescriptorProto.TYPE_DOUBLE,
    str: FieldDescriptorProto.TYPE_STRING,
}


def avro_schema(events: Batch) -> dict[str, Any]:
    """The schema of flat msgpack events that all have the fields of the first, as impressions do."""
    fields = [{"name": name, "type": _AVRO_TYPES[kind]} for name, kind in _field_types(events).items()]
    return {"type": "record", "name": MESSAGE, "fields": fields}


def to_avro(events: Batch, schema: dict[str, Any], header: bytes) -> Batch:
    """In Confluent's wire format. `header` is what `Registry.header(schema, subject)` returns.

    It is written a column at a time, since fastavro would take minutes for a benchmark's millions of events.
    """
    rows = _decoded(events)
    columns = [Batch.of([header] * len(rows))]
    for field in schema["fields"]:
        values = list(map(itemgetter(field["name"]), rows))
        if field["type"] == "long":
            columns.append(_avro_longs(np.array(values, np.int64)))
        elif field["type"] == "double":
            columns.append(Batch.from_sizes(np.array(values, "<f8").tobytes(), np.full(len(rows), 8)))
        else:
            texts = Batch.of(list(map(str.encode, values)))
            columns += [_avro_longs(texts.sizes), texts]
    by_row = np.arange(len(columns) * len(rows)).reshape(len(columns), -1).T.ravel()
    cells = Batch.concatenate(columns).take(by_row)
    return Batch(cells.data, cells.bounds[:: len(columns)].copy())


def _avro_longs(numbers: I64) -> Batch:
    """Zigzag varints: 7 bits a byte, with the eighth set on all but the last."""
    zigzags = (numbers << 1 ^ numbers >> 63).view(np.uint64)
    shifts = np.arange(0, int(zigzags.max()).bit_length() + 1, 7, np.uint64)
    rests = zigzags[:, None] >> shifts
    is_used = (rests > 0) | (shifts == 0)
    written = rests.astype(np.uint8) | (rests >= 0x80).astype(np.uint8) << 7
    return Batch.from_sizes(written[is_used], is_used.sum(axis=1))


def descriptor_set(events: Batch) -> bytes:
    """Like `avro_schema`, as the content of a `descriptor` file with the type MESSAGE."""
    files = FileDescriptorSet()
    message = files.file.add(name="event.proto", syntax="proto3").message_type.add(name=MESSAGE)
    for number, (name, kind) in enumerate(_field_types(events).items(), 1):
        message.field.add(name=name, number=number, type=_PROTOBUF_TYPES[kind])
    return files.SerializeToString()


def message_class(descriptors: bytes) -> Any:
    pool = DescriptorPool()
    pool.Add(FileDescriptorSet.FromString(descriptors).file[0])
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(MESSAGE))


def to_protobuf(events: Batch, descriptors: bytes) -> Batch:
    """Plain messages, with no header."""
    message = message_class(descriptors)
    return Batch.of([message(**event).SerializeToString() for event in _decoded(events)])


def _field_types(events: Batch) -> dict[str, type]:
    return {name: type(value) for name, value in msgspec.msgpack.decode(events.event(0)).items()}


def _decoded(events: Batch) -> list[dict[str, Any]]:
    return list(map(msgspec.msgpack.decode, events))
