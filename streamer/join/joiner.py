"""One assignment of impression partitions: takes in records of both topics, and puts out examples."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import U8
from streamer.config import Config
from streamer.events.keys import OTHER_KIND, KeyReader
from streamer.events.limits import Problem
from streamer.formats.alarms import Alarm, merged
from streamer.formats.positions import NEVER, Position
from streamer.formats.rejects import Reject
from streamer.ingest.records import Records
from streamer.join import thresholds
from streamer.join.clearance import Clearance
from streamer.join.clicks import Clicks, Watermark
from streamer.join.clock import State
from streamer.join.entries import Entries
from streamer.join.examples import ExampleMaker
from streamer.join.floors import Floors
from streamer.join.lateness import LateClicks
from streamer.join.missing import MissingClicks
from streamer.join.repeats import IdBudget
from streamer.join.shown import ImpressionTopic, WhatWasShown
from streamer.join.start import Start
from streamer.join.waiting import Waiting

#: Late clicks are looked up, and old clicks evicted, no more often than this, unless either needs room.
_TIDY_MS = 2000
#: Commit metadata has room for so many alarms, each with so many partitions.
_STORED_ALARMS = 4
_STORED_PARTITIONS = 8


class EndOffsets(NamedTuple):
    """Every partition's end, as the broker gave it in answer to a question put at `asked_ms`."""

    asked_ms: int
    impressions: dict[int, int]
    clicks: dict[int, int]


class Output(NamedTuple):
    """What one transaction commits."""

    blocks: list[bytes]
    rejects: list[Reject]
    positions: dict[int, Position]


class Joiner:
    """With `drain`, the topics are complete."""

    #: A step copies its events several times, and one transaction must carry it under a produce quota.
    step_bytes = 8 << 20
    lookahead_bytes = thresholds.LOOKAHEAD_BYTES

    def __init__(self, config: Config, start: Start, topic: ImpressionTopic, drain: bool = False) -> None:
        join = self._join = config.join
        self.positions = start.positions
        self.topic_partitions = start.impression_partitions
        budget = IdBudget()
        self.clicks = Clicks(join, drain)
        shown = WhatWasShown(config, topic, self.clicks)
        self.waiting = {
            number: Waiting(join, number, position, budget, shown, drain)
            for number, position in self.positions.items()
        }
        for number, offset in start.click_offsets.items():
            self.clicks.open(number, offset, truncated=number in start.truncated_click_partitions)
        self._floors = Floors(join, self.clicks, self.waiting.values())
        self.clearance = Clearance(
            join,
            self.clicks,
            self.waiting,
            self._floors,
            MissingClicks(join, topic, shown),
            self.partition_lookahead,
        )
        lateness = max(
            (position.lateness for position in self.positions.values()), key=lambda each: each.clicks
        )
        self.late_clicks = LateClicks(join, lateness)
        self.examples = ExampleMaker(config, start.impressions_topic_id, self.clicks.table, self.late_clicks)
        self._impression_keys = KeyReader(config.impressions)
        self._click_keys = KeyReader(config.clicks)
        self._shares_a_topic = config.shares_a_topic
        self._counted_clicks = dict(enumerate(self.positions.get(0, Position()).counted_click_offsets))
        stored = (alarm for position in self.positions.values() for alarm in position.alarms)
        self._past_alarms = [alarm for alarm in stored if alarm.until_ms is not None]
        self._newest_labelled_ms = -NEVER
        self._tidied_ms = -NEVER

    def partition_lookahead(self) -> int:
        """It is a share of the whole topic's, so that it does not depend on the number of joiners."""
        return self.lookahead_bytes // self.topic_partitions

    def add_impressions(self, partition: int, records: Records) -> U8:
        """Returns each event's `Problem`, as `add_clicks` does."""
        items = records.items or self._impression_keys.items(records.events)
        self.waiting[partition].add(records, items)
        return items.keys.problems

    def add_clicks(self, partition: int, records: Records) -> U8:
        items = self._click_keys.items(records.events)
        problems = items.keys.problems
        if self._shares_a_topic:
            # A message that cannot be decoded is of no kind. It is rejected once, as an impression.
            problems[(problems != 0) & (problems < Problem.NO_ID)] = OTHER_KIND
        self._hold_clicks(
            partition, self.clicks.clocks[partition].admit(records, items, self.clicks.floor_ms)
        )
        return problems

    def note_ends(self, ends: EndOffsets) -> None:
        for number, clock in self.clicks.clocks.items():
            clock.note_end(ends.clicks[number], ends.asked_ms)
            self._hold_clicks(number, clock.judge(self.clicks.floor_ms))
        self.topic_partitions = len(ends.impressions)
        for number, waiting in self.waiting.items():
            waiting.note_end(ends.impressions[number], ends.asked_ms)

    def wanted_click_partitions(self) -> set[int]:
        """All, up to half the table's room. Beyond that, those that the next impression needs."""
        if not self.clicks.half_full:
            return set(self.clicks.clocks)
        next_ms = min(waiting.times().next_ms for waiting in self.waiting.values())
        is_next = next_ms <= min(
            NEVER - 1, *(self._read_past_ms(waiting) for waiting in self.waiting.values())
        )
        return self.clicks.truncated | set(self.clicks.behind(next_ms + self._join.window) if is_next else ())

    def step(self, now_ms: int) -> bool:
        """Let some of the impressions go that may leave. Returns whether any did."""
        if not any(waiting.cleared for waiting in self.waiting.values()):
            self.clearance.decide(now_ms)
        leaving = {
            number: self.waiting[number].take(count) for number, count in self._step_counts().items() if count
        }
        if not leaving:
            return False
        labelled_ms = self.examples.add(self.waiting, leaving)
        self._newest_labelled_ms = int(labelled_ms.max(initial=self._newest_labelled_ms))
        self._floors.follow(labelled_ms)
        return True

    @property
    def has_output(self) -> bool:
        if self.examples.blocks or self.examples.rejects:
            return True
        causes = [(alarm.cause, alarm.until_ms) for alarm in self._stored_alarms()]
        return any(
            (waiting.position.next_offset, waiting.position.next_place)
            != (waiting.next_offset, waiting.next_place)
            or [(alarm.cause, alarm.until_ms) for alarm in waiting.position.alarms] != causes
            for waiting in self.waiting.values()
        )

    @property
    def is_drained(self) -> bool:
        """Clicks that no impression needs are read too, for the counts, as long as there is room for them."""
        clicks_are_read = self.clicks.complete or self.clicks.half_full
        return clicks_are_read and all(
            waiting.clock.state is State.COMPLETE and not waiting.bytes for waiting in self.waiting.values()
        )

    @property
    def relies_on_the_end(self) -> bool:
        """Whether a label so far could be wrong if topics that were taken as complete are not."""
        passed_ms = min(clock.oldest_recent_ms for clock in self.clicks.clocks.values())
        return passed_ms <= self._newest_labelled_ms + self._join.window + self._join.grace

    def alarms(self) -> list[Alarm]:
        """The faults that last, and then the latest that have ended."""
        found = [
            self.clearance.alarm,
            self.clearance.first_match.alarm,
            self.late_clicks.alarm(),
            self.clearance.last_loss,
        ]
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
            position = waiting.position
            position.next_offset = waiting.next_offset
            position.next_place = waiting.next_place
            position.reread_offset = waiting.reread_offset
            position.waiting_for = self.clearance.waiting_for
            position.waiting_ms = waiting.times().next_ms
            position.lateness = self.late_clicks.lateness
            position.alarms = alarms
            # A successor must find deleted clicks for itself, until the floors have allowed for them.
            if not self.clicks.truncated:
                position.click_offsets = click_offsets
                position.clicks_replaced = False
        if first := self.positions.get(0):
            first.counted_click_offsets = [
                max(clock.admitted_offset, self._counted_clicks.get(number, 0))
                for number, clock in sorted(self.clicks.clocks.items())
            ]
            first.waiting_clicks = self.waiting_clicks
        return Output(*self.examples.take_output(), self.positions)

    @property
    def waiting_clicks(self) -> int:
        """About how many clicks have been read whose impressions have not left yet."""
        next_ms = min(waiting.times().next_ms for waiting in self.waiting.values())
        return len(self.clicks.table) - self.clicks.table.count_before(next_ms)

    def _hold_clicks(self, partition: int, entries: Entries) -> None:
        if not entries.size:
            return
        self.clicks.hold(partition, entries)
        if len(self.clicks.table) >= self._join.max_clicks:
            self.late_clicks.look_up(self.clicks.table)
            needed_ms = (min(w.times().oldest_ms, self._read_past_ms(w)) for w in self.waiting.values())
            self._floors.make_room(min(needed_ms))
        # Every joiner reads every click, and rereads some. Only one counts and rejects them, once.
        if first := self.positions.get(0):
            uncounted = np.searchsorted(entries.offsets, self._counted_clicks.get(partition, 0))
            self.examples.count_clicks(first, partition, entries.rows(slice(uncounted, None)))

    def _read_past_ms(self, waiting: Waiting) -> int:
        return waiting.read_past_ms(self.partition_lookahead())

    def _step_counts(self) -> dict[int, int]:
        """The cleared impressions, cut at one time for all partitions if they are too many for a step."""
        counts = {number: waiting.cleared for number, waiting in self.waiting.items()}
        sizes = {number: w.bytes * w.cleared // max(len(w), 1) for number, w in self.waiting.items()}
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
        table = self.clicks.table
        is_urgent = self.clicks.half_full or self.late_clicks.is_overgrown or self.is_drained
        if now_ms - self._tidied_ms < _TIDY_MS and not is_urgent:
            return
        self._tidied_ms = now_ms
        self.late_clicks.look_up(table)
        if table.is_worth_evicting(self.clicks.floor_ms):
            table.evict(self.clicks.floor_ms)

    def _stored_alarms(self) -> list[Alarm]:
        return [
            replace(alarm, partitions=alarm.partitions[:_STORED_PARTITIONS])
            for alarm in self.alarms()[:_STORED_ALARMS]
        ]
