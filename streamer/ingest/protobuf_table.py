"""Makes the tables that `protobuf_kernel` reads, from a message type and all that it can hold.

They give the events of `protobuf_values.to_event`, with the keys in the same order. A field that the kernel
does not cover gets a row that declines, so only messages that hold it are left to the library.
"""

from functools import partial

import numpy as np
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from streamer.compiled.kernels import I64, records
from streamer.events.encoding import from_python
from streamer.events.protobuf_values import WELL_KNOWN, WRAPPERS_FILE, has_zero, zeros_of
from streamer.ingest import protobuf_kernel as kinds
from streamer.ingest.protobuf_kernel import FieldRow, TypeRow, first_row, lookup_key
from streamer.ingest.transcoding import Literals, Shortcut

#: The kind and the wire type of each of Protobuf's types.
_KINDS = {
    FieldDescriptor.TYPE_INT32: (kinds.INT_32, kinds.VARINT),
    FieldDescriptor.TYPE_INT64: (kinds.INT_64, kinds.VARINT),
    FieldDescriptor.TYPE_UINT32: (kinds.UINT_32, kinds.VARINT),
    FieldDescriptor.TYPE_UINT64: (kinds.UINT_64, kinds.VARINT),
    FieldDescriptor.TYPE_SINT32: (kinds.ZIGZAG_32, kinds.VARINT),
    FieldDescriptor.TYPE_SINT64: (kinds.ZIGZAG_64, kinds.VARINT),
    FieldDescriptor.TYPE_BOOL: (kinds.BOOLEAN, kinds.VARINT),
    FieldDescriptor.TYPE_ENUM: (kinds.OPEN_ENUM, kinds.VARINT),
    FieldDescriptor.TYPE_FIXED32: (kinds.UINT_32, kinds.FIXED_32),
    FieldDescriptor.TYPE_SFIXED32: (kinds.INT_32, kinds.FIXED_32),
    FieldDescriptor.TYPE_FLOAT: (kinds.FLOAT, kinds.FIXED_32),
    FieldDescriptor.TYPE_FIXED64: (kinds.UINT_64, kinds.FIXED_64),
    FieldDescriptor.TYPE_SFIXED64: (kinds.INT_64, kinds.FIXED_64),
    FieldDescriptor.TYPE_DOUBLE: (kinds.DOUBLE, kinds.FIXED_64),
    FieldDescriptor.TYPE_STRING: (kinds.TEXT, kinds.DELIMITED),
    FieldDescriptor.TYPE_BYTES: (kinds.BINARY, kinds.DELIMITED),
    FieldDescriptor.TYPE_MESSAGE: (kinds.MESSAGE, kinds.DELIMITED),
    FieldDescriptor.TYPE_GROUP: (kinds.UNCOVERED, kinds.DELIMITED),
}
_TIMES = {"google.protobuf.Timestamp": kinds.TIMESTAMP, "google.protobuf.Duration": kinds.DURATION}
#: A descriptor set brings its own copy of the well-known types, so their fields are checked.
_TIME_FIELDS = [("seconds", FieldDescriptor.TYPE_INT64), ("nanos", FieldDescriptor.TYPE_INT32)]
#: Further oneofs of a message share these bits, which at worst declines a good message.
_ONEOF_BITS = 63
#: The hash table has at least this many rows for each entry, so that a search soon meets an empty one.
_ROWS_PER_ENTRY = 4


def shortcut_of(descriptor: Descriptor) -> Shortcut | None:
    """None if the kernel covers no message of this type."""
    if _form(descriptor) != kinds.RECORD:
        return None
    tables = _Tables(descriptor)
    types = records(TypeRow, tables.types)
    fields = records(FieldRow, tables.fields)
    arrays = kinds.ProtobufTables(types, fields, _hash_table(tables.rows), tables.literals.array())
    return partial(kinds.transcode_protobuf, arrays)


class _Tables:
    def __init__(self, root: Descriptor) -> None:
        self.types: list[TypeRow] = []
        self.fields: list[FieldRow] = []
        self.literals = Literals()
        #: The row of each field, by its `lookup_key`.
        self.rows: dict[int, int] = {}
        self._met: list[Descriptor | EnumDescriptor] = [root]
        self._type_rows = {root.full_name: 0}
        for descriptor in self._met:  # Adding a type may lengthen this list.
            if isinstance(descriptor, EnumDescriptor):
                self._add_enum(descriptor)
            else:
                self._add_message(descriptor)

    def _add_enum(self, enum: EnumDescriptor) -> None:
        first = len(self.fields)
        for value in enum.values:
            key_at, key_size = self.literals.add(from_python(value.name))
            self._add_field(value.number, FieldRow(key_at=key_at, key_size=key_size))
        self.types.append(TypeRow(kinds.RECORD, first, len(enum.values), 0))

    def _add_message(self, descriptor: Descriptor) -> None:
        form = _form(descriptor)
        assert form is not None
        fields = sorted(_all_fields(descriptor), key=lambda field: field.number)
        if form == kinds.ENTRY:
            zeros = zeros_of(field for field in fields if field.message_type is None)
        else:
            zeros = zeros_of(filter(has_zero, descriptor.fields))
        if form == kinds.RECORD:
            # Fields with a zero come first, as they were declared.
            places = {name: place for place, name in enumerate(zeros)}
            fields.sort(key=lambda field: places.get(field.name, len(places)))
        first = len(self.fields)
        for field in fields:
            key = from_python(field.name) if form == kinds.RECORD else b""
            zero = key + from_python(zeros[field.name]) if field.name in zeros else b""
            self._add_field(field.number, self._field(field, key, zero))
        self.types.append(TypeRow(form, first, len(fields), len(zeros)))

    def _add_field(self, number: int, field: FieldRow) -> None:
        # Of an enum's names for one number, the first counts.
        self.rows.setdefault(lookup_key(len(self.types), number), len(self.fields))
        self.fields.append(field)

    def _field(self, field: FieldDescriptor, key: bytes, zero: bytes) -> FieldRow:
        kind, wire = _KINDS[field.type]
        label = kinds.LIST if field.is_repeated else kinds.SINGLE
        type_row = 0
        if field.enum_type:
            kind = kinds.CLOSED_ENUM if field.enum_type.is_closed else kinds.OPEN_ENUM
            type_row = self._type_row(field.enum_type)
        elif field.message_type:
            form = _form(field.message_type)
            if form is None or (form == kinds.ENTRY and (field.is_extension or not field.is_repeated)):
                return FieldRow()
            label = kinds.MAP if form == kinds.ENTRY else label
            type_row = self._type_row(field.message_type)
        oneof = field.containing_oneof
        bit = 1 << oneof.index % _ONEOF_BITS if oneof and len(oneof.fields) > 1 else 0
        return FieldRow(kind, wire, label, type_row, bit, *self.literals.add(key), *self.literals.add(zero))

    def _type_row(self, descriptor: Descriptor | EnumDescriptor) -> int:
        if descriptor.full_name not in self._type_rows:
            self._type_rows[descriptor.full_name] = len(self._met)
            self._met.append(descriptor)
        return self._type_rows[descriptor.full_name]


def _form(descriptor: Descriptor) -> int | None:
    """How the kernel writes messages of this type. None if it cannot."""
    fields = _all_fields(descriptor)
    names = [field.name for field in fields]
    options = descriptor.GetOptions()
    if len(fields) > kinds.MAX_FIELDS or len(set(names)) < len(names) or options.message_set_wire_format:
        return None
    if options.map_entry:
        is_pair = [(field.name, field.number) for field in fields] == [("key", 1), ("value", 2)]
        return kinds.ENTRY if is_pair and not any(field.is_repeated for field in fields) else None
    if descriptor.file.name == WRAPPERS_FILE:
        return kinds.WRAPPER if names == ["value"] and has_zero(fields[0]) else None
    if descriptor.full_name in _TIMES:
        by_number = sorted(fields, key=lambda field: field.number)
        is_usual = [(field.name, field.type) for field in by_number] == _TIME_FIELDS
        return _TIMES[descriptor.full_name] if is_usual and all(map(has_zero, fields)) else None
    return None if descriptor.full_name in WELL_KNOWN else kinds.RECORD


def _all_fields(descriptor: Descriptor) -> list[FieldDescriptor]:
    return [*descriptor.fields, *descriptor.file.pool.FindAllExtensions(descriptor)]


def _hash_table(rows: dict[int, int]) -> I64:
    table = np.full((_ROWS_PER_ENTRY << len(rows).bit_length(), 2), kinds.UNKNOWN, np.int64)
    for key, field_row in rows.items():
        row = first_row(key, len(table) - 1)
        while table[row, 0] != kinds.UNKNOWN:
            row = (row + 1) % len(table)
        table[row] = key, field_row
    return table
