"""An example's coordinates: listing them, reading their weights, and updating their rows.

Indexes in the inner loops are cast to unsigned. Numba checks each signed index for being negative, which
makes these loops a third slower.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F32, F64, I32, U8, U64, inline
from streamer.features.batch import Features
from streamer.models import state
from streamer.models.admission import admits, found_admission
from streamer.models.adpredictor import update_belief
from streamer.models.alignment import aligned_zeros
from streamer.models.blend import INPUTS
from streamer.models.ftrl import update_ftrl
from streamer.models.network import UNITS, input_count
from streamer.models.slopes import CENTRE, SCALE, add_number
from streamer.models.slots import earlier_in_slot, new_marks, slot_of
from streamer.models.staleness import FRESH, Past, prefetch_entry, stale_evidence
from streamer.models.state import Dense, Setup
from streamer.models.weights import evidence_of, row_weights

#: One weight that an example uses. `row` indexes `Dense.rows` for the bias and the slopes, and the table
#: for a feature. `x` is the input, and 0 means that the coordinate takes no part. The rest are the
#: results of `row_weights` before the update, and the row's `tau`.
_COORDINATE = np.dtype(
    [
        ("row", "u4"),
        ("term", "u4"),
        ("x", "f8"),
        ("w", "f8"),
        ("rate", "f8"),
        ("mu", "f8"),
        ("s2", "f8"),
        ("tau", "f8"),
    ]
)
Coordinates = NDArray[np.void]


class Workspace(NamedTuple):
    """Scratch arrays for one example, since a kernel cannot allocate."""

    #: Those of the bias and the slopes first, and then one for each feature.
    coordinates: Coordinates
    #: For `earlier_in_slot`.
    marks: I32
    #: The network's inputs, the same standardised, and its units' activations.
    inputs: F64
    standardised: F64
    activations: F64
    #: For `update_blend`.
    gain: F64


def new_workspace(dense: Dense, setup: Setup, most_features: int, places: int) -> Workspace:
    """With room for an example of so many features, and for the crosses in the first `places`."""
    dense_rows = np.arange(len(dense.rows))
    coordinates = np.zeros(len(dense_rows) + most_features, _COORDINATE)
    coordinates["row"][dense_rows] = dense_rows
    coordinates["term"][dense_rows] = setup.groups + dense_rows
    inputs, standardised = aligned_zeros((2, input_count(setup.groups + places)))
    return Workspace(coordinates, new_marks(), inputs, standardised, np.zeros(UNITS), np.zeros(INPUTS))


class Gradients(NamedTuple):
    """The derivatives for one example, with respect to each learner's sum of weights."""

    #: Of FTRL's log loss: the prediction minus the label.
    ftrl: float
    #: Of adPredictor's log likelihood. See `likelihood_derivatives`.
    probit: float
    probit_curvature: float
    #: adPredictor predicts from mean / sqrt(variance). So one more unit of variance changes the prediction
    #: as much as taking this off the mean would.
    mean_per_variance: float


@inline
def gather(table: F64, dense: Dense, setup: Setup, event: Features, workspace: Workspace) -> None:
    """Set the row, the term and `x` of each of the event's coordinates."""
    dense_count = len(dense.rows)
    mask = np.int64(len(table) - 1)
    coordinates = workspace.coordinates
    # The bias is always 1. A slope stays 0 unless the event has a number in its field.
    for k in range(dense_count):
        coordinates[k]["x"] = 1.0 if k == 0 else 0.0
    for j in range(len(event.hashes)):
        coordinate = coordinates[np.uint64(dense_count + j)]
        coordinate["row"] = slot_of(event.hashes[j], mask)
        coordinate["term"] = event.groups[j]
        coordinate["x"] = 1.0
        first, earlier = earlier_in_slot(event.hashes, 0, j, mask, workspace.marks)
        if earlier:
            coordinate["x"] = 0.0
            coordinates[dense_count + first]["x"] += 1.0
        field = event.groups[j] - setup.first_numeric
        if 0 <= field < dense_count - 1 and not math.isnan(event.magnitudes[j]):
            slope = coordinates[1 + field]
            statistics = dense.numbers[field]
            slope["x"] = add_number(slope["x"], event.magnitudes[j], statistics[CENTRE], statistics[SCALE])


@inline
def weigh(
    table: F64, dense: Dense, setup: Setup, coordinates: Coordinates, past: Past, epoch: int
) -> tuple[float, float, float]:
    """Fill in each coordinate's weights. Returns FTRL's score, and adPredictor's mean and variance.

    The rows are read as they were when `epoch` began, or as they are if it is `FRESH`.
    """
    score = dense.offsets[state.FTRL_OFFSET]
    mean = dense.offsets[state.PROBIT_OFFSET]
    variance = setup.noise
    for k in range(len(coordinates)):
        coordinate = coordinates[k]
        x = coordinate["x"]
        index = coordinate["row"]
        if k < len(dense.rows):
            row = evidence_of(dense.rows[index] if epoch == FRESH else past.dense_rows[index])
        elif epoch == FRESH:
            row = evidence_of(table[index])
        else:
            row = stale_evidence(past.cache, table, index, epoch)
        w, rate, mu, s2 = row_weights(row, dense.priors[coordinate["term"]], setup)
        coordinate["tau"] = row[state.TAU]
        coordinate["w"] = w
        coordinate["rate"] = rate
        coordinate["mu"] = mu
        coordinate["s2"] = s2
        score += x * w
        mean += x * mu
        variance += x * x * s2
    return score, mean, variance


@inline
def prefetch_row(table: F64, feature: np.uint64) -> None:
    """Start loading a feature's row, at both ends since it may span two cache lines."""
    slot = int(slot_of(feature, np.int64(len(table) - 1)))
    prefetch(table, slot * state.WIDTH)
    prefetch(table, slot * state.WIDTH + state.WIDTH - 1)


@inline
def prefetch_rows(table: F64, hashes: U64) -> None:
    for j in range(len(hashes)):
        prefetch_row(table, hashes[j])


@inline
def prefetch_marks(changed: U8, cache: F32, hashes: U64) -> None:
    """Start loading what is kept about these features' rows: whether they changed, and their stale copies."""
    for j in range(len(hashes)):
        slot = int(slot_of(hashes[j], np.int64(len(changed) - 1)))
        prefetch(changed, slot)
        prefetch_entry(cache, slot)


@inline
def update_rows(
    table: F64,
    changed: U8,
    dense: Dense,
    setup: Setup,
    coordinates: Coordinates,
    gradients: Gradients,
    admission: float,
) -> None:
    """A feature without a row gets one with the probability `admission`."""
    for k in range(len(coordinates)):
        coordinate = coordinates[k]
        index = coordinate["row"]
        x = coordinate["x"]
        if x == 0:
            continue
        importance = 1.0
        if k < len(dense.rows):
            row = dense.rows[index]
        else:
            row = table[index]
            if row[state.OWNER] == 0:
                probability = admission
                place = np.int64(coordinate["term"]) - setup.first_place
                if place >= 0:
                    step = gradients.ftrl / dense.priors[coordinate["term"], state.RIDGE]
                    probability = found_admission(admission, step)
                if not admits(index, dense.totals[state.EXAMPLES], probability):
                    continue
                importance = 1 / probability
                dense.totals[state.USED_ROWS] += 1
                if place >= 0:
                    dense.found_rows[place] += 1
            changed[index] = state.CHANGED
        inverse_alpha = dense.priors[coordinate["term"], state.INVERSE_ALPHA]
        row[state.OWNER] = coordinate["term"] + 1
        update_ftrl(row, coordinate["w"], x * gradients.ftrl, inverse_alpha, setup.fixed_ftrl, importance)
        gradient = x * gradients.probit
        curvature = x * x * gradients.probit_curvature
        update_belief(row, coordinate["mu"], coordinate["s2"], gradient, curvature, importance)
