"""What scorers serve during a story, with the guard and without. It is `evaluate`'s backtest."""

from contextlib import closing, nullcontext
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.guard.market import FEATURES, Market, Story
from streamer.compiled.kernels import F64
from streamer.config import parse_config
from streamer.faults.fates import Judgement, Labels
from streamer.faults.guard import Guard
from streamer.features.extractor import Extractor
from streamer.formats.alarms import Alarm
from streamer_replay.evaluation.backtest import Backtest

CONFIG = parse_config({"features": FEATURES})
#: Figures are for stretches of so many minutes.
STRETCH = 10


class Size(NamedTuple):
    per_minute: int
    rate: float
    seed: int = 0


class Outcome(NamedTuple):
    """A row for each stretch."""

    #: The predicted and the true clicks: for the part that the story is about, and for the rest.
    served: F64
    true: F64
    #: The expected log loss, and the least possible.
    loss: F64
    least_loss: F64
    #: What the guard reported at the stretch's end, notes aside.
    alarms: list[list[Alarm]]


def _let_all_through(guard: Guard, features: object, labels: Labels, event_at: object) -> Judgement:
    return Judgement(np.zeros(len(labels.clicked), np.uint8), np.empty(0))


def without_guard() -> object:
    return patch.object(Guard, "judge", _let_all_through)


def serve(story: Story, minutes: int, size: Size, part: tuple[str, int] | None, guarded: bool) -> Outcome:
    market = Market(*size)
    extractor = Extractor.of(CONFIG)
    rows = []
    with (
        closing(Backtest(CONFIG, has_click_times=True)) as served,
        nullcontext() if guarded else without_guard(),
    ):
        while market.minutes < minutes:
            examples, columns, truth = market.draw(story, STRETCH)
            predicted = served.run(examples, extractor.extract_examples(examples)[0])[:, -1]
            predicted = np.where(np.isnan(predicted), truth, predicted)
            is_rest = columns[part[0]] != part[1] if part else np.zeros(len(truth), np.bool_)
            sums = [np.bincount(is_rest, each, 2) for each in (predicted, truth)]
            losses = [-(truth * np.log(p) + (1 - truth) * np.log1p(-p)).sum() for p in (predicted, truth)]
            rows.append(
                (*sums, *losses, [alarm for alarm in served.trainer.guard.alarms if alarm.severity != "note"])
            )
    *figures, alarms = zip(*rows, strict=True)
    return Outcome(*map(np.array, figures), list(alarms))
