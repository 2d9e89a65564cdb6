"""Batch baselines. They are fitted once, on a sample of the examples before the first scored one."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import xgboost
from sklearn.ensemble import RandomForestClassifier

from streamer.compiled.kernels import F32, F64, I64, U8, U16, U64, kernel
from streamer.config import FeatureSpec
from streamer.errors import StreamerError
from streamer.events.numbers import NumberReader
from streamer_replay.evaluation.protocol import Step
from streamer_replay.evaluation.references import PRIOR_CLICKS, PRIOR_IMPRESSIONS

#: These bound the sample of each label: in rows, and in numbers over all its rows, at 4 bytes each.
_MAX_ROWS = 300_000
_MAX_VALUES = 16_000_000
#: Boosting holds a fifth of each label back, which must be at least two rows.
_MIN_OF_EACH_LABEL = 10
#: A feature's click rate starts as if it had this many clicks at the base rate.
_FEATURE_PRIOR_CLICKS = 3.0
#: Boosting's inputs are rounded: impressions to powers of two up to this, and log click rates to this step.
_MAX_IMPRESSIONS = 100
_LOG_RATE_STEP = 0.2


class _Sample:
    """A random sample of bounded size. Whenever a label has too many rows, the share of it kept is halved."""

    def __init__(self) -> None:
        # An unusual seed: with 0, these draws could equal those that chose a synthetic log's clicks.
        self._random = np.random.default_rng(list(b"baselines"))
        self._parts: list[tuple[F32, U8, F64]] = []
        self._shares = np.ones(2)
        self._counts = np.zeros(2, np.int64)
        self._impressions = np.zeros(2)

    def add(self, inputs: F32, step: Step) -> None:
        labels = step.examples.labels
        self._impressions += np.bincount(labels, step.weights, 2)
        self._keep(inputs, labels, self._random.random(len(labels)) / step.weights)
        while (crowded := self._counts > min(_MAX_ROWS, _MAX_VALUES // inputs.shape[1])).any():
            self._shares[crowded] /= 2
            parts = self._parts
            self._parts = []
            self._counts = np.zeros(2, np.int64)
            for part in parts:
                self._keep(*part)

    def take(self) -> tuple[F32, U8, float]:
        """The rows in order, and the factor that turns their odds of a click into the whole log's."""
        if self._counts.min() < _MIN_OF_EACH_LABEL:
            raise StreamerError(
                f"--baselines need {_MIN_OF_EACH_LABEL} clicks and as many other examples before the "
                f"scored rows, but there are {self._counts[1]:,} and {self._counts[0]:,}."
            )
        inputs, labels, _ = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts = []
        others, clicks = self._impressions / self._counts
        return inputs, labels, float(clicks / others)

    def _keep(self, inputs: F32, labels: U8, draws: F64) -> None:
        kept = draws < self._shares[labels]
        self._parts.append((inputs[kept], labels[kept], draws[kept]))
        self._counts += np.bincount(labels[kept], minlength=2)


class Baseline(ABC):
    def __init__(self) -> None:
        self._sample = _Sample()
        self._fitted: Any = None
        self._odds_factor = 1.0

    def collect(self, step: Step) -> None:
        self._sample.add(self._inputs(step, learns=True), step)

    def predict(self, step: Step) -> F64:
        if self._fitted is None:
            inputs, labels, self._odds_factor = self._sample.take()
            self._fitted = self._fit(inputs, labels)
        p = self._fitted.predict_proba(self._inputs(step, learns=False))[:, 1].astype(np.float64)
        # The sample has a larger share of the clicks than of the rest, so scale the odds back.
        corrected: F64 = p * self._odds_factor / (p * self._odds_factor + 1 - p)
        return corrected

    @abstractmethod
    def _inputs(self, step: Step, learns: bool) -> F32: ...

    @abstractmethod
    def _fit(self, inputs: F32, labels: U8) -> Any: ...


class Forest(Baseline):
    """A random forest on an existing prediction, and on the position if the features have one."""

    def __init__(self, given: str, spec: FeatureSpec) -> None:
        super().__init__()
        positions = [name for name in spec.fields if name.rpartition(".")[2].casefold() == "position"]
        self._readers = [NumberReader(name) for name in (given, *positions)]

    def _inputs(self, step: Step, learns: bool) -> F32:
        columns = np.column_stack([reader.read(step.examples.events) for reader in self._readers])
        return columns.clip(-1e30, 1e30).astype(np.float32)

    def _fit(self, inputs: F32, labels: U8) -> Any:
        # A leaf without a click would predict 0, so make leaves large enough for 100 of the rarer label.
        rarer = int(np.bincount(labels).min())
        leaf_rows = round(len(labels) * min(max(100 / rarer, 0.002), 0.25))
        forest = RandomForestClassifier(50, min_samples_leaf=max(leaf_rows, 1), n_jobs=-1, random_state=0)
        # Threads would add the trees up in any order, and the last digits would differ between runs.
        return forest.fit(inputs, labels).set_params(n_jobs=1)


class Boosting(Baseline):
    """XGBoost on each field's and cross's earlier impressions and click rate, and on the numbers."""

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__()
        self._counts = np.zeros((1 << spec.bits, 2))
        self._totals = np.array([PRIOR_IMPRESSIONS, PRIOR_CLICKS])
        self._groups = len(spec.groups)
        self._numeric = [i for i, group in enumerate(spec.groups) if group.kind == "numeric"]

    def _inputs(self, step: Step, learns: bool) -> F32:
        features = step.features
        size = len(step.examples)
        out = np.zeros((size, self._groups, 2), np.float32)
        arrays = features.bounds, features.hashes, features.groups
        _count_history(self._counts, self._totals, arrays, step.examples.labels, step.weights, learns, out)
        # Exact running counts would tell a tree when a row came, and it would fit the noise of each period.
        out[:, :, 0] = np.log2(1 + np.minimum(out[:, :, 0], _MAX_IMPRESSIONS)).round()
        out[:, :, 1] = (out[:, :, 1] / _LOG_RATE_STEP).round()
        magnitudes = np.empty((size, self._groups), np.float32)
        magnitudes[np.repeat(np.arange(size), np.diff(features.bounds)), features.groups] = (
            features.magnitudes
        )
        return np.hstack([out.reshape(size, -1), magnitudes[:, self._numeric]])

    def _fit(self, inputs: F32, labels: U8) -> Any:
        # A fifth of each label is held back, to stop adding trees when the loss on it no longer falls.
        is_validation = np.zeros(len(labels), np.bool_)
        for label in (0, 1):
            is_validation[np.flatnonzero(labels == label)[::5]] = True
        trees = xgboost.XGBClassifier(
            n_estimators=400,
            learning_rate=0.06,
            max_depth=4,
            min_child_weight=5,
            colsample_bytree=0.5,
            max_bin=64,
            early_stopping_rounds=25,
        )
        validation = [(inputs[is_validation], labels[is_validation])]
        return trees.fit(inputs[~is_validation], labels[~is_validation], eval_set=validation, verbose=False)


@kernel
def _count_history(
    counts: F64, totals: F64, features: tuple[I64, U64, U16], labels: U8, weights: F64, learns: bool, out: F32
) -> None:
    """For each example and group, add up its features' impressions and log click rates relative to the mean.

    Only earlier examples are counted. If an example's own label were, a tree would learn to read it off.
    """
    bounds, hashes, groups = features
    mask = len(counts) - 1
    for i in range(len(out)):
        rate = totals[1] / totals[0]
        for j in range(bounds[i], bounds[i + 1]):
            seen = counts[np.int64(hashes[j]) & mask]
            out[i, groups[j], 0] += seen[0]
            out[i, groups[j], 1] += np.log(
                (seen[1] + _FEATURE_PRIOR_CLICKS) / (seen[0] * rate + _FEATURE_PRIOR_CLICKS)
            )
        if learns:
            for j in range(bounds[i], bounds[i + 1]):
                seen = counts[np.int64(hashes[j]) & mask]
                seen[0] += weights[i]
                seen[1] += labels[i]
            totals[0] += weights[i]
            totals[1] += labels[i]
