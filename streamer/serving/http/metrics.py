"""The metrics of `streamer serve`. Its workers count in memory that they share, so any can answer for all."""

import math
import mmap
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from streamer.serving.scorer import Scorer

#: Only these are counted. Otherwise every path that a client makes up would become a time series.
_PATHS = ("/score", "/score_each", "/rank", "/model")
_STATUSES = (200, 400, 401, 405, 413, 421, 422, 500, 503)
_BUCKETS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, math.inf)
#: A path has a count for each status, then one for each bucket, and then the sum of its seconds.
_BUCKETS = len(_STATUSES)
_SECONDS = _BUCKETS + len(_BUCKETS_S)
_WIDTH = _SECONDS + 1
#: A worker's numbers are those of each path, and last the events that it has scored.
_NUMBERS = len(_PATHS) * _WIDTH + 1
_PREFIX = "streamer_scorer_"


class Counters:
    """Make it before the workers are forked, and have each set `worker` to a number of its own."""

    def __init__(self, workers: int = 1) -> None:
        self.worker = 0
        self._numbers = memoryview(mmap.mmap(-1, 8 * _NUMBERS * workers)).cast("d")

    def answered(self, path: str, status: int, duration_s: float | None) -> None:
        """A request that is turned away has no duration, or a flood of those would hide slow answers."""
        if path not in _PATHS:
            return
        start = self.worker * _NUMBERS + _PATHS.index(path) * _WIDTH
        self._numbers[start + _STATUSES.index(status)] += 1
        if duration_s is not None:
            self._numbers[start + _BUCKETS + bisect_left(_BUCKETS_S, duration_s)] += 1
            self._numbers[start + _SECONDS] += duration_s

    def scored(self, events: int) -> None:
        self._numbers[(self.worker + 1) * _NUMBERS - 1] += events

    def families(self) -> Iterator[Metric]:
        totals = np.asarray(self._numbers).reshape(-1, _NUMBERS).sum(axis=0)
        yield CounterMetricFamily(f"{_PREFIX}events", "Events and candidates scored.", totals[-1])
        requests = CounterMetricFamily(f"{_PREFIX}requests", "Requests answered.", labels=["path", "status"])
        seconds = HistogramMetricFamily(f"{_PREFIX}request_seconds", "Time to answer.", labels=["path"])
        edges = [*map(str, _BUCKETS_S[:-1]), "+Inf"]
        for path, row in zip(_PATHS, totals[:-1].reshape(-1, _WIDTH), strict=True):
            for status, count in zip(_STATUSES, row.tolist(), strict=False):
                if count:
                    requests.add_metric([path, str(status)], count)
            so_far = row[_BUCKETS:_SECONDS].cumsum().tolist()
            seconds.add_metric([path], list(zip(edges, so_far, strict=True)), row[_SECONDS])
        yield from (requests, seconds)


def render_metrics(scorer: Scorer, counters: Counters) -> bytes:
    class Reading(Collector):
        def collect(self) -> list[Metric]:
            return [*counters.families(), *_of_model(scorer)]

    registry = CollectorRegistry()
    registry.register(Reading())
    return generate_latest(registry)


def _of_model(scorer: Scorer) -> Iterator[Metric]:
    """These are the answering worker's own."""

    def gauge(name: str, text: str, value: float) -> Metric:
        return GaugeMetricFamily(_PREFIX + name, text, value)

    model = scorer.model if scorer.ready else None
    yield gauge("ready", "1 once there is a model.", model is not None)
    yield gauge("model_version", "The version in use.", model.version if model else math.nan)
    yield gauge(
        "empty_ratio", "Recent events with none of the model's fields.", model.empty_share if model else 0
    )
    ages = GaugeMetricFamily(f"{_PREFIX}model_age_seconds", "Time since a model was made.", labels=["model"])
    labels = ["model", "field"]
    requests = GaugeMetricFamily(f"{_PREFIX}absent_ratio", "Recent events without a field.", labels=labels)
    training = GaugeMetricFamily(
        f"{_PREFIX}training_absent_ratio", "Recent examples without it.", labels=labels
    )
    for each in scorer.models if model else ():
        ages.add_metric([each.name], each.age_s)
        for field, absence in each.absences.items():
            requests.add_metric([each.name, field], absence.requests)
            if absence.training is not None:
                training.add_metric([each.name, field], absence.training)
    yield from (ages, requests, training)
