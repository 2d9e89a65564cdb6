"""Chooses the decoder of a topic's format. Each brings messages to msgpack, which is all that kernels read.

A message that cannot be decoded gives an event that will be refused. A decoder raises only KafkaException,
and only while a schema registry is away.
"""

from collections.abc import Callable, Sequence

import numpy as np
from confluent_kafka import Message

from streamer.config import Config, Source
from streamer.events.batch import Batch
from streamer.events.json_events import json_to_events
from streamer.ingest.framing import HEADER_BYTES

Decode = Callable[[Batch], Batch]

_SCHEMA_ID_HEADER = "__value_schema_id"
#: By its first byte, the size of that header's id: a number or a GUID. Only Protobuf adds indexes after it.
_SCHEMA_ID_BYTES = {b"\0": HEADER_BYTES, b"\1": 17}


def decoder(config: Config, source: Source) -> Decode:
    # These two need their extras.
    if source.format == "avro":
        from streamer.ingest.avro import AvroTranscoder

        return AvroTranscoder(config.schema_registry, source.topic)
    if source.format == "protobuf":
        from streamer.ingest.protobuf import protobuf_decoder

        return protobuf_decoder(config, source)
    return decode_json if source.format == "json" else lambda values: values


def explain_ids_in_headers(messages: Sequence[Message], source: Source) -> str | None:
    """Why these cannot be read, if most of them have their schema's id in a Kafka header."""
    headers = [dict(message.headers() or ()).get(_SCHEMA_ID_HEADER) for message in messages]
    ids = [header for header in headers if isinstance(header, bytes)]
    if len(ids) <= len(messages) / 2:
        return None
    is_protobuf = len(ids[-1]) > _SCHEMA_ID_BYTES.get(ids[-1][:1], len(ids[-1]))
    if is_protobuf and source.descriptor:
        return None
    return (
        f"They are {'Protobuf' if is_protobuf else 'Avro'} with the schema's id in the header "
        f"{_SCHEMA_ID_HEADER}, which Streamer does not read. "
        "Have the producer put the id before the payload, as Confluent's serializers do by default"
        f"{', or give a descriptor set' if is_protobuf else ''}."
    )


def decode_json(messages: Batch) -> Batch:
    """JSON never starts with a zero byte, so one marks Confluent's header. Its schema is not needed."""
    starts = messages.bounds[:-1]
    is_framed = messages.sizes >= HEADER_BYTES
    is_framed[is_framed] = messages.data[starts[is_framed]] == 0
    if is_framed.any():
        # Each message is cut in two: its header, which may be empty, and its payload.
        cuts = np.repeat(messages.bounds, 2)[:-1]
        cuts[1::2] += HEADER_BYTES * is_framed
        messages = Batch(messages.data, cuts).take(np.arange(1, len(cuts), 2))
    return json_to_events(messages)
