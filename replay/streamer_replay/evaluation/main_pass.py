"""The pass over the source that runs every method of the main tables side by side.

Streamer's models are run twice: with each label learned at once, and as served. The *lead* is the latter,
from the first example that a scorer would have had a model for. Where there is none, it is the former.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np

from streamer.compiled.kernels import F64
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.features.rules import Rules
from streamer.formats.alarms import as_json
from streamer.logs import get_logger
from streamer.models import NAMES
from streamer.threads import one_ahead
from streamer.training.arms import ArmCounter, Experiment, summarise_arms
from streamer_replay.evaluation.backtest import Backtest
from streamer_replay.evaluation.curves import Curves
from streamer_replay.evaluation.methods import Methods, Predicted, for_both_uses
from streamer_replay.evaluation.outputs import PREDICTIONS, replacing
from streamer_replay.evaluation.pages import PageRanks, page_field
from streamer_replay.evaluation.plan import EvaluationPlan
from streamer_replay.evaluation.predictions import PredictionsFile
from streamer_replay.evaluation.protocol import Protocol, Step
from streamer_replay.evaluation.results import AsServed, GivenField, Result
from streamer_replay.evaluation.scores import Scores, difference
from streamer_replay.evaluation.slices import has_few_values, slice_results, track_slices
from streamer_replay.sources import ExampleSource

_AT_ONCE = "{} at once"
_log = get_logger(__name__)


class Lead:
    """All that is shown of the leading predictions."""

    def __init__(
        self, config: Config, plan: EvaluationPlan, methods: list[str], is_served: bool, skipped: int
    ) -> None:
        self.is_served = is_served
        #: How many scored examples came before it.
        self.skipped = skipped
        self.scores = Scores([*methods, *map(_AT_ONCE.format, NAMES)]) if is_served else None
        #: Streamer's models, against the labels that all the compared configurations are held to.
        self.compared = Scores(NAMES)
        self._plan = plan
        self._curves = Curves(methods) if plan.curves else None
        self._slice_fields = sorted(set(config.features.categorical if plan.slices is None else plan.slices))
        self._slices = track_slices(self._slice_fields, plan.model, Rules.of(config))
        field = page_field(config, plan)
        self._pages = PageRanks(field, methods) if field else None

    def add(self, step: Step, predicted: dict[str, Predicted], at_once: F64) -> None:
        by_method = {name: each.at_once for name, each in predicted.items()}
        predictions = np.column_stack(list(by_method.values()))
        if self.scores:
            self.scores.add(np.hstack([predictions, at_once]), step.examples)
        if self._plan.has_variants:
            self.compared.add(np.column_stack([by_method[name] for name in NAMES]), step.compared)
        if self._curves:
            self._curves.add(predictions, step)
        if self._pages and step.pages is not None:
            for_pages = np.column_stack([each.for_pages for each in predicted.values()])
            self._pages.add(step.pages, step.examples.labels, for_pages)
        self._slices.add(step.examples, by_method[self._plan.model][:, None])

    def fill_in(self, result: Result, at_once: Scores) -> None:
        if self._curves:
            result["curves"] = self._curves.summary(self.scores or at_once)
        if self._pages and (ranking := self._pages.summary()):
            result["pages"] = ranking
        elif self._plan.page:
            _log.warning("No page has both a click and an impression without one, or negatives are sampled.")
        if self._slice_fields:
            by_field = {field: slice_results(self._slices, field) for field in self._slice_fields}
            shown = {
                field: rows for field, rows in by_field.items() if self._plan.slices or has_few_values(rows)
            }
            result["slices"] = shown


class MainPass:
    def __init__(
        self, source: ExampleSource, protocol: Protocol, config: Config, plan: EvaluationPlan
    ) -> None:
        self._source = source
        self._protocol = protocol
        self._config = config
        self._plan = plan
        self._methods = Methods(config, plan)
        self._arms = ArmCounter(config)
        self._experiment = Experiment()
        self._served: Backtest | None = None
        # Which methods there are is known only from the first scored step.
        self._scores = Scores(())
        self.lead: Lead | None = None
        self._learned = 0
        self._negatives = 1.0

    def run(self) -> Result:
        plan = self._plan
        with ExitStack() as stack:
            file = plan.predictions and stack.enter_context(replacing(plan.predictions, PREDICTIONS))
            predictions = PredictionsFile(file, self._config) if file else None
            thread = stack.enter_context(ThreadPoolExecutor(1))
            steps = stack.enter_context(closing(self._protocol.tracked("Evaluating")))
            modelled = stack.enter_context(closing(one_ahead(map(self._methods.run_model, steps))))
            for number, (step, of_model) in enumerate(modelled):
                if self._source.real_times and not plan.contest and not number:
                    self._served = stack.enter_context(closing(Backtest(self._config, step.has_click_times)))
                at_once = thread.submit(self._run_at_once, step, of_model)
                as_served = self._served.run(step.examples, step.features) if self._served else None
                by_method = at_once.result()
                if predictions and as_served is not None:
                    predictions.add(step, as_served[:, -1])
                elif predictions:
                    # Before its first example, a model has learned nothing.
                    is_first = (np.arange(len(step.examples)) == 0) & (number == 0)
                    predictions.add(step, np.where(is_first, np.nan, by_method["blend"].at_once))
                if step.scored:
                    self._add_to_lead(step, by_method, as_served)
            self._check()
        return self._result()

    def _run_at_once(self, step: Step, of_model: Predicted) -> dict[str, Predicted]:
        by_method = self._methods.run(step, of_model)
        self._learned += len(step.examples) if step.learned else 0
        self._negatives = step.examples.negatives
        if step.scored:
            if not self._scores.count:
                self._scores = Scores(list(by_method))
            self._scores.add(np.column_stack([each.at_once for each in by_method.values()]), step.examples)
            self._arms.add(self._experiment, step.examples)
        return by_method

    def _add_to_lead(self, step: Step, by_method: dict[str, Predicted], as_served: F64 | None) -> None:
        at_once = np.column_stack([by_method[name].at_once for name in NAMES])
        count = len(at_once)
        first = count if as_served is None else int(np.isnan(as_served[:, 0]).sum())
        is_served = first < count
        if as_served is not None and is_served:
            by_method = by_method | dict(zip(NAMES, map(for_both_uses, as_served.T), strict=True))
            by_method = {name: each.since(first) for name, each in by_method.items()}
            step = step.slice(first, count)
            at_once = at_once[first:]
        if self.lead is None or is_served != self.lead.is_served:
            skipped = self._scores.count - len(at_once)
            self.lead = Lead(self._config, self._plan, list(by_method), is_served, skipped)
        self.lead.add(step, by_method, at_once)

    def _check(self) -> None:
        """Warn of what weakens the figures, and refuse to give figures that would mislead."""
        name = self._source.name
        protocol = self._protocol
        scores = self._scores
        if protocol.refused:
            _log.warning("Examples are left out, as the service would refuse them", **protocol.refused)
        if not scores.count:
            raise StreamerError(f"{name} has no examples to score.")
        if advice := self._methods.model.fill()["advice"]:
            _log.warning(advice)
        protocol.label_order.check(name)
        given = self._methods.given
        if given and given.missing == scores.count:
            raise StreamerError(
                f"no example has a number in {given.name!r}. Name another field with --given."
            )

    def _result(self) -> Result:
        assert self.lead is not None
        plan = self._plan
        scores = self._scores
        quality = scores.summary()
        result = Result(
            examples=quality["examples"],
            clicks=quality["clicks"],
            models={name: quality["models"][name] for name in NAMES},
            references={name: measures for name, measures in quality["models"].items() if name not in NAMES},
            model=plan.model,
            differences={name: difference(scores, name, scores, plan.model) for name in scores.names},
            source=self._source.name,
            synthetic=self._source.synthetic,
            protocol="contest" if plan.contest else "progressive",
            learned=self._learned,
            negatives=1.0 if plan.contest else self._negatives,
            refused=dict(self._protocol.refused),
            unfinished=self._source.unfinished,
            late_part=self._source.late_part,
            curves={},
        )
        if given := self._methods.given:
            result["given"] = GivenField(field=given.name, missing=given.missing)
        if "truth" in scores.names:
            result["above_best"] = {name: difference(scores, name, scores, "truth") for name in scores.names}
        if self._served and self.lead.scores:
            result["as_served"] = _as_served(self.lead.scores, self._served, self._config)
        else:
            result["not_served"] = self._why_not_served()
        if arms := summarise_arms(self._experiment):
            result["arms"] = arms
        self.lead.fill_in(result, scores)
        return result

    def _why_not_served(self) -> str:
        if self._plan.contest:
            return "The contest's hold-out is never learned."
        if not self._source.real_times:
            return "The rows have no times. Name their column with --time."
        join = self._config.join
        return f"The log ends before a scorer would have had a model, with a window of {join.window}."


def _as_served(scores: Scores, served: Backtest, config: Config) -> AsServed:
    quality = scores.summary()
    measures = quality["models"]
    at_once = {name: measures.pop(_AT_ONCE.format(name)) for name in NAMES}
    return AsServed(
        examples=quality["examples"],
        clicks=quality["clicks"],
        models={name: measures.pop(name) for name in NAMES},
        references=measures,
        at_once=at_once,
        differences={name: difference(scores, name, scores, _AT_ONCE.format(name)) for name in NAMES},
        window=str(served.join.window),
        grace=str(served.join.grace),
        first_look=str(served.join.first_look) if served.join.has_first_look else None,
        lacks_click_times=config.join.has_first_look and not served.join.has_first_look,
        alarms=[as_json(alarm) for alarm in served.trainer.guard.alarms if alarm.severity != "note"],
    )
