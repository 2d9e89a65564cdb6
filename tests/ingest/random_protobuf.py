"""Random Protobuf schemas of the types that the kernel covers, and messages that fit them."""

from google.protobuf import duration_pb2, message_factory, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from streamer.events.protobuf_values import to_event
from streamer.ingest.protobuf_table import shortcut_of
from tests.ingest import random_values as values
from tests.ingest.comparing import Case

_MESSAGES = 3
_IMPORTED = [module.DESCRIPTOR for module in (duration_pb2, timestamp_pb2, wrappers_pb2)]
_WELL_KNOWN = [f".{each.full_name}" for file in _IMPORTED for each in file.message_types_by_name.values()]
_SCALARS = sorted(set(Field.Type.values()) - {Field.TYPE_GROUP, Field.TYPE_MESSAGE, Field.TYPE_ENUM})
_KEYS = sorted(set(_SCALARS) - {Field.TYPE_FLOAT, Field.TYPE_DOUBLE, Field.TYPE_BYTES})
_NUMBERS = [*range(1, 30), 2047, 2048, 2**29 - 1]
#: Field 99, which no schema has, with each wire type.
_UNKNOWN = [b"\x98\x06\x07", b"\x99\x06" + bytes(8), b"\x9a\x06\x02\xff\xff", b"\x9d\x06" + bytes(4)]


def case_of(descriptor, messages):
    parse = message_factory.GetMessageClass(descriptor).FromString
    return Case(shortcut_of(descriptor), lambda message: to_event(parse(message)), messages)


def random_case(rng, count):
    pool = DescriptorPool()
    for file in _IMPORTED:
        pool.AddSerializedFile(file.serialized_pb)
    pool.Add(_file(rng))
    descriptor = pool.FindMessageTypeByName("M0")
    kind = message_factory.GetMessageClass(descriptor)
    return case_of(descriptor, [_serialized(rng, kind) for _ in range(count)])


def _file(rng):
    syntax = rng.choice(["proto2", "proto3"])
    file = FileDescriptorProto(name="random.proto", syntax=syntax, dependency=[f.name for f in _IMPORTED])
    enum = file.enum_type.add(name="E", options={"allow_alias": True})
    for index, number in enumerate([0, 1, 1, -1, 2**31 - 1]):
        enum.value.add(name=f"V{index}", number=number)
    for index in range(_MESSAGES):
        message = file.message_type.add(name=f"M{index}")
        numbers = rng.sample(_NUMBERS, rng.choice([6, 20] if index == 0 else [2, 5]))
        message.oneof_decl.add(name="either")
        for number in numbers[:2]:
            message.field.add(name=f"f{number}", number=number, oneof_index=0, **_type(rng))
        for number in numbers[2:]:
            _add_field(rng, message, number, syntax)
        if syntax == "proto2":
            message.extension_range.add(start=100, end=200)
            file.extension.add(name=f"x{index}", number=100, extendee=f".M{index}", **_type(rng))
    return file


def _type(rng):
    match rng.randrange(8):
        case 0:
            return {"type": Field.TYPE_ENUM, "type_name": ".E"}
        case 1:
            return {"type": Field.TYPE_MESSAGE, "type_name": f".M{rng.randrange(_MESSAGES)}"}
        case 2:
            return {"type": Field.TYPE_MESSAGE, "type_name": rng.choice(_WELL_KNOWN)}
    return {"type": rng.choice(_SCALARS)}


def _add_field(rng, message, number, syntax):
    field = message.field.add(name=f"f{number}", number=number, **_type(rng))
    match rng.randrange(6):
        case 0:
            field.label = Field.LABEL_REPEATED
            if field.type not in (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE):
                field.options.packed = rng.random() < 0.5
        case 1:
            entry = message.nested_type.add(name=f"F{number}Entry", options={"map_entry": True})
            entry.field.add(name="key", number=1, type=rng.choice(_KEYS))
            entry.field.add(name="value", number=2, **_type(rng))
            field.label = Field.LABEL_REPEATED
            field.type = Field.TYPE_MESSAGE
            field.type_name = f".{message.name}.{entry.name}"
        case 2 if syntax == "proto3":
            field.proto3_optional = True
            field.oneof_index = len(message.oneof_decl)
            message.oneof_decl.add(name=f"_f{number}")
        case 2:
            field.label = Field.LABEL_REQUIRED


def _serialized(rng, kind):
    """With its fields in any order, and unknown ones among them."""
    parts = rng.sample(_UNKNOWN, rng.choice([0, 0, 2]))
    for field in _some_fields(rng, kind.DESCRIPTOR):
        message = kind()
        _fill(rng, message, field, 0)
        parts.append(message.SerializePartialToString())
    rng.shuffle(parts)
    return b"".join(parts)


def _some_fields(rng, descriptor):
    fields = [*descriptor.fields, *descriptor.file.pool.FindAllExtensions(descriptor)]
    # One field of each oneof.
    chosen = {field.containing_oneof or field: field for field in fields if rng.random() < 0.7}
    return list(chosen.values())


def _fill(rng, message, field, depth):
    holder = message.Extensions[field] if field.is_extension else getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        key_field, value_field = field.message_type.fields
        for key in dict.fromkeys(_scalar(rng, key_field) for _ in range(values.count(rng, depth))):
            if value_field.message_type:
                _fill_all(rng, holder[key], depth + 1)
            else:
                holder[key] = _scalar(rng, value_field)
    elif field.is_repeated:
        for _ in range(values.count(rng, depth)):
            if field.message_type:
                _fill_all(rng, holder.add(), depth + 1)
            else:
                holder.append(_scalar(rng, field))
    elif field.message_type:
        _fill_all(rng, holder, depth + 1)
    elif field.is_extension:
        message.Extensions[field] = _scalar(rng, field)
    else:
        setattr(message, field.name, _scalar(rng, field))


def _fill_all(rng, message, depth):
    message.SetInParent()
    for field in _some_fields(rng, message.DESCRIPTOR) if depth < 3 else ():
        _fill(rng, message, field, depth)


def _scalar(rng, field):
    name = Field.Type.Name(field.type).removeprefix("TYPE_")
    match name:
        case "ENUM":
            return rng.choice([*field.enum_type.values_by_number, 0 if field.enum_type.is_closed else -7])
        case "BOOL":
            return rng.random() < 0.5
        case "FLOAT" | "DOUBLE":
            return values.real(rng)
        case "STRING":
            return values.text(rng)
        case "BYTES":
            return values.binary(rng)
    bits = 50 if field.name == "seconds" else int(name[-2:])
    return values.integer(rng, bits, signed=name.startswith(("INT", "S")))
