"""FTRL-Proximal (McMahan et al. 2013), one coordinate at a time.

The paper's rate `1 / (l2 + (beta + sqrt(n)) / alpha)` is written `1 / (ridge + slowing * sqrt(n))`.
The self-tuning learner has `n` in place of `sqrt(n)`, and learns ridge and slowing for each field.
"""

import math

from streamer.kernels import F64, inline
from streamer.models.state import N, Z


@inline
def evidence(n: float, fixed: bool) -> float:
    return math.sqrt(n) if fixed else n


@inline
def pull(z: float, l1: float) -> float:
    """The weight, before it is multiplied by its rate."""
    return math.copysign(max(abs(z) - l1, 0.0), -z)


@inline
def update_ftrl(row: F64, w: float, g: float, slowing: float, fixed: bool, sightings: float) -> None:
    n = row[N] + sightings * g * g
    row[Z] += sightings * g - slowing * (evidence(n, fixed) - evidence(row[N], fixed)) * w
    row[N] = n
