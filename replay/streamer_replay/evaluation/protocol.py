"""Which examples are learned, and which are scored."""

from collections import Counter
from collections.abc import Generator, Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from streamer.config import Config
from streamer.errors import StreamerError
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.kernels import F64
from streamer.models.model import Model
from streamer_replay.evaluation.plan import Plan
from streamer_replay.progress import tracked
from streamer_replay.sources import Part, Source, log_parts


class Step(NamedTuple):
    """Consecutive examples, which every method predicts before it may learn them."""

    examples: Examples
    #: By the main configuration.
    features: Features
    true_probability: F64 | None
    learned: bool
    scored: bool

    @property
    def weights(self) -> F64:
        """How many impressions each example stands for."""
        return np.where(self.examples.labels, 1.0, 1 / self.examples.negatives)

    def run(self, model: Model, features: Features) -> F64:
        return model.learn(features, self.examples) if self.learned else model.predict(features)


class Protocol:
    """Yields the same steps on every pass, even over a topic that is still growing."""

    def __init__(self, source: Source, config: Config, plan: Plan) -> None:
        self._source, self._config, self._contest = source, config, plan.contest
        self._extractors = [Extractor(each.features) for each in (config, *plan.compare.values())]
        #: The number of examples in a pass, refused ones included; None until that is known.
        self.count = source.count
        if plan.warm_up_share and self.count is None:
            self.count = sum(map(len, source))
        self._warm_up = round(plan.warm_up_share * (self.count or 0))
        #: Examples that the service would refuse too, by reason.
        self.refused = Counter[str]()
        #: How many runs of equal labels there were.
        self.label_runs = 0

    def __iter__(self) -> Iterator[Step]:
        self.refused.clear()
        self.label_runs, last_label = 0, -1
        for part, (learned, scored) in self._held_out() if self._contest else self._in_order():
            extracted = [extractor.extract(part.examples.events) for extractor in self._extractors]
            features, problems = extracted[0][0], np.max([found for _, found in extracted], axis=0)
            if problems.any():
                self.refused.update(Problem(problem).reason for problem in problems[problems != 0])
                part = part.take(np.flatnonzero(problems == 0))
                features, _ = self._extractors[0].extract(part.examples.events)
            if len(labels := part.examples.labels):
                self.label_runs += int(np.count_nonzero(np.diff(labels, prepend=last_label)))
                last_label = int(labels[-1])
                yield Step(part.examples, features, part.true_probability, learned, scored)

    def tracked(self, title: str) -> Generator[Step, None, None]:
        """The steps, with their progress on standard error."""
        return tracked(self, lambda step: len(step.examples), title, self.count)

    def _in_order(self) -> Iterator[tuple[Part, tuple[bool, bool]]]:
        done = 0
        for part in self._source.parts():
            size = len(part.examples)
            stop = size if self.count is None else min(size, self.count - done)
            cut = min(max(self._warm_up - done, 0), stop)
            for first, last, scored in ((0, cut, False), (cut, stop, True)):
                if first < last:
                    yield part if last - first == size else part.take(np.arange(first, last)), (True, scored)
            done += stop
            if done == self.count:
                break
        self.count = done

    def _held_out(self) -> Iterator[tuple[Part, tuple[bool, bool]]]:
        log = self._source.avito
        assert log is not None
        for name, part in (("training", log.part("training")), ("held-out", log.part("held_out"))):
            if not len(part):
                raise StreamerError(
                    f"the chosen rows have no {name} impressions. The contest holds out each user's "
                    "last session from 2015-05-12 on: see --from, --to and --user-share."
                )
        return chain(
            zip(log_parts(log.part("training"), self._config), repeat((True, False))),
            zip(log_parts(log.part("held_out"), self._config, sample=False), repeat((False, True))),
        )
