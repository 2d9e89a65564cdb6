"""Brings Avro in Confluent's wire format to the msgpack that the same event would give as JSON."""

from collections.abc import Mapping
from typing import Any

from streamer.ingest.avro_kernel import warm_up_avro
from streamer.ingest.avro_schemas import reader_of
from streamer.ingest.avro_table import shortcut_of
from streamer.ingest.framing import FramedDecoder, SchemaReader, UnreadableSchemaError
from streamer.ingest.registry import TopicSchemas


class AvroTranscoder(FramedDecoder):
    def __init__(self, settings: Mapping[str, Any], topic: str | None = None) -> None:
        super().__init__(topic, self._fetch_reader, has_indexes=False)
        self._schemas = TopicSchemas(settings, topic)
        warm_up_avro()

    def _fetch_reader(self, schema_id: int) -> SchemaReader:
        schemas = [schema for _, schema in self._schemas.fetch(schema_id)]
        if (kind := schemas[-1].schema_type) not in (None, "AVRO"):
            raise UnreadableSchemaError(f"it is {kind}, not Avro")
        layout, read = reader_of([schema.schema_str or "" for schema in schemas])
        shortcut = shortcut_of(layout)
        return SchemaReader(read, lambda _: shortcut)
