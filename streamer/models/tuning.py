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

# The state has a row for each term and a last one for the shared part. Each of these has three columns.
_LOG, _GRADIENT, _CURVATURE = 0, 3, 6
_SIZE = 9
# A term with more features in an event than this starts with stiffer priors, in proportion.
_LONG_LIST = 8
_MEMORY_CLICKS = 20_000
_LOG_LIMIT = 5.0


def new_tuning(terms: int) -> F64:
    return np.zeros((terms + 1, 10))


@inline
def add_gradient(state: F64, size: float, ridge: float, slowing: float, precision: float) -> None:
    """`size` is the sum of the term's squared values in this example, and 1 for the shared part."""
    state[_SIZE] += size
    for prior, gradient in ((RIDGE, ridge), (SLOWING, slowing), (PRECISION, precision)):
        state[_GRADIENT + prior] += gradient
        state[_CURVATURE + prior] += gradient * gradient


@inline
def step(tuning: F64, priors: F64, setup: Setup, click_rate: float) -> None:
    fading, shared = PERIOD * click_rate / _MEMORY_CLICKS, tuning[len(priors)]
    for prior in (RIDGE, SLOWING, PRECISION):
        if setup.fixed_adpredictor if prior == PRECISION else setup.fixed_ftrl:
            continue
        doubt, trust = (1.0, 0.5) if prior == PRECISION else (1.5, 1.0)
        for term in range(len(priors) + 1):
            log, curvature = tuning[term, _LOG + prior], tuning[term, _CURVATURE + prior]
            # A term that has been silenced has no gradient left, so it needs a pull to come back.
            gradient = tuning[term, _GRADIENT + prior] + fading * doubt * log
            log -= clip(gradient / (doubt + trust * curvature), 1.0)
            tuning[term, _LOG + prior] = clip(log, _LOG_LIMIT)
            tuning[term, _GRADIENT + prior] = 0.0
            tuning[term, _CURVATURE + prior] = curvature * (1 - fading)
        for term in range(len(priors)):
            crowd = max(tuning[term, _SIZE] / (shared[_SIZE] * _LONG_LIST), 1.0)
            log = tuning[term, _LOG + prior] + shared[_LOG + prior]
            priors[term, prior] = setup.priors[term, prior] * crowd * math.exp(log)
    for term in range(len(tuning)):
        tuning[term, _SIZE] *= 1 - fading
