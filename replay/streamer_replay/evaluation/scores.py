"""The losses of several methods over time, and confidence intervals on their differences.

Neighbouring examples are correlated, so an interval that took each as independent would be too narrow.
The method of batch means is used: the examples are cut into a few long blocks, and Student's t is applied
to the blocks' differences.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64
from streamer.events.examples import Examples
from streamer.formats.quality import Quality
from streamer.models.metrics import Metrics
from streamer_replay.evaluation.results import Difference

_BLOCKS = 20
#: Student's t for a two-sided 95% interval, with one degree of freedom fewer than there are blocks.
_STUDENT_95 = 2.093
#: With fewer clicks than blocks, a block's loss is far from normally distributed.
_MIN_CLICKS = _BLOCKS
#: Blocks are made of whole bins, so many bins make their sizes nearly equal.
_BINS = 1024
#: The columns of a bin. From _LOSSES on, there is one for each method.
_EXAMPLES, _IMPRESSIONS, _CLICKS, _LOSSES = range(4)
#: Keeps the loss of a prediction of exactly 0 or 1 finite.
MIN_PROBABILITY = 1e-15


class Timeline(NamedTuple):
    """Sums over consecutive stretches of examples."""

    examples: F64
    impressions: F64
    clicks: F64
    losses: dict[str, F64]


def _log_losses(predictions: F64, examples: Examples) -> F64:
    """Each example's loss in each column, counted for all the impressions that it stands for."""
    clicked = examples.labels[:, None] != 0
    clipped = predictions.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    losses: F64 = np.log(np.where(clicked, clipped, 1 - clipped)) * np.where(
        clicked, -1, -1 / examples.negatives
    )
    return losses


def entropy(clicks: F64, impressions: F64) -> F64:
    """The summed loss of predicting the click rate itself. NaN where all labels are alike."""
    with np.errstate(divide="ignore", invalid="ignore"):
        others = impressions - clicks
        return -clicks * np.log(clicks / impressions) - others * np.log(others / impressions)


class Scores:
    """Sums over bins of consecutive examples.

    When all bins are full, neighbours merge. So memory is fixed, and the total need not be known beforehand.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self.count = 0
        self._metrics = Metrics(names)
        self._examples_per_bin = 1
        self._bins = np.zeros((_BINS, _LOSSES + len(names)))

    def add(self, predictions: F64, examples: Examples) -> None:
        labels = examples.labels
        self._metrics.add(np.ascontiguousarray(predictions), labels, examples.negatives)
        while self.count + len(labels) > _BINS * self._examples_per_bin:
            merged = self._bins[0::2] + self._bins[1::2]
            self._bins = np.vstack([merged, np.zeros_like(merged)])
            self._examples_per_bin = 2 * self._examples_per_bin
        weights = np.where(labels, 1.0, 1 / examples.negatives)
        terms = np.column_stack([np.ones(len(labels)), weights, labels, _log_losses(predictions, examples)])
        bins = np.arange(self.count, self.count + len(labels)) // self._examples_per_bin
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        self._bins[bins[starts]] += np.add.reduceat(terms, starts)
        self.count += len(labels)

    def summary(self) -> Quality:
        return self._metrics.summary()

    def has_examples_of(self, other: "Scores") -> bool:
        """Whether both saw the same examples, as far as the counts in each bin can tell."""
        return np.array_equal(self._bins[:, [_EXAMPLES, _CLICKS]], other._bins[:, [_EXAMPLES, _CLICKS]])

    def timeline(self, stretches: int) -> Timeline:
        """Up to this many stretches, of nearly equal length."""
        used = self._bins[: -(-self.count // self._examples_per_bin)]
        sums = np.array([part.sum(axis=0) for part in np.array_split(used, min(stretches, len(used)))]).T
        losses = dict(zip(self.names, sums[_LOSSES:], strict=True))
        return Timeline(sums[_EXAMPLES], sums[_IMPRESSIONS], sums[_CLICKS], losses)


def difference(scores: Scores, name: str, base: Scores, base_name: str) -> Difference:
    """One method's log loss less another's on the same examples, with a 95% interval by batch means."""
    ours = scores.timeline(_BLOCKS)
    theirs = base.timeline(_BLOCKS)
    gaps = ours.losses[name] - theirs.losses[base_name]
    sizes = ours.impressions
    mean = float(gaps.sum() / sizes.sum())
    if len(sizes) < _BLOCKS or ours.clicks.sum() < _MIN_CLICKS:
        return {"log_loss": mean, "low": None, "high": None}
    margin = _STUDENT_95 * float(np.std(gaps - mean * sizes, ddof=1) * np.sqrt(_BLOCKS) / sizes.sum())
    return {"log_loss": mean, "low": mean - margin, "high": mean + margin}
