"""Confluent's wire format: a zero byte, a schema id of four bytes, and the payload.

confluent-kafka's own deserializers raise alike for a bad message and for a registry that is away. Only the
first may become a reject, so fetching a schema and reading with it are separate steps here.

A message's *prefix* is all that comes before its body: that header, and for Protobuf the indexes of the
message's type. The messages of a batch are grouped by prefix, and each group goes through the kernel for its
schema. The format's library then reads those that no kernel has, one by one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U8, kernel
from streamer.errors import EventError
from streamer.events.batch import Batch
from streamer.events.encoding import MALFORMED_EVENT, TOO_DEEP_EVENT, from_python
from streamer.events.limits import MAX_EVENT_BYTES
from streamer.events.wire import little_endian
from streamer.ingest.transcoding import Shortcut
from streamer.logs import get_logger

HEADER_BYTES = 5
# Messages in another format can look like any number of schema ids.
_MAX_LOGGED_SCHEMAS = 1000
_MAX_CAUSE_CHARACTERS = 400
#: Prefixes are compared as 64-bit words. That leaves room for the indexes of a type within a top-level one.
_MAX_PREFIX_BYTES = 8
#: In place of a prefix: the message is empty or too large, and needs no decoding. No prefix has this size.
_REFUSED = 0xFF

#: Gives a payload's event. It raises if the payload does not fit the schema.
ReadPayload = Callable[[bytes], object]
#: Gives the kernel for the messages with a prefix, or with the indexes in one, if there is such a kernel.
FindShortcut = Callable[[bytes], Shortcut | None]

log = get_logger(__name__)


class NoSchemaError(Exception):
    """The registry answered that it does not have a schema, or one that the schema refers to."""


class UnreadableSchemaError(Exception):
    """A schema is of another kind, or does not say how to read the bytes."""


class SchemaReader(NamedTuple):
    read: ReadPayload
    shortcut_for: FindShortcut


def is_framed(message: bytes) -> bool:
    return len(message) >= HEADER_BYTES and message[0] == 0


def transcode(message: bytes, read: ReadPayload) -> bytes:
    """The message as msgpack, or else an event that will be refused for the right reason."""
    if not 0 < len(message) <= MAX_EVENT_BYTES:
        return message
    try:
        return from_python(read(message))
    except (RecursionError, EventError):
        return TOO_DEEP_EVENT
    except Exception:  # Only the message is read here, so a retry would fail in the same way for ever.
        return MALFORMED_EVENT


def transcode_batch(
    messages: Batch, shortcut_for: FindShortcut, read: ReadPayload, has_indexes: bool
) -> Batch:
    """What `transcode` gives for each message. Every prefix is passed to `shortcut_for` before any `read`."""
    parts = []
    # Where each message's event is among the parts.
    places = np.empty(len(messages), np.int64)
    is_left = np.ones(len(messages), np.bool_)
    count = 0
    for prefix, group in _by_prefix(messages, has_indexes).items():
        if shortcut := shortcut_for(prefix):
            events = shortcut(messages.data, messages.bounds[group] + len(prefix), messages.bounds[group + 1])
            parts.append(events)
            places[group] = np.arange(count, count + len(group))
            is_left[group] = events.sizes == 0
            count += len(group)
    left = np.flatnonzero(is_left)
    if len(left):
        parts.append(Batch.of([transcode(message, read) for message in messages.take(left)]))
        places[left] = np.arange(count, count + len(left))
    events = Batch.concatenate(parts)
    return events if len(parts) <= 1 else events.take(places)


def warm_up_framing() -> None:
    """Compile or load the kernels of `transcode_batch`."""
    nothing = Batch.of([]).take(np.empty(0, np.int64))
    _by_prefix(nothing, has_indexes=False)


def _by_prefix(messages: Batch, has_indexes: bool) -> dict[bytes, I64]:
    """The numbers of the messages with each prefix, in order. A message without a header has an empty one."""
    words = np.empty(len(messages), np.int64)
    _read_prefixes(messages.data, messages.bounds, has_indexes, words)
    order = np.argsort(words, kind="stable")
    groups = {}
    for group in np.split(order, np.flatnonzero(np.diff(words[order])) + 1):
        if len(group) and words[group[0]] != _REFUSED:
            size = words[group[0]] & 0xFF
            groups[messages.event(group[0])[:size]] = group
    return groups


@kernel
def _read_prefixes(data: U8, bounds: I64, has_indexes: bool, words: I64) -> None:
    """Each prefix as a little-endian word, with its size in place of its first byte, which is always zero.

    Indexes are taken to have one byte each. If they are too many, the prefix is the header alone.
    """
    for i in range(len(words)):
        at = bounds[i]
        length = bounds[i + 1] - at
        size = HEADER_BYTES if length >= HEADER_BYTES and data[at] == 0 else 0
        if has_indexes and 0 < size < length:
            # The count comes first, as a zigzag varint.
            with_indexes = size + 1 + data[at + size] // 2
            if with_indexes <= min(length, _MAX_PREFIX_BYTES):
                size = with_indexes
        word = np.int64(little_endian(data, at, size)) | size
        words[i] = word if 0 < length <= MAX_EVENT_BYTES else _REFUSED


class FramedDecoder:
    """`reader_of` takes a schema id. It raises KafkaException while the registry is away."""

    def __init__(
        self, topic: str | None, reader_of: Callable[[int], SchemaReader], has_indexes: bool
    ) -> None:
        self._topic = topic
        self._reader_of = reader_of
        self._has_indexes = has_indexes
        self._readers: dict[bytes, SchemaReader] = {}
        self._unreadable: set[bytes] = set()
        self._logged: set[tuple[int, str]] = set()
        warm_up_framing()

    def __call__(self, messages: Batch) -> Batch:
        asked: set[bytes] = set()

        def shortcut_for(prefix: bytes) -> Shortcut | None:
            header = prefix[:HEADER_BYTES]
            is_known = header in self._readers or header in self._unreadable
            if header and not is_known and header not in asked:
                asked.add(header)
                self._add_reader(header)
            reader = self._readers.get(header)
            return reader.shortcut_for(prefix[HEADER_BYTES:]) if reader else None

        return transcode_batch(messages, shortcut_for, self._read, self._has_indexes)

    def _read(self, message: bytes) -> object:
        return self._readers[message[:HEADER_BYTES]].read(message[HEADER_BYTES:])

    def _add_reader(self, header: bytes) -> None:
        schema_id = int.from_bytes(header)
        try:
            self._readers[header] = self._reader_of(schema_id)
        except NoSchemaError as error:
            # The next batch asks again, since the schema may have been registered by then.
            self._log_once(schema_id, error)
        except UnreadableSchemaError as error:
            self._unreadable.add(header)
            self._log_once(schema_id, error)

    def _log_once(self, schema_id: int, error: Exception) -> None:
        cause = str(error)[:_MAX_CAUSE_CHARACTERS]
        if (schema_id, cause) not in self._logged and len(self._logged) < _MAX_LOGGED_SCHEMAS:
            self._logged.add((schema_id, cause))
            log.error(
                "rejecting the messages of a schema", topic=self._topic, schema_id=schema_id, cause=cause
            )
