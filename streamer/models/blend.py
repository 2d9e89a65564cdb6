"""The blend: a logistic regression on both learners' log-odds, which also calibrates them.

It has five coefficients, so it can afford their full covariance, and is fitted by a Kalman filter.
Row 0 of its state holds the coefficients, and the other rows their covariance.
"""

import numpy as np

from streamer.kernels import F64, inline

Inputs = tuple[float, float, float, float, float]

# The coefficients' random walk, in variance per click: they follow about the last thousand clicks.
_DRIFT = 1e-6


def new_blend() -> F64:
    """An average. Which learner is better is wide open; that together they are calibrated is not."""
    level, split = 0.0003, 0.1
    covariance = np.diag([level, level + split, level + split, 0.01, 0.04])
    covariance[1, 2] = covariance[2, 1] = level - split
    return np.vstack([[0, 0.5, 0.5, 0, 0], covariance])


@inline
def blend_inputs(ftrl: float, adpredictor: float, base: float) -> Inputs:
    """The last two let the line bend. A straight one fits the high predictions, where the clicks are."""
    level = (ftrl + adpredictor) / 2 - base
    return 1.0, ftrl - base, adpredictor - base, min(level, 0.0), min(level + 1.5, 0.0)


@inline
def dot(row: F64, x: Inputs) -> float:
    return float(row[0] * x[0] + row[1] * x[1] + row[2] * x[2] + row[3] * x[3] + row[4] * x[4])


@inline
def update_blend(blend: F64, x: Inputs, p: float, label: float) -> None:
    gain = dot(blend[1], x), dot(blend[2], x), dot(blend[3], x), dot(blend[4], x), dot(blend[5], x)
    doubt = gain[0] * x[0] + gain[1] * x[1] + gain[2] * x[2] + gain[3] * x[3] + gain[4] * x[4]
    information = p * (1 - p)
    # A confident miss has next to no curvature, and would otherwise throw the coefficients far.
    scale = 1 / (1 + doubt * max(information, (label - p) ** 2))
    for a in range(5):
        blend[0, a] += gain[a] * (label - p) * scale
        for b in range(5):
            blend[1 + a, b] -= gain[a] * gain[b] * (information * scale)
        if blend[1 + a, a] < 1:
            blend[1 + a, a] += _DRIFT * information
