"""The layout of a model's arrays.

A *row* holds the evidence for one weight. A *term* is a set of weights that share their priors:
first each group of features, then the bias, then a slope for each numeric field. The groups' rows
are in the hashed table, and the other terms have one row each.
"""

from typing import NamedTuple

from streamer.kernels import F64

#: A row: FTRL's sums; the precision and precision-adjusted mean that the data have added to
#: adPredictor's prior; and one plus the group that wrote the row last, or 0 if it is unused.
Z, N, TAU, NU, OWNER = range(5)
WIDTH = 5

#: A term's priors: FTRL's rate is `1 / (RIDGE + SLOWING * evidence)`, and adPredictor's prior
#: variance is `1 / PRECISION`.
RIDGE, SLOWING, PRECISION = range(3)

#: Totals. The last two fade, and `OTHERS` includes the negatives that were sampled out.
EXAMPLES, USED_ROWS, CLICKS, OTHERS = range(4)

#: The base rate starts from three impressions' worth of 10%.
PRIOR_CLICKS, PRIOR_OTHERS = 0.3, 2.7

#: Offsets: the log-odds of the base rate, and what each learner adds to its weights.
BASE, FTRL_OFFSET, PROBIT_OFFSET = range(3)


class Dense(NamedTuple):
    """Everything that is learned, apart from the hashed table."""

    #: The rows of the bias and the slopes.
    rows: F64
    #: By term.
    priors: F64
    #: See `tuning`.
    tuning: F64
    #: See `slopes`.
    numbers: F64
    #: See `blend`.
    blend: F64
    offsets: F64
    totals: F64


class Setup(NamedTuple):
    """What the configuration fixes."""

    groups: int
    first_numeric: int
    #: Whether each learner follows its paper, and does not tune itself.
    fixed_ftrl: bool
    fixed_adpredictor: bool
    l1: float
    #: adPredictor's beta, squared.
    noise: float
    #: See `admission`.
    admission: float
    #: Where each term's priors start.
    priors: F64
