"""Impressions and clicks in order of time, for the writer of the history. It joins nothing itself.

In a backlog, partitions are read unevenly. So events are given out only up to a time that every partition
with unread records has reached.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, U64
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.events.interleave import interleave
from streamer.formats.lookups import Reading
from streamer.formats.positions import NEVER, Position
from streamer.join.clicks import ClickStore, Watermark
from streamer.join.stream_join import StreamJoin
from streamer.join.waiting import ImpressionQueue, Times
from streamer.join.watermarks import PartitionState
from streamer.prepare.entries import Entries
from streamer.prepare.repeats import IdBudget

#: The history knows a repeated id by itself, so few are remembered here.
_REMEMBERED_IDS = 1 << 16
#: A partition of the clicks is read on until so many wait.
_WAITING_CLICKS = 50_000


class Impressions(NamedTuple):
    examples: Examples
    ids: U64
    time_ms: I64


class EventsInOrder(StreamJoin[ImpressionQueue]):
    """Open each partition before its records come."""

    lookahead_bytes = 4 << 20

    def __init__(self, config: Config) -> None:
        super().__init__(config, ClickStore(config, drain=False), {}, partitions=1)
        self._config = config
        self._budget = IdBudget(_REMEMBERED_IDS)
        self._waiting_clicks: dict[int, Entries] = {}

    def open(self, partition: int, offset: int, place: int = 0) -> None:
        """A partition of the impressions."""
        position = Position(next_offset=offset, next_place=place, reread_offset=offset)
        self.waiting[partition] = ImpressionQueue(self._config, position, self._budget, drain=False)

    def wanted_click_partitions(self) -> set[int]:
        return {number for number in self.clicks.clocks if self._clicks_of(number).size < _WAITING_CLICKS}

    @property
    def head(self) -> Times:
        """Of the impressions that wait."""
        return Times.combined([queue.times() for queue in self.waiting.values()])

    @property
    def read_past_ms(self) -> int:
        """No unread event is earlier. It is NEVER once every partition has been read to its end."""
        newest_ms = [
            queue.times().newest_ms for queue in self.waiting.values() if _is_reading(queue.clock.state)
        ]
        newest_ms += [
            int(self._clicks_of(number).trusted_ms.max(initial=-NEVER))
            for number, clock in self.clicks.clocks.items()
            if _is_reading(clock.state)
        ]
        return min(newest_ms, default=NEVER)

    def take_impressions(self, until_ms: int) -> Impressions | None:
        limit = Watermark(until_ms, NEVER)
        taken = [queue.take(count) for queue in self.waiting.values() if (count := queue.count_within(limit))]
        entries = Entries.concatenate([part for part, _ in taken])
        rows = np.flatnonzero(entries.problems == 0)
        if not len(rows):
            return None
        examples = interleave([batch for _, events in taken for batch in events], rows)
        return Impressions(examples, entries.ids[rows], entries.trusted_ms[rows])

    def take_clicks(self, until_ms: int) -> Entries:
        taken = []
        for number, waiting in self._waiting_clicks.items():
            is_later = waiting.trusted_ms > until_ms
            count = int(is_later.argmax()) if is_later.any() else waiting.size
            taken.append(waiting.rows(slice(count)))
            self._waiting_clicks[number] = waiting.rows(slice(count, None))
        return Entries.concatenate(taken)

    def note_progress(self, readings: Mapping[str, Reading]) -> None:
        """Enter where a successor is to go on."""
        nexts = {number: queue.next_to_leave for number, queue in self.waiting.items()}
        readings["impressions"].offsets = {number: offset for number, (offset, _) in nexts.items()}
        readings["impressions"].places = {number: place for number, (_, place) in nexts.items() if place}
        readings["clicks"].offsets = {
            number: int(waiting.offsets[0])
            if (waiting := self._clicks_of(number)).size
            else clock.next_ready[0]
            for number, clock in self.clicks.clocks.items()
        }

    def _clicks_of(self, partition: int) -> Entries:
        return self._waiting_clicks.get(partition) or Entries.empty()

    def _hold_clicks(self, partition: int, entries: Entries) -> None:
        good = entries.rows(entries.problems == 0)
        self._waiting_clicks[partition] = Entries.concatenate([self._clicks_of(partition), good])


def _is_reading(state: PartitionState) -> bool:
    return state is PartitionState.READING
