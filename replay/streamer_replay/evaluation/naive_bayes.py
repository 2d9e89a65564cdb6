"""Naive Bayes, calibrated by isotonic regression: the baseline of the adPredictor paper, made online."""

import math

import numpy as np

from streamer.kernels import F64, I64, U8, U64, kernel
from streamer_replay.evaluation.protocol import Step

#: Each feature starts with this many clicks, and the impressions that they would take at the base rate.
_PRIOR_CLICKS = 2.0
#: Scores are binned by their inverse hyperbolic sine, which is finest near the base rate.
_BINS, _BINS_PER_UNIT = 256, 24
_REFIT_EXAMPLES = 256
_BIN_PRIOR_CLICKS = 4 / _BINS
_OTHERS, _CLICKS, _EXAMPLES = range(3)


class NaiveBayes:
    def __init__(self, bits: int) -> None:
        self._counts = np.zeros((1 << bits, 2))
        self._totals = np.array([2.7, 0.3, 0.0])
        self._bins = np.zeros((_BINS, 2))
        self._rates = np.full(_BINS, 0.1)
        self._pools = np.empty((_BINS, 3))

    def run(self, step: Step) -> F64:
        out, features, examples = np.empty(len(step.examples)), step.features, step.examples
        state = self._counts, self._totals, self._bins, self._rates, self._pools
        _run(state, features.bounds, features.hashes, examples.labels, step.weights, step.learned, out)
        return out


@kernel
def fit_isotonic(bins: F64, prior_others: float, prior_clicks: float, pools: F64, rates: F64) -> None:
    """The rising click rates that fit the bins' others and clicks best, by pooling adjacent violators."""
    count = 0
    for i in range(len(bins)):
        clicks = bins[i, _CLICKS] + prior_clicks
        impressions = bins[i, _OTHERS] + prior_others + clicks
        while count and pools[count - 1, 0] * impressions >= clicks * pools[count - 1, 1]:
            count -= 1
            clicks += pools[count, 0]
            impressions += pools[count, 1]
        pools[count, 0], pools[count, 1], pools[count, 2] = clicks, impressions, i
        count += 1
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
        odds, score = totals[_CLICKS] / totals[_OTHERS], 0.0
        for j in range(bounds[i], bounds[i + 1]):
            seen = counts[np.int64(hashes[j]) & mask]
            score += math.log((seen[_CLICKS] + _PRIOR_CLICKS) / (seen[_OTHERS] * odds + _PRIOR_CLICKS))
        place = min(max(int(math.asinh(score) * _BINS_PER_UNIT + _BINS / 2), 0), _BINS - 1)
        out[i] = rates[place]
        if not learns:
            continue
        for j in range(bounds[i], bounds[i + 1]):
            counts[np.int64(hashes[j]) & mask, labels[i]] += weights[i]
        bins[place, labels[i]] += weights[i]
        totals[labels[i]] += weights[i]
        totals[_EXAMPLES] += 1
        due = totals[_EXAMPLES] % _REFIT_EXAMPLES == 0
        if due or totals[_EXAMPLES] < _REFIT_EXAMPLES:
            fit_isotonic(bins, _BIN_PRIOR_CLICKS / odds, _BIN_PRIOR_CLICKS, pools, rates)
        if due:
            # Scores spread out as the counts grow, so later examples must count for more.
            kept = (totals[_EXAMPLES] / (totals[_EXAMPLES] + _REFIT_EXAMPLES)) ** 2
            for b in range(_BINS):
                bins[b, _OTHERS] *= kept
                bins[b, _CLICKS] *= kept
