"""A reader for topics of many small records, which it gives as columns."""

import time
from collections.abc import Mapping

import numpy as np
from confluent_kafka import Message

from streamer.kafka.clients import Properties
from streamer.kafka.columns import Columns, Parts, rows_by_partition
from streamer.kafka.direct import read_directly
from streamer.kafka.librdkafka import Handle
from streamer.kafka.reader import Reader
from streamer.logs import get_logger

log = get_logger(__name__)


class ColumnReader(Reader):
    """It reads librdkafka's messages directly if it can, and else Python's. Both give the same answers."""

    def __init__(
        self, properties: Properties, topic: str, group: str, tuning: Mapping[str, object], parts: Parts
    ) -> None:
        super().__init__(properties, topic, group, tuning)
        self._parts = parts
        self._on_error = properties.get("error_cb", self._tuning["error_cb"])
        #: None unless it reads directly.
        self.handle = self._find_handle()
        if self.handle is None and Parts.HEADERS not in parts:
            log.info("reading more slowly, since this Kafka client cannot be read directly", topic=topic)

    def read_columns(self, count: int, timeout_s: float) -> tuple[dict[int, Columns], dict[int, int]]:
        """As `read`, with the records by partition."""
        if self.handle is None:
            messages, ends = self.read(count, timeout_s)
            return self._by_partition(messages), ends
        try:
            columns, ends = read_directly(self.handle, count, timeout_s, self._parts)
        finally:
            for error in self.handle.take_errors():
                if self._on_error:
                    self._on_error(error)
        if columns or ends:
            self._heard_s = time.monotonic()
        return columns, ends

    def reconnect(self, offsets: Mapping[int, int]) -> None:
        try:
            super().reconnect(offsets)
        finally:
            # The client may have been replaced before the failure.
            self.handle = self._find_handle()

    def _find_handle(self) -> Handle | None:
        return None if Parts.HEADERS in self._parts else Handle.of(self._consumer)

    def _by_partition(self, messages: list[Message]) -> dict[int, Columns]:
        partitions = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        return {
            partition: Columns.of(list(map(messages.__getitem__, rows.tolist())), self._parts)
            for partition, rows in rows_by_partition(partitions).items()
        }
