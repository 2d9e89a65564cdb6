"""Scoring from a snapshot's head and rows, as schemas/scoring.md defines it.

It uses the same formulas as `learning`, but keeps nothing for an update, so it sums as it goes.

Invariant: the kernel checks every index that it takes from its input, so damaged rows give an error and
never a stray read.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F32, F64, I32, I64, helper, inline
from streamer.compiled.layout import Arena, take
from streamer.events.hashing import combine
from streamer.features.batch import Features
from streamer.formats.head import Head
from streamer.models.adpredictor import belief
from streamer.models.blend import INPUTS, blend_inputs, blend_log_odds, level_of
from streamer.models.ftrl import ftrl_weight, ftrl_weight_and_rate
from streamer.models.links import cdf, learners_log_odds, sigmoid
from streamer.models.network import (
    BIAS,
    OUTPUT,
    add_seen,
    add_weights,
    correction,
    finish_inputs,
    input_count,
)
from streamer.models.serving_rows import SERVING_WIDTH, read_serving_row
from streamer.models.slopes import add_number
from streamer.models.slots import earlier_in_slot, slot_of
from streamer.models.state import MU, PRECISION, RATE, S2, W

#: `Predictor.head` has a row for each group: its three priors, and then its slope, all zeros if it has none.
SLOPE_W, SLOPE_MU, SLOPE_S2, _CENTRE, _SCALE = range(3, 8)
#: The last row has the blend's coefficients, then the base log-odds, the bit mask that gives a slot, the
#: values that the three sums start from, the part of that variance which is noise, and how many of the groups
#: are found crosses.
BASE_LOG_ODDS, _MASK, START_SCORE, START_MEAN, START_VARIANCE, _NOISE, _FOUND = range(INPUTS, INPUTS + 7)
#: `Predictor.network` has the rows BIAS and OUTPUT, and from `_WEIGHTS` on a row for each unit. It has no
#: rows if there is no network.
_WEIGHTS = 2

#: The kernel's optional `details` have the columns W, RATE, MU and S2, and then this one. They have a
#: row for each feature, and then one for each event, which begins with the network's correction.
FIRST_IN_SLOT = 4
DETAILS_WIDTH = 5
#: In place of a seed: predict, and do not sample.
NO_SEED = np.uint64(0)
#: A row is fetched into the processor's cache this many features before it is needed.
_PREFETCH_FEATURES = 24


class Predictor(NamedTuple):
    """A snapshot's head as arrays."""

    head: F64
    network: F64
    #: With the columns FIRST, SECOND and OWN.
    crosses: I64


class Scratch(NamedTuple):
    marks: I32
    #: The network's.
    inputs: F64
    activations: F64


def new_predictor(head: Head) -> Predictor:
    found = [(cross.first, cross.second, own) for own, cross in enumerate(head.found, len(head.priors))]
    return Predictor(_pack(head), _pack_network(head), np.array(found, np.int64).reshape(-1, 3))


@inline
def new_scratch(arena: Arena | None, predictor: Predictor, marks: I32) -> Scratch:
    rows, columns = predictor.network.shape
    inputs = take(arena, np.float64, (columns,))
    return Scratch(marks, inputs, take(arena, np.float64, (max(rows - _WEIGHTS, 0),)))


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
    last[_NOISE] = head.noise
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


@helper
def _deviate(seed: np.uint64, weight: int) -> float:
    """A standard normal number that depends only on the seed and a weight's number, by Box and Muller."""
    bits = combine(seed, np.uint64(weight))
    radius = math.sqrt(-2 * math.log((np.float64(bits >> np.uint64(32)) + 0.5) / 2.0**32))
    return radius * math.cos(2 * math.pi * np.float64(bits & np.uint64(0xFFFFFFFF)) / 2.0**32)


@helper
def predict_events(
    predictor: Predictor,
    scratch: Scratch,
    rows: F32,
    row_of: I32,
    features: Features,
    seed: np.uint64,
    out: F64,
    details: F64,
) -> bool:
    """Fill `out`, and `details` too unless it is empty. Returns False if the input is damaged.

    Feature `j` uses `rows[row_of[j]]`. `out` has a row for each event, with the columns `NAMES`.

    With a seed, all columns have the probability under one draw of adPredictor's weights, which the events
    share. A weight is numbered by its slot; the bias is -1, and the slopes follow downwards.
    """
    packed, network, _ = predictor
    marks, inputs, activations = scratch
    bounds, hashes, groups, magnitudes = features
    group_count = len(packed) - 1
    last = packed[group_count]
    mask = np.int64(last[_MASK])
    if rows.shape[1] != SERVING_WIDTH or len(row_of) != len(hashes):
        return False
    has_network = len(network) > 0
    for i in range(len(out)):
        ends_with_crosses = bounds[i] < bounds[i + 1] and groups[bounds[i + 1] - 1] == group_count - 1
        if last[_FOUND] and not ends_with_crosses:
            return False
        inputs[:] = 0.0
        score = last[START_SCORE]
        mean = last[START_MEAN]
        variance = last[START_VARIANCE]
        slope_x = 0.0
        drawn = 0.0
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
                details[j, FIRST_IN_SLOT] = first
            score += w
            mean += mu
            # This feature raises its slot's x from `earlier` by one, and so raises x² by this factor.
            variance += (2 * earlier + 1) * s2
            if seed:
                drawn += math.sqrt(s2) * _deviate(seed, int(slot_of(hashes[j], mask)))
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
                if seed:
                    drawn += slope_x * math.sqrt(slope[SLOPE_S2]) * _deviate(seed, -2 - groups[j])
                if has_network:
                    add_weights(inputs, groups[j], slope_x * slope[SLOPE_W], slope_x * slope[SLOPE_MU])
                slope_x = 0.0
        if not math.isfinite(score + mean + variance):
            return False
        if seed:
            drawn += math.sqrt(last[START_VARIANCE] - last[_NOISE]) * _deviate(seed, -1)
            out[i, 0] = out[i, 1] = out[i, 2] = cdf((mean + drawn) / math.sqrt(last[_NOISE]))
            continue
        ftrl, adpredictor = learners_log_odds(score, mean, variance)
        base = last[BASE_LOG_ODDS]
        level = level_of(ftrl, adpredictor, base)
        corrected = 0.0
        if has_network:
            finish_inputs(inputs, level)
            corrected = correction(network[_WEIGHTS:], network, inputs, activations)
            if math.isnan(corrected):
                return False
        if len(details):
            details[len(hashes) + i, 0] = corrected
        x = blend_inputs((ftrl - base, adpredictor - base, corrected), level)
        out[i, 0] = sigmoid(ftrl)
        out[i, 1] = sigmoid(adpredictor)
        out[i, 2] = sigmoid(blend_log_odds(last, x, base))
    return True
