"""The final join of one assignment of impression partitions. It puts out examples, and what to commit."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamer.config import Config
from streamer.formats.alarms import Alarm, merged
from streamer.formats.positions import NEVER, Position
from streamer.formats.rejects import Reject
from streamer.join.clicks import ClickStore, Watermark
from streamer.join.examples import ExampleMaker
from streamer.join.lateness import LateClicks
from streamer.join.missing import MissingClicks
from streamer.join.outages import Outages
from streamer.join.release import ReleasePolicy
from streamer.join.shown import ImpressionTopic, WhatWasShown
from streamer.join.start import Start
from streamer.join.stream_join import StreamJoin
from streamer.join.waiting import JoinerQueue, Times
from streamer.join.watermarks import PartitionState
from streamer.prepare.entries import Entries
from streamer.prepare.repeats import IdBudget

#: Late clicks are looked up, and old clicks evicted, no more often than this, unless either needs room.
_TIDY_MS = 2000
#: Commit metadata has room for so many alarms, each with so many partitions.
_STORED_ALARMS = 4
_STORED_PARTITIONS = 8


class Output(NamedTuple):
    """What one transaction commits."""

    blocks: list[bytes]
    rejects: list[Reject]
    positions: dict[int, Position]


class Joiner(StreamJoin[JoinerQueue]):
    """With `drain`, the topics are complete."""

    #: A step copies its events several times, and one transaction must carry it under a produce quota.
    step_bytes = 8 << 20

    def __init__(self, config: Config, start: Start, topic: ImpressionTopic, drain: bool = False) -> None:
        join = config.join
        self.positions = start.positions
        clicks = ClickStore(config, drain)
        for number, offset in start.click_offsets.items():
            clicks.open(number, offset, truncated=number in start.truncated_click_partitions)
        budget = IdBudget()
        shown = WhatWasShown(config, topic, clicks)
        waiting = {
            number: JoinerQueue(config, number, position, budget, shown, drain)
            for number, position in self.positions.items()
        }
        super().__init__(config, clicks, waiting, start.impression_partitions)
        floors = self._floors
        self._outages = Outages(join, clicks, waiting.values(), floors, MissingClicks(join, topic, shown))
        self.release = ReleasePolicy(join, clicks, waiting, floors, self._outages, self.partition_lookahead)
        # Partitions that come from different joiners bring different measurements. The largest is kept.
        lateness = max((each.lateness for each in self.positions.values()), key=lambda each: each.clicks)
        self.late_clicks = LateClicks(join, lateness)
        self.examples = ExampleMaker(config, start.impressions_topic_id, self.clicks.table, self.late_clicks)
        self._counted_clicks = dict(enumerate(self.positions.get(0, Position()).counted_click_offsets))
        stored = (alarm for position in self.positions.values() for alarm in position.alarms)
        self._past_alarms = [alarm for alarm in stored if alarm.until_ms is not None]
        self._newest_labelled_ms = -NEVER
        self._tidied_ms = -NEVER

    def wanted_click_partitions(self) -> set[int]:
        """All, up to half the table's room. Beyond that, those that the next impression needs."""
        if not self.clicks.half_full:
            return set(self.clicks.clocks)
        head = self._head()
        if head.is_empty or head.next_ms > self._read_past_ms():
            return self.clicks.truncated  # Which impression is the next is not known yet.
        return self.clicks.truncated | set(self.clicks.behind(head.next_ms + self._join.window))

    def step(self, now_ms: int) -> bool:
        """Let some of the impressions go that may leave. Returns whether any did."""
        if not any(waiting.released for waiting in self.waiting.values()):
            self.release.decide(now_ms)
        counts = {number: count for number, count in self._step_counts().items() if count}
        if not counts:
            return False
        leaving = {number: self.waiting[number].take_released(count) for number, count in counts.items()}
        labelled_ms = self.examples.add(self.waiting, leaving)
        self._newest_labelled_ms = int(labelled_ms.max(initial=self._newest_labelled_ms))
        self._floors.follow(labelled_ms)
        return True

    @property
    def has_output(self) -> bool:
        """Whether there is anything to write, or an offset or an alarm has changed since the last `flush`."""
        if self.examples.blocks or self.examples.rejects:
            return True
        causes = [(alarm.cause, alarm.until_ms) for alarm in self._stored_alarms()]
        return any(
            (waiting.position.next_offset, waiting.position.next_place) != waiting.next_to_leave
            or [(alarm.cause, alarm.until_ms) for alarm in waiting.position.alarms] != causes
            for waiting in self.waiting.values()
        )

    @property
    def is_drained(self) -> bool:
        """Clicks that no impression needs are read too, for the counts, as long as there is room for them."""
        if self.clicks.can_wait:
            return False
        queues = self.waiting.values()
        return all(queue.clock.state is PartitionState.COMPLETE and not queue.bytes for queue in queues)

    @property
    def relies_on_the_end(self) -> bool:
        """Whether a label so far could be wrong if topics that were taken as complete are not."""
        passed_ms = min(clock.oldest_recent_ms for clock in self.clicks.clocks.values())
        return passed_ms <= self._newest_labelled_ms + self._join.window + self._join.grace

    def alarms(self) -> list[Alarm]:
        """The faults that last, and then the latest that have ended."""
        found = [self.release.alarm, self.release.first_match.alarm]
        found += [self.late_clicks.alarm(), self._outages.last_loss]
        found += [clock.alarm(number) for number, clock in self.clicks.clocks.items()]
        for number, waiting in self.waiting.items():
            found += [waiting.clock.alarm(number), waiting.unmatched.alarm]
        current = merged(filter(None, found))
        causes = {alarm.cause for alarm in current}
        return current + merged(alarm for alarm in self._past_alarms if alarm.cause not in causes)

    def flush(self, now_ms: int) -> Output:
        """Hand over the output so far. Unless it is committed, this joiner must be dropped."""
        self._tidy(now_ms)
        alarms = self._stored_alarms()
        click_offsets = self.clicks.restart_offsets()
        for waiting in self.waiting.values():
            waiting.save_offsets()
            position = waiting.position
            position.waiting_for = self.release.waiting_for
            position.waiting_ms = waiting.times().next_ms
            position.lateness = self.late_clicks.lateness
            position.alarms = alarms
            # A successor must find deleted clicks for itself, until the floors have allowed for them.
            if not self.clicks.truncated:
                position.click_offsets = click_offsets
                position.clicks_replaced = False
        if first := self.positions.get(0):
            first.counted_click_offsets = [
                max(clock.next_ready[0], self._counted_clicks.get(number, 0))
                for number, clock in sorted(self.clicks.clocks.items())
            ]
            table = self.clicks.table
            first.waiting_clicks = len(table) - table.count_before(self._head().next_ms)
        return Output(*self.examples.take_output(), self.positions)

    def _hold_clicks(self, partition: int, entries: Entries) -> None:
        held = self.clicks.hold(partition, entries)
        if held.size:
            self._outages.bins.add(partition, held.trusted_ms)
        if self.clicks.is_full:
            self.late_clicks.look_up(self.clicks.table)
            self._floors.make_room(min(self._head().oldest_ms, self._read_past_ms()))
        # Every joiner reads every click, and rereads some. Only one counts and rejects them, once.
        if first := self.positions.get(0):
            uncounted = np.searchsorted(entries.offsets, self._counted_clicks.get(partition, 0))
            self.examples.count_clicks(first, partition, entries.rows(slice(uncounted, None)))

    def _head(self) -> Times:
        """Of the impressions that wait, in all partitions together."""
        return Times.combined([waiting.times() for waiting in self.waiting.values()])

    def _read_past_ms(self) -> int:
        return min(waiting.read_past_ms(self.partition_lookahead()) for waiting in self.waiting.values())

    def _step_counts(self) -> dict[int, int]:
        """The released impressions, cut at one time for all partitions if they are too many for a step."""
        counts = {number: waiting.released for number, waiting in self.waiting.items()}
        sizes = {number: w.bytes * w.released // max(len(w), 1) for number, w in self.waiting.items()}
        if sum(sizes.values()) <= self.step_bytes:
            return counts
        share = self.step_bytes / sum(sizes.values())
        largest = max(sizes, key=sizes.__getitem__)
        cut = Watermark(self.waiting[largest].times(int(counts[largest] * share) + 1).newest_ms, NEVER)
        # Many impressions may share one time, so no partition gets over twice its part.
        return {
            number: min(count, self.waiting[number].count_within(cut), int(2 * count * share) + 1)
            for number, count in counts.items()
        }

    def _tidy(self, now_ms: int) -> None:
        is_urgent = self.clicks.half_full or self.late_clicks.is_overgrown or self.is_drained
        if now_ms - self._tidied_ms < _TIDY_MS and not is_urgent:
            return
        self._tidied_ms = now_ms
        self.late_clicks.look_up(self.clicks.table)
        self.clicks.evict()

    def _stored_alarms(self) -> list[Alarm]:
        return [
            replace(alarm, partitions=alarm.partitions[:_STORED_PARTITIONS])
            for alarm in self.alarms()[:_STORED_ALARMS]
        ]
