"""What a scorer would predict from a trainer's snapshots, without making them.

A backtest has a snapshot every few seconds of its log, far too many to encode. Between two final labels, only
the looks change what a snapshot holds. So one kernel takes the looks that are due, writes the part of the
head that they change and the rows that the next event needs, and calls the scorer's kernel on those.

Invariant: the predictions are those of a full snapshot. A scorer that follows deltas differs slightly, since
its rows were rounded, and their looks weighed, under the priors of the time when they last changed.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, F64, I32, I64, inline, kernel
from streamer.features.batch import Features, first_of
from streamer.models import NAMES
from streamer.models.blend import COEFFICIENTS, INPUTS
from streamer.models.coordinates import prefetch_row
from streamer.models.crosses import OWN, copy_with_crosses
from streamer.models.layers import prefetch_sums
from streamer.models.overlay import Overlaid, sum_dense, sum_slot
from streamer.models.predictor import (
    BASE_LOG_ODDS,
    NO_SEED,
    SLOPE_MU,
    SLOPE_S2,
    SLOPE_W,
    START_MEAN,
    START_SCORE,
    START_VARIANCE,
    Predictor,
    Scratch,
    new_predictor,
    new_scratch,
    predict_events,
)
from streamer.models.serving_rows import SERVING_WIDTH, Rounding, write_serving_row
from streamer.models.slots import new_marks
from streamer.models.state import BASE, FTRL_OFFSET, PROBIT_OFFSET
from streamer.models.weights import evidence_of, row_weights
from streamer.training.looks.looking import Looking, look_until
from streamer.training.trainer import FIRST_MODEL_CLICKS, Trainer

_NO_DETAILS = np.empty((0, 0))


class _Scorer(NamedTuple):
    """What predicts, and serving rows for one event."""

    predictor: Predictor
    scratch: Scratch
    rounding: Rounding
    rows: F32
    row_of: I32
    details: F64


def predict_as_served(trainer: Trainer, features: Features, snapshot_ms: I64) -> F64:
    """Each event is predicted from a snapshot of its own time. Without a model yet, that gives NaN."""
    assert trainer.provisional is not None
    model = trainer.model
    predictor = new_predictor(model.head())
    most_features = features.longest + len(predictor.crosses)
    scorer = _Scorer(
        predictor,
        new_scratch(None, predictor, new_marks()),
        model.rounding(trainer.config.snapshots.exact),
        np.empty((most_features, SERVING_WIDTH), np.float32),
        np.arange(most_features, dtype=np.int32),
        _NO_DETAILS,
    )
    out = np.full((len(snapshot_ms), len(NAMES)), np.nan)
    least_clicks = 0 if trainer.has_model else FIRST_MODEL_CLICKS
    _serve(trainer.provisional.looking, scorer, features, snapshot_ms, least_clicks, out)
    return out


@kernel
def _serve(
    looking: Looking, scorer: _Scorer, features: Features, snapshot_ms: I64, least_clicks: int, out: F64
) -> None:
    view = looking.overlaid
    event = view.scratch.event
    for i in range(len(out)):
        if i == 0 or snapshot_ms[i] != snapshot_ms[i - 1]:
            look_until(looking, snapshot_ms[i])
            sum_dense(view)
            _write_head(view, scorer.predictor.head)
        if looking.progress[0]["clicks"] < least_clicks:
            continue
        count = copy_with_crosses(features, i, scorer.predictor.crosses, view.scratch.group_values, event, 0)
        event.bounds[1] = count
        _write_rows(view, count, scorer.rounding, scorer.rows)
        predict_events(
            scorer.predictor,
            scorer.scratch,
            scorer.rows,
            scorer.row_of[:count],
            first_of(event, 1, count),
            NO_SEED,
            out[i : i + 1],
            scorer.details,
        )


@inline
def _write_head(view: Overlaid, head: F64) -> None:
    """Bring the numbers that looks change up to date. `Model.head` says where each comes from."""
    dense = view.sum
    setup = view.setup
    for group in range(len(head) - 1):
        term = group if group < setup.groups else view.crosses[group - setup.groups, OWN]
        for column in range(dense.priors.shape[1]):
            head[group, column] = dense.priors[term, column]
    for field in range(len(dense.rows) - 1):
        priors = dense.priors[setup.groups + 1 + field]
        w, _, mu, s2 = row_weights(evidence_of(dense.rows[1 + field]), priors, setup)
        slope = head[setup.first_numeric + field]
        slope[SLOPE_W] = w
        slope[SLOPE_MU] = mu
        slope[SLOPE_S2] = s2
    last = head[len(head) - 1]
    for k in range(INPUTS):
        last[k] = dense.blend[COEFFICIENTS, k]
    w, _, mu, s2 = row_weights(evidence_of(dense.rows[0]), dense.priors[setup.groups], setup)
    last[BASE_LOG_ODDS] = dense.offsets[BASE]
    last[START_SCORE] = w + dense.offsets[FTRL_OFFSET]
    last[START_MEAN] = mu + dense.offsets[PROBIT_OFFSET]
    last[START_VARIANCE] = s2 + setup.noise


@inline
def _write_rows(view: Overlaid, count: int, rounding: Rounding, out: F32) -> None:
    """The serving row of each feature of the event in the scratch space."""
    scratch = view.scratch
    for j in range(count):
        scratch.slots[j] = scratch.event.hashes[j] & np.uint64(len(view.table) - 1)
        prefetch_row(view.table, scratch.event.hashes[j])
    prefetch_sums(view.layers, scratch.slots[:count])
    for j in range(count):
        sum_slot(view, scratch.slots[j], scratch.rows[0])
        write_serving_row(scratch.rows[0], view.setup, view.sum.priors, rounding, out[j])
