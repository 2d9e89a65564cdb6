"""Follows the lookups topic in a thread, and applies each update at its stamp."""

import time
from collections.abc import Callable
from pathlib import Path

from streamer.clock import now_ms
from streamer.formats.lookups import LEAD_MS, Update
from streamer.kafka.clients import Properties
from streamer.kafka.lookups import FETCH_CHUNKS, LogReplaced, UpdateReader, start_offset
from streamer.lookups.replica import Lookups, Replica
from streamer.serving.follower import TopicFollower
from streamer.whole_files import draft_of

#: An update that seems further ahead shows that this host's clock is behind, and is applied at once.
_LONGEST_WAIT_MS = LEAD_MS + 500
_WAIT_S = 0.2
#: The cache is large, and only for a start while Kafka is away.
_CACHE_S = 600.0


class LookupsFollower(TopicFollower):
    """It calls `notify` when it has new arrays."""

    def __init__(
        self, topic: str, properties: Properties, cache: Path | None, notify: Callable[[], None]
    ) -> None:
        super().__init__(topic, properties, cache, notify)
        self.delivered: Lookups | None = None
        self._served: Replica | None = None
        self._reading: tuple[Replica, UpdateReader] | None = None

    def _follow(self) -> None:
        """After a failure it reads on, since a new start takes long."""
        first_offset, end_offset = self._extent()
        if self._reading is None or not first_offset <= self._reading[1].next_offset <= end_offset:
            offset = start_offset(self._connected().scan, first_offset, end_offset)
            self._reading = Replica(offset), UpdateReader(offset)
        replica, reader = self._reading
        while not self._stopping.is_set:
            fetched = self._connected().read(reader.next_offset, FETCH_CHUNKS, _WAIT_S)
            self.loading = bool(fetched.records)
            try:
                updates = reader.take(fetched)
            except LogReplaced:
                self._reading = None
                return
            for update in updates:
                self._await_stamp(update, replica)
                replica.apply(update)
                if replica is self._served:
                    self._deliver(replica)
            if reader.next_offset >= end_offset:
                self.loading = False
                self.trouble = "no tables or history have been published to it yet"
                self._deliver(replica)
                self._answer()
            if time.monotonic() >= self._cache_due_s:
                self._write_cache()

    def _await_stamp(self, update: Update, replica: Replica) -> None:
        if 0 < update.stamp_ms - now_ms() <= _LONGEST_WAIT_MS:
            self._deliver(replica)
            self._stopping.wait(max(update.stamp_ms - time.time() * 1000, 0) / 1000)

    def _deliver(self, replica: Replica) -> None:
        if replica.is_whole and replica.lookups is not self.delivered:
            self._served = replica
            self.delivered = replica.lookups
            self._notify()

    def _write_cache(self) -> None:
        if self._cache is None or self.delivered is None:
            return
        self._cache_due_s = time.monotonic() + _CACHE_S
        try:
            with draft_of(self._cache) as draft:
                draft.write_bytes(self.delivered.encode())
        except OSError as error:
            self._complain(f"cannot write {self._cache}: {error.strerror}")
