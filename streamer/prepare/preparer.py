"""Takes one partition's records through every step of the stage.

`add` splits the records and reads their keys. `take_ready` gives the entries whose times have been checked,
in order. That is nearly always all of them, but an event that jumps ahead is *held*, with all behind it,
until enough events have followed to show whether its time is right.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import U8
from streamer.config import Config, Source
from streamer.config.schema import Join
from streamer.events.limits import Problem
from streamer.formats.alarms import Cause
from streamer.formats.positions import NEVER
from streamer.prepare.entries import Entries
from streamer.prepare.event_queue import EventQueue
from streamer.prepare.jumps import TIME_ZONES_MS, VOTERS, Vote, reject_jumps
from streamer.prepare.keys import OTHER_KIND, Items, KeyReader
from streamer.prepare.records import Records
from streamer.prepare.repeats import IdBudget, RecentIds
from streamer.prepare.wrong_clocks import StoppedClocks, WrongClockAlarm

#: With so many entries held, a jump is judged at once by the few usable events among them.
_MOST_HELD = 10_000


class Progress(NamedTuple):
    """What the reader of the partition knows of it."""

    #: Whatever had reached the partition by this time has been read. NEVER once nothing more can come.
    confirmed_ms: int
    #: When the last usable event arrived.
    last_arrival_ms: int


class Preparer:
    """An event that is `jump_ms` ahead of the one before is held, for up to `hold_ms`.

    `causes` are those of the alarms for a clock that is ahead, and for one that has stopped.
    """

    def __init__(self, source: Source, join: Join, jump_ms: int, hold_ms: int, causes: tuple[Cause, Cause]):
        self.held = Entries.empty()
        self.stopped = StoppedClocks(join)
        self.wrong_clock = WrongClockAlarm(int(join.grace), *causes)
        self._keys = KeyReader(source)
        self._jump_ms = jump_ms
        self._hold_ms = hold_ms
        self._last_good_ms = -NEVER

    def add(self, records: Records, progress: Progress) -> U8:
        """Returns each event's problem, as far as its keys show one."""
        items = self._split(records)
        arrival_ms = records.arrival_ms[items.message_of]
        if progress.confirmed_ms != NEVER:
            # A record behind a confirmed end came later, even if a mirror has kept its old timestamp.
            arrival_ms = np.maximum(arrival_ms, progress.confirmed_ms)
        ids, time_ms, problems = items.keys
        offsets = records.offsets[items.message_of]
        new = Entries(ids, time_ms, time_ms, arrival_ms, offsets, items.places, problems.copy())
        self.held = Entries.concatenate([self.held, new])
        return problems

    def take_ready(self, progress: Progress) -> Entries:
        """Time alone can end a hold, so ask also when no record has come."""
        held = self.held
        if not held.size:
            return held
        count, self._last_good_ms = reject_jumps(held, self._last_good_ms, self._vote(progress))
        self.held = held.rows(slice(count, None))
        ready = held.rows(slice(count))
        # An event without a time gives one that is too old to be followed.
        self.stopped.observe(ready.time_ms, ready.arrival_ms)
        ready = self.stopped.with_trusted_times(ready)
        self.wrong_clock.observe(ready, progress.last_arrival_ms)
        return ready

    def _split(self, records: Records) -> Items:
        return records.items or self._keys.items(records.events)

    def _vote(self, progress: Progress) -> Vote:
        voters = np.count_nonzero(np.diff(self.held.offsets[self.held.problems == 0]))
        is_crowded = self.held.size > _MOST_HELD and voters <= VOTERS
        settled_ms = NEVER if is_crowded else progress.confirmed_ms - self._hold_ms
        # A clock that has been wrong for a while is no stray event's. Its events are too many to lose.
        is_lasting = self.wrong_clock.is_lasting(progress.last_arrival_ms)
        return Vote(self._jump_ms, NEVER if is_lasting else TIME_ZONES_MS, settled_ms)


class ImpressionPreparer(Preparer):
    """It also keeps the events themselves, and marks repeats."""

    def __init__(self, config: Config, budget: IdBudget, first_offset: int) -> None:
        join = config.join
        # A smaller jump neither makes the others late nor holds them up for long. Waiting a window is free.
        jump_ms = int(max(join.window, join.late))
        causes = Cause.IMPRESSION_CLOCK_AHEAD, Cause.IMPRESSION_CLOCK_STOPPED
        super().__init__(config.impressions, join, jump_ms, int(join.window), causes)
        #: One for each entry, in the same order. The caller takes them out when it has done with the entries.
        self.events = EventQueue()
        self.recent_ids = RecentIds(int(join.grace), budget, first_offset)

    def take_ready(self, progress: Progress) -> Entries:
        entries = super().take_ready(progress)
        if entries.size:
            self.recent_ids.mark_repeats(entries)
        return entries

    def _split(self, records: Records) -> Items:
        items = super()._split(records)
        if len(items.examples):
            self.events.append(items.examples)
        return items


class ClickPreparer(Preparer):
    def __init__(self, config: Config) -> None:
        causes = Cause.CLICK_CLOCK_AHEAD, Cause.CLICK_CLOCK_STOPPED
        # Click logs are often hours out of order, so only a jump that no time zone explains is held.
        super().__init__(config.clicks, config.join, TIME_ZONES_MS, int(config.join.grace), causes)
        self._shares_a_topic = config.shares_a_topic

    def _split(self, records: Records) -> Items:
        items = super()._split(records)
        if self._shares_a_topic:
            # A message that cannot be decoded is of no kind. It is rejected once, as an impression.
            problems = items.keys.problems
            problems[(problems != 0) & (problems < Problem.NO_ID)] = OTHER_KIND
        return items
