"""Drives a `Trainer` as the service would have, had it run while the log was written.

The log's own times are the clock. A snapshot is due every `snapshots.every`, and predicts until the next. A
label is final a window and a grace after its impression. To save time, final labels are learned in steps, of
about a sixteenth of that.

Invariant: a prediction depends only on earlier rows, and on the clicks that had come by its snapshot.
"""

import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import F64, I64
from streamer.config import Config, Duration
from streamer.events.examples import NO_DELAY, Examples
from streamer.features.batch import Features
from streamer.training.as_served import predict_as_served
from streamer.training.looks.schedule import ENOUGH_DELAYS
from streamer.training.trainer import Trainer
from streamer_replay.evaluation.waiting import Unlabelled

_STEPS_PER_WINDOW = 16
#: Looks cover the impressions whose final labels wait. So with looks, a step waits for this many examples,
#: for up to so many steps. That makes a thin log several times as fast, and changes next to nothing.
_STEP_EXAMPLES = 256
_MOST_STEPS_WAITED = 4
#: Until final labels give the shares of clicks, they are renewed whenever the log has grown by this
#: fraction of its time.
_RENEWAL_DIVISOR = 64


class Backtest:
    """Without the clicks' times, there is no telling what a first look would have seen, so none is taken."""

    def __init__(self, config: Config, has_click_times: bool) -> None:
        if not has_click_times:
            config = replace(config, join=replace(config.join, first_look=Duration(0)))
        self.join = config.join
        self.trainer = Trainer(config)
        self._provisional = self.trainer.start_looks()
        self._every_ms = int(config.snapshots.every)
        self._delay_ms = int(config.join.window + config.join.grace)
        self._step_ms = max(self._delay_ms // _STEPS_PER_WINDOW // self._every_ms, 1) * self._every_ms
        self._unlabelled = Unlabelled()
        self._now_ms = -NO_DELAY
        self._began_ms = NO_DELAY

    def run(self, examples: Examples, features: Features) -> F64:
        """NaN for the examples that come before the first snapshot."""
        # The clock is the latest event time so far, so it never runs backwards.
        clock_ms = np.maximum.accumulate(np.maximum(examples.time_ms, self._now_ms))
        self._now_ms = int(clock_ms[-1])
        self._unlabelled.push(examples, features, clock_ms)
        if self.join.has_first_look:
            self._await_looks(examples, features, clock_ms)
        snapshot_ms = clock_ms // self._every_ms * self._every_ms
        self._began_ms = min(self._began_ms, int(snapshot_ms[0]))
        predictions = []
        start = 0
        while start < len(examples):
            step_ms = int(clock_ms[start]) // self._step_ms * self._step_ms
            if self._next_step_ms() <= step_ms:
                self._step(step_ms)
            stop = int(clock_ms.searchsorted(self._next_step_ms()))
            if self.join.has_first_look and len(self.trainer.journal.delays_ms) < ENOUGH_DELAYS:
                # The looks still tell the shares of clicks themselves, which change while they are few.
                self._provisional.renew_shares(self.trainer.journal.delays_ms)
                renewal_ms = snapshot_ms[start] + (snapshot_ms[start] - self._began_ms) // _RENEWAL_DIVISOR
                stop = min(stop, int(snapshot_ms.searchsorted(renewal_ms, "right")))
            part = features.slice(start, stop)
            predictions.append(predict_as_served(self.trainer, part, snapshot_ms[start:stop]))
            start = stop
        return np.concatenate(predictions)

    def close(self) -> None:
        self._unlabelled.close()

    def _await_looks(self, examples: Examples, features: Features, clock_ms: I64) -> None:
        delay_ms = np.full(len(examples), NO_DELAY)
        if examples.delay_ms is not None:
            delay_ms = np.where(examples.labels, examples.delay_ms, NO_DELAY)
        present = np.where(examples.labels, 1.0, examples.negatives)
        chosen, records = self._provisional.pending.sample(clock_ms, delay_ms, present, examples.negatives)
        sampled = features if len(chosen) == len(examples) else features.take(chosen)
        self._provisional.add(records, sampled, lambda index: examples.to_python(chosen[index]))

    def _next_step_ms(self) -> int:
        clock_ms = self._unlabelled.next_times_ms(_STEP_EXAMPLES)
        shown_ms = int(clock_ms[0])
        if self.join.has_first_look and self.trainer.examples:
            enough_ms = int(clock_ms[-1])
            shown_ms = min(enough_ms, shown_ms + (_MOST_STEPS_WAITED - 1) * self._step_ms)
        return -(-(shown_ms + self._delay_ms) // self._step_ms) * self._step_ms

    def _step(self, now_ms: int) -> None:
        for examples, features in self._unlabelled.pop_until(now_ms - self._delay_ms):
            self.trainer.learn_extracted(examples, features)
        self.trainer.settle_looks(now_ms)
