"""The loop over examples: gather the coordinates, predict, then update every part of the model."""

import math
from typing import NamedTuple

import numpy as np

from streamer.features.batch import Features
from streamer.intrinsics import prefetch
from streamer.kernels import F64, I32, I64, U8, inline, kernel
from streamer.models.admission import admits, chance
from streamer.models.adpredictor import surprise, update_belief
from streamer.models.blend import blend_inputs, dot, update_blend
from streamer.models.ftrl import evidence, pull, update_ftrl
from streamer.models.links import MAX_LOG_ODDS, clip, probit_log_odds, sigmoid
from streamer.models.slopes import CENTRE, SCALE, add_number, observe, recentre
from streamer.models.slots import first_in_slot, new_marks
from streamer.models.state import (
    BASE,
    CLICKS,
    EXAMPLES,
    FTRL_OFFSET,
    NU,
    OTHERS,
    OWNER,
    PRECISION,
    PRIOR_CLICKS,
    PRIOR_OTHERS,
    PROBIT_OFFSET,
    RIDGE,
    SLOWING,
    TAU,
    USED_ROWS,
    WIDTH,
    Dense,
    N,
    Setup,
    Z,
)
from streamer.models.tuning import PERIOD, add_gradients, step

_PREFETCH_AHEAD = 48
_ROW, _TERM = range(2)
_X, _W, _MU, _S2, _RATE = range(5)


class Space(NamedTuple):
    """Working space for one example's coordinates: the dense rows first, then its features."""

    #: Each one's row and term.
    places: I64
    #: Each one's value, which is 0 if it takes no part, and its weights before the update.
    coordinates: F64
    #: See `add_gradients`.
    effects: F64
    marks: I32


def new_space(dense: Dense, setup: Setup, bounds: I64) -> Space:
    own = np.arange(len(dense.rows))
    places = np.empty((len(own) + np.diff(bounds).max(initial=0), 2), np.int64)
    places[own, _ROW], places[own, _TERM] = own, setup.groups + own
    return Space(places, np.empty((len(places), 5)), np.zeros_like(dense.priors), new_marks())


@inline
def _gather(table: F64, dense: Dense, setup: Setup, features: Features, i: int, space: Space) -> int:
    """Lay out the coordinates of example `i`; returns how many there are."""
    hashes, start, stop, mask = (
        features.hashes,
        features.bounds[i],
        features.bounds[i + 1],
        np.int64(len(table) - 1),
    )
    shift = len(dense.rows) - start
    for k in range(len(dense.rows)):
        space.coordinates[k, _X] = 1.0 if k == 0 else 0.0
    for j in range(start, stop):
        ahead = int(np.int64(hashes[min(j + _PREFETCH_AHEAD, len(hashes) - 1)]) & mask)
        prefetch(table, ahead * WIDTH)
        prefetch(table, ahead * WIDTH + OWNER)
        space.places[shift + j, _ROW] = np.int64(hashes[j]) & mask
        space.places[shift + j, _TERM] = features.groups[j]
        space.coordinates[shift + j, _X] = 0.0
        space.coordinates[shift + first_in_slot(hashes, start, j, mask, space.marks), _X] += 1.0
        magnitude, field = features.magnitudes[j], features.groups[j] - setup.first_numeric
        if not math.isnan(magnitude) and 0 <= field < len(dense.numbers):
            centre, scale = dense.numbers[field, CENTRE], dense.numbers[field, SCALE]
            so_far = space.coordinates[1 + field, _X]
            space.coordinates[1 + field, _X] = add_number(so_far, magnitude, centre, scale)
    return int(shift + stop)


@inline
def _weigh(table: F64, dense: Dense, setup: Setup, count: int, space: Space) -> tuple[float, float, float]:
    """FTRL's score, and adPredictor's mean and variance."""
    score, mean, variance = dense.offsets[FTRL_OFFSET], dense.offsets[PROBIT_OFFSET], setup.noise
    for k in range(count):
        index, coordinate = np.uint64(space.places[k, _ROW]), space.coordinates[k]
        row = dense.rows[index] if k < len(dense.rows) else table[index]
        priors, x = dense.priors[np.uint64(space.places[k, _TERM])], coordinate[_X]
        rate = 1 / (priors[RIDGE] + priors[SLOWING] * evidence(row[N], setup.fixed_ftrl))
        s2 = 1 / (priors[PRECISION] + row[TAU])
        w, mu = pull(row[Z], setup.l1) * rate, row[NU] * s2
        coordinate[_W], coordinate[_MU], coordinate[_S2], coordinate[_RATE] = w, mu, s2, rate
        score, mean, variance = score + x * w, mean + x * mu, variance + x * x * s2
    return score, mean, variance


class _Lesson(NamedTuple):
    """What one label tells the weights."""

    #: FTRL's gradient.
    error: float
    #: See `surprise`.
    slope: float
    curvature: float
    #: The change in adPredictor's mean that would undo a unit more of variance.
    dilution: float
    #: The chance of admission.
    chance: float


@inline
def _update(
    table: F64, changed: U8, dense: Dense, setup: Setup, count: int, space: Space, lesson: _Lesson
) -> None:
    for k in range(count):
        index, term = np.uint64(space.places[k, _ROW]), np.uint64(space.places[k, _TERM])
        x, w, mu, s2, rate = space.coordinates[k]
        if x == 0:
            continue
        priors, effects, sightings = dense.priors[term], space.effects[term], 1.0
        effects[RIDGE] += x * w * rate * priors[RIDGE]
        effects[SLOWING] += x * w * (1 - rate * priors[RIDGE])
        effects[PRECISION] += x * (mu - lesson.dilution * x * s2) * s2 * priors[PRECISION]
        if k < len(dense.rows):
            row = dense.rows[index]
        else:
            row = table[index]
            if row[OWNER] == 0:
                if not admits(index, dense.totals[EXAMPLES], lesson.chance):
                    continue
                sightings = 1 / lesson.chance
                dense.totals[USED_ROWS] += 1
            changed[index] = 0xFF
        row[OWNER] = term + 1
        update_ftrl(row, w, x * lesson.error, priors[SLOWING], setup.fixed_ftrl, sightings)
        update_belief(row, mu, s2, x * lesson.slope, x * x * lesson.curvature, sightings)


@inline
def _count(dense: Dense, setup: Setup, features: Features, i: int, label: float, negatives: float) -> None:
    for j in range(features.bounds[i], features.bounds[i + 1] if len(dense.numbers) else 0):
        field = features.groups[j] - setup.first_numeric
        if not math.isnan(features.magnitudes[j]) and 0 <= field < len(dense.numbers):
            observe(dense.numbers[field], np.float64(features.magnitudes[j]))
    dense.totals[EXAMPLES] += 1
    dense.totals[CLICKS] += label
    dense.totals[OTHERS] += (1 - label) / negatives
    odds = (dense.totals[CLICKS] + PRIOR_CLICKS) / (dense.totals[OTHERS] + PRIOR_OTHERS)
    dense.offsets[BASE] = math.log(odds)
    if not setup.fixed_ftrl:
        dense.offsets[FTRL_OFFSET] = dense.offsets[BASE]
    if np.int64(dense.totals[EXAMPLES]) % PERIOD == 0:
        step(dense.tuning, dense.priors, setup, odds / (odds + negatives))
        recentre(dense.numbers)


@kernel
def run(
    table: F64,
    changed: U8,
    dense: Dense,
    setup: Setup,
    features: Features,
    labels: U8,
    negatives: float,
    space: Space,
    out: F64,
) -> None:
    """Predict each example, and then learn from it. With no labels, only predict."""
    # Sampling multiplies the odds of a click by 1 / negatives. Gradients are taken at those odds.
    sampling = -math.log(negatives)
    for i in range(len(out)):
        count = _gather(table, dense, setup, features, i, space)
        score, mean, variance = _weigh(table, dense, setup, count, space)
        base = dense.offsets[BASE]
        first, second = clip(score, MAX_LOG_ODDS), probit_log_odds(mean / math.sqrt(variance))
        inputs = blend_inputs(first, second, base)
        mixed = base + dot(dense.blend[0], inputs)
        out[i, 0], out[i, 1], out[i, 2] = sigmoid(first), sigmoid(second), sigmoid(mixed)
        if len(labels) == 0:
            continue
        clicked = labels[i] != 0
        label = 1.0 if clicked else 0.0
        error = (sigmoid(first + sampling) if sampling else out[i, 0]) - label
        p = sigmoid(mixed + sampling) if sampling else out[i, 2]
        slope, curvature = surprise(mean, variance, out[i, 1], clicked, negatives)
        admission = chance(setup.admission, p, clicked, dense.totals[USED_ROWS])
        lesson = _Lesson(error, slope, curvature, mean / (2 * variance), admission)
        _update(table, changed, dense, setup, count, space, lesson)
        add_gradients(dense.tuning, space.effects, error, -slope)
        update_blend(dense.blend, inputs, p, label)
        _count(dense, setup, features, i, label, negatives)
