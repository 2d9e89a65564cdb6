"""The loop over examples. For each one, `run`:

1. lists its coordinates: the bias, the slopes, and the slots of its features (`gather`);
2. works out their weights as a scorer would have had them (`weigh`, `staleness`), and predicts with both
   learners, the network and the blend;
3. learns from those stale predictions all that is tuned: the priors, the network and the blend;
4. works out the weights as they are now, and updates the rows (`update_rows`);
5. updates the running totals, and now and then moves the priors (`_update_totals`).

Invariant: a prediction depends only on earlier examples, and all state is in the arrays that are passed
in. So the loss of the predictions is a fair test (progressive validation), and cutting the examples into
other batches changes no bit.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F64, I64, U8, inline, kernel
from streamer.features.batch import Features
from streamer.models import state
from streamer.models.admission import admission_probability, sample_weight
from streamer.models.adpredictor import likelihood_derivatives
from streamer.models.blend import COEFFICIENTS, Inputs, blend_inputs, blend_log_odds, level_of, update_blend
from streamer.models.coordinates import (
    Coordinates,
    Gradients,
    Workspace,
    gather,
    prefetch_marks,
    prefetch_rows,
    update_rows,
    weigh,
)
from streamer.models.links import MAX_LOG_ODDS, clip, learners_log_odds, sigmoid
from streamer.models.network import (
    add_seen,
    add_weights,
    correction,
    finish_inputs,
    standardise,
    update_network,
)
from streamer.models.slopes import observe, restandardise
from streamer.models.staleness import FRESH, Past, keep_dense_rows
from streamer.models.state import Dense, Setup
from streamer.models.tuning import FOUND_SHARED, PERIOD, SHARED, add_gradient, step_priors

#: The rows of this many examples are asked for at once. Finding a row's page in memory stops the processor,
#: which can look for several in that time.
_PREFETCH_EXAMPLES = 4


@inline
def _network_correction(
    dense: Dense, setup: Setup, coordinates: Coordinates, level: float, workspace: Workspace
) -> float:
    """Run the network. Its inputs and activations stay in the workspace, for an update."""
    inputs = workspace.inputs
    inputs[:] = 0.0
    for k in range(1, len(coordinates)):
        coordinate = coordinates[k]
        x = coordinate["x"]
        term = int(coordinate["term"])
        if k < len(dense.rows):
            group = setup.first_numeric + k - 1
        else:
            group = term if term < setup.groups else setup.groups + term - setup.first_place
            add_seen(inputs, group, x, coordinate["tau"], dense.priors[coordinate["term"], state.PRECISION])
        add_weights(inputs, group, x * coordinate["w"], x * coordinate["mu"])
    finish_inputs(inputs, level)
    standardise(dense.network_inputs, inputs, workspace.standardised)
    return correction(
        dense.network_inputs, dense.network_units, workspace.standardised, workspace.activations
    )


class Prediction(NamedTuple):
    """What one example's weights come to."""

    #: Those of `weigh`.
    sums: tuple[float, float, float]
    #: The log-odds of each of `NAMES`.
    ftrl: float
    adpredictor: float
    blend: float
    #: The blend's inputs, and the log-odds that the network corrects.
    inputs: Inputs
    uncorrected: float


@inline
def predict_example(
    table: F64,
    dense: Dense,
    past: Past,
    setup: Setup,
    coordinates: Coordinates,
    epoch: int,
    workspace: Workspace,
) -> Prediction:
    """From coordinates that `gather` has listed."""
    sums = weigh(table, dense, setup, coordinates, past, epoch)
    ftrl, adpredictor = learners_log_odds(*sums)
    base = dense.offsets[state.BASE]
    level = level_of(ftrl, adpredictor, base)
    network = _network_correction(dense, setup, coordinates, level, workspace) if setup.network else 0.0
    inputs = blend_inputs((ftrl - base, adpredictor - base, network), level)
    blend = blend_log_odds(dense.blend[COEFFICIENTS], inputs, base)
    return Prediction(sums, ftrl, adpredictor, blend, inputs, base + level)


@inline
def set_base_rate(dense: Dense, setup: Setup) -> float:
    """Bring the offsets up to date with the totals. Returns the odds of a click."""
    clicks = dense.totals[state.CLICKS] + state.PRIOR_CLICKS
    odds = clicks / (dense.totals[state.NON_CLICKS] + state.PRIOR_NON_CLICKS)
    dense.offsets[state.BASE] = math.log(odds)
    # A tuned FTRL starts every score from the base rate. adPredictor must not: where clicks are very rare,
    # it predicts clearly worse from a moving offset than from a bias that it learns.
    if not setup.fixed_ftrl:
        dense.offsets[state.FTRL_OFFSET] = dense.offsets[state.BASE]
    return float(odds)


@inline
def _add_savings(dense: Dense, setup: Setup, coordinates: Coordinates, p: float, label: float) -> None:
    """Credit each found cross with how much higher FTRL's loss would be without it, to the second order."""
    for k in range(len(coordinates) - 1, 0, -1):
        place = np.int64(coordinates[k]["term"]) - setup.first_place
        if place < 0:
            break
        w = coordinates[k]["x"] * coordinates[k]["w"]
        dense.savings[place] += (label - p) * w + p * (1 - p) * w * w / 2


@inline
def _gradients(
    sums: tuple[float, float, float], ftrl_p: float, adpredictor_p: float, clicked: bool, negatives: float
) -> Gradients:
    """`sums` are those of `weigh`. `ftrl_p` is among the kept examples, and `adpredictor_p` among all."""
    _, mean, variance = sums
    probit, curvature = likelihood_derivatives(mean, variance, adpredictor_p, clicked, negatives)
    return Gradients(ftrl_p - (1.0 if clicked else 0.0), probit, curvature, mean / (2 * variance))


@inline
def add_prior_gradients(dense: Dense, setup: Setup, coordinates: Coordinates, gradients: Gradients) -> None:
    """Give `tuning` the derivative of this example's loss with respect to the log of each prior.

    The coordinates of a term are adjacent, so its sums are handed over where the term changes.
    """
    squared_inputs = by_ridge = by_inverse_alpha = by_precision = 0.0
    all_by_ridge = all_by_inverse_alpha = all_by_precision = 0.0
    found_by_ridge = found_by_inverse_alpha = found_by_precision = 0.0
    for k in range(len(coordinates)):
        coordinate = coordinates[k]
        term = coordinate["term"]
        x = coordinate["x"]
        s2 = coordinate["s2"]
        priors = dense.priors[term]
        squared_inputs += x * x
        # FTRL's weight falls in proportion as 1 / rate rises, and each prior makes up a share of 1 / rate.
        by_inverse_rate = -gradients.ftrl * x * coordinate["w"]
        ridge_share = coordinate["rate"] * priors[state.RIDGE]
        by_ridge += by_inverse_rate * ridge_share
        by_inverse_alpha += by_inverse_rate * (1 - ridge_share)
        # A higher precision shrinks adPredictor's mu and s2 alike, each by the share s2 * precision.
        net_mean = coordinate["mu"] - gradients.mean_per_variance * x * s2
        by_precision += gradients.probit * x * net_mean * s2 * priors[state.PRECISION]
        if k + 1 == len(coordinates) or coordinates[k + 1]["term"] != term:
            add_gradient(dense.tuning[term], squared_inputs, by_ridge, by_inverse_alpha, by_precision)
            all_by_ridge += by_ridge
            all_by_inverse_alpha += by_inverse_alpha
            all_by_precision += by_precision
            if term >= setup.first_place:
                found_by_ridge += by_ridge
                found_by_inverse_alpha += by_inverse_alpha
                found_by_precision += by_precision
            squared_inputs = by_ridge = by_inverse_alpha = by_precision = 0.0
    add_gradient(dense.tuning[FOUND_SHARED], 0.0, found_by_ridge, found_by_inverse_alpha, found_by_precision)
    add_gradient(dense.tuning[SHARED], 1.0, all_by_ridge, all_by_inverse_alpha, all_by_precision)


@inline
def _update_totals(dense: Dense, setup: Setup, event: Features, label: float, negatives: float) -> None:
    """Count the example and its numbers, update the base rate, and every `PERIOD` examples the priors."""
    if len(dense.numbers):
        for j in range(len(event.groups)):
            field = event.groups[j] - setup.first_numeric
            if 0 <= field < len(dense.numbers) and not math.isnan(event.magnitudes[j]):
                observe(dense.numbers[field], np.float64(event.magnitudes[j]))
    dense.totals[state.EXAMPLES] += 1
    dense.totals[state.CLICKS] += label
    dense.totals[state.NON_CLICKS] += (1 - label) / negatives
    odds = set_base_rate(dense, setup)
    if np.int64(dense.totals[state.EXAMPLES]) % PERIOD == 1:
        sampled_click_rate = odds / (odds + negatives)
        step_priors(dense.tuning, dense.priors, setup, sampled_click_rate)
        restandardise(dense.numbers)


@inline
def _span(bounds: I64, first: int, count: int) -> slice:
    """Where the features of `count` examples from `first` on are, as far as there are any."""
    last = len(bounds) - 1
    return slice(bounds[min(first, last)], bounds[min(first + count, last)])


@kernel
def run(
    table: F64,
    changed: U8,
    dense: Dense,
    past: Past,
    setup: Setup,
    features: Features,
    labels: U8,
    negatives: float,
    epochs: I64,
    workspace: Workspace,
    out: F64,
) -> None:
    """Write each example's predictions to `out`, and then learn from it. With no labels, only predict.

    `negatives` is the share of negatives that sampling kept. Predictions are for the whole traffic.
    `epochs` has each example's epoch, or `FRESH`.
    """
    # Among the kept examples, the odds of a click are 1 / negatives times those in the whole traffic.
    # The labels follow the higher odds, so gradients are taken with this added to the log-odds.
    sampling_shift = -math.log(negatives)
    bounds, hashes, groups, magnitudes = features
    for i in range(len(out)):
        start = bounds[i]
        stop = bounds[i + 1]
        event = Features(bounds, hashes[start:stop], groups[start:stop], magnitudes[start:stop])
        coordinates = workspace.coordinates[: len(dense.rows) + stop - start]
        if i % _PREFETCH_EXAMPLES == 0:
            prefetch_rows(table, hashes[_span(bounds, i + 2, _PREFETCH_EXAMPLES)])
        # The rest of what the next example needs is requested in parts, so memory works while sums are done.
        upcoming = hashes[_span(bounds, i + 1, 1)]
        part = len(upcoming) // 4
        prefetch(magnitudes, stop + len(upcoming))
        prefetch(groups, stop + len(upcoming))
        prefetch_marks(changed, past.cache, upcoming[:part])
        gather(table, dense, setup, event, workspace)

        prefetch_marks(changed, past.cache, upcoming[part : 2 * part])
        epoch = epochs[i]
        if epoch != FRESH:
            keep_dense_rows(past, dense.rows, epoch)
        prediction = predict_example(table, dense, past, setup, coordinates, epoch, workspace)
        sums, ftrl, adpredictor, blend, inputs, uncorrected = prediction
        ftrl_p = sigmoid(ftrl)
        adpredictor_p = sigmoid(adpredictor)
        blend_p = sigmoid(blend)
        out[i, 0] = ftrl_p
        out[i, 1] = adpredictor_p
        out[i, 2] = blend_p

        prefetch_marks(changed, past.cache, upcoming[2 * part : 3 * part])
        if len(labels) == 0:
            prefetch_marks(changed, past.cache, upcoming[3 * part :])
            continue

        clicked = labels[i] != 0
        label = 1.0 if clicked else 0.0
        if sampling_shift:
            ftrl_p = sigmoid(ftrl + sampling_shift)
            blend_p = sigmoid(blend + sampling_shift)
        gradients = _gradients(sums, ftrl_p, adpredictor_p, clicked, negatives)
        add_prior_gradients(dense, setup, coordinates, gradients)
        _add_savings(dense, setup, coordinates, ftrl_p, label)
        update_blend(dense.blend, inputs, blend_p, label, setup.network, workspace.gain)
        importance = sample_weight(dense.totals[state.EXAMPLES], blend_p, clicked) if setup.network else 0.0
        if importance:
            update_network(
                dense.network_inputs,
                dense.network_units,
                workspace.inputs,
                workspace.standardised,
                workspace.activations,
                uncorrected + sampling_shift,
                label,
                importance,
            )

        prefetch_marks(changed, past.cache, upcoming[3 * part :])
        if epoch != FRESH:
            sums = weigh(table, dense, setup, coordinates, past, FRESH)
            ftrl_p = sigmoid(clip(sums[0], MAX_LOG_ODDS) + sampling_shift)
            # adPredictor's probability is costly, and its gradient needs it only under sampling.
            if sampling_shift:
                adpredictor_p = sigmoid(learners_log_odds(*sums)[1])
            gradients = _gradients(sums, ftrl_p, adpredictor_p, clicked, negatives)
        admission = admission_probability(setup.admission, blend_p, clicked, dense.totals[state.USED_ROWS])
        update_rows(table, changed, dense, setup, coordinates, gradients, admission)
        _update_totals(dense, setup, event, label, negatives)
