"""Every method of the main table, run side by side."""

from typing import TYPE_CHECKING

import numpy as np

from streamer.config import Config
from streamer.kernels import F64
from streamer.logs import get_logger
from streamer.models import NAMES
from streamer.models.model import Model
from streamer_replay.evaluation.naive_bayes import NaiveBayes
from streamer_replay.evaluation.plan import Plan
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.references import Constant, Given

if TYPE_CHECKING:
    from streamer_replay.evaluation.baselines import Baseline

_log = get_logger(__name__)


def model_at_once(config: Config, plan: Plan) -> Model:
    """One that learns each label at once. For the contest's hold-out, it is tuned as for scorers."""
    return Model(config, None if plan.contest else 0)


class Methods:
    def __init__(self, config: Config, plan: Plan) -> None:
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

    def run_model(self, step: Step) -> tuple[Step, F64]:
        """The step, with the predictions of Streamer's models. It may run in a thread ahead of `run`."""
        return step, step.run(self.model, step.features)

    def run(self, step: Step, of_model: F64) -> dict[str, F64]:
        """Each method's predictions, the simplest first. The baselines predict only scored steps."""
        predictions = {"constant": self._constant.run(step)}
        if self.given:
            predictions["given"] = self.given.run(step, otherwise=predictions["constant"])
        predictions["naive_bayes"] = self._bayes.run(step)
        for name, baseline in self._baselines.items():
            if step.scored:
                predictions[name] = baseline.predict(step)
            else:
                baseline.collect(step)
        predictions.update(zip(NAMES, of_model.T, strict=True))
        if step.true_probability is not None:
            predictions["truth"] = np.asarray(step.true_probability)
        return predictions
