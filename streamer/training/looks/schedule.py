"""When an impression is looked at, and what share of its window's clicks has come by then.

The shares are those of the latest clicks with final labels. Until there are enough, they come from what the
looks themselves have found. A model that was trained without click times knows how many clicks are still to
come, by its base rate. A new one does not, so its predictions are too low by the share of clicks that come
after the last look so far.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import F64
from streamer.config.schema import Join
from streamer.events.examples import NO_DELAY, Examples
from streamer.models.state import CLICKS, NON_CLICKS

#: Each look comes at this multiple of the age of the one before, within the window's first half.
_AGE_FACTOR = 4
#: These many delays give a share of a half to within 2%.
_KEPT_DELAYS = 2048
#: From so many on, final labels give the shares. A share of a half is then known to within 0.07.
ENOUGH_DELAYS = 50
#: Before a later look has found any click, it is expected to find this share of those of the first.
_LATER_SHARE = 0.03
#: A base rate that rests on so many clicks tells how many the looks have yet to find.
BASE_RATE_CLICKS = 200

LOOK = np.dtype(
    [
        # It takes the clicks with a delay above the first, up to the second.
        ("after_ms", "i8"),
        ("age_ms", "i8"),
        # The shares of a window's clicks that have come by those delays.
        ("before", "f8"),
        ("by", "f8"),
        # The first of the pending impressions that it has not seen.
        ("next", "i8"),
        # What it has seen, with the impressions that were sampled out.
        ("impressions", "f8"),
        ("clicks", "f8"),
    ]
)
Schedule = NDArray[np.void]


def new_schedule(join: Join) -> Schedule:
    ages_ms = [int(join.first_look)] if join.has_first_look else []
    while ages_ms and ages_ms[-1] * _AGE_FACTOR <= join.window * 0.55:
        ages_ms.append(ages_ms[-1] * _AGE_FACTOR)
    looks = np.zeros(len(ages_ms), LOOK)
    looks["age_ms"] = ages_ms
    looks["after_ms"] = [-NO_DELAY, *ages_ms][:-1]
    return looks


def with_delays_of(examples: Examples, delays_ms: list[int]) -> list[int]:
    """The latest of some earlier clicks' delays and these examples' own."""
    if examples.delay_ms is None:
        return delays_ms
    own_ms = examples.delay_ms[(examples.labels != 0) & (examples.delay_ms != NO_DELAY)]
    return (delays_ms + own_ms[-_KEPT_DELAYS:].tolist())[-_KEPT_DELAYS:] if len(own_ms) else delays_ms


def set_shares(looks: Schedule, final_delays_ms: Sequence[int], totals: F64) -> None:
    """Every look gets some share, so that no click is impossible. `totals` are the model's."""
    if len(final_delays_ms) >= ENOUGH_DELAYS:
        clicks = np.bincount(np.searchsorted(looks["age_ms"], final_delays_ms), minlength=len(looks) + 1)
        rates = clicks + 1 / len(clicks)
    else:
        has_base_rate = totals[CLICKS] >= BASE_RATE_CLICKS
        base_rate = totals[CLICKS] / (totals[CLICKS] + totals[NON_CLICKS]) if has_base_rate else 1.0
        first_rate = (looks["clicks"][0] + 1) / (looks["impressions"][0] + 1 / base_rate)
        # Relative to the first look's rate, and drawn towards the guess with the weight of one click.
        rates = (looks["clicks"] + _LATER_SHARE) / (looks["impressions"] * first_rate + 1)
        rates[0] = 1
        if has_base_rate:
            rates = np.append(rates, max(base_rate / first_rate - rates.sum(), 0.0))
    shares = np.cumsum(rates) / rates.sum()
    looks["by"] = shares[: len(looks)]
    looks["before"][1:] = shares[: len(looks) - 1]
