"""One method's loss for each common value of some fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer.config import FeatureSpec
from streamer.events.encoding import to_python, value_at
from streamer.features.extractor import Extractor
from streamer.kernels import F64, U64
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.scores import entropy, log_losses

_TRACKED, _SHOWN = 500, 12


class Slices:
    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = {name: _Field(name) for name in sorted(fields)}
        self._extractor = Extractor(FeatureSpec(categorical=tuple(self._fields)))

    def add(self, predictions: F64, step: Step) -> None:
        features, problems = self._extractor.extract(step.examples.events)
        # A list counts as one value.
        hashes = np.zeros((len(problems), len(self._fields)), np.uint64)
        rows = np.repeat(np.arange(len(problems)), np.diff(features.bounds))
        np.add.at(hashes.reshape(-1), rows * len(self._fields) + features.groups, features.hashes)
        losses = log_losses(predictions[:, None], step.examples)[:, 0]
        terms = [step.weights, step.examples.labels.astype(np.float64), step.weights * predictions, losses]
        for field, column in zip(self._fields.values(), hashes.T, strict=True):
            field.add(column, terms, step)

    def summary(self, only_few_values: bool) -> dict[str, list[dict[str, Any]]]:
        """The last row of a field may have the value None, for all its rarer values together."""
        found = {name: field.summary() for name, field in self._fields.items()}
        return {name: rows for name, rows in found.items() if not only_few_values or _has_few_values(rows)}


class _Field:
    def __init__(self, name: str) -> None:
        self._name = name
        self._rows: dict[int, int] = {}
        self._values: list[str] = []
        #: Impressions, clicks, predicted clicks and loss. The last row is for values that found no room.
        self._sums = np.zeros((_TRACKED + 1, 4))

    def add(self, hashes: U64, terms: Sequence[F64], step: Step) -> None:
        distinct, firsts, inverse, counts = np.unique_all(hashes)
        # Common values come first, so that rare ones do not take all the room.
        for i in np.argsort(-counts, kind="stable")[:_TRACKED] if len(self._rows) < _TRACKED else ():
            if len(self._rows) < _TRACKED and int(distinct[i]) not in self._rows:
                self._rows[int(distinct[i])] = len(self._values)
                value = value_at(to_python(step.examples.events.event(int(firsts[i]))), self._name)
                self._values.append("" if value in (None, []) else str(value)[:200])
        rows = np.array([self._rows.get(value, _TRACKED) for value in distinct.tolist()])[inverse]
        self._sums += np.column_stack([np.bincount(rows, column, _TRACKED + 1) for column in terms])

    def summary(self) -> list[dict[str, Any]]:
        shown = np.argsort(-self._sums[: len(self._values), 0], kind="stable")[:_SHOWN]
        rows = [(self._values[i], self._sums[i]) for i in shown]
        rest = np.delete(self._sums, shown, axis=0).sum(axis=0)
        return [_measures(value, sums) for value, sums in [*rows, (None, rest)] if sums[0]]


def _measures(value: str | None, sums: F64) -> dict[str, Any]:
    impressions, clicks, predicted, loss = sums
    return {
        "value": value,
        "impressions": round(impressions),
        "clicks": round(clicks),
        "log_loss": float(loss / impressions),
        "ne": float(loss / entropy(clicks, impressions)) if 0 < clicks < impressions else None,
        "calibration": float(predicted / clicks) if clicks else None,
    }


def _has_few_values(rows: list[dict[str, Any]]) -> bool:
    rest = rows[-1]["impressions"] if rows[-1]["value"] is None else 0
    return len(rows) > 1 and bool(rest < sum(row["impressions"] for row in rows) / 2)
