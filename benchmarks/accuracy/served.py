"""Predictions as scorers would have made them: from published rows, which lack the labels still to come."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv
from msgspec.structs import replace

from benchmarks.accuracy.logs import Log
from streamer.compiled.kernels import F64
from streamer.config import Config
from streamer.config.models import Blend
from streamer.formats.snapshots import Snapshot
from streamer.models.model import Model
from streamer_replay.evaluation import EvaluationPlan, evaluate
from streamer_replay.sources import SourceOptions
from streamer_replay.tables import TableOptions


def plain_model(config: Config) -> Model:
    """Without found crosses, the network or stale tuning. It is the model of release 0.1, bit for bit."""
    features = replace(config.features, discover=0)
    return Model(replace(config, features=features, blend=Blend(network=False)), delay_ms=0)


def snapshot_bytes(model: Model) -> int:
    """The size of a full snapshot."""
    slots = np.flatnonzero(model.changed)
    rows = model.serving_rows(slots, exact=False)
    kept = rows.any(axis=1)
    return len(Snapshot(model.spec, model.head(), slots[kept], rows[kept]).encode(exact=False))


def serve_plain(log: Log, config: Config, model: Model) -> F64:
    """The blend's predictions from snapshots of the final labels that are due, as release 0.1 served them."""
    clock = log.time_ms
    if not log.has_times:
        return model.learn(*log.cut(0, len(clock)))[:, -1]
    period = int(config.snapshots.every)
    delay = config.join.window + config.join.grace
    snapshot_times = np.unique(clock // period) * period
    starts = np.searchsorted(clock, snapshot_times).tolist()
    dues = np.searchsorted(clock, snapshot_times - delay).tolist()
    predictions = np.empty(len(clock))
    settled = 0
    for start, stop, due in zip(starts, [*starts[1:], len(clock)], dues, strict=True):
        if settled < due:
            model.learn(*log.cut(settled, due))
            settled = due
        predictions[start:stop] = model.predict(log.cut(start, stop)[0])[:, -1]
    return predictions


def serve_default(path: Path, config: Config, options: TableOptions) -> F64:
    """The predictions of `streamer evaluate`. They are NaN until there is a model."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "predictions.csv")
        evaluate(path, config, SourceOptions(table=options), EvaluationPlan(predictions=file, curves=False))
        return pyarrow.csv.read_csv(file)["blend"].to_numpy()
