"""Log loss, normalised entropy (NE), AUC and calibration of a stream of predictions, in fixed memory.

Predictions are not kept. A *tally* holds, for each predictor and each label, three sums and a histogram of
the predicted log-odds, from which AUC is read. One tally covers the whole stream. Two more take turns to
cover `WINDOW` examples each, and their sum gives the recent figures.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamer.compiled.kernels import F64, I64, U8, Array, kernel
from streamer.formats.quality import Measures, Quality
from streamer.models import NAMES

#: `recent` covers the last one to two times this many examples.
WINDOW = 500_000

#: The last axis of `tally[predictor, label]`: the examples, their summed loss, their summed predictions,
#: and from `_HISTOGRAM` on the bins. All but the count are weighted, to make up for sampling.
_COUNT, _LOSS, _PREDICTED, _HISTOGRAM = range(4)
#: The histogram covers log-odds from -17 to 11: probabilities from 4e-8 to 0.99998.
_LOWEST_LOG_ODDS = -17.0
_LOG_ODDS_SPAN = 28
#: Bins for each unit of log-odds. AUC counts two predictions in one bin as a tie. The windows have fewer
#: examples and so more noise, which makes finer bins useless there.
_OVERALL_BINS = 256
_WINDOW_BINS = 32
#: Predictions are held this far from 0 and 1, so that every loss is finite.
_EPSILON = 1e-15


class Metrics:
    """The quality of several predictors. A kept negative also counts for those that were sampled out."""

    def __init__(self, names: Sequence[str] = NAMES) -> None:
        self.names = tuple(names)
        #: All of the state, by the names under which it is stored.
        self.dense: dict[str, Array] = {
            "overall": np.zeros((len(names), 2, _HISTOGRAM + _LOG_ODDS_SPAN * _OVERALL_BINS)),
            "windows": np.zeros((2, len(names), 2, _HISTOGRAM + _LOG_ODDS_SPAN * _WINDOW_BINS)),
            "seen": np.zeros(1, np.int64),
        }

    def add(self, predictions: F64, labels: U8, negatives: float = 1.0) -> None:
        """`predictions` has a column for each name. `negatives` is the share of negatives that was kept."""
        if predictions.shape != (len(labels), len(self.names)):
            raise ValueError(f"expected {len(labels)} rows of {len(self.names)} predictions")
        if not np.isfinite(predictions).all():
            raise ValueError("a prediction is not a finite number")
        dense = self.dense
        _add(predictions, labels, 1 / negatives, dense["overall"], dense["windows"], dense["seen"])

    def summary(self) -> Quality:
        return self._summarise(self.dense["overall"])

    def recent(self) -> Quality:
        return self._summarise(self.dense["windows"].sum(axis=0))

    def _summarise(self, tally: F64) -> Quality:
        return {
            "examples": int(tally[0, :, _COUNT].sum()),
            "clicks": int(tally[0, 1, _COUNT]),
            "models": {name: _measures(by_label) for name, by_label in zip(self.names, tally, strict=True)},
        }


def _measures(by_label: F64) -> Measures:
    """The figures of one predictor, from its part of a tally."""
    negative_bins, click_bins = by_label[:, _HISTOGRAM:]
    clicks = float(click_bins.sum())
    non_clicks = float(negative_bins.sum())
    impressions = clicks + non_clicks
    loss = float(by_label[:, _LOSS].sum())
    ne = auc = None
    if clicks and non_clicks:
        constant_loss = -(
            clicks * math.log(clicks / impressions) + non_clicks * math.log(non_clicks / impressions)
        )
        ne = loss / constant_loss
        # A click outranks the negatives in lower bins, and half of those in its own.
        outranked = np.cumsum(negative_bins) - negative_bins / 2
        auc = float((click_bins * outranked).sum()) / (clicks * non_clicks)
    return {
        "log_loss": loss / impressions if impressions else None,
        "ne": ne,
        "auc": auc,
        "calibration": float(by_label[:, _PREDICTED].sum()) / clicks if clicks else None,
    }


@kernel
def _add(predictions: F64, labels: U8, negative_weight: float, overall: F64, windows: F64, seen: I64) -> None:
    for i in range(len(labels)):
        window = windows[seen[0] // WINDOW % 2]
        if seen[0] % WINDOW == 0:
            window[:] = 0.0
        seen[0] += 1
        label = 1 if labels[i] else 0
        weight = 1.0 if label else negative_weight
        for predictor in range(predictions.shape[1]):
            p = min(max(predictions[i, predictor], _EPSILON), 1 - _EPSILON)
            log_p = math.log(p)
            log_q = math.log(1 - p)
            # Log-odds outside the histogram go to its first or last bin.
            above_lowest = min(max(log_p - log_q - _LOWEST_LOG_ODDS, 0.0), _LOG_ODDS_SPAN - 1e-9)
            loss = -weight * (log_p if label else log_q)
            for tally, bins in ((overall, _OVERALL_BINS), (window, _WINDOW_BINS)):
                tally[predictor, label, _COUNT] += 1
                tally[predictor, label, _LOSS] += loss
                tally[predictor, label, _PREDICTED] += weight * p
                tally[predictor, label, _HISTOGRAM + int(above_lowest * bins)] += weight
