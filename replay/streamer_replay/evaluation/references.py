"""The simplest predictions to beat: the click rate so far, and a column that the log already has."""

import numpy as np

from streamer.compiled.kernels import F64
from streamer.errors import StreamerError
from streamer.events.numbers import NumberReader
from streamer_replay.evaluation.protocol import Step

#: Before any data, estimates of the click rate start at 10%, with the weight of three impressions.
PRIOR_CLICKS = 0.3
PRIOR_IMPRESSIONS = 3.0


class Constant:
    """The click rate of the earlier examples."""

    def __init__(self) -> None:
        self._clicks = PRIOR_CLICKS
        self._impressions = PRIOR_IMPRESSIONS

    def run(self, step: Step) -> F64:
        if not step.learned:
            return np.full(len(step.examples), self._clicks / self._impressions)
        clicks = np.append(self._clicks, step.examples.labels).cumsum()
        impressions = np.append(self._impressions, step.weights).cumsum()
        self._clicks = clicks[-1]
        self._impressions = impressions[-1]
        rates: F64 = clicks[:-1] / impressions[:-1]
        return rates


class Given:
    """An existing prediction: a field of the event that holds a probability."""

    def __init__(self, name: str) -> None:
        self.name = name
        #: Scored examples without a number there.
        self.missing = 0
        self._numbers = NumberReader(name)

    def run(self, step: Step) -> F64:
        """NaN where an example has none."""
        values = self._numbers.read_examples(step.examples)
        if len(wrong := values[(values < 0) | (values > 1)]):
            raise StreamerError(
                f"--given {self.name!r} holds {wrong[0]:g}, which is not a probability from 0 to 1."
            )
        self.missing += int(np.isnan(values).sum()) * step.scored
        return values
