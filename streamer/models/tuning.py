"""Tuning: each term's three priors follow the gradient of the loss on examples not yet learned.

A field of noise ends up with tight priors, which hold its weights near zero. A field that predicts well
gets loose ones, and learns from a few clicks. Rows hold evidence and not weights, so a new prior applies at
once to every weight of its term, and the gradient for the current rows is exact.

    prior = starting prior * list_factor * exp(own + shared)

`own` is learned for each term. `shared` is learned from all terms together, which lets a field profit from
the others while it has seen little. Found crosses have a third part, which they share among themselves, so
that together they soon learn whether a log rewards crosses at all. All take Newton steps, with the sum of
squared gradients standing in for the curvature. That needs no learning rate, and predicts a little better
than AdaGrad steps do:

    own -= gradient / (damping + curvature_weight * Σ gradient²)

`list_factor` tightens the priors of a field with long lists. Scaling the items down by the list's length
instead would lose accuracy where single items predict well.

Invariant: the priors of a learner with explicit settings never move.
"""

import math

import numpy as np

from streamer.compiled.kernels import F64, inline
from streamer.models.links import clip
from streamer.models.state import INVERSE_ALPHA, PRECISION, RIDGE, Setup

#: Examples from one step to the next. A step visits every term, which is too slow for each example.
PERIOD = 32

# The state has a row for each term, and then these two for the shared parts.
FOUND_SHARED, SHARED = -2, -1
# Each of the next three offsets begins three columns, one for each prior.
#: `own` or `shared`.
_LOG_FACTOR = 0
#: The sum of the gradients since the last step.
_GRADIENT = 3
#: The decaying sum of their squares.
_CURVATURE = 6
#: The decaying sum of the term's x². In the shared row, it is the count of examples, decaying alike.
_SQUARED_INPUTS = 9
_WIDTH = 10

#: A term with more features than this in an average event gets tighter priors, in proportion. Each item
#: of a list corrects the same error, so together a long list would overshoot.
_LONG_LIST = 8
#: The sums decay to 1/e over this many clicks, so that steps never become too small to follow a change.
_MEMORY_CLICKS = 20_000
#: A step changes a factor by at most e, since the first steps rest on very few examples.
_MAX_STEP = 1.0
#: `own` and `shared` each stay within this, so that no prior runs off to zero or infinity.
_MAX_LOG_FACTOR = 5.0
#: Damping is the precision of a Gaussian belief that a log factor is 0. FTRL's two priors do much the same
#: and move together, so each takes shorter steps than adPredictor's one.
_FTRL_DAMPING = 1.5
_FTRL_CURVATURE_WEIGHT = 1.0
_PROBIT_DAMPING = 1.0
_PROBIT_CURVATURE_WEIGHT = 0.5


def new_tuning(terms: int) -> F64:
    return np.zeros((terms + 2, _WIDTH))


def forget_term(tuning: F64, priors: F64, setup: Setup, term: int) -> None:
    """Start a term afresh, from what all terms have learned together."""
    tuning[term] = 0.0
    priors[term] = setup.priors[term] * np.exp(tuning[FOUND_SHARED:, _LOG_FACTOR:_GRADIENT].sum(axis=0))


@inline
def add_gradient(
    row: F64, squared_inputs: float, by_ridge: float, by_inverse_alpha: float, by_precision: float
) -> None:
    """Add one example's derivatives of the loss, with respect to the log of each prior, to a term's row."""
    row[_SQUARED_INPUTS] += squared_inputs
    for prior, gradient in ((RIDGE, by_ridge), (INVERSE_ALPHA, by_inverse_alpha), (PRECISION, by_precision)):
        row[_GRADIENT + prior] += gradient
        row[_CURVATURE + prior] += gradient * gradient


@inline
def step_priors(tuning: F64, priors: F64, setup: Setup, click_rate: float) -> None:
    """Move every prior that is tuned. `click_rate` is that of the examples, after any sampling."""
    decay = PERIOD * click_rate / _MEMORY_CLICKS
    shared = tuning[SHARED]
    for prior in (RIDGE, INVERSE_ALPHA, PRECISION):
        is_probit = prior == PRECISION
        fixed = setup.fixed_adpredictor if is_probit else setup.fixed_ftrl
        if fixed:
            continue
        damping = _PROBIT_DAMPING if is_probit else _FTRL_DAMPING
        curvature_weight = _PROBIT_CURVATURE_WEIGHT if is_probit else _FTRL_CURVATURE_WEIGHT
        for term in range(len(tuning)):
            _newton_step(tuning[term], prior, damping, curvature_weight, decay)
        last_log_factor = 0.0
        factor = 1.0
        for term in range(len(priors)):
            list_factor = max(tuning[term, _SQUARED_INPUTS] / (shared[_SQUARED_INPUTS] * _LONG_LIST), 1.0)
            log_factor = tuning[term, _LOG_FACTOR + prior] + shared[_LOG_FACTOR + prior]
            if term >= setup.first_place:
                log_factor += tuning[FOUND_SHARED, _LOG_FACTOR + prior]
            # All empty places have the same one, and they may be half of the terms.
            if log_factor != last_log_factor:
                last_log_factor = log_factor
                factor = math.exp(log_factor)
            priors[term, prior] = setup.priors[term, prior] * list_factor * factor
    for term in range(len(tuning)):
        tuning[term, _SQUARED_INPUTS] *= 1 - decay


@inline
def _newton_step(row: F64, prior: int, damping: float, curvature_weight: float, decay: float) -> None:
    log_factor = row[_LOG_FACTOR + prior]
    curvature = row[_CURVATURE + prior]
    # Very tight priors hold a term's weights at zero, and then its gradient is zero too. This weak pull
    # towards the starting prior lets such a term come back if its field starts to matter.
    gradient = row[_GRADIENT + prior] + decay * damping * log_factor
    log_factor -= clip(gradient / (damping + curvature_weight * curvature), _MAX_STEP)
    row[_LOG_FACTOR + prior] = clip(log_factor, _MAX_LOG_FACTOR)
    row[_GRADIENT + prior] = 0.0
    row[_CURVATURE + prior] = curvature * (1 - decay)
