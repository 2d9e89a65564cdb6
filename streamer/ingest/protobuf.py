"""Brings Protobuf to msgpack, by a descriptor set or by the schemas of Confluent's registry."""

import base64
import functools
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from google.protobuf import message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message

from streamer.config import Config, Source
from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer.events.protobuf_values import to_event
from streamer.ingest.framing import (
    HEADER_BYTES,
    FramedDecoder,
    SchemaReader,
    UnreadableSchemaError,
    is_framed,
    transcode_batch,
    warm_up_framing,
)
from streamer.ingest.protobuf_kernel import warm_up_protobuf
from streamer.ingest.protobuf_table import shortcut_of
from streamer.ingest.transcoding import Shortcut

#: Files that a registry knows without a reference, by their folder, with the Python package that has them.
_BUILT_IN = {
    "google/protobuf/": "google.protobuf",
    "google/type/": "google.type",
    "confluent/": "confluent_kafka.schema_registry.confluent",
}
_MAX_LISTED_MESSAGES = 20
#: A message type fits a sample if it explains every byte of this share of the messages.
_MIN_FITTING_SHARE = 0.5
_FITTED_MESSAGES = 200
#: No index of a message type, nor its depth, needs more bytes.
_MAX_VARINT_BYTES = 3


def protobuf_decoder(config: Config, source: Source) -> Callable[[Batch], Batch]:
    if source.descriptor is None:
        return _registry_decoder(config, source)
    types = message_types(source.descriptor)
    if source.message not in types:
        listed = ", ".join(list(types)[:_MAX_LISTED_MESSAGES])
        raise ConfigError(f"set message to the type of the events in {source.topic!r}, one of: {listed}.")
    return _described_decoder(types[source.message])


def message_types(path: Path) -> dict[str, Descriptor]:
    """The message types of a descriptor set, by their full names."""
    advice = "Make it with: protoc --include_imports --descriptor_set_out=FILE your.proto"
    try:
        files = _build(FileDescriptorSet.FromString(path.read_bytes()).file)
    except OSError as error:
        raise ConfigError(f"cannot read the descriptor set {path}: {error.strerror}.") from None
    except (DecodeError, UnreadableSchemaError) as error:
        raise ConfigError(f"{path} is not a whole descriptor set ({error}). {advice}") from None
    own = [file for file in files if not file.name.startswith(tuple(_BUILT_IN))]
    types = {each.full_name: each for file in own for each in _nested(file.message_types_by_name.values())}
    if not types:
        raise ConfigError(f"{path} describes no message. {advice}")
    return types


def detect_message(path: Path, messages: Sequence[bytes]) -> str | None:
    """The type that explains the most messages, and among equals the one with the fewest fields to spare."""
    sample = [message for message in messages[-_FITTED_MESSAGES:] if message]
    ranks = {}
    for name, descriptor in message_types(path).items():
        parsed = list(_explained(message_factory.GetMessageClass(descriptor), sample))
        if len(parsed) > _MIN_FITTING_SHARE * len(sample):
            used = {field for message in parsed for field, _ in message.ListFields()}
            nested = sum(field.message_type is not None for field in used)
            ranks[name] = len(parsed), nested, len(used) - len(descriptor.fields)
    return max(ranks, key=ranks.__getitem__, default=None)


def _explained(kind: type[Message], messages: Sequence[bytes]) -> Iterator[Message]:
    """Those of the messages that parse with no unknown field."""
    for message in messages:
        with suppress(DecodeError, IndexError):
            parsed = kind.FromString(_unframed(message))
            size = parsed.ByteSize()
            parsed.DiscardUnknownFields()
            if parsed.ByteSize() == size:
                yield parsed


def _described_decoder(descriptor: Descriptor) -> Callable[[Batch], Batch]:
    """Every message is of this type, whatever a header may say."""
    parse = message_factory.GetMessageClass(descriptor).FromString
    shortcut = shortcut_of(descriptor)
    warm_up_framing()
    warm_up_protobuf()

    def read(message: bytes) -> object:
        return to_event(parse(_unframed(message)))

    def shortcut_for(prefix: bytes) -> Shortcut | None:
        return shortcut if not prefix or _whole_indexes(prefix[HEADER_BYTES:]) else None

    return lambda messages: transcode_batch(messages, shortcut_for, read, has_indexes=True)


def _registry_decoder(config: Config, source: Source) -> FramedDecoder:
    from streamer.ingest.registry import TopicSchemas  # A descriptor set needs no HTTP client.

    schemas = TopicSchemas(config.schema_registry, source.topic, "serialized")

    def fetch_reader(schema_id: int) -> SchemaReader:
        protos = []
        for name, schema in schemas.fetch(schema_id):
            if schema.schema_type != "PROTOBUF":
                raise UnreadableSchemaError(f"it is {schema.schema_type or 'AVRO'}, not Protobuf")
            try:
                protos.append(FileDescriptorProto.FromString(base64.b64decode(schema.schema_str or "")))
            except (ValueError, DecodeError):
                raise UnreadableSchemaError("the registry did not give it in serialized form") from None
            # Imports name a file as its reference does. The registry keeps no name of the file itself.
            protos[-1].name = name or f"{schema_id}.proto"
        return _reader(_unwrapped(_build(protos)[-1]))

    warm_up_protobuf()
    return FramedDecoder(source.topic, fetch_reader, has_indexes=True)


def _unwrapped(file: FileDescriptor) -> FileDescriptor:
    """A schema that is only an `import public` stands for that file, and indexes count the types there."""
    while not file.message_types_by_name and len(file.public_dependencies) == 1:
        file = file.public_dependencies[0]
    return file


def _reader(file: FileDescriptor) -> SchemaReader:
    """A file has many message types. Indexes that lead to none raise IndexError, and so are not cached."""

    def type_at(indexes: tuple[int, ...]) -> Descriptor:
        descriptor: Descriptor = list(file.message_types_by_name.values())[indexes[0]]
        for index in indexes[1:]:
            descriptor = descriptor.nested_types[index]
        return descriptor

    @functools.cache
    def class_at(indexes: tuple[int, ...]) -> type[Message]:
        return message_factory.GetMessageClass(type_at(indexes))

    @functools.cache
    def shortcut_at(indexes: tuple[int, ...]) -> Shortcut | None:
        return shortcut_of(type_at(indexes))

    def read(payload: bytes) -> object:
        indexes, body = _split_indexes(payload)
        return to_event(class_at(indexes).FromString(body))

    def shortcut_for(written_indexes: bytes) -> Shortcut | None:
        indexes = _whole_indexes(written_indexes)
        try:
            return shortcut_at(indexes) if indexes else None
        except IndexError:
            return None

    return SchemaReader(read, shortcut_for)


def _build(protos: Sequence[FileDescriptorProto]) -> list[FileDescriptor]:
    """The files, in a pool of their own, so that two versions of one schema do not clash.

    A missing import counts as empty. Many only define options, as go_features.proto does, which a registry
    knows and Python's packages lack. One that defines a field's type is still an error.
    """
    pool = DescriptorPool()
    by_name = {proto.name: proto for proto in protos}
    begun = set()
    missing = []

    def add(name: str) -> None:
        if name not in begun:
            begun.add(name)
            proto = by_name.get(name) or _built_in(name)
            if proto is None:
                missing.append(name)
                proto = FileDescriptorProto(name=name)
            for imported in proto.dependency:
                add(imported)
            pool.Add(proto)

    try:
        for name in by_name:
            add(name)
        return [pool.FindFileByName(name) for name in by_name]
    except (TypeError, KeyError, RecursionError) as error:
        lacks = "".join(f"it imports {name!r}, which is missing; " for name in missing)
        raise UnreadableSchemaError(f"{lacks}{error}") from None


def _built_in(name: str) -> FileDescriptorProto | None:
    for folder, package in _BUILT_IN.items():
        parts = name.removeprefix(folder).removesuffix(".proto").split("/")
        if name.startswith(folder) and all(map(str.isidentifier, parts)):
            with suppress(ImportError):
                module = importlib.import_module(".".join([package, *parts]) + "_pb2")
                return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    return None


def _nested(descriptors: Iterable[Descriptor]) -> Iterator[Descriptor]:
    for descriptor in descriptors:
        if not descriptor.GetOptions().map_entry:
            yield descriptor
            yield from _nested(descriptor.nested_types)


def _unframed(message: bytes) -> bytes:
    """No field has the number 0, so a zero byte marks Confluent's header."""
    return _split_indexes(message[HEADER_BYTES:])[1] if is_framed(message) else message


def _whole_indexes(written: bytes) -> tuple[int, ...] | None:
    """The path to a type, if these bytes are exactly that."""
    try:
        indexes, rest = _split_indexes(written)
    except (DecodeError, IndexError):
        return None
    return None if rest else indexes


def _split_indexes(payload: bytes) -> tuple[tuple[int, ...], bytes]:
    """After its header, Confluent writes the path to the message's type in the file: a count, and indexes."""
    count, at = _read_index(payload, 0)
    indexes = []
    for _ in range(count):
        index, at = _read_index(payload, at)
        indexes.append(index)
    return tuple(indexes) or (0,), payload[at:]


def _read_index(payload: bytes, start: int) -> tuple[int, int]:
    """A zigzag varint that is not negative, and where it ends."""
    number = 0
    for size in range(_MAX_VARINT_BYTES):
        byte = payload[start + size]
        number |= (byte & 0x7F) << (7 * size)
        if byte < 0x80 and number % 2 == 0:
            return number // 2, start + size + 1
    raise DecodeError("not the index of a message type")
