"""Rejects, as `future_time`, an event whose time makes a jump that the following events do not make.

That is the only evidence where the record's timestamp proves nothing: in an old log, or where no time zone
explains the difference.
"""

from typing import NamedTuple

from streamer.compiled.kernels import inline, kernel
from streamer.events.limits import Problem
from streamer.prepare.entries import AHEAD_MS, Entries

#: No time zone puts an event further ahead.
TIME_ZONES_MS = 14 * 3_600_000 + AHEAD_MS
#: An event that jumps ahead is put to the vote of so many following events. A burst from one host of under
#: half as many is outvoted, while after a real gap in traffic they all agree.
VOTERS = 128
#: With fewer, a jump is believed.
_FEWEST_VOTERS = 3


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
            if 2 * against > voters and (voters >= _FEWEST_VOTERS or ahead_ms > 0):
                problems[i] = Problem.FUTURE_TIME.value
                continue
        last_ms = time_ms[i]
    return len(time_ms), last_ms
