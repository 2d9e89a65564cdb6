"""Learning from provisional labels, which count only the clicks that have come so far.

Let `p` be the probability of a click in the whole window, and `F` the share of clicks that come by some age.
A *look* labels the impressions that had no click by one age with whether they had one by a later age. If the
shares at those ages are `before` and `by`, and the share `negatives` of its negatives is kept, then

    likelihood of a click  ∝  p / kept
    likelihood of none     ∝  (1 - by p) / kept
    kept                   =  negatives (1 - by p) + (by - before) p

A first look has `before = 0`, so its click has the probability `p F`. An impression's looks multiply up
to the likelihood of all that is known of it, so no evidence counts twice. Every factor is linear in `p`,
which gives both learners their exact derivatives.

Invariant: only rows are updated. Priors, blend, network and counts learn from final labels alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamer.features.batch import Features
from streamer.formats.delays import DELAY_EDGES_MS
from streamer.kernels import F64, U8, inline, kernel
from streamer.models.admission import admission_probability
from streamer.models.coordinates import Gradients, Workspace, gather, update_rows, weigh
from streamer.models.links import learners_log_odds, pdf, sigmoid
from streamer.models.staleness import FRESH, Past
from streamer.models.state import EXAMPLES, USED_ROWS, Dense, Setup


class Look(NamedTuple):
    """The shares of a window's clicks that have come by the previous look's age, and by this one's."""

    before: float
    by: float

    @classmethod
    def of(cls, delays: Sequence[int], before_ms: int, by_ms: int) -> Self:
        """From a histogram of the delays of clicks in the window: see `formats.delays`.

        It must count a click. Ages between two of `DELAY_EDGES_MS` are interpolated.
        """
        shares = np.cumsum([0, *delays]) / sum(delays)
        return cls(*np.interp([before_ms, by_ms], [0, *DELAY_EDGES_MS], shares).tolist())


@inline
def log_likelihood_slopes(p: float, clicked: bool, look: Look, negatives: float) -> tuple[float, float]:
    """The derivatives with respect to `p` of the logs of the likelihood's numerator, and of `kept`."""
    kept_slope = look.by - look.before - negatives * look.by
    numerator = 1 / p if clicked else -look.by / (1 - look.by * p)
    return numerator, kept_slope / (negatives + kept_slope * p)


@inline
def _gradients(sums: tuple[float, float, float], clicked: bool, look: Look, negatives: float) -> Gradients:
    """`sums` are those of `weigh`."""
    score, mean, variance = sums
    ftrl, adpredictor = learners_log_odds(score, mean, variance)
    p = sigmoid(ftrl)
    numerator, kept = log_likelihood_slopes(p, clicked, look, negatives)
    ftrl_gradient = (kept - numerator) * p * (1 - p)

    # If the log of a line in Φ(t) has the derivative u, its second derivative is -u (u + t).
    deviation = math.sqrt(variance)
    t = mean / deviation
    numerator, kept = log_likelihood_slopes(sigmoid(adpredictor), clicked, look, negatives)
    numerator *= pdf(t)
    kept *= pdf(t)
    # Outside 0 to 1, the update would raise a variance or make it negative.
    w = min(max(numerator * (numerator + t) - kept * (kept + t), 0.0), 1.0)
    return Gradients(ftrl_gradient, (numerator - kept) / deviation, w / variance, mean / (2 * variance))


@kernel
def run_provisional(
    table: F64,
    changed: U8,
    dense: Dense,
    past: Past,
    setup: Setup,
    features: Features,
    labels: U8,
    negatives: float,
    look: Look,
    workspace: Workspace,
) -> None:
    """Update `table`, `dense.rows` and `dense.totals`, which must be copies of the model's."""
    bounds, hashes, groups, magnitudes = features
    for i in range(len(labels)):
        start = bounds[i]
        stop = bounds[i + 1]
        event = Features(bounds, hashes[start:stop], groups[start:stop], magnitudes[start:stop])
        coordinates = workspace.coordinates[: len(dense.rows) + stop - start]
        gather(table, dense, setup, event, workspace)
        sums = weigh(table, dense, setup, coordinates, past, FRESH)
        clicked = labels[i] != 0
        gradients = _gradients(sums, clicked, look, negatives)
        # A negative's gradient is about its chance of having been a click, which is what admission goes by.
        admission = admission_probability(setup.admission, gradients.ftrl, clicked, dense.totals[USED_ROWS])
        update_rows(table, changed, dense, setup, coordinates, gradients, admission, hashes[:0], past.cache)
        dense.totals[EXAMPLES] += 1
