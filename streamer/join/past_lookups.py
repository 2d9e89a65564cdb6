"""Gives impressions the rows and the history that scorers had at their times. Both joins use it.

Invariant: an impression is enriched only once the log is known to have no further update up to its time. An
update's stamp is later than all that it counts, so a value never depends on the impression or on a later
event.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64
from streamer.config import Config
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.features.rules import Rules
from streamer.formats.positions import NEVER
from streamer.kafka.lookups import FETCH_CHUNKS, LogReplaced, UpdateReader, start_offset
from streamer.kafka.ports import Log
from streamer.lookups.enriching import Enricher
from streamer.lookups.replica import TimedReplica

#: One call reads at most so often, and holds no more than this ahead of the impressions.
_READS = 8
_AHEAD_BYTES = 64 << 20
_WAIT_S = 0.02
#: The writer's clock may be ahead of this host's.
_SKEW_MS = 1000


class _Wait(NamedTuple):
    until_ms: int
    since_ms: int


class PastLookups:
    def __init__(self, config: Config, topic: Log) -> None:
        self._topic = topic
        self._enricher = Enricher(Rules.of(config))
        #: An impression that is further out of order gets the values of this long before the others.
        self._back_ms = int(config.join.grace)
        self._reader: UpdateReader | None = None
        self._replica = TimedReplica(0, self._back_ms)
        self._has_failed = False
        #: Of the last update that was read.
        self._stamp_ms = -NEVER
        self._read_until_ms = -NEVER
        self._wait: _Wait | None = None

    @property
    def next_offset(self) -> int:
        return self._reader.next_offset if self._reader else 0

    def read_for(self, oldest_ms: int, next_ms: int, newest_ms: int, now_ms: int) -> int:
        """Read on for impressions between two times. Returns the time up to which they can be enriched.

        They leave in the order of their records, so none can before the one of `next_ms`.
        """
        for _ in range(_READS):
            if self._stamp_ms > newest_ms or not self._read(oldest_ms, next_ms):
                break
        if self._stamp_ms > newest_ms:
            return self._stamp_ms - 1
        # Where stamps follow the events' times, none passes an impression that the writer took for a stray.
        if self._wait is None or self._wait.until_ms < oldest_ms:
            self._wait = _Wait(newest_ms, now_ms)
        is_counted = self._read_until_ms > self._wait.since_ms + _SKEW_MS
        return max(self._stamp_ms - 1, self._wait.until_ms if is_counted else -NEVER)

    def enrich(self, examples: Examples, time_ms: I64) -> Examples:
        """Each as of its time, which `read_for` must have reached."""
        updates = self._replica.stamps_ms.searchsorted(time_ms, "right")
        order = np.argsort(updates, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(updates[order])) + 1)
        if len(groups) == 1:
            return self._enricher.enrich(examples, self._replica.at(int(time_ms[0]))).examples
        events = Batch.concatenate(
            self._enricher.enrich(
                examples.take(rows), self._replica.at(int(time_ms[rows[0]]))
            ).examples.events
            for rows in groups
        )
        return replace(examples, events=events.take(np.argsort(order)))

    def _read(self, oldest_ms: int, next_ms: int) -> bool:
        """Returns whether there may be more to read at once."""
        reader = self._reader_for(oldest_ms)
        self._replica.at(oldest_ms)
        if self._stamp_ms > next_ms and self._replica.unapplied_bytes > _AHEAD_BYTES:
            return False
        self._has_failed = True
        fetched = self._topic.read(reader.next_offset, FETCH_CHUNKS, _WAIT_S)
        self._has_failed = False
        try:
            updates = reader.take(fetched)
        except LogReplaced:
            self._reader = None
            return True
        for update in updates:
            self._replica.add(update)
            self._stamp_ms = update.stamp_ms
            self._read_until_ms = update.writer.read_until_ms
        return bool(fetched.records)

    def _reader_for(self, oldest_ms: int) -> UpdateReader:
        if self._reader and not self._has_failed:
            return self._reader
        extent = self._topic.extent()
        if self._reader is None or not extent.first_offset <= self._reader.next_offset <= extent.end_offset:
            self._reader = None
            self._stamp_ms = self._read_until_ms = -NEVER
            end_offset = self._topic.committed_end_offset()
            offset = start_offset(
                self._topic.scan, extent.first_offset, end_offset, oldest_ms - self._back_ms
            )
            self._replica = TimedReplica(offset, self._back_ms)
            self._reader = UpdateReader(offset)
        return self._reader
