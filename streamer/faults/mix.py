"""Whether a change in what was shown explains a fall in the clicks.

A campaign that ends takes its clicks with it, and house ads draw few. So each field is asked in turn: going
by the rates that its values had, how many clicks should the later impressions draw? A value that was not seen
before is expected to draw none, which gives a new campaign the benefit of the doubt.

The rates come from the first half of the earlier impressions, and the second half is the yardstick. So a
field whose values always come and go, such as a user's id, shows no change.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import F64, I64, U16, Mask, inline, kernel
from streamer.config import FeatureSpec
from streamer.config.expressions import Expression
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.prepare.keys import Items

_TAGS = 1 << 16
#: So many impressions of a topic show its mix.
SAMPLED_IMPRESSIONS = 20_000
#: A field is asked only if values that it had before still draw this share of the clicks.
_LEAST_KNOWN_SHARE = 0.25
#: So many standard errors make a change real, also when a hundred fields are asked.
_SIGMAS = 4.0


class Shown(NamedTuple):
    """A sample of impressions, in order of time."""

    #: A row for each impression and a column for each tested field: 16 bits of its value's hash.
    tags: U16
    clicked: Mask
    #: How many impressions each stands for.
    weights: F64

    @classmethod
    def of(cls, extractor: Extractor, items: Items, clicked: Mask | None = None) -> Self:
        """Those of a topic's items that count. `clicked` has an entry for each item."""
        features, problems = extractor.extract_examples(items.examples)
        good = np.flatnonzero((problems == 0) & (items.keys.problems == 0))
        good = good[np.argsort(items.keys.time_ms[good], kind="stable")]
        groups = tested_groups(extractor.spec)
        tags = np.zeros((len(good), len(groups)), np.uint16)
        _tag_all(features.take(good), groups, tags)
        return cls(
            tags, np.zeros(len(good), np.bool_) if clicked is None else clicked[good], np.ones(len(good))
        )

    def rows(self, selection: Mask | I64 | slice) -> Self:
        return type(self)(self.tags[selection], self.clicked[selection], self.weights[selection])

    @property
    def clicks(self) -> int:
        return int(np.count_nonzero(self.clicked))

    @property
    def negatives(self) -> float:
        return float(self.weights[~self.clicked].sum())

    def halves(self) -> tuple[Self, Self]:
        """By their clicks. The time of the last few is left off, since a change may have begun in it."""
        clicks = np.flatnonzero(self.clicked)
        middle, stop = clicks[[int(share * len(clicks)) for share in (0.45, 0.9)]] if len(clicks) else (0, 0)
        return self.rows(slice(middle)), self.rows(slice(middle, stop))

    def counts(self, column: int) -> F64:
        """A row with each tag's clicks, and one with its negatives."""
        tags = self.tags[:, column]
        return np.array(
            [np.bincount(tags, each, _TAGS) for each in (self.clicked, self.weights * ~self.clicked)]
        )


def tested_groups(spec: FeatureSpec) -> I64:
    """The groups whose values divide the traffic into parts.

    A cross adds nothing if its fields are listed too. The hour changes by itself, and explains nothing.
    """
    listed = {group.fields[0] for group in spec.groups if group.kind != "cross"}
    numbers = []
    for number, group in enumerate(spec.groups):
        is_redundant = group.kind == "cross" and listed >= set(group.fields)
        if not is_redundant and not any(Expression.parse(name).reads_clock for name in group.fields):
            numbers.append(number)
    return np.array(numbers, np.int64)


@inline
def value_of(features: Features, i: int, group: int) -> np.uint64:
    """Event `i`'s first feature of a group. It stands for a whole list or text, which is sorted."""
    at = features.bounds[i] + group
    while features.groups[at] < group:
        at += 1
    return np.uint64(features.hashes[at])


@inline
def tag_of(value: np.uint64) -> np.uint16:
    return np.uint16(value >> np.uint64(48))


@kernel
def _tag_all(features: Features, groups: I64, tags: U16) -> None:
    for i in range(len(tags)):
        for column in range(len(groups)):
            tags[i, column] = tag_of(value_of(features, i, groups[column]))


def expected_share(before: Shown, after: Shown) -> float:
    """The click rate to be expected of `after`, over that of `before`, by the field that lowers it most."""
    earlier, later = before.halves()
    if not (earlier.clicks and later.clicks) or not len(after.clicked):
        return 1.0
    average = earlier.clicks / earlier.weights.sum()
    least = 1.0
    for column in range(before.tags.shape[1]):
        clicks, negatives = earlier.counts(column)
        impressions = clicks + negatives
        # A rate of few impressions is drawn towards none, or towards the average. The first shows best that
        # what was clicked has gone, and the second that all has changed, where most values have had no click.
        for prior_clicks in (0, impressions > 0):
            rates = (clicks + prior_clicks) / (impressions + 1 / average)
            usual, usual_error = _mean(rates[later.tags[:, column]], later.weights)
            present, present_error = _mean(rates[after.tags[:, column]], after.weights)
            has_changed = usual - present > _SIGMAS * math.hypot(usual_error, present_error)
            if has_changed and usual >= _LEAST_KNOWN_SHARE * average:
                least = min(least, present / usual)
    return least


def _mean(values: F64, weights: F64) -> tuple[float, float]:
    """With its standard error."""
    mean = float(np.average(values, weights=weights))
    return mean, float(np.linalg.norm(weights * (values - mean)) / weights.sum())


def gain_of_field(shown: Shown, column: int) -> float:
    """The log loss that this field alone saves, for each click."""
    earlier, later = shown.halves()
    if not (earlier.clicks and later.clicks):
        return 0.0
    clicks, negatives = earlier.counts(column)
    # Two clicks at the average rate stand in for what a rare value has not shown.
    lifts = (clicks + 2) / ((clicks + negatives) * earlier.clicks / earlier.weights.sum() + 2)
    own = lifts[later.tags[:, column]]
    return float(np.log(own[later.clicked]).mean() - np.log(np.average(own, weights=later.weights)))
