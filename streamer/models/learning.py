"""The loop over examples: gather the coordinates, predict, then update every part of the model."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamer.features.batch import Features
from streamer.intrinsics import prefetch
from streamer.kernels import F64, I32, I64, U8, U64, inline, kernel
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
from streamer.models.tuning import PERIOD, add_gradient, step

# `x` is 0 if the coordinate takes no part. The weights are those before the update.
_COORDINATE = np.dtype(
    [("row", "u4"), ("term", "u4"), ("x", "f8"), ("w", "f8"), ("rate", "f8"), ("mu", "f8"), ("s2", "f8")]
)


class Space(NamedTuple):
    """Working space for one example's coordinates: the dense rows first, then its features."""

    coordinates: Any
    marks: I32


def new_space(dense: Dense, setup: Setup, bounds: I64) -> Space:
    own = np.arange(len(dense.rows))
    coordinates = np.zeros(len(own) + np.diff(bounds).max(initial=0), _COORDINATE)
    coordinates["row"][own], coordinates["term"][own] = own, setup.groups + own
    return Space(coordinates, new_marks())


class _Lesson(NamedTuple):
    """What one label tells the weights."""

    #: FTRL's gradient.
    error: float
    #: See `surprise`.
    slope: float
    curvature: float
    #: The rise in adPredictor's mean that would undo a unit more of variance.
    dilution: float
    #: The chance of admission.
    chance: float


# Indexes below are unsigned where it matters: Numba wraps a signed one round, which costs a third more.


@inline
def _gather(table: F64, dense: Dense, setup: Setup, event: Features, space: Space) -> None:
    own, mask, coordinates = len(dense.rows), np.int64(len(table) - 1), space.coordinates
    for k in range(own):
        coordinates[k]["x"] = 1.0 if k == 0 else 0.0
    for j in range(len(event.hashes)):
        coordinate = coordinates[np.uint64(own + j)]
        coordinate["row"], coordinate["term"] = np.int64(event.hashes[j]) & mask, event.groups[j]
        coordinate["x"] = 1.0
        first = first_in_slot(event.hashes, 0, j, mask, space.marks)
        if first != j:
            coordinate["x"] = 0.0
            coordinates[own + first]["x"] += 1.0
        field = event.groups[j] - setup.first_numeric
        if 0 <= field < own - 1 and not math.isnan(event.magnitudes[j]):
            slope, numbers = coordinates[1 + field], dense.numbers[field]
            slope["x"] = add_number(slope["x"], event.magnitudes[j], numbers[CENTRE], numbers[SCALE])


@inline
def _weigh(table: F64, dense: Dense, setup: Setup, coordinates: Any) -> tuple[float, float, float]:
    """FTRL's score, and adPredictor's mean and variance."""
    score, mean, variance = dense.offsets[FTRL_OFFSET], dense.offsets[PROBIT_OFFSET], setup.noise
    for k in range(len(coordinates)):
        coordinate = coordinates[k]
        row = dense.rows[coordinate["row"]] if k < len(dense.rows) else table[coordinate["row"]]
        priors, x = dense.priors[coordinate["term"]], coordinate["x"]
        rate = 1 / (priors[RIDGE] + priors[SLOWING] * evidence(row[N], setup.fixed_ftrl))
        s2 = 1 / (priors[PRECISION] + row[TAU])
        w, mu = pull(row[Z], setup.l1) * rate, row[NU] * s2
        coordinate["w"], coordinate["rate"], coordinate["mu"], coordinate["s2"] = w, rate, mu, s2
        score, mean, variance = score + x * w, mean + x * mu, variance + x * x * s2
    return score, mean, variance


@inline
def _fetch_row(table: F64, hashed: np.uint64) -> int:
    """Start loading a feature's row, which may span two cache lines; returns its slot."""
    slot = int(np.int64(hashed) & (len(table) - 1))
    prefetch(table, slot * WIDTH)
    prefetch(table, slot * WIDTH + OWNER)
    return slot


@inline
def _update(
    table: F64, changed: U8, dense: Dense, setup: Setup, coordinates: Any, lesson: _Lesson, coming: U64
) -> None:
    for k in range(len(coordinates)):
        # Fetching later examples' rows one at a time, between the sums, hides the wait for memory.
        if k < len(coming):
            prefetch(changed, _fetch_row(table, coming[k]))
        coordinate, sightings = coordinates[k], 1.0
        index, x = coordinate["row"], coordinate["x"]
        if x == 0:
            continue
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
        row[OWNER], slowing = coordinate["term"] + 1, dense.priors[coordinate["term"], SLOWING]
        update_ftrl(row, coordinate["w"], x * lesson.error, slowing, setup.fixed_ftrl, sightings)
        slope, curvature = x * lesson.slope, x * x * lesson.curvature
        update_belief(row, coordinate["mu"], coordinate["s2"], slope, curvature, sightings)


@inline
def _add_gradients(dense: Dense, coordinates: Any, lesson: _Lesson) -> None:
    """How the loss changes with the log of each term's priors."""
    size = ridge = slowing = precision = all_ridge = all_slowing = all_precision = 0.0
    for k in range(len(coordinates)):
        coordinate = coordinates[k]
        term, x, s2 = coordinate["term"], coordinate["x"], coordinate["s2"]
        priors, size = dense.priors[term], size + x * x
        push, share = -lesson.error * x * coordinate["w"], coordinate["rate"] * priors[RIDGE]
        ridge, slowing = ridge + push * share, slowing + push * (1 - share)
        precision += lesson.slope * x * (coordinate["mu"] - lesson.dilution * x * s2) * s2 * priors[PRECISION]
        if k + 1 == len(coordinates) or coordinates[k + 1]["term"] != term:
            add_gradient(dense.tuning[term], size, ridge, slowing, precision)
            all_ridge, all_slowing = all_ridge + ridge, all_slowing + slowing
            all_precision += precision
            size = ridge = slowing = precision = 0.0
    add_gradient(dense.tuning[len(dense.priors)], 1.0, all_ridge, all_slowing, all_precision)


@inline
def _count(dense: Dense, setup: Setup, event: Features, label: float, negatives: float) -> None:
    for j in range(len(event.groups) if len(dense.numbers) else 0):
        field = event.groups[j] - setup.first_numeric
        if 0 <= field < len(dense.numbers) and not math.isnan(event.magnitudes[j]):
            observe(dense.numbers[field], np.float64(event.magnitudes[j]))
    dense.totals[EXAMPLES] += 1
    dense.totals[CLICKS] += label
    dense.totals[OTHERS] += (1 - label) / negatives
    odds = (dense.totals[CLICKS] + PRIOR_CLICKS) / (dense.totals[OTHERS] + PRIOR_OTHERS)
    dense.offsets[BASE] = math.log(odds)
    if not setup.fixed_ftrl:
        dense.offsets[FTRL_OFFSET] = dense.offsets[BASE]
    if np.int64(dense.totals[EXAMPLES]) % PERIOD == 1:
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
    bounds, hashes, groups, magnitudes = features
    for i in range(len(out)):
        start, stop = bounds[i], bounds[i + 1]
        event = Features(bounds, hashes[start:stop], groups[start:stop], magnitudes[start:stop])
        coordinates = space.coordinates[: len(dense.rows) + stop - start]
        _gather(table, dense, setup, event, space)
        score, mean, variance = _weigh(table, dense, setup, coordinates)
        base = dense.offsets[BASE]
        first, second = clip(score, MAX_LOG_ODDS), probit_log_odds(mean / math.sqrt(variance))
        inputs = blend_inputs(first, second, base)
        mixed = base + dot(dense.blend[0], inputs)
        out[i, 0], out[i, 1], out[i, 2] = sigmoid(first), sigmoid(second), sigmoid(mixed)
        coming = hashes[bounds[min(i + 2, len(out))] : bounds[min(i + 3, len(out))]]
        if len(labels) == 0:
            for j in range(len(coming)):
                _fetch_row(table, coming[j])
            continue
        clicked = labels[i] != 0
        label = 1.0 if clicked else 0.0
        error = (sigmoid(first + sampling) if sampling else out[i, 0]) - label
        p = sigmoid(mixed + sampling) if sampling else out[i, 2]
        slope, curvature = surprise(mean, variance, out[i, 1], clicked, negatives)
        admission = chance(setup.admission, p, clicked, dense.totals[USED_ROWS])
        lesson = _Lesson(error, slope, curvature, mean / (2 * variance), admission)
        _update(table, changed, dense, setup, coordinates, lesson, coming)
        _add_gradients(dense, coordinates, lesson)
        update_blend(dense.blend, inputs, p, label)
        _count(dense, setup, event, label, negatives)
