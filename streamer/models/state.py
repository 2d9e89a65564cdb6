"""The layout of a model's arrays. Their names, shapes and column orders are stored: see schemas/state.md.

A *row* holds the evidence for one weight. A *term* is a set of weights that share their priors. Terms
are numbered: first each group (a field or a cross), then the bias, then the slope of each numeric field,
and last the `MAX_FOUND` *places*, each of which may hold a found cross. The bias and each slope have a
single row, in `Dense.rows`. The rows of all other terms are in the hashed table.
"""

from typing import NamedTuple

from streamer.compiled.kernels import F64

#: The columns of a row. Z and N are explained in `ftrl`, and TAU and NU in `adpredictor`.
#: OWNER is one plus the term that wrote the row last, or 0 if the row is unused.
Z, N, TAU, NU, OWNER = range(5)
WIDTH = 5

#: What a write puts in the row's byte of `Model.changed`. Every bit is set, since each reader has its own.
#: No reader clears the highest, so a byte of 0 means that the row was never used.
CHANGED = 0xFF

#: The columns of a term's priors. The first two are explained in `ftrl`, and the third in `adpredictor`.
RIDGE, INVERSE_ALPHA, PRECISION = range(3)

#: The columns of a weight as both learners see it: FTRL's weight and learning rate, and the mean and
#: variance of adPredictor's.
W, RATE, MU, S2 = range(4)

#: The entries of `Dense.totals`. CLICKS and NON_CLICKS give the base rate, which is the average click
#: rate. Those two fade, and NON_CLICKS includes the negatives that were sampled out.
EXAMPLES, USED_ROWS, CLICKS, NON_CLICKS = range(4)

#: Added to those counts, so that there is a base rate before the first click: 3 impressions at 10%.
PRIOR_CLICKS = 0.3
PRIOR_NON_CLICKS = 2.7

#: The entries of `Dense.offsets`: the log-odds of the base rate, and the constant that each learner adds
#: to the sum of its weights.
BASE, FTRL_OFFSET, PROBIT_OFFSET = range(3)


class Dense(NamedTuple):
    """The small arrays: everything that is learned, apart from the hashed table."""

    #: The row of the bias, and then one for each slope.
    rows: F64
    #: The current priors of each term.
    priors: F64
    #: The state of the optimiser that moves the priors. See `tuning`.
    tuning: F64
    #: The statistics that standardise each numeric field. See `slopes`.
    numbers: F64
    #: The blend's coefficients and their covariance. See `blend`.
    blend: F64
    offsets: F64
    totals: F64
    #: The network's numbers for each input, and those for each hidden unit. See `network`.
    network_inputs: F64
    network_units: F64
    #: For each place, the loss that its cross has saved lately. See `discovery`.
    savings: F64
    #: And about how many rows of the table are its cross's.
    found_rows: F64


class Setup(NamedTuple):
    """What the configuration fixes, in a form that kernels can take."""

    #: How many fields and crosses there are.
    groups: int
    #: The group of the first numeric field. The other numeric fields follow it.
    first_numeric: int
    #: The term of the first place for a found cross.
    first_place: int
    #: Whether the network is a member of the blend.
    network: bool
    #: True if the learner has explicit settings. It then follows its paper, and does not tune itself.
    fixed_ftrl: bool
    fixed_adpredictor: bool
    #: FTRL's L1 penalty.
    l1: float
    #: The variance of adPredictor's noise: the paper's beta, squared.
    noise: float
    #: The probability that a negative gives a new feature a row, or `admission.AUTOMATIC`.
    admission: float
    #: The starting priors of each term.
    priors: F64
