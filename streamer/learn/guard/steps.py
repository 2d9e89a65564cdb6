"""Finds an abrupt step in the level, by comparing the latest ticks with those before, at many scales.

Counts are compared by their square roots, whose variance does not depend on the level. A difference must be
beyond what the level may drift in that time, and beyond chance as this traffic has shown it so far.
"""

import math

import numpy as np

from streamer.kernels import F64, inline

#: The history is a ring of running totals: row `t % HISTORY_TICKS` sums all ticks before tick `t`.
HISTORY_TICKS = 1024
CLICKS, APPEAL, IMPRESSIONS, HOURS = range(4)
#: The numbers of latest ticks that are tested.
SCALES = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128)
MIN_TICKS_BEFORE = 4
_TICKS_BEFORE = (48, 4)  # At least so many if there are, and so many for each tick after.
#: As logs of a ratio: the least step, and the drift that a daily cycle of 40% either way reaches.
LEAST_STEP = 0.15
_DRIFT_PER_HOUR = 0.12
#: When the mix of traffic moves the expected click rate, the reference may misjudge this share of the move.
_MIX_ERROR = 0.3
_SIGMAS = 5.0
#: The dispersion is the variance over that of Poisson counts. It follows this many windows of its scale.
_DISPERSION_WINDOWS = 50
#: A step must not widen the test that is about to find it, so one tick counts for at most this multiple.
_MAX_SURPRISE = 6.0
#: The watch's own sampling of negatives adds about a quarter to the variance.
_SAMPLED_DISPERSION = 1.25


def new_dispersions() -> F64:
    return np.full(len(SCALES), _SAMPLED_DISPERSION)


@inline
def worth_in_level(rate: float, negatives: float) -> float:
    """What an example counts for, so that the counts are as sure as they look however few negatives remain.

    A level is as unsure as the count of its clicks and that of its negatives together.
    """
    clicks_per_negative = rate * max(1 / negatives - 1, 0.0)
    return min(_SAMPLED_DISPERSION / (1 + clicks_per_negative), 1.0)


@inline
def total(history: F64, column: int, start: int, stop: int) -> float:
    return float(history[stop % HISTORY_TICKS, column] - history[start % HISTORY_TICKS, column])


@inline
def level_of(history: F64, start: int, stop: int) -> float:
    """Half a click is added, so that a level is never zero."""
    return (total(history, CLICKS, start, stop) + 0.5) / total(history, APPEAL, start, stop)


@inline
def rate_of(history: F64, start: int, stop: int) -> float:
    """The plain click rate, whatever the mix."""
    return (total(history, CLICKS, start, stop) + 0.5) / total(history, IMPRESSIONS, start, stop)


@inline
def _mix(history: F64, start: int, stop: int) -> float:
    """The mean appeal of an impression."""
    return total(history, APPEAL, start, stop) / total(history, IMPRESSIONS, start, stop)


@inline
def start_before(step_tick: int, ticks: int, first_tick: int) -> int:
    """Where the ticks start that those from `step_tick` on are compared with."""
    return max(step_tick - max(_TICKS_BEFORE[0], _TICKS_BEFORE[1] * (ticks - step_tick)), first_tick)


@inline
def _sigmas(history: F64, start: int, middle: int, stop: int, drift: float) -> float:
    """How far the level after `middle` is from the one before, if that has drifted towards it."""
    before = level_of(history, start, middle)
    after = level_of(history, middle, stop)
    factor = math.exp(min(max(math.log(after / before), -drift), drift)) if drift else 1.0
    variance = 1 / total(history, APPEAL, middle, stop) + factor / total(history, APPEAL, start, middle)
    return 2 * abs(math.sqrt(after) - math.sqrt(before * factor)) / math.sqrt(variance)


@inline
def _is_large(history: F64, start: int, middle: int, stop: int) -> bool:
    """The plain click rate must show half the step. If it does not, the reference is what is wrong."""
    step = math.log(level_of(history, middle, stop) / level_of(history, start, middle))
    plain_step = math.log(rate_of(history, middle, stop) / rate_of(history, start, middle)) * math.copysign(
        1, step
    )
    return abs(step) >= LEAST_STEP and plain_step >= abs(step) / 2


@inline
def find_step(history: F64, dispersions: F64, first_tick: int, ticks: int) -> int:
    """The tick at which the level has stepped since `first_tick`, or 0."""
    found = 0
    clearest = 0.0
    is_evident = False
    for scale in range(len(SCALES)):
        middle = ticks - SCALES[scale]
        start = start_before(middle, ticks, first_tick)
        if middle - start < MIN_TICKS_BEFORE:
            break
        sigmas = _sigmas(history, start, middle, ticks, 0.0)
        if sigmas > clearest:
            clearest = sigmas
            found = middle
        needed = _SIGMAS * math.sqrt(max(dispersions[scale], 1.0))
        if sigmas > needed and _is_large(history, start, middle, ticks):
            hours_before = total(history, HOURS, start, middle) / (middle - start)
            hours_after = total(history, HOURS, middle, ticks) / (ticks - middle)
            drift = _DRIFT_PER_HOUR * abs(hours_after - hours_before)
            drift += _MIX_ERROR * abs(math.log(_mix(history, middle, ticks) / _mix(history, start, middle)))
            is_evident |= _sigmas(history, start, middle, ticks, drift) > needed
        surprise = min(sigmas * sigmas, _MAX_SURPRISE * dispersions[scale])
        dispersions[scale] += (surprise - dispersions[scale]) / (_DISPERSION_WINDOWS * SCALES[scale])
    return found if is_evident else 0
