"""Finds the rows that a snapshot must hold, and writes them as scorers read them."""

import numpy as np

from streamer.compiled.kernels import F32, I64
from streamer.errors import StreamerError
from streamer.formats.head import Head
from streamer.models.model import Model
from streamer.models.overlay import Overlay
from streamer.training.changes import TOUCHED, UNPUBLISHED, changed_slots


class NotFiniteError(StreamerError):
    pass


class Exporter:
    def __init__(self, model: Model, exact: bool) -> None:
        self._model = model
        self._exact = exact
        self._held_by_scorers = np.zeros(len(model.table), np.bool_)
        #: Slots that a former overlay has changed for scorers.
        self._withdrawn = np.zeros(0, np.int64)

    def export(self, full: bool, overlay: Overlay | None) -> tuple[Head, I64, F32]:
        """The head, and the slots with their rows. `overlay` is added to the model."""
        slots = self._slots(full, overlay)
        head = self._model.head() if overlay is None or overlay.is_empty else overlay.head()
        rows = (overlay or self._model).serving_rows(slots, self._exact)
        if not (head.is_finite() and np.isfinite(rows).all()):
            raise NotFiniteError("the model holds numbers that are not finite")
        # A row of zeros needs sending only to take back one that scorers hold.
        in_use = (rows != 0) @ np.ones(rows.shape[1], np.bool_)
        send = np.flatnonzero(in_use if full else in_use | self._held_by_scorers[slots])
        self._held_by_scorers[slots] = in_use
        return head, slots[send], rows.take(send, axis=0)

    def withdraw(self, overlay: Overlay) -> None:
        """The next delta will have the model's own rows wherever scorers may hold this overlay's."""
        self._withdrawn = np.unique(
            np.concatenate([self._withdrawn, overlay.slots(), overlay.take_changed()])
        )

    def _slots(self, full: bool, overlay: Overlay | None) -> I64:
        """Those whose rows scorers may lack, in rising order."""
        slots = changed_slots(self._model.changed, UNPUBLISHED)
        overlaid = overlay.take_changed() if overlay else slots[:0]
        if full:
            self._held_by_scorers[:] = False
            slots = changed_slots(self._model.changed, TOUCHED)
            overlaid = overlay.slots() if overlay else overlaid
        overlaid = np.append(overlaid, self._withdrawn)
        self._withdrawn = self._withdrawn[:0]
        if not len(overlaid):
            return slots
        wanted = np.zeros(len(self._held_by_scorers), np.bool_)
        wanted[slots] = True
        wanted[overlaid] = True
        return np.flatnonzero(wanted)
