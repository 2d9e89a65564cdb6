"""Which examples are learned, and which are scored.

Normally each example is predicted and then learned, and those of the warm-up are left out of the scores.
In the Avito contest's protocol, the training rows are only learned and the hold-out is only scored.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamer.compiled.kernels import F64, U64
from streamer.config import Config
from streamer.config.schema import Join
from streamer.errors import StreamerError
from streamer.events.examples import NO_DELAY, Examples
from streamer.events.labels import LabelWindow, in_window
from streamer.events.limits import Problem
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.models.model import Model
from streamer.threads import one_ahead
from streamer_replay.evaluation.pages import PageReader, page_field
from streamer_replay.evaluation.plan import EvaluationPlan
from streamer_replay.progress import tracked
from streamer_replay.sources import ExampleSource, SourceBatch, log_parts
from streamer_replay.tables.learnable import LabelOrder


class _Treatment(Enum):
    LEARN = auto()
    SCORE = auto()
    SCORE_AND_LEARN = auto()


class Step(NamedTuple):
    """Consecutive examples, which every method predicts before it may learn them."""

    examples: Examples
    #: As the main configuration extracts them.
    features: Features
    true_probability: F64 | None
    learned: bool
    scored: bool
    #: The same examples with the labels of the longest compared window, if that is another.
    longest: Examples | None = None
    #: As the source has them. The examples topic has them only in the events.
    ids: pa.Array | None = None
    #: Each example's page, if the pages of this step are ranked.
    pages: U64 | None = None

    @property
    def compared(self) -> Examples:
        return self.examples if self.longest is None else self.longest

    @property
    def has_click_times(self) -> bool:
        return self.examples.delay_ms is not None

    def slice(self, start: int, stop: int) -> "Step":
        return self._replace(
            examples=self.examples.slice(start, stop),
            features=self.features.slice(start, stop),
            true_probability=None if self.true_probability is None else self.true_probability[start:stop],
            longest=None if self.longest is None else self.longest.slice(start, stop),
            ids=None if self.ids is None else self.ids[start:stop],
            pages=None if self.pages is None else self.pages[start:stop],
        )

    @property
    def weights(self) -> F64:
        """How many impressions each example stands for."""
        return np.where(self.examples.labels, 1.0, 1 / self.examples.negatives)

    def run(self, model: Model, features: Features) -> F64:
        """The model's predictions, each made before its example is learned."""
        return model.learn(features, self.examples) if self.learned else model.predict(features)


def labelled_by(examples: Examples, join: Join) -> Examples:
    """Without the clicks that are known to lie outside this window."""
    if examples.delay_ms is None:
        return examples
    counts = in_window(examples.delay_ms, LabelWindow.of(join)) | (examples.delay_ms == NO_DELAY)
    return replace(examples, labels=examples.labels * counts)


class Protocol:
    """Yields the same steps on every pass, even over a topic that is still growing."""

    def __init__(self, source: ExampleSource, config: Config, plan: EvaluationPlan) -> None:
        self._source = source
        self._config = config
        self._is_contest = plan.contest
        self._compares = bool(plan.compare)
        self._extractors = [Extractor.of(each) for each in (config, *plan.compare.values())]
        field = page_field(config, plan)
        self._pages = PageReader(field, Rules.of(config)) if field else None
        #: The number of examples in a pass, refused ones included; None until that is known.
        self.count = source.count
        if plan.warm_up_share and self.count is None:
            self.count = sum(map(len, source))
        self._warm_up_examples = round(plan.warm_up_share * (self.count or 0))
        #: Examples that the service would refuse too, by reason.
        self.refused = Counter[str]()
        #: Files are checked when they open. The topic shows its order only in a pass.
        self.label_order = LabelOrder()

    def __iter__(self) -> Iterator[Step]:
        self.refused.clear()
        self.label_order = LabelOrder()
        for part, treatment in self._contest_parts() if self._is_contest else self._in_order():
            # An example that any compared configuration refuses is left out for all, to keep them paired.
            extracted = [extractor.extract_examples(part.examples) for extractor in self._extractors]
            features = extracted[0][0]
            problems = np.max([found for _, found in extracted], axis=0)
            if problems.any():
                self.refused.update(Problem(problem).reason for problem in problems[problems != 0])
                part = part.take(np.flatnonzero(problems == 0))
                features, _ = self._extractors[0].extract_examples(part.examples)
            if len(part.examples):
                self.label_order.add(part.examples.labels)
                learned = treatment is not _Treatment.SCORE
                scored = treatment is not _Treatment.LEARN
                step = Step(part.examples, features, part.true_probability, learned, scored, ids=part.ids)
                # With its negatives sampled, a page is not whole.
                if self._pages and scored and part.examples.negatives == 1:
                    step = step._replace(pages=self._pages.read(part.examples))
                if self._compares:
                    step = step._replace(
                        examples=labelled_by(part.examples, self._config.join), longest=part.examples
                    )
                yield step

    def tracked(self, title: str) -> Generator[Step, None, None]:
        """The steps, with their progress on standard error. Each is read while the one before is in use."""
        return tracked(one_ahead(iter(self)), lambda step: len(step.examples), title, self.count)

    def _in_order(self) -> Iterator[tuple[SourceBatch, _Treatment]]:
        done = 0
        for part in self._source.parts():
            size = len(part.examples)
            # A topic may have grown since the first pass. Later passes stop where that one did.
            stop = size if self.count is None else min(size, self.count - done)
            warm_up_end = min(max(self._warm_up_examples - done, 0), stop)
            pieces = (0, warm_up_end, _Treatment.LEARN), (warm_up_end, stop, _Treatment.SCORE_AND_LEARN)
            for start, end, treatment in pieces:
                if start < end:
                    yield part if end - start == size else part.take(np.arange(start, end)), treatment
            done += stop
            if done == self.count:
                break
        self.count = done

    def _contest_parts(self) -> Iterator[tuple[SourceBatch, _Treatment]]:
        log = self._source.avito
        assert log is not None
        for name, part in (("training", log.part("training")), ("held-out", log.part("held_out"))):
            if not len(part):
                raise StreamerError(
                    f"the chosen rows have no {name} impressions. The contest holds out each user's "
                    "last session from 2015-05-12 on: see --from, --to and --user-share."
                )
        for training in log_parts(log.part("training"), self._config):
            yield training, _Treatment.LEARN
        for held_out in log_parts(log.part("held_out"), self._config, sample=False):
            yield held_out, _Treatment.SCORE
