"""Loss and calibration for each value of a few fields, such as country or position.

The learner keeps recent figures for monitoring, and an evaluation keeps totals. Values are told apart as
categorical features are, and a list counts as one value. Memory is fixed: the `max_values` largest values of
a field have a row each, and all others share one. A value that outgrows one of them takes its row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I64, U64
from streamer.config import FeatureSpec
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.features.shown import shown_value
from streamer.formats.quality import SliceMeasures, SliceQuality
from streamer.models import NAMES

#: In monitoring, each value becomes several Prometheus series.
MAX_VALUES = 20
OTHER = "(other)"
MISSING = "(missing)"
#: An example's weight in a slice halves over so many.
_HALF_LIFE_EXAMPLES = 500_000
#: So many of the values without a row are counted, to find those that have grown.
_RIVALS = 1024
#: A rival takes a row once it is this many times as large, so that values of one size do not keep swapping.
_RIVAL_FACTOR = 1.5
_MAX_VALUE_CHARACTERS = 200
_MAX_LABEL_CHARACTERS = 60
#: Keeps the loss of a prediction of exactly 0 or 1 finite.
_MIN_PROBABILITY = 1e-15


class SliceSums(NamedTuple):
    """The examples in which a field has one value. A kept negative counts for those sampled out too."""

    #: Empty where the field is missing, and None for all the values that have no row of their own.
    value: str | None
    impressions: float
    clicks: float
    #: These two have an item for each column of predictions.
    predicted_clicks: F64
    loss: F64


class Slices:
    """The defaults are those for monitoring. It is not stored, so it starts empty after a restart."""

    def __init__(
        self,
        fields: Sequence[str],
        *,
        rules: Rules | None = None,
        predictors: Sequence[str] = NAMES,
        max_values: int = MAX_VALUES,
        half_life_examples: float = _HALF_LIFE_EXAMPLES,
    ) -> None:
        self._predictors = predictors
        self._half_life_examples = half_life_examples
        rules = rules or Rules()
        self._fields = {name: _Field(name, rules, max_values, len(predictors)) for name in fields}
        self._extractor = Extractor(FeatureSpec(categorical=tuple(self._fields)), rules) if fields else None

    def add(self, examples: Examples, predictions: F64) -> None:
        """`predictions` has a column for each predictor."""
        if self._extractor is None:
            return
        clicked = examples.labels[:, None] != 0
        losses = -np.log(np.where(clicked, predictions, 1 - predictions).clip(_MIN_PROBABILITY))
        weights = np.where(clicked, 1, 1 / examples.negatives)
        terms = np.hstack([np.ones_like(clicked), clicked, predictions, losses]) * weights
        decay = 0.5 ** (len(examples) / self._half_life_examples)

        hashes = whole_values(self._extractor, examples)
        # The extractor numbers its fields in the order of their names.
        for name, column in zip(sorted(self._fields), hashes.T, strict=True):
            self._fields[name].add(examples, column, terms, decay)

    def sums(self, field: str) -> list[SliceSums]:
        """A row for each value, and a last one for all others."""
        return self._fields[field].sums()

    def summary(self) -> list[SliceQuality]:
        """As status entries have it. A value drops out once it has faded to less than one impression."""
        summary: list[SliceQuality] = []
        for field in self._fields:
            rows = self.sums(field)
            for label, row in zip(_unique_labels(rows), rows, strict=True):
                if row.impressions >= 1:
                    summary.append(
                        SliceQuality(
                            field=field,
                            value=label,
                            impressions=row.impressions,
                            clicks=row.clicks,
                            models={name: _measures(row, i) for i, name in enumerate(self._predictors)},
                        )
                    )
        return summary


def whole_values(extractor: Extractor, examples: Examples) -> U64:
    """One hash for each example and field: the sum of its features' hashes, since a list has several."""
    features, _ = extractor.extract_examples(examples)
    fields = len(extractor.spec.groups)
    if len(features.hashes) == len(examples) * fields and features.longest == fields:
        return features.hashes.reshape(-1, fields)
    hashes = np.zeros((len(examples), fields), np.uint64)
    owners = np.repeat(np.arange(len(examples)), np.diff(features.bounds))
    np.add.at(hashes.reshape(-1), owners * fields + features.groups, features.hashes)
    return hashes


class _Field:
    def __init__(self, name: str, rules: Rules, max_values: int, predictors: int) -> None:
        self._name = name
        self._rules = rules
        self._max_values = max_values
        #: The values that have a row of their own, and their hashes.
        self._values: list[str] = []
        self._hashes = np.empty(0, np.uint64)
        #: Impressions, clicks, each predictor's predicted clicks and each one's loss. Other values are last.
        self._sums = np.zeros((max_values + 1, 2 + 2 * predictors))
        #: The impressions of each row's value, also from before it had the row, and those of its rivals.
        self._sizes = np.zeros(max_values)
        self._rival_hashes = np.empty(0, np.uint64)
        self._rival_sizes = np.empty(0)

    def add(self, examples: Examples, hashes: U64, terms: F64, decay: float) -> None:
        rows = self._rows_of(hashes)
        self._sums *= decay
        self._rival_sizes *= decay
        self._sizes = self._sizes * decay + np.bincount(rows, terms[:, 0], len(self._sums))[:-1]
        if self._admit(examples, hashes, np.flatnonzero(rows == self._max_values), terms[:, 0]):
            rows = self._rows_of(hashes)
        self._sums += np.column_stack([np.bincount(rows, column, len(self._sums)) for column in terms.T])

    def sums(self) -> list[SliceSums]:
        rows = [*zip(self._values, self._sums, strict=False), (None, self._sums[-1])]
        return [SliceSums(value, float(row[0]), float(row[1]), *np.split(row[2:], 2)) for value, row in rows]

    def _rows_of(self, hashes: U64) -> I64:
        if not self._values:
            return np.full(len(hashes), self._max_values)
        order = np.argsort(self._hashes)
        nearest = order[np.searchsorted(self._hashes[order], hashes).clip(max=len(order) - 1)]
        return np.where(self._hashes[nearest] == hashes, nearest, self._max_values)

    def _admit(self, examples: Examples, hashes: U64, others: I64, weights: F64) -> bool:
        """Count the examples whose values have no row, and give rows to the largest. Returns whether any."""
        if not len(others):
            return False
        listed = np.append(hashes[others], self._rival_hashes)
        rivals, firsts, indexes = np.unique(listed, return_index=True, return_inverse=True)
        sizes = np.bincount(indexes, np.append(weights[others], self._rival_sizes))
        largest = np.argsort(-sizes, kind="stable")
        admitted = []
        # Only a value that one of these examples has can be named.
        for rival in largest[firsts[largest] < len(others)][: self._max_values].tolist():
            has_room = len(self._values) < self._max_values
            row = len(self._values) if has_room else int(self._sizes.argmin())
            if sizes[rival] <= _RIVAL_FACTOR * self._sizes[row]:
                break
            value = shown_value(examples.to_python(others[firsts[rival]]), self._name, self._rules)
            self._give_row(row, rivals[rival], "" if value in (None, []) else str(value), sizes[rival])
            admitted.append(rival)
        kept = largest[~np.isin(largest, admitted)][:_RIVALS]
        self._rival_hashes = rivals[kept]
        self._rival_sizes = sizes[kept].astype(np.float64)
        return bool(admitted)

    def _give_row(self, row: int, value_hash: np.uint64, value: str, size: float) -> None:
        self._values[row : row + 1] = [value[:_MAX_VALUE_CHARACTERS]]
        self._hashes = np.concatenate([self._hashes[:row], [value_hash], self._hashes[row + 1 :]])
        self._sizes[row] = size
        self._sums[-1] += self._sums[row]
        self._sums[row] = 0.0


def _unique_labels(rows: list[SliceSums]) -> list[str]:
    """Prometheus refuses two series with the same labels, and shortened values may be alike."""
    labels: list[str] = []
    for row in rows[:-1]:
        label = (row.value or MISSING)[:_MAX_LABEL_CHARACTERS]
        labels.append(f"{label} #{len(labels)}" if label in (OTHER, *labels) else label)
    return [*labels, OTHER]


def _measures(row: SliceSums, predictor: int) -> SliceMeasures:
    return SliceMeasures(
        log_loss=float(row.loss[predictor] / row.impressions),
        calibration=float(row.predicted_clicks[predictor] / row.clicks) if row.clicks else None,
    )
