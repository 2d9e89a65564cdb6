"""Makes snapshots of a learner."""

import numpy as np

from streamer.errors import StreamerError
from streamer.formats.snapshots import Snapshot
from streamer.kernels import I64
from streamer.learn.changes import TOUCHED, UNPUBLISHED
from streamer.learn.learner import Learner
from streamer.models.overlay import Overlay


class NotFiniteError(StreamerError):
    pass


class Exporter:
    """A delta builds on the snapshot made before it. If that was not delivered, make a full one next."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._held_by_scorers = np.zeros(len(learner.model.table), np.bool_)

    def snapshot(self, full: bool, overlay: Overlay | None = None) -> Snapshot:
        """`overlay` is added to the model. For a delta, it must be that of the last snapshot."""
        learner = self.learner
        slots = self._slots(full, overlay)
        source = overlay or learner.model
        head = learner.model.head() if overlay is None or overlay.is_empty else overlay.head()
        rows = source.serving_rows(slots, learner.config.snapshots.exact)
        if not (head.is_finite() and np.isfinite(rows).all()):
            raise NotFiniteError("the model holds numbers that are not finite")
        # A row of zeros needs sending only to take back one that scorers hold.
        in_use = (rows != 0) @ np.ones(rows.shape[1], np.bool_)
        send = np.flatnonzero(in_use if full else in_use | self._held_by_scorers[slots])
        self._held_by_scorers[slots] = in_use
        return Snapshot(
            learner.config.features,
            head,
            slots[send],
            rows.take(send, axis=0),
            learner.extractor.rules,
            learner.absent_shares,
        )

    def _slots(self, full: bool, overlay: Overlay | None) -> I64:
        """Those whose rows scorers may lack, in rising order."""
        slots = self.learner.changed_slots(UNPUBLISHED)
        overlaid = overlay.take_changed() if overlay else slots[:0]
        if full:
            self._held_by_scorers[:] = False
            slots = self.learner.changed_slots(TOUCHED)
            overlaid = overlay.slots() if overlay else overlaid
        if not len(overlaid):
            return slots
        wanted = np.zeros(len(self._held_by_scorers), np.bool_)
        wanted[slots] = True
        wanted[overlaid] = True
        return np.flatnonzero(wanted)
