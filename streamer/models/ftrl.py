"""FTRL-Proximal logistic regression, one coordinate at a time.

McMahan et al., "Ad Click Prediction: a View from the Trenches", KDD 2013. A row holds the paper's `z`
and `n`. For a coordinate with the value `x`, the prediction `p` and the label `y`:

    rate = 1 / (ridge + inverse_alpha * h(n))
    w    = -sign(z) * max(|z| - l1, 0) * rate
    g    = (p - y) * x
    z   += g - inverse_alpha * (h(n + g²) - h(n)) * w
    n   += g²

With explicit settings this is the paper's algorithm: h(n) = sqrt(n), ridge = beta / alpha + l2, and
inverse_alpha = 1 / alpha. Otherwise h(n) = n, and `tuning` learns both priors for each field. The rate
then falls as fast as a posterior variance does, which predicts better where many fields overlap. `n`
sums squared gradients even then, because the loss's curvature in their place does worse on long lists.

Invariant: a weight is a function of its row and its priors alone, and only this module knows which.
"""

import math

from streamer.compiled.kernels import F64, inline
from streamer.models.state import INVERSE_ALPHA, RIDGE, N, Z


@inline
def effective_n(n: float, fixed: bool) -> float:
    """`h(n)`, which is how the squared gradients enter the learning rate."""
    return math.sqrt(n) if fixed else n


@inline
def weight_numerator(z: float, l1: float) -> float:
    """`-z`, moved towards zero by `l1`. Times the learning rate, it is the weight."""
    return math.copysign(max(abs(z) - l1, 0.0), -z)


@inline
def inverse_rate(h: float, priors: F64) -> float:
    """One over the learning rate of a row whose `effective_n` is `h`."""
    return float(priors[RIDGE] + priors[INVERSE_ALPHA] * h)


@inline
def ftrl_weight_and_rate(numerator: float, h: float, priors: F64) -> tuple[float, float]:
    rate = 1 / inverse_rate(h, priors)
    return numerator * rate, rate


@inline
def ftrl_weight(numerator: float, h: float, priors: F64) -> float:
    """For callers that need no rate. It rounds once, so its last bit may differ from the function above."""
    return numerator / inverse_rate(h, priors)


@inline
def update_ftrl(row: F64, w: float, g: float, inverse_alpha: float, fixed: bool, importance: float) -> None:
    """Learn the gradient `g`, taken at the weight `w`, as if it had come `importance` times."""
    n = row[N] + importance * g * g
    sigma = inverse_alpha * (effective_n(n, fixed) - effective_n(row[N], fixed))
    row[Z] += importance * g - sigma * w
    row[N] = n
