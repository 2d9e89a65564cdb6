"""Which new features get a row.

A click always admits its features. Without one, a feature is admitted by chance, and its first
update then stands for the sightings that were passed over, so its weight is not biased upwards.
"""

import numpy as np

from streamer.events.hashing import combine
from streamer.kernels import inline

#: `Setup.admission` is a fixed probability, or this.
AUTOMATIC = 0.0

_FREE_ROWS = 1 << 16
_LEAST = 1 / 32


@inline
def chance(setting: float, p: float, clicked: bool, used_rows: float) -> float:
    """By default it follows `p`, since a negative teaches in proportion to the click that was expected."""
    if clicked:
        return 1.0
    if setting != AUTOMATIC:
        return setting
    return 1.0 if used_rows < _FREE_ROWS else min(max(4 * p, _LEAST), 1.0)


@inline
def admits(slot: int, example: float, probability: float) -> bool:
    """A draw that depends only on its arguments, so that a resumed run repeats it."""
    return bool(combine(np.uint64(example), np.uint64(slot)) >> np.uint64(11) < probability * 2.0**53)
