"""Brings the key of a table's record to the plain id that it stands for.

Debezium's key is a map with the row's id in it, in the topic's format. Kafka Connect writes a text as JSON,
in quotes, and Kafka Streams a number as 4 or 8 bytes. Any other key is the id as it is.
"""

from contextlib import suppress

import numpy as np

from streamer.events.batch import Batch
from streamer.events.encoding import to_python
from streamer.events.json_events import json_to_events
from streamer.ingest.decoders import Decode
from streamer.kafka.columns import RecordKeys

_JSON_STARTS = list(b'{"')
_NUMBER_SIZES = (4, 8)


def plain_keys(keys: RecordKeys, decode_framed: Decode | None) -> RecordKeys:
    """`decode_framed` reads a key that starts with the id of its schema."""
    data = keys.data
    has_bytes = np.flatnonzero(data.sizes)
    first_bytes = data.data[data.bounds[has_bytes]]
    as_json = has_bytes[np.isin(first_bytes, _JSON_STARTS)]
    binary = has_bytes[first_bytes == 0]
    sized = np.flatnonzero(np.isin(data.sizes, _NUMBER_SIZES))
    if not len(as_json) and not len(binary) and not len(sized):
        return keys
    plain = list(data)
    for index in sized.tolist():
        if not _is_text(plain[index]):
            plain[index] = b"%d" % int.from_bytes(plain[index], signed=True)
    for rows, decode in ((as_json, json_to_events), (binary, decode_framed)):
        if decode and len(rows):
            for index, decoded in zip(rows.tolist(), decode(data.take(rows)), strict=True):
                plain[index] = _id_in(decoded) or plain[index]
    return RecordKeys(Batch.of(plain), keys.is_null)


def _is_text(key: bytes) -> bool:
    return key.decode(errors="surrogateescape").isprintable()


def _id_in(decoded: bytes) -> bytes | None:
    with suppress(ValueError):
        value = to_python(decoded)
        if isinstance(value, dict) and value.keys() == {"schema", "payload"}:
            value = value["payload"]
        if isinstance(value, dict) and len(value) == 1:
            (value,) = value.values()
        if isinstance(value, str | int | bytes):
            return value if isinstance(value, bytes) else str(value).encode()
    return None
