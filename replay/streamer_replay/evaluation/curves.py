"""The points of the learning curves, calibration plot and ROC."""

from collections.abc import Sequence

import numpy as np

from streamer.compiled.kernels import F64
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.results import CalibrationCurve, LearningCurve, MethodCurves, Points, RocCurve
from streamer_replay.evaluation.scores import MIN_PROBABILITY, Scores, entropy

#: The histograms reach probabilities of about 1 in 10 million, in steps of under 2% of the odds.
_MAX_LOG_ODDS = 16
_BINS_PER_UNIT = 64
_BINS = 2 * _MAX_LOG_ODDS * _BINS_PER_UNIT
_ROC_POINTS = 200
#: A point needs some clicks, or a chart shows only their noise.
_CLICKS_PER_POINT = 40


class Curves:
    """Keeps a histogram of each method's log-odds, from which calibration and ROC follow in fixed memory."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        #: By method, three histograms: of impressions, of clicks and of predicted clicks.
        self._sums = np.zeros((len(names), 3, _BINS))

    def add(self, predictions: F64, step: Step) -> None:
        weights = step.weights
        for sums, p in zip(self._sums, predictions.T.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY), strict=True):
            bins = (
                ((np.log(p / (1 - p)) + _MAX_LOG_ODDS) * _BINS_PER_UNIT).clip(0, _BINS - 1).astype(np.int64)
            )
            sums += [
                np.bincount(bins, terms, _BINS) for terms in (weights, step.examples.labels, weights * p)
            ]

    def summary(self, scores: Scores) -> dict[str, MethodCurves]:
        impressions, clicks, _ = self._sums[0].sum(axis=1)
        if not 0 < clicks < impressions:
            return {}
        points = int(clicks // _CLICKS_PER_POINT)
        timeline = scores.timeline(min(max(points, 10), 40))
        # A stretch's NE is against the whole log's click rate, since its own may be 0.
        rate = clicks / impressions
        unclicked = timeline.impressions - timeline.clicks
        constant_loss = -timeline.clicks * np.log(rate) - unclicked * np.log1p(-rate)
        constant_loss_so_far = entropy(timeline.clicks.cumsum(), timeline.impressions.cumsum())
        return {
            name: MethodCurves(
                learning=LearningCurve(
                    examples=timeline.examples.cumsum().tolist(),
                    ne=_rounded(timeline.losses[name] / constant_loss),
                    ne_so_far=_rounded(timeline.losses[name].cumsum() / constant_loss_so_far),
                ),
                calibration=_calibration(sums, min(max(points, 3), 15)),
                roc=_roc(sums),
            )
            for name, sums in zip(self._names, self._sums, strict=True)
        }


def _calibration(sums: F64, points: int) -> CalibrationCurve:
    """Merge the bins into groups with about equally many clicks, so that all points are about as exact.

    Observed and predicted clicks count equally, so that a range in which a method wrongly expects many
    clicks gets points too.
    """
    _, clicks, predicted = sums
    mass = clicks / clicks.sum() + predicted / predicted.sum()
    groups = ((mass.cumsum() - mass / 2) / 2 * points).astype(np.int64).clip(0, points - 1)
    grouped = np.array([np.bincount(groups, row) for row in sums])
    impressions, clicks, predicted = grouped[:, grouped[0] > 0]
    return CalibrationCurve(
        predicted=_rounded(predicted / impressions), observed=_rounded(clicks / impressions)
    )


def _roc(sums: F64) -> RocCurve:
    clicks, others = (np.append(0, row[::-1].cumsum()) for row in (sums[1], sums[0] - sums[1]))
    true_rate = clicks / clicks[-1]
    false_rate = others / others[-1]
    # Points are spaced evenly along the curve, on which the sum of the two rates runs from 0 to 2.
    kept = np.unique(np.searchsorted(true_rate + false_rate, np.linspace(0, 2, _ROC_POINTS)).clip(0, _BINS))
    return {
        "false_positive_rate": _rounded(false_rate[kept]),
        "true_positive_rate": _rounded(true_rate[kept]),
    }


def _rounded(values: F64) -> Points:
    """Five digits are enough for a chart, and keep the page small."""
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values]
