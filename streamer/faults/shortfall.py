"""Finds the stretches of a series in which next to none of the expected clicks came.

This is the CUSUM for counts. Each item adds the clicks expected of it to the evidence, and takes
CLICK_WEIGHT off for each click that came, so seeing none of n has a chance of e^-n. The same test, reversed,
finds the end.

What is expected is an item's exposure times the recent rate. That rate learns only up to the last point of
zero evidence, so it does not sink with a fault.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I64, inline, kernel
from streamer.faults.cusum import evidence_of_fall

#: What one click that did come takes off the evidence. So evidence grows only while under this share of the
#: expected clicks come. A smaller loss could be a real change, and is left to the guard.
CLICK_WEIGHT = 6.6
NEXT_TO_NONE = 1 / CLICK_WEIGHT
_FACTOR = math.exp(-CLICK_WEIGHT)
#: A chance of 2 in a billion, and one of under 1%.
EVIDENT = 20.0
SUSPECT = 5.0
#: A shortfall is over after about five clicks at the usual pace.
RECOVERED = 30.0
#: The usual rate is that of about the last so many clicks, so that it follows a real change at once.
RECENT_CLICKS = 200.0
#: An unclicked impression is never more evidence than this. Where clicks are common, one user who scrolls
#: past fifty ads would otherwise be an outage.
HIGHEST_RATE = 0.05

# The state of a search. The recent rate's clicks and exposure; the same since evidence was last zero; the
# evidence; and 1 during a shortfall. Commit metadata stores it in this order.
_CLICKS, _EXPOSURE, _NEW_CLICKS, _NEW_EXPOSURE, _EVIDENCE, _IS_SHORT = range(6)
_MOST_SPANS = 64


class Span(NamedTuple):
    """Indexes into a series."""

    start: int
    stop: int
    #: Whether the clicks have been seen to come back.
    has_ended: bool


class Limits(NamedTuple):
    evident: float
    suspect: float
    #: The most that the usual rate is taken to be.
    ceiling: float = math.inf
    #: At a higher rate than this, a unit of exposure gives no more evidence.
    highest_rate: float = math.inf


@inline
def evidence_of(exposure: float, clicks: float, rate: float, highest_rate: float) -> float:
    """What one item adds to the evidence of a shortfall, scaled down if the rate is above the highest."""
    evidence = evidence_of_fall(clicks, rate * exposure, _FACTOR)
    return evidence if rate <= highest_rate else evidence * highest_rate / rate


class Search:
    """Goes through a series once, in as many parts as it is given."""

    def __init__(self, state: list[float] | None = None) -> None:
        self.state = np.zeros(6)
        self.state[: len(state or ())] = state or ()

    @property
    def recent_clicks(self) -> float:
        return float(self.state[_CLICKS])

    @property
    def recent_exposure(self) -> float:
        return float(self.state[_EXPOSURE])

    @property
    def is_short(self) -> bool:
        return bool(self.state[_IS_SHORT])

    def scaled(self, share: float) -> "Search":
        """A new search that expects this share of the recent rate. It rests on as many fewer clicks."""
        return Search([self.recent_clicks * share, self.recent_exposure])

    def run(self, exposure: F64, clicks: F64, limits: Limits) -> list[Span]:
        """The shortfalls in the next part. A last stretch with suspect evidence counts as an open one."""
        bounds = np.empty((_MOST_SPANS + 1, 2), np.int64)
        count = _search(exposure, clicks, limits, self.state, bounds)
        spans = [Span(start, stop, True) for start, stop in bounds[:count].tolist()]
        if self.is_short or self.state[_EVIDENCE] >= limits.suspect:
            spans.append(Span(int(bounds[count, 0]), len(exposure), False))
        return spans


@inline
def _usual_rate(state: F64, ceiling: float) -> float:
    """Two standard deviations under the recent rate, so that a few lucky clicks raise no expectation."""
    if state[_CLICKS] <= 1:
        return 0.0
    return float(min((math.sqrt(state[_CLICKS]) - 1) ** 2 / state[_EXPOSURE], ceiling))


@inline
def _learn(state: F64) -> None:
    """The items since evidence was last zero were healthy, so they go into the recent rate."""
    state[_CLICKS] += state[_NEW_CLICKS]
    state[_EXPOSURE] += state[_NEW_EXPOSURE]
    state[_NEW_CLICKS] = state[_NEW_EXPOSURE] = 0.0
    if state[_CLICKS] > RECENT_CLICKS:
        state[_EXPOSURE] *= RECENT_CLICKS / state[_CLICKS]
        state[_CLICKS] = RECENT_CLICKS


@kernel
def _search(exposure: F64, clicks: F64, limits: Limits, state: F64, bounds: I64) -> int:
    """Returns how many shortfalls have ended. The row of `bounds` after theirs has the start of the next."""
    count = 0
    start = 0
    stop = 0
    rate = _usual_rate(state, limits.ceiling)
    for i in range(len(exposure)):
        evidence = evidence_of(exposure[i], clicks[i], rate, limits.highest_rate)
        if state[_IS_SHORT]:
            state[_EVIDENCE] = max(state[_EVIDENCE] - evidence, 0.0)
            if state[_EVIDENCE] == 0:
                stop = i + 1
            elif state[_EVIDENCE] >= RECOVERED:
                # Past the limit, the last shortfall simply grows.
                if count < _MOST_SPANS:
                    bounds[count, 0] = start
                    count += 1
                bounds[count - 1, 1] = stop
                state[_IS_SHORT] = state[_EVIDENCE] = 0.0
                start = i + 1
        else:
            state[_EVIDENCE] = max(state[_EVIDENCE] + evidence, 0.0)
            state[_NEW_CLICKS] += clicks[i]
            state[_NEW_EXPOSURE] += exposure[i]
            if state[_EVIDENCE] == 0:
                _learn(state)
                rate = _usual_rate(state, limits.ceiling)
                start = i + 1
            elif state[_EVIDENCE] >= limits.evident:
                state[_NEW_CLICKS] = state[_NEW_EXPOSURE] = state[_EVIDENCE] = 0.0
                state[_IS_SHORT] = 1.0
                stop = i + 1
    bounds[count, 0] = start
    return count
