"""Lets a value whose provisional evidence is overwhelming escape its field's priors.

If a field's values have all been alike, tuning has made its priors tight, and a new one with ten times the
rate would hardly move. Tuning would loosen them, but only a window later. Until then such an *outlier* gets
the weight that a wide prior around its settled weight would give it:

    residual = nu - settled mu * tau          of the provisional evidence
    move     = residual / (wide precision + settled tau + tau)

adPredictor's evidence does not depend on the priors, so it decides for FTRL too. The escape sets in by
degrees, so that several fields which say the same thing share the move.

Invariant: it is worked out afresh from the sums and the present priors, so it ends with the evidence.
"""

import math

import numpy as np

from streamer.compiled.kernels import F64, inline
from streamer.models.ftrl import inverse_rate
from streamer.models.state import NU, OWNER, PRECISION, TAU, N, Setup, Z

#: The escape begins at this squared number of standard deviations, and is whole at twice that.
_SURPRISE = 25.0
_WIDE_PRECISION = 4.0
#: A unit of a probit is worth about this many log-odds, or more where clicks are rare.
_LOG_ODDS_PER_PROBIT = 1.8


@inline
def free_outlier(
    settled: F64, provisional: F64, all_priors: F64, setup: Setup, base_move: float, row: F64
) -> bool:
    """`row` is the sum of the first two. Returns whether it is an outlier's, and so was changed.

    `base_move` is how far the looks have moved the base rate, which FTRL's scores already follow.
    """
    is_found_cross = row[OWNER] > setup.groups  # OWNER is the term plus 1.
    if not provisional[TAU] > 0 or is_found_cross or setup.fixed_ftrl or setup.fixed_adpredictor:
        return False
    priors = all_priors[np.uint64(row[OWNER] - 1)]
    settled_mu = settled[NU] / (priors[PRECISION] + settled[TAU])
    residual = provisional[NU] - settled_mu * provisional[TAU]
    squared_deviations = residual * residual / (provisional[TAU] + 1)  # The 1 damps scant evidence.
    share = min(squared_deviations / _SURPRISE - 1, 1.0)
    if share <= 0:
        return False
    move = residual / (min(_WIDE_PRECISION, priors[PRECISION]) + row[TAU])
    row[NU] += share * ((settled_mu + move) * (priors[PRECISION] + row[TAU]) - row[NU])
    w = -settled[Z] / inverse_rate(settled[N], priors) + move * _LOG_ODDS_PER_PROBIT / math.sqrt(setup.noise)
    row[Z] += share * ((base_move - w) * inverse_rate(row[N], priors) - row[Z])
    return True
