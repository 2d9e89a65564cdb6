"""One of the user's topics as events. The joiner, `doctor`, `init` and `rejects` all read through this.

It gives one msgpack map for each record. `KeyReader` then applies `each`, `where` and `unless` to those.
"""

from collections.abc import Sequence

import numpy as np
from confluent_kafka import Message

from streamer.compiled.kernels import I64
from streamer.config import Config, Source
from streamer.config.sources import is_record_field
from streamer.events.batch import Batch
from streamer.ingest.decoders import decoder
from streamer.ingest.record_fields import RecordFields
from streamer.kafka.columns import Columns, Parts
from streamer.prepare.records import Records

#: The year 2000. An older record timestamp is missing, or was given in seconds.
_OLDEST_TIMESTAMP_MS = 946_684_800_000


class EventSource:
    """`more_paths` are parts of the record to provide, since they may turn out to be the id or time."""

    def __init__(self, config: Config, source: Source, more_paths: Sequence[str] = ()) -> None:
        self._decode = decoder(config, source)
        learned = config.learned_paths if source == config.impressions else ()
        self._record_fields = RecordFields([*source.paths, *learned, *more_paths])
        # A click may be no more than a key and a timestamp.
        self._needs_no_value = bool(more_paths) or all(map(is_record_field, (*source.id_paths, source.time)))

    @property
    def parts(self) -> Parts:
        """What `records` needs of a record, besides its value, offset and timestamp."""
        return self._record_fields.parts

    def events(self, messages: Sequence[Message]) -> Batch:
        return self._events(Columns.of(messages, self.parts))

    def records(self, columns: Columns, now_ms: int) -> Records:
        return Records(self._events(columns), columns.offsets, arrivals_ms(columns.timestamps_ms, now_ms))

    def _events(self, columns: Columns) -> Batch:
        return self._record_fields.add(self._decode(columns.values), columns, self._needs_no_value)


def arrivals_ms(timestamps_ms: I64, now_ms: int) -> I64:
    """When each record reached the broker: its timestamp, or the present if that cannot be true."""
    is_credible = (timestamps_ms >= _OLDEST_TIMESTAMP_MS) & (timestamps_ms <= now_ms)
    return np.where(is_credible, timestamps_ms, now_ms)
