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

Invariant: the network and the crosses learn from final labels alone.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import helper, inline
from streamer.features.batch import Features
from streamer.models.admission import admission_probability
from streamer.models.blend import update_blend
from streamer.models.coordinates import Coordinates, Gradients, update_rows, weigh
from streamer.models.learning import add_prior_gradients, predict_example
from streamer.models.links import learners_log_odds, pdf, sigmoid
from streamer.models.overlay import Overlaid, add_counts, is_tuning, load_event, store_changes, sum_dense
from streamer.models.staleness import FRESH
from streamer.models.state import BASE, EXAMPLES, USED_ROWS
from streamer.models.tuning import PERIOD, step_priors


class Look(NamedTuple):
    """The shares of a window's clicks that have come by the previous look's age, and by this one's."""

    before: float
    by: float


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


@inline
def impressions_of_negative(view: Overlaid, look: Look, negatives: float) -> float:
    """How many negatives with final labels a look's negative is worth, if each click counts as one."""
    p = sigmoid(view.sum.offsets[BASE])
    return (look.by - look.before) * (1 - p) / ((1 - look.by * p) * negatives)


@helper
def _tune(
    view: Overlaid,
    coordinates: Coordinates,
    gradients: Gradients,
    clicked: bool,
    look: Look,
    negatives: float,
) -> None:
    """Move the overlay's own blend, and its own priors for adPredictor."""
    dense = view.sum
    workspace = view.workspace
    prediction = predict_example(
        view.scratch.rows, dense, view.past, view.setup, coordinates, FRESH, workspace
    )
    p = sigmoid(prediction.blend)
    click = (look.by - look.before) * p
    among_kept = click / (click + negatives * (1 - look.by * p))
    update_blend(
        dense.blend,
        prediction.inputs,
        among_kept,
        1.0 if clicked else 0.0,
        view.setup.network,
        workspace.gain,
    )
    add_prior_gradients(dense, view.setup, coordinates, gradients)
    if np.int64(dense.totals[EXAMPLES]) % PERIOD == 0:
        step_priors(dense.tuning, dense.priors, view.setup, sigmoid(dense.offsets[BASE]))
        sum_dense(view)


@inline
def learn_look(
    view: Overlaid, features: Features, i: int, clicked: bool, look: Look, negatives: float, layer: int
) -> None:
    """Add what this look at event `i` teaches to the overlay, in this layer."""
    coordinates = view.workspace.coordinates[: load_event(view, features, i)]
    dense = view.sum
    setup = view.setup
    sums = weigh(view.scratch.rows, dense, setup, coordinates, view.past, FRESH)
    gradients = _gradients(sums, clicked, look, negatives)
    if is_tuning(view):
        _tune(view, coordinates, gradients, clicked, look, negatives)
    # A negative's gradient is about its chance of having been a click, which is what admission goes by.
    admission = admission_probability(setup.admission, gradients.ftrl, clicked, dense.totals[USED_ROWS])
    # Admission draws by this count, which in the model stands still between final labels.
    dense.totals[EXAMPLES] += 1
    written = view.scratch.written
    written[: len(coordinates)] = np.uint8(0)
    update_rows(view.scratch.rows, written, dense, setup, coordinates, gradients, admission)
    store_changes(view, coordinates, layer)
    non_clicks = 0.0 if clicked else impressions_of_negative(view, look, negatives)
    add_counts(view, 1.0 if clicked else 0.0, non_clicks, layer)
