"""The blend: a logistic regression on its members' log-odds (stacking), which also calibrates them.

A *member* gives log-odds relative to `base`, those of the average click rate. The members are FTRL,
adPredictor, and the network, whose output corrects the `level` of the other two:

    level = the mean of the two learners' members
    x     = [1, each member, min(level, 0), min(level + 1.5, 0)]
    p     = sigmoid(base + c · x)

The last two inputs let the line bend at two knots below the base rate. A straight line would fit the high
predictions, where most clicks are, and leave the low ones badly calibrated.

The coefficients `c` are few enough to keep their full covariance `P`. So they are fitted by an extended
Kalman filter, which needs no learning rate. For a label `y`:

    k  = P x
    s  = 1 / (1 + (x · k) * max(p (1 - p), (y - p)²))
    c += k (y - p) s
    P -= k kᵀ p (1 - p) s

Invariant: the blend learns only from predictions that were made before the label was known.
"""

from collections.abc import Sequence

import numpy as np

from streamer.compiled.kernels import F64, inline

MEMBERS = ("ftrl", "adpredictor", "network")
Inputs = tuple[float, ...]
INPUTS = 1 + len(MEMBERS) + 2

#: The state is one array. This row holds `c`, and the rows from `_COVARIANCE` on hold `P`.
COEFFICIENTS = 0
_COVARIANCE = 1
#: Where each member's coefficient stands in `c`. Those of the knots are the last two.
FTRL_INPUT, ADPREDICTOR_INPUT, NETWORK_INPUT = range(1, 1 + len(MEMBERS))

#: The second knot lies this far below the base rate, in log-odds: at about a fifth of that rate.
_LOW_KNOT = 1.5
#: The variance that a coefficient gains for each expected click (the filter's process noise). It makes
#: the blend follow about the last thousand clicks. A network follows changes too, so with one it is steadier.
_DRIFT = 1e-6
_DRIFT_WITH_NETWORK = 4e-7
#: A coefficient gains no more variance from here on. That of an input which is always 0 would grow for ever.
_MAX_VARIANCE = 1


def new_blend() -> F64:
    """Start as the average of the two learners.

    Which of them is better is unknown, so the difference of their coefficients has a wide prior. Their
    average should be nearly calibrated, so the sum of the two, and the intercept, have a narrow one. The
    network starts with no say, and has to earn it.
    """
    narrow = 0.0003
    wide = 0.1
    network = 0.03
    covariance = np.diag([narrow, narrow + wide, narrow + wide, network, 0.01, 0.04])
    covariance[FTRL_INPUT, ADPREDICTOR_INPUT] = narrow - wide
    covariance[ADPREDICTOR_INPUT, FTRL_INPUT] = narrow - wide
    coefficients = np.zeros(INPUTS)
    coefficients[[FTRL_INPUT, ADPREDICTOR_INPUT]] = 0.5
    return np.vstack([coefficients, covariance])


@inline
def level_of(ftrl: float, adpredictor: float, base: float) -> float:
    """`level`, from three log-odds."""
    return (ftrl + adpredictor) / 2 - base


@inline
def blend_inputs(members: Inputs, level: float) -> Inputs:
    """`x`, for any number of members."""
    return (1.0,) + members + (min(level, 0.0), min(level + _LOW_KNOT, 0.0))  # noqa: RUF005 (Numba)


@inline
def blend_log_odds(coefficients: F64, x: Inputs, base: float) -> float:
    return base + _dot(coefficients, x)


def blend_derivatives(coefficients: Sequence[float], level: float) -> tuple[float, float]:
    """How far a unit of FTRL's log-odds moves the blend's, and one of adPredictor's, network aside."""
    # A knot counts only below it, and each learner is half of `level`.
    from_knots = (coefficients[-2] * (level < 0) + coefficients[-1] * (level + _LOW_KNOT < 0)) / 2
    return coefficients[FTRL_INPUT] + from_knots, coefficients[ADPREDICTOR_INPUT] + from_knots


@inline
def update_blend(blend: F64, x: Inputs, p: float, label: float, has_network: bool, k: F64) -> None:
    """One step of the filter. `k` is scratch space, as long as `x`."""
    for a in range(len(x)):
        k[a] = _dot(blend[_COVARIANCE + a], x)
    log_odds_variance = _dot(k, x)
    curvature = p * (1 - p)
    # A confident prediction has almost no curvature. If it is wrong, the plain filter would take a huge
    # step, so the squared error stands in for the curvature when it is larger.
    scale = 1 / (1 + log_odds_variance * max(curvature, (label - p) ** 2))
    for a in range(len(x)):
        blend[COEFFICIENTS, a] += k[a] * (label - p) * scale
        for b in range(len(x)):
            blend[_COVARIANCE + a, b] -= k[a] * k[b] * (curvature * scale)
        if blend[_COVARIANCE + a, a] < _MAX_VARIANCE:
            blend[_COVARIANCE + a, a] += (_DRIFT_WITH_NETWORK if has_network else _DRIFT) * curvature


@inline
def _dot(a: F64, x: Inputs) -> float:
    total = a[0] * x[0]
    for i in range(1, len(x)):
        total += a[i] * x[i]
    return float(total)
