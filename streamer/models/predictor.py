"""Scoring from a snapshot's head and rows, as schemas/scoring.md defines it.

It uses the same formulas as `learning`, but keeps nothing for an update, so it sums as it goes.

Invariant: the kernel checks every index that it takes from its input, so damaged rows give an error and
never a stray read.
"""

import math

import numpy as np
from msgspec.structs import astuple

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F32, F64, I32, I64, U16, U64, brief_kernel
from streamer.errors import FormatError
from streamer.features.batch import Features
from streamer.formats.head import Head
from streamer.models import NAMES
from streamer.models.adpredictor import belief
from streamer.models.blend import INPUTS, blend_inputs, blend_log_odds, level_of
from streamer.models.ftrl import ftrl_weight, ftrl_weight_and_rate
from streamer.models.links import learners_log_odds, sigmoid
from streamer.models.network import (
    BIAS,
    OUTPUT,
    add_seen,
    add_weights,
    correction,
    finish_inputs,
    input_count,
)
from streamer.models.posterior import Posterior
from streamer.models.serving_rows import SERVING_WIDTH, read_serving_row
from streamer.models.slopes import add_number
from streamer.models.slots import earlier_in_slot, new_marks
from streamer.models.state import MU, PRECISION, RATE, S2, W

# Every argument of a kernel adds to the time of a call, so the head is packed into one array.
#: It has a row for each group: its three priors, and then its slope, which is all zeros if it has none.
SLOPE_W, SLOPE_MU, SLOPE_S2, _CENTRE, _SCALE = range(3, 8)
#: The last row has the blend's coefficients, then the base log-odds, the bit mask that gives a slot,
#: and the values that the three sums start from, and how many of the groups are found crosses.
BASE_LOG_ODDS, _MASK, START_SCORE, START_MEAN, START_VARIANCE, _FOUND = range(INPUTS, INPUTS + 6)
#: The network is packed likewise. It has the rows BIAS and OUTPUT, two of scratch space, and from
#: `_WEIGHTS` on a row for each unit. It has no rows if there is no network.
_INPUTS, _ACTIVATIONS, _WEIGHTS = range(2, 5)

#: The kernel's optional `details` have the columns W, RATE, MU and S2, and then this one. They have a
#: row for each feature, and then one for each event, which begins with the network's correction.
_FIRST_IN_SLOT = 4
_NO_DETAILS = np.empty((0, _FIRST_IN_SLOT + 1))
#: A row is fetched into the processor's cache this many features before it is needed.
_PREFETCH_FEATURES = 24


class Predictor:
    """Immutable, and safe to share between threads."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.packed = _pack(head)
        found = [(cross.first, cross.second, own) for own, cross in enumerate(head.found, len(head.priors))]
        #: With the columns FIRST, SECOND and OWN.
        self.crosses = np.array(found, np.int64).reshape(-1, 3)
        # Threads can share the scratch space in these, because the kernel holds the GIL.
        self.network = _pack_network(head)
        self.marks = new_marks()
        self.group_values = np.empty(len(head.priors), np.uint64)

    def predict(self, rows: F32, row_of: I32, features: Features) -> F64:
        """Feature `j` uses `rows[row_of[j]]`. The result has a row for each event, with columns `NAMES`."""
        return self._run(rows, row_of, features, _NO_DETAILS)

    def weigh(self, rows: F32, row_of: I32, features: Features) -> tuple[F64, Posterior]:
        """Like `predict`, and also returns the weights behind the predictions."""
        details = np.zeros((len(features.hashes) + len(features.bounds) - 1, _FIRST_IN_SLOT + 1))
        predictions = self._run(rows, row_of, features, details)
        by_feature, by_event = np.split(details, [len(features.hashes)])
        first_in_slot = by_feature[:, _FIRST_IN_SLOT].astype(np.int64)
        weights = by_feature[:, :_FIRST_IN_SLOT]
        return predictions, Posterior(self.head, features, weights, first_in_slot, by_event[:, 0])

    def _run(self, rows: F32, row_of: I32, features: Features, details: F64) -> F64:
        out = np.empty((len(features.bounds) - 1, len(NAMES)))
        if not predict_events(self.packed, self.network, self.marks, rows, row_of, *features, out, details):
            raise FormatError("The model's head, rows and features do not fit together, or a row is damaged.")
        return out


def _pack(head: Head) -> F64:
    all_priors = [*head.priors, *(cross.priors for cross in head.found)]
    packed = np.zeros((len(all_priors) + 1, _FOUND + 1))
    packed[:-1, :SLOPE_W] = [astuple(priors) for priors in all_priors]
    for slope in head.slopes:
        packed[slope.group, SLOPE_W : _SCALE + 1] = [slope.w, slope.mu, slope.s2, slope.centre, slope.scale]
    last = packed[-1]
    last[:INPUTS] = head.blend
    last[BASE_LOG_ODDS] = head.base
    last[_MASK] = 2**head.bits - 1
    last[START_SCORE] = head.bias.w
    last[START_MEAN] = head.bias.mu
    last[START_VARIANCE] = head.bias.s2 + head.noise
    last[_FOUND] = len(head.found)
    return packed


def _pack_network(head: Head) -> F64:
    units = head.units
    if not len(units):
        return np.zeros((0, 0))
    packed = np.zeros(
        (_WEIGHTS + len(units), max(input_count(len(head.priors) + len(head.found)), len(units)))
    )
    packed[OUTPUT, : len(units)] = units[:, 0]
    packed[BIAS, : len(units)] = units[:, 1]
    packed[_WEIGHTS:, : units.shape[1] - 2] = units[:, 2:]
    return packed


@brief_kernel
def predict_events(
    packed: F64,
    network: F64,
    marks: I32,
    rows: F32,
    row_of: I32,
    bounds: I64,
    hashes: U64,
    groups: U16,
    magnitudes: F32,
    out: F64,
    details: F64,
) -> bool:
    """Fill `out`, and `details` too unless it is empty. Returns False if the input is damaged."""
    group_count = len(packed) - 1
    last = packed[group_count]
    mask = np.int64(last[_MASK])
    if rows.shape[1] != SERVING_WIDTH or len(row_of) != len(hashes):
        return False
    has_network = len(network) > 0
    inputs = network[_INPUTS] if has_network else last[:0]
    for i in range(len(out)):
        ends_with_crosses = bounds[i] < bounds[i + 1] and groups[bounds[i + 1] - 1] == group_count - 1
        if last[_FOUND] and not ends_with_crosses:
            return False
        inputs[:] = 0.0
        score = last[START_SCORE]
        mean = last[START_MEAN]
        variance = last[START_VARIANCE]
        slope_x = 0.0
        for j in range(bounds[i], bounds[i + 1]):
            if groups[j] >= group_count or not 0 <= row_of[j] < len(rows):
                return False
            prefetch(rows, row_of[min(j + _PREFETCH_FEATURES, len(row_of) - 1)] * SERVING_WIDTH)
            first, earlier = earlier_in_slot(hashes, bounds[i], j, mask, marks)
            priors = packed[groups[first]]
            numerator, h, nu, tau = read_serving_row(rows[np.uint32(row_of[j])])
            mu, s2 = belief(nu, tau, priors)
            w = ftrl_weight(numerator, h, priors)
            if len(details):
                details[j, W], details[j, RATE] = ftrl_weight_and_rate(numerator, h, priors)
                details[j, MU], details[j, S2] = mu, s2
                details[j, _FIRST_IN_SLOT] = first
            score += w
            mean += mu
            # This feature raises its slot's x from `earlier` by one, and so raises x² by this factor.
            variance += (2 * earlier + 1) * s2
            if has_network:
                add_weights(inputs, groups[first], w, mu)
                add_seen(inputs, groups[first], 1.0, tau, priors[PRECISION])

            slope = packed[groups[j]]
            if slope[SLOPE_S2] == 0:  # Only a numeric field has a slope, and its variance is never 0.
                continue
            if not math.isnan(magnitudes[j]):
                slope_x = add_number(slope_x, magnitudes[j], slope[_CENTRE], slope[_SCALE])
            last_of_group = j + 1 == bounds[i + 1] or groups[j + 1] != groups[j]
            if last_of_group:
                score += slope_x * slope[SLOPE_W]
                mean += slope_x * slope[SLOPE_MU]
                variance += slope_x * slope_x * slope[SLOPE_S2]
                if has_network:
                    add_weights(inputs, groups[j], slope_x * slope[SLOPE_W], slope_x * slope[SLOPE_MU])
                slope_x = 0.0
        if not math.isfinite(score + mean + variance):
            return False
        ftrl, adpredictor = learners_log_odds(score, mean, variance)
        base = last[BASE_LOG_ODDS]
        level = level_of(ftrl, adpredictor, base)
        corrected = 0.0
        if has_network:
            finish_inputs(inputs, level)
            weights = network[_WEIGHTS:]
            corrected = correction(weights, network, inputs, network[_ACTIVATIONS, : len(weights)])
            if math.isnan(corrected):
                return False
        if len(details):
            details[len(hashes) + i, 0] = corrected
        x = blend_inputs((ftrl - base, adpredictor - base, corrected), level)
        out[i, 0] = sigmoid(ftrl)
        out[i, 1] = sigmoid(adpredictor)
        out[i, 2] = sigmoid(blend_log_odds(last, x, base))
    return True
