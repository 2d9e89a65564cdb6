"""Teaches a model the final labels that its guard lets through."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64
from streamer.events.examples import NO_DELAY, Examples
from streamer.faults.fates import MAKING_UP_COPIES, Fate, Labels
from streamer.faults.guard import Guard
from streamer.features.batch import Features

#: Predicts each example and then learns it, as `Model.learn` does.
Update = Callable[[Features, Examples], F64]

#: What `status` calls the examples that are left out.
_REASONS = {"clicks_missing": [Fate.THINNED], "scripted": [Fate.SCRIPTED, Fate.UNDOING]}
#: Bounds the work of undoing one click, where clicks are very rare.
_MOST_COPIES = 2000


class Taught(NamedTuple):
    #: Those that were learned, and what the model predicted before it learned them.
    examples: Examples
    predictions: F64
    #: How many were left out, by reason.
    left_out: dict[str, int]


def teach(update: Update, guard: Guard, features: Features, examples: Examples) -> Taught:
    count = len(examples)
    delay_ms = np.full(count, NO_DELAY) if examples.delay_ms is None else examples.delay_ms
    labels = Labels.of(examples.labels, delay_ms, examples.time_ms, np.full(count, examples.negatives))
    fates, odds = guard.judge(features, labels, examples.to_python)
    is_learned = fates < Fate.THINNED
    if fates.max(initial=0) < Fate.MAKING_UP:
        return Taught(examples, update(features, examples), {})

    copies = np.where(fates == Fate.MAKING_UP, MAKING_UP_COPIES, is_learned)
    # A click that was learned is undone by as many negatives as come with an ordinary click.
    undoing = fates == Fate.UNDOING
    copies[undoing] = np.clip(examples.negatives / odds[undoing], 1, _MOST_COPIES)
    rows = np.repeat(np.arange(count), copies)
    taken = examples.take(rows)
    predictions = update(features.take(rows), replace(taken, labels=taken.labels * is_learned[rows]))
    counts = {reason: int(np.isin(fates, own).sum()) for reason, own in _REASONS.items()}
    left_out = {reason: count for reason, count in counts.items() if count}
    learned = np.flatnonzero(is_learned)
    return Taught(examples.take(learned), predictions[rows.searchsorted(learned)], left_out)
