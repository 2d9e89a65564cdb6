"""Finds times that cannot be right. There are three kinds, and each has its own evidence.

- Ahead of the record's timestamp, as when a producer writes local time. The timestamp stands in for it.
  That is one comparison, `entries.has_wrong_clock`.
- A stopped clock, whose one time keeps arriving. The timestamp stands in for that too.
- A jump that the following events do not make, where the timestamp proves nothing because the log is an old
  one, or where no time zone explains it. The event is rejected as `future_time`.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, Mask, inline, kernel
from streamer.events.limits import Problem
from streamer.join.entries import Entries
from streamer.join.thresholds import AHEAD_MS, FEWEST_VOTERS, STOPPED_SIGHTINGS, STOPPED_SUSPECTS, VOTERS


class Vote(NamedTuple):
    #: An event this far ahead of the last good one is a suspect,
    jump_ms: int
    #: unless it is no further than this ahead of its record's timestamp, which can then stand in for it.
    explained_ms: int
    #: A suspect with too few voters waits for more, unless it arrived by this time.
    settled_ms: int


@inline
def _count_votes(entries: Entries, suspect: int, jump_ms: int) -> tuple[int, int]:
    """How many of the following events can vote, and how many of them lie a jump behind the suspect.

    A page has one clock, and so one vote.
    """
    time_ms = entries.time_ms
    voted_offset = entries.offsets[suspect]
    voters = 0
    against = 0
    for i in range(suspect + 1, len(time_ms)):
        if not entries.problems[i] and entries.offsets[i] != voted_offset:
            voted_offset = entries.offsets[i]
            voters += 1
            against += time_ms[suspect] - time_ms[i] > jump_ms
            if voters == VOTERS:
                break
    return voters, against


@kernel
def reject_jumps(entries: Entries, last_ms: int, vote: Vote) -> tuple[int, int]:
    """Mark as FUTURE_TIME each event that is a jump ahead of the last good one and of most voters.

    Returns how many events have been judged, and the time of the last good one.
    """
    time_ms = entries.time_ms
    arrival_ms = entries.arrival_ms
    problems = entries.problems
    for i in range(len(time_ms)):
        if problems[i]:
            continue
        ahead_ms = time_ms[i] - arrival_ms[i]
        timestamp_explains_it = -AHEAD_MS <= ahead_ms <= vote.explained_ms
        if time_ms[i] - last_ms > vote.jump_ms and not timestamp_explains_it:
            voters, against = _count_votes(entries, i, vote.jump_ms)
            if voters < VOTERS and arrival_ms[i] > vote.settled_ms:
                return i, last_ms
            if 2 * against > voters and (voters >= FEWEST_VOTERS or ahead_ms > 0):
                problems[i] = Problem.FUTURE_TIME.value
                continue
        last_ms = time_ms[i]
    return len(time_ms), last_ms


class StoppedClocks:
    """Finds the times that keep arriving late. The times of a producer that merely lags move on."""

    def __init__(self, late_ms: int, horizon_ms: int) -> None:
        """A time is followed if it first arrives between `late_ms` and `horizon_ms` late."""
        self.times_ms: set[int] = set()
        self._new_ms: list[int] = []
        self._late_ms = late_ms
        self._horizon_ms = horizon_ms
        #: For each suspect time, the first few moments at which it arrived late.
        self._suspects: dict[int, list[int]] = {}

    def observe(self, time_ms: I64, arrival_ms: I64) -> None:
        lateness_ms = arrival_ms - time_ms
        late = (lateness_ms > self._late_ms) & (lateness_ms <= self._horizon_ms)
        if not late.any():
            return
        time_ms = time_ms[late]
        arrival_ms = arrival_ms[late]
        for suspect_ms in np.unique(time_ms)[:STOPPED_SUSPECTS].tolist():
            arrivals_ms = arrival_ms[time_ms == suspect_ms]
            seen_ms = np.union1d(arrivals_ms, self._suspects.pop(suspect_ms, arrivals_ms))
            self._suspects[suspect_ms] = seen_ms[:STOPPED_SIGHTINGS].tolist()
            keeps_arriving = len(seen_ms) >= STOPPED_SIGHTINGS and np.ptp(seen_ms) > self._late_ms // 4
            if keeps_arriving and suspect_ms not in self.times_ms:
                self._new_ms.append(suspect_ms)
                self.times_ms.add(suspect_ms)
        # A suspect that was seen again has moved to the end, so these keep the latest.
        self._suspects = dict(list(self._suspects.items())[-4 * STOPPED_SUSPECTS :])
        self.times_ms = set(sorted(self.times_ms)[-STOPPED_SUSPECTS:])

    def take_new(self) -> list[int]:
        """A clock is found to have stopped only after a while, so its first events need mending too."""
        new_ms = self._new_ms
        self._new_ms = []
        return new_ms

    def mask(self, time_ms: I64) -> Mask:
        return np.isin(time_ms, list(self.times_ms))
