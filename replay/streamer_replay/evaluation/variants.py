"""Runs other configurations on the same examples, and measures them as the main one's lead was measured."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat

import numpy as np

from streamer.compiled.kernels import F64
from streamer.errors import StreamerError
from streamer.features.extractor import Extractor
from streamer.models import NAMES, state
from streamer_replay.evaluation.backtest import Backtest
from streamer_replay.evaluation.main_pass import Lead
from streamer_replay.evaluation.methods import model_at_once
from streamer_replay.evaluation.plan import EvaluationPlan, Variant
from streamer_replay.evaluation.protocol import Protocol, Step, labelled_by
from streamer_replay.evaluation.references import Constant
from streamer_replay.evaluation.scores import Scores

#: The memory for the tables of one pass. As served, a variant has two: the learner's and the scorers'.
_PASS_BYTES = 1536 << 20
#: With fewer examples a second, more of the time as served goes to Python than to kernels.
_THIN_PER_S = 5


class _Trial:
    """One variant's model and scores."""

    def __init__(self, variant: Variant, plan: EvaluationPlan, lead: Lead) -> None:
        self.scores = Scores(NAMES)
        self._config = variant.config
        self._extractor = Extractor.of(variant.config)
        self._model = None if lead.is_served else model_at_once(variant.config, plan)
        self._served: Backtest | None = None
        self._constant = Constant()
        self._to_skip = lead.skipped

    def run(self, step: Step) -> None:
        predictions = self._predict(step)
        if not step.scored:
            return
        first = min(self._to_skip, len(predictions))
        self._to_skip -= first
        if first < len(predictions):
            self.scores.add(predictions[first:], step.compared.slice(first, len(predictions)))

    def close(self) -> None:
        if self._served:
            self._served.close()

    def _predict(self, step: Step) -> F64:
        features, _ = self._extractor.extract_examples(step.examples)
        step = step._replace(examples=labelled_by(step.compared, self._config.join))
        if self._model:
            return step.run(self._model, features)
        self._served = self._served or Backtest(self._config, step.has_click_times)
        predictions = self._served.run(step.examples, features)
        # Its first model may come later than the main configuration's.
        return np.where(np.isnan(predictions), self._constant.run(step)[:, None], predictions)


def run_variants(
    protocol: Protocol, wanted: Sequence[Variant], plan: EvaluationPlan, lead: Lead
) -> Iterator[tuple[Variant, Scores]]:
    table_bytes = max((8 * state.WIDTH << variant.config.features.bits for variant in wanted), default=1)
    per_pass = max(_PASS_BYTES // table_bytes, 1)
    for first in range(0, len(wanted), per_pass):
        group = wanted[first : first + per_pass]
        title = f"Variants {first + 1} to {first + len(group)} of {len(wanted)}"
        trials = [_Trial(variant, plan, lead) for variant in group]
        _run_pass(protocol, trials, title, lead.is_served)
        for variant, trial in zip(group, trials, strict=True):
            if not trial.scores.has_examples_of(lead.compared):
                raise StreamerError(
                    "the examples changed between two passes, so the losses cannot be paired. Retention "
                    "may have deleted the oldest: run this again, or raise examples.retention."
                )
            yield variant, trial.scores


def _run_pass(protocol: Protocol, trials: Sequence[_Trial], title: str, is_served: bool) -> None:
    """Kernels release the GIL, so threads run the variants on several cores.

    A thin log is served in so many short kernels that threads would only wait for each other.
    """
    with ExitStack() as stack:
        for trial in trials:
            stack.callback(trial.close)
        threads = stack.enter_context(ThreadPoolExecutor(os.cpu_count()))
        for step in stack.enter_context(closing(protocol.tracked(title))):
            span_s = np.ptp(step.examples.time_ms) / 1000
            is_thin = is_served and len(step.examples) < _THIN_PER_S * span_s
            each = map if is_thin else threads.map
            list(each(_Trial.run, trials, repeat(step)))
