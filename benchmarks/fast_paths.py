"""What each hand-written fast path gains over the library that it stands in for. The traffic is synthetic.

    python -m benchmarks.fast_paths

Both bring the same messages to the same batches, in turns. A gain is the median ratio of their CPU times.
Exits 1 if a fast path gains nothing.
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks import encodings
from benchmarks.rig import Checks, Rig, open_rig, report, require
from benchmarks.traffic import Traffic, load
from streamer.config.sources import Impressions
from streamer.events.batch import Batch
from streamer.events.encoding import from_json, to_json, to_python_many
from streamer.events.json_events import json_to_events
from streamer.events.protobuf_values import to_event
from streamer.ingest.avro import AvroTranscoder
from streamer.ingest.avro_schemas import reader_of
from streamer.ingest.framing import HEADER_BYTES, ReadPayload, transcode
from streamer.ingest.protobuf import protobuf_decoder
from streamer.join.feeder import FETCH_RECORDS
from streamer.kafka.column_reader import ColumnReader
from streamer.kafka.columns import Parts
from streamer.service.join_topics import FEED_TUNING
from tests.cluster.registry import Registry

_DECODED_EVENTS = 50_000
_BATCH_EVENTS = 5000
_READ_RECORDS = 500_000
_START_MS = 1_700_000_000_000
_ROUNDS = 7

Decode = Callable[[Batch], Batch]
Work = Callable[[], Sequence[Batch]]


class ConsumingReader(ColumnReader):
    """It calls `consume()`, as a joiner does with a client whose version was not tested."""

    def _find_handle(self) -> None:
        return None


def compare(name: str, ours: Work, library: str, theirs: Work) -> tuple[str, bool]:
    events = Batch.concatenate(ours())
    require(list(events) == list(Batch.concatenate(theirs())), f"{name} differs from {library}")

    def cpu_us(work: Work) -> float:
        began_s = time.process_time()
        work()
        return 1e6 * (time.process_time() - began_s) / len(events)

    rounds = [(cpu_us(ours), cpu_us(theirs)) for _ in range(_ROUNDS)]
    ours_us, theirs_us = map(median, zip(*rounds, strict=True))
    gain = median(slow_us / fast_us for fast_us, slow_us in rounds)
    return (
        f"{name}: {ours_us:.2f} µs an event; {library}: {theirs_us:.2f}, or {gain:.1f} times that",
        gain > 1,
    )


def compare_decoders(
    name: str, ours: Decode, library: str, theirs: Decode, messages: Batch
) -> tuple[str, bool]:
    batches = [
        messages.slice(first, first + _BATCH_EVENTS) for first in range(0, len(messages), _BATCH_EVENTS)
    ]
    return compare(name, lambda: list(map(ours, batches)), library, lambda: list(map(theirs, batches)))


def one_by_one(read: ReadPayload, header_bytes: int = 0) -> Decode:
    """As a decoder does with the messages that its kernel declines."""
    return lambda messages: Batch.of([transcode(message[header_bytes:], read) for message in messages])


def decoders(rig: Rig) -> Checks:
    events = next(Traffic(_DECODED_EVENTS, _START_MS).stretches(_DECODED_EVENTS)).impressions(Impressions())
    messages = Batch.of(list(map(to_json, to_python_many(events))))
    yield compare_decoders(
        "JSON", json_to_events, "msgspec", lambda each: Batch.of(from_json(list(each))), messages
    )

    with Registry() as registry:
        schema = encodings.avro_schema(events)
        messages = encodings.to_avro(events, schema, registry.header(schema))
        library = one_by_one(reader_of([json.dumps(schema)]).read, HEADER_BYTES)
        yield compare_decoders("Avro", AvroTranscoder({"url": registry.url}), "fastavro", library, messages)

    descriptors = encodings.descriptor_set(events)
    path = rig.folder / "event.desc"
    path.write_bytes(descriptors)
    source = {"format": "protobuf", "descriptor": str(path), "message": encodings.MESSAGE}
    config = rig.configure("unread", impressions=source)
    parse = encodings.message_class(descriptors).FromString
    library = one_by_one(lambda message: to_event(parse(message)))
    messages = encodings.to_protobuf(events, descriptors)
    yield compare_decoders(
        "Protobuf", protobuf_decoder(config, config.impressions), "protobuf", library, messages
    )


def direct_reads(rig: Rig) -> Checks:
    """The times include the client's own threads, which fetch for both."""
    config = rig.configure("traffic")
    rig.create_topics(config, partitions=1)
    load(config, Traffic(_READ_RECORDS, _START_MS))

    def read_all(kind: type[ColumnReader]) -> list[Batch]:
        batches: list[Batch] = []
        with closing(kind(rig.cluster.properties, "traffic", config.name, FEED_TUNING, Parts.NONE)) as reader:
            require(bool(reader.handle) == (kind is ColumnReader), "this client cannot be read directly")
            reader.read_from({0: 0})
            while sum(map(len, batches)) < _READ_RECORDS:
                columns, _ = reader.read_columns(FETCH_RECORDS, 0.1)
                batches += [each.values for each in columns.values()]
        return batches

    yield compare(
        "direct reads", partial(read_all, ColumnReader), "consume()", partial(read_all, ConsumingReader)
    )


if __name__ == "__main__":
    with open_rig() as opened:
        sys.exit(not all([report(decoders(opened)), report(direct_reads(opened))]))
