"""Predictions as a scorer would have made them, had the service run while the log was written.

The log's own times are the clock. A snapshot is taken at each tick of `snapshots.every`, with the looks that
are due by then, and its pruned and rounded rows predict until the next. Final labels pass the guard a window
and a grace after their impressions. To save time they are learned in steps, of about a sixteenth of that.

Invariant: a prediction depends only on earlier rows, and on the clicks that had come by its tick.
"""

import numpy as np
from msgspec.structs import replace

from streamer.config import Config, Duration
from streamer.events.examples import NO_DELAY, Examples
from streamer.faults.guard import Guard
from streamer.features.batch import Features
from streamer.kernels import F32, F64, I64, kernel
from streamer.learn.changes import UNPUBLISHED, changed_slots
from streamer.learn.looks.looking import Looking, look_until
from streamer.learn.looks.lookout import FIRST_MODEL_CLICKS, Lookout
from streamer.learn.looks.schedule import ENOUGH_DELAYS, with_delays_of
from streamer.learn.teaching import teach
from streamer.models import NAMES
from streamer.models.learning import predict_example
from streamer.models.links import sigmoid
from streamer.models.model import Model
from streamer.models.overlay import load_event
from streamer.models.serving_rows import SERVING_WIDTH, Rounding, restore_evidence, write_serving_row
from streamer.models.staleness import FRESH
from streamer_replay.evaluation.waiting import Unlabelled

_STEPS_PER_WINDOW = 16
#: Looks cover the impressions whose final labels wait. So with looks, a step waits for this many examples,
#: for up to so many steps. That makes a thin log several times as fast, and changes next to nothing.
_STEP_EXAMPLES = 256
_MOST_STEPS_WAITED = 4
#: Until final labels give the shares of clicks, they are renewed whenever the log has grown by this
#: fraction of its time.
_RENEWAL_DIVISOR = 64


class Served:
    """Without the clicks' times, there is no telling what a first look would have seen, so none is taken."""

    def __init__(self, config: Config, has_click_times: bool) -> None:
        if not has_click_times:
            config = replace(config, join=replace(config.join, first_look=Duration(0)))
        self.join = config.join
        self._exact = config.snapshots.exact
        self._tick_ms = int(config.snapshots.every)
        self._delay_ms = int(config.join.window + config.join.grace)
        self._step_ms = max(self._delay_ms // _STEPS_PER_WINDOW // self._tick_ms, 1) * self._tick_ms
        self._model = Model(config)
        self.guard = Guard(config)
        #: The model as of the last snapshot.
        self._published = Model(config)
        self._lookout = Lookout(config, self._published, self.guard)
        self._lookout.follow(-NO_DELAY, [])
        self._unlabelled = Unlabelled()
        self._delays_ms: list[int] = []
        self._now_ms = -NO_DELAY
        self._began_ms = NO_DELAY
        self._has_model = False

    def run(self, examples: Examples, features: Features) -> F64:
        """NaN for the examples that come before the first snapshot."""
        # The clock is the latest event time so far, so it never runs backwards.
        clock_ms = np.maximum.accumulate(np.maximum(examples.time_ms, self._now_ms))
        self._now_ms = int(clock_ms[-1])
        self._unlabelled.push(examples, features, clock_ms)
        if self.join.has_first_look:
            self._await_looks(examples, features, clock_ms)
        ticks_ms = clock_ms // self._tick_ms * self._tick_ms
        self._began_ms = min(self._began_ms, int(ticks_ms[0]))
        out = np.full((len(examples), len(NAMES)), np.nan)
        start = 0
        while start < len(examples):
            step_ms = int(clock_ms[start]) // self._step_ms * self._step_ms
            if self._next_step_ms() <= step_ms:
                self._step(step_ms)
            stop = int(clock_ms.searchsorted(self._next_step_ms()))
            self._predict(features.slice(start, stop), ticks_ms[start:stop], out[start:stop])
            start = stop
        return out

    def close(self) -> None:
        self._unlabelled.close()

    def _await_looks(self, examples: Examples, features: Features, clock_ms: I64) -> None:
        delay_ms = np.full(len(examples), NO_DELAY)
        if examples.delay_ms is not None:
            delay_ms = np.where(examples.labels, examples.delay_ms, NO_DELAY)
        present = np.where(examples.labels, 1.0, examples.negatives)
        chosen, records = self._lookout.pending.sample(clock_ms, delay_ms, present, examples.negatives)
        sampled = features if len(chosen) == len(examples) else features.take(chosen)
        self._lookout.add(records, sampled, lambda index: examples.to_python(chosen[index]))

    def _next_step_ms(self) -> int:
        clock_ms = self._unlabelled.next_times_ms(_STEP_EXAMPLES)
        shown_ms = int(clock_ms[0])
        if self.join.has_first_look and self._has_model:
            enough_ms = int(clock_ms[-1])
            shown_ms = min(enough_ms, shown_ms + (_MOST_STEPS_WAITED - 1) * self._step_ms)
        return -(-(shown_ms + self._delay_ms) // self._step_ms) * self._step_ms

    def _step(self, now_ms: int) -> None:
        """Learn the final labels that are due, and publish them."""
        settled_ms = now_ms - self._delay_ms
        for examples, features in self._unlabelled.pop_until(settled_ms):
            taught = teach(self._model, self.guard, features, examples)
            self._delays_ms = with_delays_of(taught.examples, self._delays_ms)
        model = self._model
        slots = changed_slots(model.changed, UNPUBLISHED)
        self._published.table[slots] = model.table.take(slots, axis=0)
        self._published.discovery.places[:] = model.discovery.places
        for published, learned in zip(self._published.learned, model.learned, strict=True):
            published[...] = learned
        self._has_model = True
        self._lookout.follow(settled_ms, self._delays_ms)

    def _predict(self, features: Features, ticks_ms: I64, out: F64) -> None:
        lookout = self._lookout
        rounding = self._published.rounding(self._exact)
        least_clicks = 0 if self._has_model else FIRST_MODEL_CLICKS
        row = np.empty(SERVING_WIDTH, np.float32)
        start = 0
        while start < len(out):
            stop = len(out)
            if len(self._delays_ms) < ENOUGH_DELAYS and self.join.has_first_look:
                # The looks still tell the shares of clicks themselves, which change while they are few.
                lookout.renew_shares(self._delays_ms)
                age_ms = int(ticks_ms[start]) - self._began_ms
                stop = int(ticks_ms.searchsorted(ticks_ms[start] + age_ms // _RENEWAL_DIVISOR, "right"))
            _serve(lookout.looking, features, ticks_ms, start, stop, least_clicks, rounding, row, out)
            start = stop


@kernel
def _serve(
    looking: Looking,
    features: Features,
    ticks_ms: I64,
    start: int,
    stop: int,
    least_clicks: int,
    rounding: Rounding,
    serving_row: F32,
    out: F64,
) -> None:
    """Predict the events `start:stop`, each after the looks that are due by its tick."""
    view = looking.overlaid
    rows = view.scratch.rows
    for i in range(start, stop):
        if i == start or ticks_ms[i] != ticks_ms[i - 1]:
            look_until(looking, ticks_ms[i])
        if looking.progress[0]["clicks"] < least_clicks:
            continue
        coordinates = view.workspace.coordinates[: load_event(view, features, i)]
        for k in range(len(view.dense.rows), len(coordinates)):
            write_serving_row(rows[k], view.setup, view.sum.priors, rounding, serving_row)
            restore_evidence(serving_row, view.setup, rows[k])
        predicted = predict_example(rows, view.sum, view.past, view.setup, coordinates, FRESH, view.workspace)
        out[i, 0] = sigmoid(predicted.ftrl)
        out[i, 1] = sigmoid(predicted.adpredictor)
        out[i, 2] = sigmoid(predicted.blend)
