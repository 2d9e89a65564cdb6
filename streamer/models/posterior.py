"""What a model can say beyond a probability: intervals, and each field's contribution.

All of them are sums over an event's weights: see schemas/scoring.md. Here the weights of all the events
lie in flat arrays, with one *entry* for each feature, each slope and the bias of each event.
"""

import math
from statistics import NormalDist

import numpy as np

from streamer.compiled.kernels import F64, I64
from streamer.features.batch import Features
from streamer.formats.head import Head
from streamer.models.blend import NETWORK_INPUT, blend_derivatives, level_of
from streamer.models.links import cdf, probit_log_odds
from streamer.models.predictor import FIRST_IN_SLOT
from streamer.models.slopes import add_number

#: Stands in for a `t` of exactly 0, at which the log-odds for each unit of `t` would be 0 / 0.
_NEARLY_ZERO = 1e-6


class Posterior:
    """The weights of a few events, from the `details` that `predict_events` gives."""

    def __init__(self, head: Head, features: Features, details: F64) -> None:
        by_feature, by_event = np.split(details, [len(features.hashes)])
        weights = by_feature[:, :FIRST_IN_SLOT]
        first_in_slot = by_feature[:, FIRST_IN_SLOT].astype(np.int64)
        self._corrections = by_event[:, 0]
        self._head = head
        self._count = count = len(features.bounds) - 1
        events = np.repeat(np.arange(count), np.diff(features.bounds))
        # k features in one slot are one coordinate, with x = k. Each entry carries k of its x² = k².
        features_in_slot = np.bincount(first_in_slot)[first_in_slot]

        # The bias is in no group, and gets the number after the last.
        dense_weights = [[each.w, each.rate, each.mu, each.s2] for each in (*head.slopes, head.bias)]
        dense_groups = [*(slope.group for slope in head.slopes), len(head.priors) + len(head.found)]
        dense_x = np.column_stack([*self._slope_inputs(features, events), np.ones(count)]).ravel()

        self._events = np.concatenate([events, np.repeat(np.arange(count), len(dense_weights))])
        self._groups = np.concatenate([features.groups, np.tile(dense_groups, count)])
        self._x = np.concatenate([np.ones(len(events)), dense_x])
        self._x_squared = np.concatenate([features_in_slot, dense_x**2])
        self._w, self._rate, self._mu, self._s2 = np.vstack([weights, np.tile(dense_weights, (count, 1))]).T

    def intervals(self, level: float) -> tuple[list[float], list[float]]:
        """The lower and the upper ends of adPredictor's central credible interval, for each event."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        mean = self._sum_by_event(self._x * self._mu)
        deviation = np.sqrt(self._sum_by_event(self._x_squared * self._s2))
        margin = NormalDist().inv_cdf((1 + level) / 2) * deviation
        return self._probabilities(mean - margin), self._probabilities(mean + margin)

    def uncertainties(self) -> F64:
        """The FTRL paper's uncertainty score: about the most that one more label could move the log-odds."""
        return self._sum_by_event(np.abs(self._x) * self._rate)

    def contributions(self) -> F64:
        """For a single event: each group's part in the log-odds, found crosses last. Columns are `NAMES`."""
        head = self._head
        ftrl = np.bincount(self._groups, self._x * self._w)
        means = np.bincount(self._groups, self._x * self._mu)
        deviation = math.sqrt(head.noise + float(self._x_squared @ self._s2))
        # adPredictor's log-odds are not a sum of its weights, so they are shared out in proportion to them.
        t = float(means.sum()) / deviation or _NEARLY_ZERO
        adpredictor = means * probit_log_odds(t) / (t * deviation)
        level = level_of(ftrl.sum(), adpredictor.sum(), head.base)
        per_ftrl, per_adpredictor = blend_derivatives(head.blend, level)
        blend = per_ftrl * ftrl + per_adpredictor * adpredictor
        return np.column_stack([ftrl, adpredictor, blend])[:-1]  # The last row is the bias.

    def network_contribution(self) -> float | None:
        """For a single event: the network's part in the blend's log-odds. None if there is no network."""
        if not self._head.network:
            return None
        return float(self._head.blend[NETWORK_INPUT] * self._corrections.item())

    def _slope_inputs(self, features: Features, events: I64) -> list[list[float]]:
        """For each slope, its `x` in each event. `events[j]` is the event of feature `j`."""
        is_number = ~np.isnan(features.magnitudes)
        inputs = []
        for slope in self._head.slopes:
            x = [0.0] * self._count
            own = is_number & (features.groups == slope.group)
            for event, magnitude in zip(events[own].tolist(), features.magnitudes[own].tolist(), strict=True):
                x[event] = add_number(x[event], magnitude, slope.centre, slope.scale)
            inputs.append(x)
        return inputs

    def _sum_by_event(self, entries: F64) -> F64:
        return np.bincount(self._events, entries, self._count).astype(np.float64)

    def _probabilities(self, scores: F64) -> list[float]:
        """The click probabilities if the sums of adPredictor's weights were known to be `scores`."""
        return list(map(cdf, (scores / math.sqrt(self._head.noise)).tolist()))
