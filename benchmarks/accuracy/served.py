"""Predictions as scorers would have made them: from published rows, which lack the labels still to come."""

from dataclasses import replace as with_fields

import numpy as np
from msgspec.structs import replace

from benchmarks.accuracy.logs import Log
from streamer.config import Config
from streamer.config.models import Blend
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.formats.delays import count_delays
from streamer.formats.snapshots import Snapshot
from streamer.kernels import F64, I64
from streamer.models import NAMES
from streamer.models.model import Model, label_delay_ms
from streamer.models.overlay import Overlay
from streamer.models.predictor import Predictor
from streamer.models.provisional import Look

#: The ages at which an impression is looked at, as far as they are under half the window.
LOOK_AGES_MS = (32_000, 256_000, 2_048_000, 16_384_000)
#: With looks, a model tunes itself for labels that are this late.
LOOK_DELAY_MS = 60_000
#: A log without times gets a snapshot after every so many rows.
_ROWS_PER_SNAPSHOT = 16
#: Looks wait until the final labels have had this many clicks, whose delays give the looks' shares.
_MIN_CLICKS = 20


def plain_model(config: Config) -> Model:
    """Without found crosses, the network or stale tuning. It is the model of release 0.1, bit for bit."""
    features = replace(config.features, discover=0)
    return Model(replace(config, features=features, blend=Blend(network=False)), delay_ms=0)


def _score(model: Model, source: Model | Overlay, features: Features) -> F64:
    """From the head, and the pruned and rounded rows, that `source` would publish now."""
    own = slice(features.bounds[0], features.bounds[-1])
    predictor = Predictor(source.head())
    features = Features(features.bounds - own.start, *(column[own] for column in features[1:]))
    features = predictor.with_crosses(features)
    slots = (features.hashes % len(model.table)).astype(np.int64)
    rows = source.serving_rows(slots, exact=False)
    return predictor.predict(rows, np.arange(len(rows), dtype=np.int32), features)


def snapshot_bytes(model: Model) -> int:
    """The size of a full snapshot."""
    slots = np.flatnonzero(model.changed)
    rows = model.serving_rows(slots, exact=False)
    kept = rows.any(axis=1)
    return len(Snapshot(model.spec, model.head(), slots[kept], rows[kept]).encode(exact=False))


def serve(log: Log, config: Config, model: Model, every_ms: int, looks: bool = False) -> F64:
    """A snapshot comes `every_ms`. It has the final labels that are due, and provisional ones if `looks`."""
    window_ms = int(config.join.window)
    clock = log.time_ms if log.has_times else np.arange(len(log.labels))
    period = every_ms if log.has_times else _ROWS_PER_SNAPSHOT
    ticks = np.unique(clock // period) * period
    starts = np.searchsorted(clock, ticks).tolist()
    settled_until = ticks - (label_delay_ms(config) if log.has_times else 0)
    dues = np.searchsorted(clock, settled_until).tolist()

    overlay = Overlay(model, window_ms) if looks else None
    ages_ms = [0, *(age_ms for age_ms in LOOK_AGES_MS if age_ms < window_ms / 2)]
    looked = [0] * len(ages_ms)
    delay_ms = np.where(log.labels, log.click_time_ms - log.time_ms, np.iinfo(np.int64).max)
    delays = count_delays(delay_ms[:0])
    predictions = np.empty((len(clock), len(NAMES)))
    settled = 0
    for i, (start, stop) in enumerate(zip(starts, [*starts[1:], len(clock)], strict=True)):
        if settled < dues[i]:
            model.learn(*log.cut(settled, dues[i]))
            delays += count_delays(delay_ms[settled : dues[i]][log.labels[settled : dues[i]] != 0])
            settled = dues[i]
        if overlay and delays.sum() >= _MIN_CLICKS:
            overlay.settle(int(settled_until[i]))
            for k in range(1, len(ages_ms)):
                first = max(looked[k], settled)
                looked[k] = int(np.searchsorted(clock, ticks[i] - ages_ms[k]))
                if first < looked[k]:
                    ages = (ages_ms[k - 1], ages_ms[k])
                    examples = _look(log, first, looked[k], delay_ms, *ages)
                    overlay.learn(*examples, Look.of(delays.tolist(), *ages))
        predictions[start:stop] = _score(model, overlay or model, log.cut(start, stop)[0])
    return predictions


def _look(
    log: Log, start: int, stop: int, delay_ms: I64, before_ms: int, by_ms: int
) -> tuple[Features, Examples]:
    """The impressions that no earlier look found clicked, labelled as they are at the age `by_ms`."""
    features, examples = log.cut(start, stop)
    delay_ms = delay_ms[start:stop]
    examples = with_fields(examples, labels=(delay_ms <= by_ms).astype(np.uint8))
    if not before_ms:
        return features, examples
    is_open = delay_ms > before_ms
    sizes = np.diff(features.bounds)
    kept = features.bounds[0] + np.flatnonzero(np.repeat(is_open, sizes))
    bounds = np.append(0, np.cumsum(sizes[is_open]))
    return Features(bounds, *(column[kept] for column in features[1:])), examples.take(
        np.flatnonzero(is_open)
    )
