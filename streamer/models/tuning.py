"""Each term's priors, learned by following the gradient of the progressive loss.

Rows hold evidence and not weights, so a new prior applies at once to every weight of its term, and
the gradient is exact. A prior is its starting value times `exp(own + shared)`: the shared part lets
fields learn from each other while each has seen little. Steps are Newton's, with the sum of squared
gradients as the curvature, so there is no rate to choose.
"""

import math

import numpy as np

from streamer.kernels import F64, inline
from streamer.models.links import clip
from streamer.models.state import PRECISION, RIDGE, SLOWING, Setup

#: Examples from one step to the next.
PERIOD = 32

# The state is indexed by one of these, by term (the last is the shared part), and by prior.
_LOG, _GRADIENT, _CURVATURE = range(3)
_MEMORY_CLICKS = 20_000
_LOG_LIMIT = 5.0


def new_tuning(terms: int) -> F64:
    return np.zeros((3, terms + 1, 3))


@inline
def add_gradients(tuning: F64, effects: F64, ftrl_error: float, probit_error: float) -> None:
    """`effects[term, prior]` is how far the score falls as the log of that prior rises. It is cleared."""
    shared = len(effects)
    for prior in range(3):
        error, total = probit_error if prior == PRECISION else ftrl_error, 0.0
        for term in range(shared):
            gradient = -error * effects[term, prior]
            effects[term, prior] = 0.0
            tuning[_GRADIENT, term, prior] += gradient
            tuning[_CURVATURE, term, prior] += gradient * gradient
            total += gradient
        tuning[_GRADIENT, shared, prior] += total
        tuning[_CURVATURE, shared, prior] += total * total


@inline
def step(tuning: F64, priors: F64, setup: Setup, click_rate: float) -> None:
    fading = PERIOD * click_rate / _MEMORY_CLICKS
    for prior in (RIDGE, SLOWING, PRECISION):
        fixed = setup.fixed_adpredictor if prior == PRECISION else setup.fixed_ftrl
        doubt, trust = (1.0, 0.5) if prior == PRECISION else (1.5, 1.0)
        for term in range(len(priors) + 1):
            log, curvature = tuning[_LOG, term, prior], tuning[_CURVATURE, term, prior]
            # A term that has been silenced has no gradient left, so it needs a pull to come back.
            gradient = tuning[_GRADIENT, term, prior] + fading * doubt * log
            log -= clip(gradient / (doubt + trust * curvature), 1.0)
            tuning[_LOG, term, prior] = 0.0 if fixed else clip(log, _LOG_LIMIT)
            tuning[_GRADIENT, term, prior] = 0.0
            tuning[_CURVATURE, term, prior] = curvature * (1 - fading)
    apply(tuning, priors, setup)


@inline
def apply(tuning: F64, priors: F64, setup: Setup) -> None:
    for term in range(len(priors)):
        for prior in range(3):
            log = tuning[_LOG, term, prior] + tuning[_LOG, len(priors), prior]
            priors[term, prior] = setup.priors[term, prior] * math.exp(log)
