"""A model with the evidence of provisional labels laid over it.

Rows hold sums of evidence. So what provisional labels teach (see `provisional`) can be kept apart, in
`layers`, until the model has learned the final labels of the same impressions. Scorers get the sum of both.
The rows of the bias and the slopes, and the counts behind the base rate, have slots after the table's.

Priors may change much while a long window's evidence waits. adPredictor's evidence does not depend on them.
FTRL's `z` grows with `inverse_alpha`, so it is kept in units of that. A model with few final labels has
not found its priors and its blend yet, so until then the looks *tune* copies of those for themselves.

Invariant: an overlay never writes to its model, and nothing of it is stored. A new one starts empty.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, F64, I64, U8, U64, helper, inline, kernel
from streamer.config.features import MAX_FOUND
from streamer.events.limits import MAX_FEATURES
from streamer.features.batch import Features
from streamer.formats.head import Head
from streamer.models import state
from streamer.models.coordinates import Coordinates, Workspace, gather, prefetch_row
from streamer.models.crosses import copy_with_crosses
from streamer.models.layers import (
    Layers,
    add,
    make_room,
    new_layers,
    prefetch_entries,
    prefetch_sums,
    slots_in_use,
    sum_at,
)
from streamer.models.learning import set_base_rate
from streamer.models.model import Model
from streamer.models.outliers import free_outlier
from streamer.models.staleness import Past
from streamer.models.state import Dense, Setup

_MOST_FEATURES = MAX_FEATURES + MAX_FOUND
_OWN_ARRAYS = ("rows", "offsets", "totals", "found_rows", "priors", "tuning", "blend")
#: The looks tune until the model has so many clicks, and more than they have.
_TUNED_CLICKS = 1000
#: From so many on, it knows its base rate.
_BASE_RATE_CLICKS = 20


class LoadedEvent(NamedTuple):
    """One event, as `load_event` leaves it. All but the first two have an entry for each coordinate."""

    event: Features
    group_values: U64
    slots: I64
    #: The sums of the model's and the overlay's evidence, twice.
    rows: F64
    rows_before: F64
    written: U8


class Overlaid(NamedTuple):
    """What kernels take."""

    table: F64
    dense: Dense
    past: Past
    setup: Setup
    crosses: I64
    layers: Layers
    #: `dense`, with some arrays of its own, which `sum_dense` keeps up to date.
    sum: Dense
    workspace: Workspace
    scratch: LoadedEvent


class Overlay:
    """`head` and `serving_rows` stand in for the model's. Use it from the thread that trains the model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        dense = model.learned
        self.layers = new_layers(len(model.table) + len(dense.rows) + 1)
        self._sum = dense._replace(**{name: getattr(dense, name).copy() for name in _OWN_ARRAYS})
        coordinates = len(dense.rows) + _MOST_FEATURES
        self._scratch = LoadedEvent(
            Features.empty(1, _MOST_FEATURES),
            np.empty(model.setup.groups, np.uint64),
            np.empty(coordinates, np.int64),
            np.empty((coordinates, state.WIDTH)),
            np.empty((coordinates, state.WIDTH)),
            np.empty(coordinates, np.uint8),
        )
        self._view: Overlaid | None = None
        self._places = b""

    @property
    def view(self) -> Overlaid:
        """It holds until the model next learns."""
        model = self._model
        places = model.discovery.places.tobytes()
        if self._view is None or places != self._places:
            self._places = places
            arrays = (model.table, model.learned, model.past, model.setup, model.crosses())
            workspace = model.new_workspace(_MOST_FEATURES)
            self._view = Overlaid(*arrays, self.layers, self._sum, workspace, self._scratch)
        return self._view

    @property
    def is_empty(self) -> bool:
        return not len(slots_in_use(self.layers))

    def slots(self) -> I64:
        """The slots that it adds to, in any order. A full snapshot needs them as well as the model's."""
        slots = slots_in_use(self.layers)
        return slots[slots < len(self._model.table)]

    def take_changed(self) -> I64:
        """The slots that it has changed since the last call. A delta needs them as well as the model's."""
        changed = self.layers.changed[: len(self._model.table)]
        slots = np.flatnonzero(changed.view(np.bool_))
        changed[slots] = 0
        _mark_outliers(self.view, self.slots())
        return slots

    def head(self) -> Head:
        sum_dense(self.view)
        return self._model.head(self._sum)

    def serving_rows(self, slots: I64, exact: bool) -> F32:
        rows = np.empty((len(slots), state.WIDTH))
        _sum_rows(self.view, slots, rows)
        return self._model.serving_rows_of(rows, np.arange(len(slots)), self._sum.priors, exact)


@inline
def _z_unit(priors: F64, row: F64) -> float:
    return float(priors[np.uint64(max(row[state.OWNER] - 1, 0)), state.INVERSE_ALPHA])


@inline
def _sum_row(settled: F64, provisional: F64, priors: F64, out: F64) -> None:
    for column in range(state.OWNER):
        out[column] = settled[column] + provisional[column]
    out[state.Z] = settled[state.Z] + provisional[state.Z] * _z_unit(priors, provisional)
    # These two are sums of squares, which rounding must not take below zero.
    out[state.N] = max(out[state.N], 0.0)
    out[state.TAU] = max(out[state.TAU], 0.0)
    out[state.OWNER] = settled[state.OWNER] if settled[state.OWNER] else provisional[state.OWNER]


@inline
def sum_slot(view: Overlaid, slot: int, out: F64) -> bool:
    """Returns whether the slot is an outlier's."""
    provisional = view.layers.sums[sum_at(view.layers, slot)]
    _sum_row(view.table[slot], provisional, view.dense.priors, out)
    base_move = 0.0
    # In a new model, adPredictor's bias takes up that move, and no weight has a part in it.
    if view.dense.totals[state.CLICKS] >= _BASE_RATE_CLICKS:
        base_move = view.sum.offsets[state.FTRL_OFFSET] - view.dense.offsets[state.FTRL_OFFSET]
    return free_outlier(view.table[slot], provisional, view.sum.priors, view.setup, base_move, out)


@kernel
def _sum_rows(view: Overlaid, slots: I64, rows: F64) -> None:
    sum_dense(view)
    for i in range(len(slots)):
        sum_slot(view, slots[i], rows[i])


@kernel
def _mark_outliers(view: Overlaid, slots: I64) -> None:
    """An outlier's row depends on the priors, so the next delta must have it again."""
    for slot in slots:
        view.layers.changed[slot] |= sum_slot(view, slot, view.scratch.rows[0])


@inline
def _counts_slot(view: Overlaid) -> int:
    """Its Z holds clicks, and its N the other impressions."""
    return len(view.table) + len(view.dense.rows)


@inline
def is_tuning(view: Overlaid) -> bool:
    clicks = view.layers.sums[sum_at(view.layers, _counts_slot(view)), state.Z]
    return bool(clicks > 0 and view.dense.totals[state.CLICKS] < max(clicks, _TUNED_CLICKS))


@inline
def _copy(source: F64, target: F64) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@inline
def sum_dense(view: Overlaid) -> None:
    """Bring `view.sum` up to date."""
    for k in range(len(view.dense.rows)):
        provisional = view.layers.sums[sum_at(view.layers, len(view.table) + k)]
        _sum_row(view.dense.rows[k], provisional, view.dense.priors, view.sum.rows[k])
    for k in range(len(view.dense.offsets)):
        view.sum.offsets[k] = view.dense.offsets[k]
    if is_tuning(view):
        for term in range(len(view.dense.priors)):
            view.sum.priors[term, state.RIDGE] = view.dense.priors[term, state.RIDGE]
            view.sum.priors[term, state.INVERSE_ALPHA] = view.dense.priors[term, state.INVERSE_ALPHA]
    else:
        _copy(view.dense.priors, view.sum.priors)
        _copy(view.dense.blend, view.sum.blend)
        if view.dense.totals[state.CLICKS] < _TUNED_CLICKS:
            _copy(view.dense.tuning, view.sum.tuning)
    counts = view.layers.sums[sum_at(view.layers, _counts_slot(view))]
    view.sum.totals[state.USED_ROWS] = view.dense.totals[state.USED_ROWS]
    view.sum.totals[state.CLICKS] = view.dense.totals[state.CLICKS] + counts[state.Z]
    view.sum.totals[state.NON_CLICKS] = view.dense.totals[state.NON_CLICKS] + counts[state.N]
    if counts[state.Z] + counts[state.N] > 0:
        set_base_rate(view.sum, view.setup)


@helper
def load_event(view: Overlaid, features: Features, i: int) -> int:
    """List event `i`'s coordinates in the workspace, and return how many they are.

    Their rows are those of `view.sum` and `view.scratch.rows`.
    """
    scratch = view.scratch
    dense_count = len(view.dense.rows)
    make_room(view.layers, dense_count + _MOST_FEATURES + 1)
    sum_dense(view)
    count = copy_with_crosses(features, i, view.crosses, scratch.group_values, scratch.event, 0)
    bounds, hashes, groups, magnitudes = scratch.event
    event = Features(bounds, hashes[:count], groups[:count], magnitudes[:count])
    gather(view.table, view.sum, view.setup, event, view.workspace)
    coordinates = view.workspace.coordinates[: dense_count + count]
    for k in range(dense_count, len(coordinates)):
        scratch.slots[k] = coordinates[k]["row"]
        prefetch_row(view.table, event.hashes[k - dense_count])
    prefetch_sums(view.layers, scratch.slots[dense_count : len(coordinates)])
    for k in range(dense_count, len(coordinates)):
        sum_slot(view, scratch.slots[k], scratch.rows[k])
        coordinates[k]["row"] = k
    for k in range(len(coordinates)):
        row = view.sum.rows[k] if k < dense_count else scratch.rows[k]
        for column in range(state.OWNER):
            scratch.rows_before[k, column] = row[column]
    return len(coordinates)


@inline
def store_changes(view: Overlaid, coordinates: Coordinates, layer: int) -> None:
    """Add to the overlay what an update has done to the rows of the loaded event."""
    scratch = view.scratch
    prefetch_entries(view.layers, scratch.slots[len(view.dense.rows) : len(coordinates)], layer)
    for k in range(len(coordinates)):
        is_dense = k < len(view.dense.rows)
        if coordinates[k]["x"] == 0 or not (is_dense or scratch.written[k]):
            continue
        row = view.sum.rows[k] if is_dense else scratch.rows[k]
        change = scratch.rows_before[k]
        for column in range(state.OWNER):
            change[column] = row[column] - change[column]
        change[state.OWNER] = row[state.OWNER]
        change[state.Z] /= _z_unit(view.dense.priors, row)
        add(view.layers, len(view.table) + k if is_dense else scratch.slots[k], layer, change)


@inline
def add_counts(view: Overlaid, clicks: float, non_clicks: float, layer: int) -> None:
    change = view.scratch.rows_before[0]
    change[:] = 0.0
    change[state.Z] = clicks
    change[state.N] = non_clicks
    add(view.layers, _counts_slot(view), layer, change)
