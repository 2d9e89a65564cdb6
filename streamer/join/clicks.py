"""The click topic as one join sees it: a clock for each partition, the clicks and their watermark."""

from typing import NamedTuple

import numpy as np

from streamer.config import Config
from streamer.events.labels import LabelWindow
from streamer.formats.positions import NEVER
from streamer.join.table import ClickTable
from streamer.join.watermarks import ALL_KNOWN, PartitionClock, PartitionState
from streamer.prepare.entries import Entries
from streamer.prepare.jumps import VOTERS
from streamer.prepare.preparer import ClickPreparer


class Watermark(NamedTuple):
    """Every click is known up to a moment that lies before both of these.

    For an impression, that moment is a delay after its time, and the same delay after its arrival.
    """

    event_ms: int
    arrival_ms: int

    def before(self, delay_ms: int) -> "Watermark":
        """The last impressions whose clicks are known for this long after them."""
        return Watermark(self.event_ms - delay_ms, self.arrival_ms - delay_ms)

    def until(self, event_ms: int) -> "Watermark":
        return Watermark(min(self.event_ms, event_ms), self.arrival_ms)


class ClickStore:
    def __init__(self, config: Config, drain: bool) -> None:
        self.clocks: dict[int, PartitionClock] = {}
        self.table = ClickTable(LabelWindow.of(config.join))
        #: No impression can need an older click.
        self.floor_ms = -NEVER
        self._oldest_added_ms = NEVER
        #: For the partitions whose earlier records were deleted: the first times that they still hold.
        self._first_retained_ms: dict[int, list[int]] = {}
        self._config = config
        self._join = config.join
        self._drain = drain

    def open(self, partition: int, next_offset: int, truncated: bool = False) -> None:
        preparer = ClickPreparer(self._config)
        self.clocks[partition] = PartitionClock(preparer, int(self._join.grace), next_offset, self._drain)
        if truncated:
            self._first_retained_ms[partition] = []

    def hold(self, partition: int, entries: Entries) -> Entries:
        """Put a partition's next clicks into the table. Returns those that are usable, and over the floor."""
        if newly_stopped_ms := self.clocks[partition].preparer.stopped.take_new():
            self.table.retime(newly_stopped_ms)
            self._oldest_added_ms = min(self._oldest_added_ms, *newly_stopped_ms)
        good = entries.rows(entries.problems == 0)
        if (retained_ms := self._first_retained_ms.get(partition)) is not None:
            retained_ms += good.trusted_ms[: VOTERS - len(retained_ms)].tolist()
        needed = good.rows(good.trusted_ms >= self.floor_ms)
        if needed.size:
            self.table.add(partition, needed)
            oldest_ms = int(min(needed.time_ms.min(), needed.trusted_ms.min()))
            self._oldest_added_ms = min(self._oldest_added_ms, oldest_ms)
        return needed

    def take_oldest_added_ms(self) -> int:
        """The oldest time among the clicks added since the last call, or NEVER."""
        oldest_ms = self._oldest_added_ms
        self._oldest_added_ms = NEVER
        return oldest_ms

    def evict(self) -> None:
        """Drop the clicks under the floor. That takes a pass over the table, so it waits for an eighth."""
        if 8 * self.table.count_before(self.floor_ms) > len(self.table):
            self.table.evict(self.floor_ms)

    @property
    def is_full(self) -> bool:
        return len(self.table) >= self._join.max_clicks

    @property
    def half_full(self) -> bool:
        """Up to here clicks are read ahead. The other half is for those that the next impression needs."""
        return 2 * len(self.table) >= self._join.max_clicks

    @property
    def complete(self) -> bool:
        """Whether a drain has read every click."""
        return all(clock.event_watermark_ms == ALL_KNOWN for clock in self.clocks.values())

    @property
    def can_wait(self) -> bool:
        """Whether more clicks may come, and there is room to read on until they do."""
        return not (self.complete or self.half_full)

    def behind(self, event_ms: int) -> dict[int, PartitionClock]:
        """The partitions whose own times do not show that they are past a time."""
        return {number: clock for number, clock in self.clocks.items() if clock.event_watermark_ms < event_ms}

    def watermark(self, wanted_ms: int, by_arrival: bool = False) -> Watermark:
        """A partition whose events have passed `wanted_ms` speaks in event time, and any other by arrival."""
        behind = self.behind(ALL_KNOWN if by_arrival else wanted_ms)
        ahead = [clock for number, clock in self.clocks.items() if number not in behind]
        event_ms = min((clock.event_watermark_ms for clock in ahead), default=ALL_KNOWN)
        if not behind:
            return Watermark(event_ms, ALL_KNOWN)
        arrival_ms = min(clock.arrival_watermark_ms for clock in behind.values())
        # Old clicks that are still arriving, in any partition, show that their time is not over.
        return Watermark(min(event_ms, self.oldest_arriving_ms(wanted_ms, arrival_ms) - 1), arrival_ms)

    def oldest_arriving_ms(self, wanted_ms: int, after_arrival_ms: int | None = None) -> int:
        """How far back the clicks reach that have arrived since a time: by default, within the last grace.

        Those far before `wanted_ms`, such as with the time 0, are no sign of a partition that is catching up.
        """
        if after_arrival_ms is None:
            after_arrival_ms = min(clock.arrival_watermark_ms for clock in self.clocks.values())
        from_ms = max(self.floor_ms, wanted_ms - self._join.window - self._join.late)
        held_ms = self.table.oldest_arriving_ms(after_arrival_ms, from_ms, int(self._join.grace))
        return min(held_ms, *(clock.oldest_held_ms for clock in self.clocks.values()))

    def restart_offsets(self) -> list[int]:
        """Reading from these gives a successor every click that is held now."""
        firsts = self.table.first_offsets
        return [firsts.get(number, clock.next_ready[0]) for number, clock in sorted(self.clocks.items())]

    @property
    def truncated(self) -> set[int]:
        """The partitions that have lost records, until `take_whole_from_ms` has dealt with that."""
        return set(self._first_retained_ms)

    def take_whole_from_ms(self) -> int | None:
        """The time from which no deleted click is missing: NEVER if none is left, None if not yet known."""
        for number, retained_ms in self._first_retained_ms.items():
            clock = self.clocks[number]
            is_read = clock.state is not PartitionState.READING and not clock.preparer.held.size
            if len(retained_ms) < VOTERS and not is_read:
                return None
        # The median of a partition's first clicks is safe from a few wrong times among them.
        medians_ms = [int(np.median(times_ms)) for times_ms in self._first_retained_ms.values() if times_ms]
        self._first_retained_ms = {}
        return max(medians_ms) + self._join.grace if medians_ms else NEVER
