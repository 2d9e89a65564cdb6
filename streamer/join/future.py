"""Tells a wrong clock from a real gap in traffic: after a real gap, the events that follow agree."""

from typing import NamedTuple

from streamer.events.limits import Problem
from streamer.join.records import NEVER
from streamer.kernels import I64, U8, inline, kernel

WITNESSES = 128
_FEWEST_WITNESSES = 3
#: One host can fill the next 128 places by itself. What lies ahead of its arrival faces this many more.
_MOST_WITNESSES = 256 * WITNESSES


class Tolerance(NamedTuple):
    """How far an event may be ahead of both its predecessor and most of the events that follow."""

    ahead_ms: int
    #: The limit for an event that is also this far ahead of its own arrival, and so would hold up others.
    ahead_of_arrival_ms: int


@inline
def _count_witnesses(time_ms: I64, problems: U8, suspect: int, limit_ms: int, most: int) -> tuple[int, int]:
    """The next events vote, 128 at a time, until most of a round lie over the limit behind the suspect.

    Returns how many voted, and how many of the last round lie behind.
    """
    seen = behind = 0
    for i in range(suspect + 1, len(time_ms)):
        if not problems[i]:
            seen += 1
            behind += time_ms[suspect] - time_ms[i] > limit_ms
            if seen % WITNESSES == 0:
                if 2 * behind > WITNESSES or seen == most:
                    break
                behind = 0
    return seen, behind


@kernel
def mark_future(
    time_ms: I64, arrival_ms: I64, problems: U8, predecessor_ms: int, tolerance: Tolerance, settled_ms: int
) -> tuple[int, int, int]:
    """Mark events whose time cannot be right as FUTURE_TIME.

    A suspect with too few events behind it is judged by those, once it arrived before `settled_ms`.
    If it passes, it is judged again as more come. Returns how many events have a verdict, how many
    have a final one, and the time of the last good event among the latter.
    """
    final, final_predecessor_ms = NEVER, predecessor_ms
    for i in range(len(time_ms)):
        if problems[i]:
            continue
        unborn = time_ms[i] - arrival_ms[i] > tolerance.ahead_of_arrival_ms
        limit_ms = tolerance.ahead_of_arrival_ms if unborn else tolerance.ahead_ms
        if time_ms[i] - predecessor_ms > limit_ms:
            most = _MOST_WITNESSES if unborn else WITNESSES
            seen, behind = _count_witnesses(time_ms, problems, i, limit_ms, most)
            if seen < WITNESSES and arrival_ms[i] > settled_ms:
                return i, min(final, i), final_predecessor_ms
            if 2 * behind > min(seen, WITNESSES) and (unborn or seen >= _FEWEST_WITNESSES):
                problems[i] = Problem.FUTURE_TIME.value
                continue
            if seen < most:
                final = min(final, i)
        predecessor_ms = time_ms[i]
        if final == NEVER:
            final_predecessor_ms = predecessor_ms
    return len(time_ms), min(final, len(time_ms)), final_predecessor_ms
