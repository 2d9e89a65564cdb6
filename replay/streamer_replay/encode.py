"""Rows of a log as the events that a user's own systems would have written."""

import msgspec
import pyarrow as pa

from streamer.compiled.kernels import I64
from streamer.config import Config, Source
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.times import SECONDS_BELOW
from streamer.frames.events import pack_tree, place, tree_of
from streamer_replay.log import LogRows


def to_examples(rows: LogRows, config: Config) -> Examples:
    """The impressions that replay would send, as msgpack, with the rows' own labels."""
    return Examples(
        to_events(rows.fields, rows.ids, rows.time_ms, config.impressions), rows.time_ms, rows.labels
    )


def to_events(fields: pa.RecordBatch | None, ids: pa.Array, time_ms: I64, source: Source) -> Batch:
    """A msgpack map for each row, with id and time where `source` expects them. Dotted names are nested."""
    tree = tree_of(fields)
    if fields is None:
        # A made-up click must be of the kind that the joiner looks for.
        for path, (value, *_) in source.required.items():
            place(tree, path, pa.repeat(value, len(ids)))
    parts = id_parts(ids)
    for index, path in enumerate(source.id_paths):
        if index < len(parts):
            place(tree, path, parts[index])
        elif fields is None or path not in fields.schema.names:
            # The log's id has fewer parts than the configured one. Repeating a part keeps it unique.
            place(tree, path, parts[0])
    # The service takes a small number for seconds, so times before 1973 are written as seconds.
    place(tree, source.time, pa.array(time_ms / 1000 if (time_ms < SECONDS_BELOW).any() else time_ms))
    return pack_tree(tree, len(ids))


def to_json(events: Batch) -> Batch:
    """The same events as JSON texts."""
    # With the header of an array in front, msgspec decodes all the events in one call.
    listed = b"\xdd" + len(events).to_bytes(4) + events.used.tobytes()
    return Batch.of(msgspec.json.Encoder().encode_lines(msgspec.msgpack.decode(listed)).splitlines())


def id_parts(ids: pa.Array) -> list[pa.Array]:
    return list(ids.flatten()) if pa.types.is_struct(ids.type) else [ids]
