"""Beyond a probability: uncertainty, samples and each field's part. See schemas/scoring.md."""

import math
from statistics import NormalDist

import numpy as np

from streamer.features.batch import Features
from streamer.kernels import F32, F64, I64
from streamer.models.head import Head
from streamer.models.links import cdf, probit_log_odds
from streamer.models.slopes import add_number


class Posterior:
    """The weights of a few events. `rows[j]` is the serving row of feature `j`."""

    def __init__(self, head: Head, rows: F32, features: Features) -> None:
        self._head, self._count = head, len(features.bounds) - 1
        events = np.repeat(np.arange(self._count), np.diff(features.bounds))
        slots = (features.hashes & np.uint64(2**head.bits - 1)).astype(np.int64)
        _, first, same, shared = np.unique(events << head.bits | slots, True, True, True)
        ridge, slowing, precision = np.array(head.priors)[features.groups[first][same]].T
        a, b, c, d = rows.astype(np.float64).T
        rate, s2 = 1 / (ridge + slowing * b**2), 1 / (precision + d**2)
        weights = np.column_stack([a * (1 + b**2) * rate, rate, c * (1 + d**2) * s2, s2])

        # Each event also has the slopes and the bias. They get slots below zero, and the bias a new group.
        terms = [[term.w, term.rate, term.mu, term.s2] for term in (*head.slopes, head.bias)]
        along = np.column_stack([*self._slope_values(features, events), np.ones(self._count)]).ravel()
        groups = [*(slope.group for slope in head.slopes), len(head.priors)]
        self._events = np.concatenate([events, np.repeat(np.arange(self._count), len(terms))])
        self._slots = np.concatenate([slots, np.tile(-1 - np.arange(len(terms)), self._count)])
        self._groups = np.concatenate([features.groups, np.tile(groups, self._count)])
        self._x = np.concatenate([np.ones(len(slots)), along])
        # Features that share a slot are one coordinate, so each brings its part of that coordinate's square.
        self._x_squared = np.concatenate([shared[same], along**2])
        self._w, self._rate, self._mu, self._s2 = np.vstack([weights, np.tile(terms, (self._count, 1))]).T

    def intervals(self, level: float) -> tuple[list[float], list[float]]:
        """adPredictor's central credible interval for each event's click probability."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        mean = self._sum(self._x * self._mu)
        reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(self._sum(self._x_squared * self._s2))
        return self._probabilities(mean - reach), self._probabilities(mean + reach)

    def uncertainties(self) -> F64:
        """FTRL's score: about the most that one more label could move the log-odds."""
        return self._sum(np.abs(self._x) * self._rate)

    def sample(self, random: np.random.Generator) -> list[float]:
        """Each event's click probability under one draw of the weights, which all the events share."""
        slots, which = np.unique(self._slots, return_inverse=True)
        weights = self._mu + np.sqrt(self._s2) * random.standard_normal(len(slots))[which]
        return self._probabilities(self._sum(self._x * weights))

    def contributions(self) -> F64:
        """For a single event: each group's part in the log-odds of FTRL, adPredictor and the blend."""
        head = self._head
        ftrl, means = (np.bincount(self._groups, self._x * weight) for weight in (self._w, self._mu))
        spread = math.sqrt(head.noise + float(self._x_squared @ self._s2))
        # The probit link is not linear, so its log-odds are shared out in proportion to the means.
        t = float(means.sum()) / spread or 1e-6
        adpredictor = means * probit_log_odds(t) / (t * spread)
        level = (ftrl.sum() + adpredictor.sum()) / 2 - head.base
        bend = (head.blend[3] * (level < 0) + head.blend[4] * (level < -1.5)) / 2
        blend = (head.blend[1] + bend) * ftrl + (head.blend[2] + bend) * adpredictor
        return np.column_stack([ftrl, adpredictor, blend])[:-1]

    def _slope_values(self, features: Features, events: I64) -> list[list[float]]:
        columns, numbers = [], ~np.isnan(features.magnitudes)
        for slope in self._head.slopes:
            x, own = [0.0] * self._count, numbers & (features.groups == slope.group)
            for event, magnitude in zip(events[own].tolist(), features.magnitudes[own].tolist(), strict=True):
                x[event] = add_number(x[event], magnitude, slope.centre, slope.scale)
            columns.append(x)
        return columns

    def _sum(self, terms: F64) -> F64:
        return np.bincount(self._events, terms, self._count).astype(np.float64)

    def _probabilities(self, scores: F64) -> list[float]:
        return list(map(cdf, (scores / math.sqrt(self._head.noise)).tolist()))
