"""What the final join and the provisional one share: clicks are held, and impressions wait in queues."""

from typing import Generic, TypeVar

from streamer.compiled.kernels import U8
from streamer.config import Config
from streamer.join.clicks import ClickStore
from streamer.join.feeds import EndOffsets
from streamer.join.floors import Floors
from streamer.join.waiting import ImpressionQueue
from streamer.prepare.entries import Entries
from streamer.prepare.records import Records

_Queue = TypeVar("_Queue", bound=ImpressionQueue)


class StreamJoin(Generic[_Queue]):
    """A `Feeder` fills it. A subclass says when impressions leave, and what a full click table means."""

    #: Impressions are read a window ahead, or this far over all partitions.
    lookahead_bytes = 24 << 20

    def __init__(
        self, config: Config, clicks: ClickStore, waiting: dict[int, _Queue], partitions: int
    ) -> None:
        self.clicks = clicks
        self.waiting = waiting
        #: How many the impression topic has.
        self.topic_partitions = partitions
        self._join = config.join
        self._floors = Floors(config.join, clicks, waiting.values())

    def partition_lookahead(self) -> int:
        """It is a share of the whole topic's, so that it does not depend on the number of joiners."""
        return self.lookahead_bytes // self.topic_partitions

    def wanted_click_partitions(self) -> set[int]:
        return set(self.clicks.clocks)

    def add_clicks(self, partition: int, records: Records) -> U8:
        """Returns each event's `Problem`."""
        problems = self.clicks.clocks[partition].add(records)
        self._take_ready_clicks(partition)
        return problems

    def note_ends(self, ends: EndOffsets) -> None:
        for number, clock in self.clicks.clocks.items():
            clock.note_end(ends.clicks[number], ends.asked_ms)
            self._take_ready_clicks(number)
        self.topic_partitions = len(ends.impressions)
        for number, queue in self.waiting.items():
            queue.note_end(ends.impressions[number], ends.asked_ms)

    def _take_ready_clicks(self, partition: int) -> None:
        entries = self.clicks.clocks[partition].take_ready(self.clicks.floor_ms)
        if entries.size:
            self._hold_clicks(partition, entries)

    def _hold_clicks(self, partition: int, entries: Entries) -> None:
        raise NotImplementedError
