"""LightGBM on live counters, refitted now and then on all the rows that have their labels."""

from itertools import pairwise

import lightgbm
import numpy as np

from benchmarks.accuracy.logs import Log
from streamer.compiled.kernels import F64, I64, U64

#: A counter is so far behind, and a label is final after so long.
_COUNTER_DELAY_MS = 30_000
_LABEL_DELAY_MS = 16 * 60_000
_WINDOWS_MS = (10 * 60_000, 60 * 60_000)
_FITS = 8
_SETTINGS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.06, "verbose": -1}
_TREES = 150
#: A field with no more values is given as a category, and any other by its counters.
_MOST_CATEGORIES = 64
_PRIOR_IMPRESSIONS = 10


class _Counter:
    """Counts the events of each key before any time."""

    def __init__(self, keys: I64, time_ms: I64, span_ms: int) -> None:
        self._span_ms = span_ms
        self._events = np.sort(keys * span_ms + time_ms)

    def before(self, keys: I64, time_ms: I64) -> I64:
        return self._end(keys, time_ms) - self._end(keys, 0 * time_ms)

    def first_and_last_ms(self, keys: I64, time_ms: I64) -> F64:
        """Of those before each time, or NaN."""
        ends = np.stack([self._end(keys, 0 * time_ms), self._end(keys, time_ms) - 1])
        found_ms = self._events[ends.clip(0, len(self._events) - 1)] % self._span_ms
        return np.where(ends[0] <= ends[1], found_ms, np.nan)

    def _end(self, keys: I64, time_ms: I64) -> I64:
        return self._events.searchsorted(keys * self._span_ms + time_ms.clip(0))


def _counters(log: Log, values: U64, windows_ms: tuple[int, ...]) -> list[F64 | I64]:
    keys = np.unique(values, return_inverse=True)[1]
    time_ms = log.time_ms - log.time_ms[0]
    clicked = log.labels != 0
    click_ms = np.maximum(log.click_time_ms - log.time_ms[0], time_ms)[clicked]
    span_ms = int(max(time_ms.max(), click_ms.max())) + 1
    shown = _Counter(keys, time_ms, span_ms)
    clicks = _Counter(keys[clicked], click_ms, span_ms)
    known_ms = time_ms - _COUNTER_DELAY_MS
    usual_rate = (click_ms[np.argsort(click_ms)].searchsorted(known_ms) + 1) / (
        time_ms.searchsorted(known_ms) + 2
    )
    columns: list[F64 | I64] = list(time_ms - shown.first_and_last_ms(keys, known_ms))
    for window_ms in (span_ms, *windows_ms):
        impressions, hits = (
            each.before(keys, known_ms) - each.before(keys, known_ms - window_ms) for each in (shown, clicks)
        )
        columns += [
            impressions,
            (hits + _PRIOR_IMPRESSIONS * usual_rate) / (impressions + _PRIOR_IMPRESSIONS),
        ]
    return columns


def boost_on_counters(log: Log, user: str, item: str) -> F64:
    """Its predictions for the last four fifths, and NaN before. Every field must give one feature."""
    values = dict(zip(log.spec.fields, log.features.hashes.reshape(len(log.labels), -1).T, strict=True))
    categories = [np.unique(each, return_inverse=True)[1] for each in values.values()]
    few = [each for each in categories if each.max() < _MOST_CATEGORIES]
    columns = [*few, *_counters(log, values[user] ^ values[item], ())]
    for (name, hashes), numbers in zip(values.items(), categories, strict=True):
        if numbers.max() >= _MOST_CATEGORIES:
            columns += _counters(log, hashes, _WINDOWS_MS if name in (user, item) else ())
    table = np.column_stack(columns).astype(np.float32)

    predictions = np.full(len(table), np.nan)
    for start, stop in pairwise(np.linspace(len(table) // 5, len(table), _FITS + 1).astype(int)):
        known = log.time_ms.searchsorted(log.time_ms[start] - _LABEL_DELAY_MS)
        data = lightgbm.Dataset(table[:known], log.labels[:known], categorical_feature=list(range(len(few))))
        predictions[start:stop] = lightgbm.train(_SETTINGS, data, _TREES).predict(table[start:stop])
    return predictions
