"""Every method of the main table, run side by side."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamer.compiled.kernels import F64
from streamer.config import Config
from streamer.logs import get_logger
from streamer.models import NAMES
from streamer.models.model import Model
from streamer_replay.evaluation.naive_bayes import NaiveBayes
from streamer_replay.evaluation.pages import runs_of_pages
from streamer_replay.evaluation.plan import EvaluationPlan
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.references import Constant, Given

if TYPE_CHECKING:
    from streamer_replay.evaluation.baselines import Baseline

_log = get_logger(__name__)


class Predicted(NamedTuple):
    #: Each example is predicted from the labels of all before it.
    at_once: F64
    #: The same without the labels of its own page, where the step has pages.
    for_pages: F64

    def since(self, start: int) -> "Predicted":
        return Predicted(self.at_once[start:], self.for_pages[start:])


def model_at_once(config: Config, plan: EvaluationPlan) -> Model:
    """One that learns each label at once. For the contest's hold-out, it is tuned as for scorers."""
    return Model(config, None if plan.contest else 0)


class Methods:
    def __init__(self, config: Config, plan: EvaluationPlan) -> None:
        self.model = model_at_once(config, plan)
        self.given = Given(plan.given) if plan.given else None
        self._constant = Constant()
        self._bayes = NaiveBayes(config.features.bits)
        self._baselines: dict[str, Baseline] = {}
        if plan.baselines:
            # Imported here, since it needs the [baselines] extra.
            from streamer_replay.evaluation.baselines import Boosting, Forest

            if plan.given:
                self._baselines["random_forest"] = Forest(plan.given, config.features)
            else:
                _log.info("The random forest is left out, since it builds on a prediction. See --given.")
            self._baselines["gradient_boosting"] = Boosting(config.features)

    def run_model(self, step: Step) -> tuple[Step, Predicted]:
        """The step, with the predictions of Streamer's models. It may run in a thread ahead of `run`."""
        return step, _run_learner(lambda part: part.run(self.model, part.features), step)

    def run(self, step: Step, of_model: Predicted) -> dict[str, Predicted]:
        """Each method's predictions, the simplest first. The baselines predict only scored steps."""
        predictions = {"constant": _run_learner(self._constant.run, step)}
        if self.given:
            given = self.given.run(step)
            filled = (np.where(np.isnan(given), constant, given) for constant in predictions["constant"])
            predictions["given"] = Predicted(*filled)
        predictions["naive_bayes"] = _run_learner(self._bayes.run, step)
        for name, baseline in self._baselines.items():
            if step.scored:
                predictions[name] = for_both_uses(baseline.predict(step))
            else:
                baseline.collect(step)
        for column, name in enumerate(NAMES):
            predictions[name] = Predicted(of_model.at_once[:, column], of_model.for_pages[:, column])
        if step.true_probability is not None:
            predictions["truth"] = for_both_uses(np.asarray(step.true_probability))
        return predictions


def for_both_uses(predictions: F64) -> Predicted:
    """Those of a method that learns nothing in the course of a page."""
    return Predicted(predictions, predictions)


def _run_learner(run: Callable[[Step], F64], step: Step) -> Predicted:
    """`run` predicts each example and then, if its step says so, learns it."""
    if step.pages is None or not step.learned:
        return for_both_uses(run(step))
    at_once = []
    for_pages = []
    for start, stop in runs_of_pages(step.pages):
        part = step.slice(start, stop)
        for_pages.append(run(part._replace(learned=False)))
        at_once.append(run(part))
    return Predicted(np.concatenate(at_once), np.concatenate(for_pages))
