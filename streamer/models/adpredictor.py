"""adPredictor (Graepel et al. 2010): a Gaussian belief about each weight of a probit model.

A row holds only what the data added to the prior, so the prior itself may be tuned afterwards:
`s2 = 1 / (precision + tau)` and `mu = nu * s2`.
"""

import math

from streamer.kernels import F64, inline
from streamer.models.links import pdf, truncation
from streamer.models.state import NU, TAU


@inline
def surprise(mean: float, variance: float, p: float, clicked: bool, negatives: float) -> tuple[float, float]:
    """The slope and the downward curvature of the label's log likelihood, along the mean.

    They are the paper's `y v / S` and `w / S^2`. With sampled negatives the likelihood is that of
    the label given that the example was kept, so the weights still describe the whole traffic.
    """
    spread = math.sqrt(variance)
    t, y = mean / spread, 1.0 if clicked else -1.0
    v, w = truncation(y * t)
    slope = y * v
    if negatives < 1:
        kept = (1 - negatives) * pdf(t) / (negatives + (1 - negatives) * p)
        slope, w = slope - kept, min(max(w - kept * (kept + t), 0.0), 1.0)
    return slope / spread, w / variance


@inline
def update_belief(row: F64, mu: float, s2: float, slope: float, curvature: float, sightings: float) -> None:
    """The paper's `mu += s2 * slope` and `s2 *= 1 - s2 * curvature`, in natural parameters."""
    scale = sightings / max(1 - s2 * curvature, 1e-12)
    row[TAU] += curvature * scale
    row[NU] += (slope + mu * curvature) * scale
