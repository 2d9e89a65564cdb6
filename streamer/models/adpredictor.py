"""adPredictor: probit regression with a Gaussian belief N(mu, s2) about each weight.

Graepel et al., "Web-Scale Bayesian Click-Through Rate Prediction for Sponsored Search Advertising in
Microsoft's Bing Search Engine", ICML 2010. For coordinates with the values `x`, and a label `y` of ±1:

    mean     = Σ x mu
    variance = beta² + Σ x² s2
    t        = mean / sqrt(variance)           the prediction is Φ(t)
    mu      += y x s2 v(y t) / sqrt(variance)
    s2      *= 1 - x² s2 w(y t) / variance     `links.truncation` gives v and w

A row stores the belief in natural parameters: `tau` is the precision that the data have added, and `nu`
is the mean times the whole precision.

    s2 = 1 / (precision + tau)
    mu = nu * s2

Invariant: a row holds only what the data added, and nothing of the prior N(0, 1 / precision). That is
why `tuning` may change the prior afterwards, and why rows from several threads can be added up.
"""

import math

from streamer.compiled.kernels import F64, inline
from streamer.models.links import pdf, truncation
from streamer.models.state import NU, PRECISION, TAU

#: An update keeps at least this share of a variance, so that rounding cannot make it zero or negative.
_MIN_VARIANCE_KEPT = 1e-12


@inline
def belief(nu: float, tau: float, priors: F64) -> tuple[float, float]:
    """A weight's mean `mu` and variance `s2`."""
    s2 = 1 / (priors[PRECISION] + tau)
    return nu * s2, s2


@inline
def likelihood_derivatives(
    mean: float, variance: float, p: float, clicked: bool, negatives: float
) -> tuple[float, float]:
    """The gradient of the label's log likelihood with respect to `mean`, and minus its second derivative.

    They are the paper's `y v / sqrt(variance)` and `w / variance`. `p` is the prediction Φ(t).

    If only the share `negatives` of the negatives was kept, the likelihood is that of the label given that
    the example was kept. The weights then still describe the whole traffic.
    """
    deviation = math.sqrt(variance)
    t = mean / deviation
    y = 1.0 if clicked else -1.0
    v, w = truncation(y * t)
    gradient = y * v
    if negatives < 1:
        # The likelihood is divided by the probability of being kept, so take off its log's derivatives.
        kept_probability = negatives + (1 - negatives) * p
        kept_gradient = (1 - negatives) * pdf(t) / kept_probability
        gradient -= kept_gradient
        w -= kept_gradient * (kept_gradient + t)
        # Outside 0 to 1, the update would raise a variance or make it negative.
        w = min(max(w, 0.0), 1.0)
    return gradient / deviation, w / variance


@inline
def update_belief(
    row: F64, mu: float, s2: float, gradient: float, curvature: float, importance: float
) -> None:
    """The paper's `mu += s2 * gradient` and `s2 *= 1 - s2 * curvature`, in natural parameters.

    The evidence counts `importance` times.
    """
    scale = importance / max(1 - s2 * curvature, _MIN_VARIANCE_KEPT)
    row[TAU] += curvature * scale
    row[NU] += (gradient + mu * curvature) * scale
