"""All that the guard does to a model. It needs only `predict`, `learn` and the intercepts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.kernels import F64
from streamer.learn.guard.probe import Probe
from streamer.models.model import Model

#: An intercept is searched for until the mean prediction is this close, as the log of a ratio.
_TOLERANCE = 0.002
_MAX_ROUNDS = 12
#: The bounds of how far the log of the mean prediction is taken to move for a unit of intercept.
_SLOPES = (0.2, 5.0)
#: Bounds the work of undoing a flood, for a model that hardly moves.
_MAX_UNDO_EXAMPLES = 200_000


def gaps(model: Model, probe: Probe, rate: float) -> F64:
    """For each of the model's outputs, the log of its mean prediction over `rate`."""
    mean: F64 = np.average(model.predict(probe.features), axis=0, weights=probe.impressions)
    return np.log(mean / rate)


@contextmanager
def shifted(model: Model, probe: Probe, rate: float) -> Iterator[None]:
    """Meanwhile, each output predicts `rate` for the probe. Afterwards the model is exactly as it was."""
    intercepts = model.intercepts()
    originals = [intercept.copy() for intercept in intercepts]
    try:
        # An output depends only on its own intercept and on earlier ones. Each is found by the secant method.
        for output, intercept in enumerate(intercepts):
            gap = gaps(model, probe, rate)[output]
            slope = 1.5
            for _ in range(_MAX_ROUNDS):
                if not _TOLERANCE < abs(gap) < math.inf:
                    break
                move = -gap / slope
                intercept += move
                gap_before = gap
                gap = gaps(model, probe, rate)[output]
                slope = np.clip((gap - gap_before) / move, *_SLOPES)
        yield
    finally:
        for intercept, original in zip(intercepts, originals, strict=True):
            intercept[...] = original


def recalibrate(model: Model, probe: Probe, rate: float) -> None:
    """Like `shifted`, but it lasts.

    Left to learn a step by itself, a model takes long, and spreads it over its features' weights. Meanwhile
    a new ad, which learns at once, would be out of line with all the old ones.
    """
    before = np.array(model.intercepts())
    with shifted(model, probe, rate):
        moves = np.array(model.intercepts()) - before
    model.move_intercepts(*moves.tolist())


def undo_clicks(model: Model, probe: Probe, clicks: float, rate: float, event_ms: int) -> None:
    """Learn the probe as negatives, until that outweighs so many clicks or it is predicted at `rate`."""
    count = len(probe)
    features = probe.features
    no_events = Batch.from_sizes(b"", np.zeros(count, np.int64))
    negatives = Examples(no_events, np.full(count, event_ms), np.zeros(count, np.uint8))
    for _ in range(_MAX_UNDO_EXAMPLES // count):
        if clicks <= 0 or gaps(model, probe, rate)[-1] <= 0:
            return
        clicks -= model.predict(features)[:, -1].sum()
        model.learn(features, negatives)
