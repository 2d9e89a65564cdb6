"""Naive Bayes, calibrated by isotonic regression: the baseline of the adPredictor paper, made online.

An example's score is the sum of its features' log likelihood ratios. Features are not independent, so
scores are too extreme to use as log-odds. They are binned, and the prediction is the bin's click rate,
smoothed so that it never falls as the score rises.
"""

import math

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F64, I64, U8, U64, kernel
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.references import PRIOR_CLICKS, PRIOR_IMPRESSIONS

#: Each feature starts with this many clicks, and the impressions that they would take at the base rate.
_FEATURE_PRIOR_CLICKS = 2.0
#: Scores are binned by their inverse hyperbolic sine, which is finest near the base rate.
_BINS = 256
_BINS_PER_UNIT = 24
#: The calibration is fitted again after this many examples, which spreads the cost of visiting every bin.
_REFIT_EXAMPLES = 256
#: Four clicks, spread over all bins, keep an empty bin from predicting 0.
_BIN_PRIOR_CLICKS = 4 / _BINS
#: A feature's counts are fetched into the processor's cache this many features before they are needed.
_PREFETCH_FEATURES = 48
#: A logarithm is slow, so the features' ratios are multiplied until they come to this, or to its inverse.
_MOST_RATIO = 1e100
#: Places in the counts. The first two are also the labels.
_UNCLICKED, _CLICKS, _EXAMPLES = range(3)


class NaiveBayes:
    def __init__(self, bits: int) -> None:
        self._counts = np.zeros((1 << bits, 2))
        self._totals = np.array([PRIOR_IMPRESSIONS - PRIOR_CLICKS, PRIOR_CLICKS, 0.0])
        self._bins = np.zeros((_BINS, 2))
        self._rates = np.full(_BINS, 0.1)
        self._pools = np.empty((_BINS, 3))

    def run(self, step: Step) -> F64:
        out = np.empty(len(step.examples))
        features = step.features
        examples = step.examples
        state = self._counts, self._totals, self._bins, self._rates, self._pools
        _run(state, features.bounds, features.hashes, examples.labels, step.weights, step.learned, out)
        return out


@kernel
def fit_isotonic(bins: F64, prior_unclicked: float, prior_clicks: float, pools: F64, rates: F64) -> None:
    """Set `rates` to the rising click rates that fit the bins best, by pooling adjacent violators.

    `pools` is working space. A row has the clicks, impressions and last bin of a run of bins with one rate.
    """
    pool_count = 0
    for i in range(len(bins)):
        clicks = bins[i, _CLICKS] + prior_clicks
        impressions = bins[i, _UNCLICKED] + prior_unclicked + clicks
        while pool_count and pools[pool_count - 1, 0] * impressions >= clicks * pools[pool_count - 1, 1]:
            pool_count -= 1
            clicks += pools[pool_count, 0]
            impressions += pools[pool_count, 1]
        pools[pool_count, 0] = clicks
        pools[pool_count, 1] = impressions
        pools[pool_count, 2] = i
        pool_count += 1
    pool = 0
    for i in range(len(bins)):
        pool += i > pools[pool, 2]
        rates[i] = pools[pool, 0] / pools[pool, 1]


@kernel
def _run(
    state: tuple[F64, F64, F64, F64, F64],
    bounds: I64,
    hashes: U64,
    labels: U8,
    weights: F64,
    learns: bool,
    out: F64,
) -> None:
    counts, totals, bins, rates, pools = state
    mask = len(counts) - 1
    for i in range(len(out)):
        odds = totals[_CLICKS] / totals[_UNCLICKED]
        score = 0.0
        ratio = 1.0
        for j in range(bounds[i], bounds[i + 1]):
            ahead = hashes[min(j + _PREFETCH_FEATURES, len(hashes) - 1)]
            prefetch(counts, (np.int64(ahead) & mask) * counts.shape[1])
            seen = counts[np.int64(hashes[j]) & mask]
            ratio *= (seen[_CLICKS] + _FEATURE_PRIOR_CLICKS) / (
                seen[_UNCLICKED] * odds + _FEATURE_PRIOR_CLICKS
            )
            if not 1 / _MOST_RATIO < ratio < _MOST_RATIO:
                score += math.log(ratio)
                ratio = 1.0
        score += math.log(ratio)
        score_bin = min(max(int(math.asinh(score) * _BINS_PER_UNIT + _BINS / 2), 0), _BINS - 1)
        out[i] = rates[score_bin]
        if not learns:
            continue
        for j in range(bounds[i], bounds[i + 1]):
            counts[np.int64(hashes[j]) & mask, labels[i]] += weights[i]
        bins[score_bin, labels[i]] += weights[i]
        totals[labels[i]] += weights[i]
        totals[_EXAMPLES] += 1
        is_refit_due = totals[_EXAMPLES] % _REFIT_EXAMPLES == 0
        if is_refit_due or totals[_EXAMPLES] < _REFIT_EXAMPLES:
            fit_isotonic(bins, _BIN_PRIOR_CLICKS / odds, _BIN_PRIOR_CLICKS, pools, rates)
        if is_refit_due:
            # Scores spread out as the counts grow, so what a bin learned early goes stale and must fade.
            decay = (totals[_EXAMPLES] / (totals[_EXAMPLES] + _REFIT_EXAMPLES)) ** 2
            for b in range(_BINS):
                bins[b, _UNCLICKED] *= decay
                bins[b, _CLICKS] *= decay
