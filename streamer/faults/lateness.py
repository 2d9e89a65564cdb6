"""Finds a part of the traffic whose clicks come after the window, though most other clicks do not.

Email is read hours after it was sent. Among all clicks its late ones may be a hundredth, while it is served
a sixth too low.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I64
from streamer.config import Duration

#: A proposed window holds this share of the clicks seen. The last few come too late to be worth waiting for.
WINDOW_QUANTILE = 0.98
#: It is rounded up to a multiple of five minutes.
_WINDOW_STEP_MS = 300_000
#: With fewer clicks, their upper quantile is just the longest delay.
_MIN_CLICKS = 50
#: A part is large from this share of the clicks on. A smaller one should not set everyone's window.
_LARGE_SHARE = 0.03
#: Its late share must exceed this, and that of the other traffic, by so many standard errors.
_HARMLESS_SHARE = 0.05
_SIGMAS = 4.0
_MOST_VALUE_CHARACTERS = 60


class Delays(NamedTuple):
    """A sample of the clicked impressions."""

    delay_ms: I64
    #: How many clicks each stands for.
    weights: F64
    #: By a field's name, each impression's value as text.
    fields: Mapping[str, Sequence[str]]

    def quantile_ms(self, share: float) -> int:
        return int(np.quantile(self.delay_ms, share, weights=self.weights, method="inverted_cdf"))


class LatePart(NamedTuple):
    #: A field and its value. It is users' text.
    name: str
    late_share: float
    #: One that holds its clicks.
    window: Duration

    def message(self, window: Duration) -> str:
        return (
            f"the window of {window} cuts off {self.late_share:.0%} of the clicks of {self.name}, "
            "which is served that much too low"
        )

    @property
    def fix(self) -> str:
        return f'Set join.window = "{self.window}", which holds {WINDOW_QUANTILE:.0%} of those seen.'


def find_late_part(delays: Delays, window: Duration) -> LatePart | None:
    """Of the large parts that lose clicks to this window, the one that loses most clearly."""
    return max(_late_parts(delays, window), default=(0, None))[1]


def propose_window(shortest: Duration, delays: Delays) -> Duration:
    """One that holds the clicks of all traffic, and of each large part."""
    if len(delays.delay_ms) < _MIN_CLICKS:
        return shortest
    pooled = max(shortest, _window_for(delays))
    return max([pooled, *(part.window for _, part in _late_parts(delays, pooled))])


def _window_for(delays: Delays) -> Duration:
    steps = math.ceil(delays.quantile_ms(WINDOW_QUANTILE) / _WINDOW_STEP_MS)
    return Duration(max(steps, 0) * _WINDOW_STEP_MS)


def _late_parts(delays: Delays, window: Duration) -> list[tuple[float, LatePart]]:
    """Each with the standard errors by which it exceeds what is harmless."""
    delay_ms, weights, fields = delays
    is_late = delay_ms > window
    found = []
    for field, values in fields.items() if is_late.any() else ():
        texts, numbers, counts = np.unique(np.array(values, object), return_inverse=True, return_counts=True)
        is_large = np.bincount(numbers, weights) >= _LARGE_SHARE * weights.sum()
        for number in np.flatnonzero(is_large & (counts >= _MIN_CLICKS) & (counts < len(values))):
            own = numbers == number
            share = np.average(is_late[own], weights=weights[own])
            harmless = max(np.average(is_late[~own], weights=weights[~own]), _HARMLESS_SHARE)
            error = math.sqrt(harmless) * np.linalg.norm(weights[own]) / weights[own].sum()
            if (sigmas := float((share - harmless) / error)) > _SIGMAS:
                name = f"{field} = {texts[number][:_MOST_VALUE_CHARACTERS] or 'nothing'}"
                needed = _window_for(Delays(delay_ms[own], weights[own], {}))
                found.append((sigmas, LatePart(name, float(share), needed)))
    return found
