"""Chooses the decoder of a topic's format. Each brings messages to msgpack, which is all that kernels read.

A message that cannot be decoded gives an event that will be refused. A decoder raises only KafkaException,
and only while a schema registry is away.
"""

from collections.abc import Callable

import numpy as np

from streamer.config import Config, Source
from streamer.events.batch import Batch
from streamer.events.json_events import json_to_events
from streamer.ingest.framing import HEADER_BYTES

Decode = Callable[[Batch], Batch]


def decoder(config: Config, source: Source) -> Decode:
    # These two need their extras.
    if source.format == "avro":
        from streamer.ingest.avro import AvroTranscoder

        return AvroTranscoder(config.schema_registry, source.topic)
    if source.format == "protobuf":
        from streamer.ingest.protobuf import protobuf_decoder

        return protobuf_decoder(config, source)
    return decode_json if source.format == "json" else lambda values: values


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
