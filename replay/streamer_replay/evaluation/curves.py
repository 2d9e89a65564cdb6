"""The points of the learning curves, calibration plot and ROC."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer.kernels import F64
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.scores import Scores, entropy

_LIMIT, _STEPS = 16, 64
_BINS = 2 * _LIMIT * _STEPS
_ROC_POINTS = 200
#: A point needs some clicks, or a chart shows only their noise.
_CLICKS_PER_POINT = 40


class Curves:
    """Histograms of each method's log-odds."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        #: Impressions, clicks and predicted clicks.
        self._sums = np.zeros((len(names), 3, _BINS))

    def add(self, predictions: F64, step: Step) -> None:
        weights = step.weights
        for sums, p in zip(self._sums, predictions.T.clip(1e-15, 1 - 1e-15), strict=True):
            bins = ((np.log(p / (1 - p)) + _LIMIT) * _STEPS).clip(0, _BINS - 1).astype(np.int64)
            sums += [
                np.bincount(bins, terms, _BINS) for terms in (weights, step.examples.labels, weights * p)
            ]

    def summary(self, scores: Scores) -> dict[str, Any]:
        impressions, clicks, _ = self._sums[0].sum(axis=1)
        if not 0 < clicks < impressions:
            return {}
        points = int(clicks // _CLICKS_PER_POINT)
        timeline = scores.timeline(min(max(points, 10), 40))
        # Against the whole log's rate, since a stretch without a click has no entropy of its own.
        rate = clicks / impressions
        constant = -timeline.clicks * np.log(rate) - (timeline.impressions - timeline.clicks) * np.log1p(
            -rate
        )
        so_far = entropy(timeline.clicks.cumsum(), timeline.impressions.cumsum())
        return {
            name: {
                "learning": {
                    "examples": timeline.examples.cumsum().tolist(),
                    "ne": _listed(timeline.losses[name] / constant),
                    "ne_so_far": _listed(timeline.losses[name].cumsum() / so_far),
                },
                "calibration": _calibration(sums, min(max(points, 3), 15)),
                "roc": _roc(sums),
            }
            for name, sums in zip(self._names, self._sums, strict=True)
        }


def _calibration(sums: F64, points: int) -> dict[str, Any]:
    """Groups with about as many clicks each, half observed and half predicted, are about equally exact."""
    mass = sums[1] / sums[1].sum() + sums[2] / sums[2].sum()
    groups = ((mass.cumsum() - mass / 2) / 2 * points).astype(np.int64).clip(0, points - 1)
    grouped = np.array([np.bincount(groups, row) for row in sums])
    impressions, clicks, predicted = grouped[:, grouped[0] > 0]
    return {"predicted": _listed(predicted / impressions), "observed": _listed(clicks / impressions)}


def _roc(sums: F64) -> dict[str, Any]:
    clicks, others = (np.append(0, row[::-1].cumsum()) for row in (sums[1], sums[0] - sums[1]))
    true, false = clicks / clicks[-1], others / others[-1]
    kept = np.unique(np.searchsorted(true + false, np.linspace(0, 2, _ROC_POINTS)).clip(0, _BINS))
    return {"false_positive_rate": _listed(false[kept]), "true_positive_rate": _listed(true[kept])}


def _listed(values: F64) -> list[float | None]:
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values]
