"""What provisional labels add to a model, kept apart from it until the final labels come.

Rows hold sums of evidence. So the evidence of provisional labels (see `provisional`) can lie in a table of
its own, and scorers get the sum of the two tables. It is also filed in *layers*, by the impressions' time.
When the model has learned the final labels up to some time, the layers before that are taken out again.

Invariant: an overlay never writes to its model, and nothing of it is stored. A new one starts empty.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.formats.head import Head
from streamer.kernels import F32, F64, I64, Mask
from streamer.models.model import Model
from streamer.models.provisional import Look, run_provisional
from streamer.models.slots import renumber
from streamer.models.state import EXAMPLES, OWNER, TAU, WIDTH, N

#: A window has this many layers. One goes when the final labels reach its middle, so at most a 64th of a
#: window's evidence is ever missing, or there twice.
_LAYERS_PER_WINDOW = 32
#: A layer's parts are merged once they are this many, so that a slot in much use is not listed in each.
_MAX_PARTS = 16


class _Part(NamedTuple):
    """Evidence for some distinct slots, and for the bias and the slopes. The columns are Z, N, TAU and NU."""

    slots: I64
    rows: F64
    dense_rows: F64


class Overlay:
    """`head` and `serving_rows` stand in for the model's. Use it from the thread that trains the model."""

    def __init__(self, model: Model, window_ms: int) -> None:
        self._model = model
        self._layer_ms = max(window_ms // _LAYERS_PER_WINDOW, 1)
        self._layers: dict[int, list[_Part]] = defaultdict(list)
        #: The first layer that the final labels have not reached.
        self._first_layer = np.iinfo(np.int64).min
        slots = len(model.table)
        #: The sum of all parts, with each row's OWNER, and how many of the parts list each slot.
        self._table: F64 = np.zeros((slots, WIDTH))
        self._dense_rows: F64 = np.zeros_like(model.learned.rows)
        self._listings = np.zeros(slots, np.int32)
        self._changed: Mask = np.zeros(slots, np.bool_)
        self._row_of_slot = np.zeros(slots, np.int32)
        self._examples = 0

    def learn(self, features: Features, examples: Examples, look: Look) -> None:
        """Learn one look at impressions whose times are close, since all are filed by the median.

        Leave out those that an earlier look found clicked. A look behind the final labels is ignored.
        """
        if len(features.bounds) != len(examples) + 1:
            raise ValueError(f"{len(features.bounds) - 1} events have {len(examples)} labels")
        if not 0 <= look.before <= look.by <= 1:
            raise ValueError(
                f"the shares of clicks must rise from 0 to 1, and are {look.before} and {look.by}"
            )
        if not len(examples) or look.before == look.by:
            return
        layer = int(np.sort(examples.time_ms)[len(examples) // 2]) // self._layer_ms
        if layer < self._first_layer:
            return
        parts = self._layers[layer]
        parts.append(self._evidence(features, examples, look))
        self._add(parts[-1], 1)
        if len(parts) >= _MAX_PARTS:
            self._layers[layer] = [self._merged(parts)]

    def settle(self, time_ms: int) -> None:
        """Say that the model has learned the final labels of the impressions up to this event time."""
        self._first_layer = (time_ms + self._layer_ms // 2) // self._layer_ms
        self._take_out([layer for layer in self._layers if layer < self._first_layer])

    def clear(self) -> None:
        """Take out everything, as when the provisional labels turn out to be wrong."""
        self._take_out(list(self._layers))

    def slots(self) -> I64:
        """The slots that it adds to. A full snapshot needs them as well as the model's."""
        return np.flatnonzero(self._listings)

    def take_changed(self) -> I64:
        """The slots that it has changed since the last call. A delta needs them as well as the model's."""
        slots = np.flatnonzero(self._changed)
        self._changed[slots] = False
        return slots

    def head(self) -> Head:
        return self._model.head(_sum(self._model.learned.rows, self._dense_rows))

    def serving_rows(self, slots: I64, exact: bool) -> F32:
        rows = _sum(self._model.table[slots], self._table[slots])
        return self._model.serving_rows_of(rows, np.arange(len(slots)), exact)

    def _evidence(self, features: Features, examples: Examples, look: Look) -> _Part:
        """Learn on a small copy of the rows that the examples use, and return what that added."""
        model = self._model
        features, slots = renumber(model.with_crosses(features), self._row_of_slot)
        before = _sum(model.table[slots], self._table[slots])
        dense_before = _sum(model.learned.rows, self._dense_rows)
        table = np.zeros((1 << len(slots).bit_length(), WIDTH))
        table[: len(slots)] = before
        written = np.zeros(len(table), np.uint8)
        dense = model.learned._replace(rows=dense_before.copy(), totals=model.learned.totals.copy())
        # Admission draws by this count, which in the model stands still from one call to the next.
        dense.totals[EXAMPLES] = self._examples
        self._examples += len(examples)
        state = (table, written, dense, model.past, model.setup)
        shares = Look(float(look.before), float(look.by))
        negatives = float(examples.negatives)
        run_provisional(*state, features, examples.labels, negatives, shares, model.new_workspace(features))
        kept = np.flatnonzero(written)
        self._table[slots[kept], OWNER] = table[kept, OWNER]
        added = table[kept] - before[kept]
        return _Part(slots[kept], added[:, :OWNER], (dense.rows - dense_before)[:, :OWNER])

    def _add(self, part: _Part, sign: int) -> None:
        self._table[part.slots, :OWNER] += sign * part.rows
        self._dense_rows[:, :OWNER] += sign * part.dense_rows
        self._listings[part.slots] += sign
        self._changed[part.slots] = True

    def _take_out(self, layers: list[int]) -> None:
        for layer in layers:
            for part in self._layers.pop(layer):
                self._add(part, -1)
                # Rounding leaves a trace of what was taken out.
                self._table[part.slots[self._listings[part.slots] == 0]] = 0.0
        if not self._layers:
            self._dense_rows[:] = 0.0

    def _merged(self, parts: list[_Part]) -> _Part:
        """One part in place of these."""
        listed = np.concatenate([part.slots for part in parts])
        slots, indexes, counts = np.unique(listed, return_inverse=True, return_counts=True)
        self._listings[slots] -= counts - 1
        columns = np.concatenate([part.rows for part in parts]).T
        rows = np.column_stack([np.bincount(indexes, column, len(slots)) for column in columns])
        return _Part(slots, rows.astype(np.float64), np.sum([part.dense_rows for part in parts], axis=0))


def _sum(settled: F64, provisional: F64) -> F64:
    rows = settled + provisional
    rows[:, OWNER] = np.where(settled[:, OWNER], settled[:, OWNER], provisional[:, OWNER])
    # These two are sums of squares, which rounding must not take below zero.
    for column in (N, TAU):
        np.maximum(rows[:, column], 0.0, out=rows[:, column])
    return rows
