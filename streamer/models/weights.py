"""A row of the table, read by both learners."""

import numpy as np

from streamer.compiled.kernels import F32, F64, inline, kernel
from streamer.models.adpredictor import belief
from streamer.models.ftrl import effective_n, ftrl_weight_and_rate, weight_numerator
from streamer.models.state import MU, NU, RATE, S2, TAU, N, Setup, W, Z

#: A row's Z, N, TAU and NU.
Evidence = tuple[float, float, float, float]


@inline
def evidence_of(row: F32 | F64) -> Evidence:
    return np.float64(row[Z]), np.float64(row[N]), np.float64(row[TAU]), np.float64(row[NU])


@inline
def row_weights(row: Evidence, priors: F64, setup: Setup) -> tuple[float, float, float, float]:
    """FTRL's weight and learning rate, and adPredictor's mean and variance."""
    h = effective_n(row[N], setup.fixed_ftrl)
    w, rate = ftrl_weight_and_rate(weight_numerator(row[Z], setup.l1), h, priors)
    mu, s2 = belief(row[NU], row[TAU], priors)
    return w, rate, mu, s2


def weights_of(rows: F64, priors: F64, setup: Setup) -> F64:
    """`row_weights` of each `rows[i]` under `priors[i]`. The columns are W, RATE, MU and S2."""
    out = np.empty((len(rows), 4))
    _weights_of(rows, priors, setup, out)
    return out


@kernel
def _weights_of(rows: F64, priors: F64, setup: Setup, out: F64) -> None:
    for i in range(len(rows)):
        out[i, W], out[i, RATE], out[i, MU], out[i, S2] = row_weights(evidence_of(rows[i]), priors[i], setup)
