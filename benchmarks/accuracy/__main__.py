"""The default model as served, against the plain one and Vowpal Wabbit, and what each method costs and gains.

    python -m benchmarks.accuracy --tables DIR --avito DIR

`--tables` holds samples of public logs, with the names in `logs.TABLES`. `--avito` holds the Avito files,
real or generated. A part whose folder is not given is left out. Exits 1 if a target is missed.
"""

import argparse
import itertools
import sys
import tempfile
from dataclasses import replace as with_fields
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.accuracy.logs import TABLES, Log
from benchmarks.accuracy.methods import BLEND, measure, on_avito, shift
from benchmarks.accuracy.peers import ServedWabbit
from benchmarks.accuracy.served import plain_model, serve_default, serve_plain, snapshot_bytes
from benchmarks.accuracy.speed import against_plain, two_workers
from benchmarks.rig import Checks, report
from streamer.compiled.kernels import F64
from streamer.config import Config, Duration
from streamer.config.schema import Join
from streamer.features.extractor import Extractor
from streamer.models.metrics import Metrics
from streamer.models.model import Model
from streamer_replay.avito import open_avito, ready_config
from streamer_replay.encode import to_examples

#: The highest NE as served. Other tables are held to the plain model.
_TARGETS = {"ebnerd.csv.gz": 0.872, "kuairand.csv.gz": 0.870, "amazon-access.csv.gz": 0.740}
_TARGET_WITHOUT_LOOKS = 0.885
_TOLERANCE = 1.002
#: Calibration is held to 2% only with this many clicks, since chance alone moves it that much with fewer.
_CALIBRATION_CLICKS = 10_000
_DEFAULT_DELAY_MS = Join().window + Join().grace


def judge(log: Log, predictions: F64, from_ms: int = _DEFAULT_DELAY_MS) -> tuple[float, float]:
    """NE and calibration, from this long after the log's start. Until there is a model, nothing is scored."""
    scored = ~np.isnan(predictions)
    if log.has_times:
        scored &= log.time_ms >= log.time_ms[0] + from_ms
    metrics = Metrics(["it"])
    metrics.add(predictions[scored, None], log.labels[scored])
    figures = metrics.summary()["models"]["it"]
    return figures["ne"], figures["calibration"]


def _with_join(config: Config, **durations: str) -> Config:
    changes = {key: Duration.parse(value) for key, value in durations.items()}
    return replace(config, join=replace(config.join, **changes))


def tables(folder: Path) -> Checks:
    for name, (options, spec) in TABLES.items():
        log = Log.of_table(folder / name)
        config = Config(features=spec)
        served = serve_default(folder / name, config, options)
        models = Model(config, None if log.has_times else 0), plain_model(config)
        ne, calibration = judge(log, served)
        plain, _ = judge(log, np.where(np.isnan(served), np.nan, serve_plain(log, config, models[1])))
        is_calibrated = abs(calibration - 1) <= 0.02 or log.labels.sum() < _CALIBRATION_CLICKS
        yield (
            f"{name}: NE {ne:.4f}, plain {plain:.4f}; calibration {calibration:.3f}",
            ne <= _TARGETS.get(name, plain * _TOLERANCE) and is_calibrated,
        )
        models[0].learn(*log.cut(0, len(log.labels)))
        size, plain_size = map(snapshot_bytes, models)
        yield f"{name}: a snapshot has {size:,} bytes, plain {plain_size:,}", size <= 3 * plain_size


def windows(folder: Path) -> Checks:
    path = folder / "ebnerd.csv.gz"
    options, spec = TABLES[path.name]
    log = Log.of_table(path)
    config = Config(features=spec)
    short, long, without = (
        judge(log, serve_default(path, each, options))[0]
        for each in (config, _with_join(config, window="2h"), _with_join(config, first_look="0s"))
    )
    yield f"{path.name}: NE {without:.4f} with no first look", without <= _TARGET_WITHOUT_LOOKS
    yield (
        f"{path.name}: NE {long:.4f} with a window of 2 hours, {short:.4f} with 15 minutes",
        long < short * 1.01,
    )

    path = folder / "talkingdata.csv"
    options, spec = TABLES[path.name]
    log = Log.of_table(path)  # Its labels are all the installs, however late.
    options = with_fields(options, click_time="attributed_time")
    config = Config(features=spec)
    runs = [serve_default(path, each, options) for each in (config, _with_join(config, window="1d"))]
    has_no_model = np.isnan(runs).any(axis=0)
    (short, _), (long, calibration) = (judge(log, np.where(has_no_model, np.nan, run)) for run in runs)
    yield (
        f"{path.name}, against all installs: NE {long:.4f} and calibration {calibration:.3f} with a window "
        f"of a day, NE {short:.4f} with 15 minutes",
        long < short and abs(calibration - 1) <= 0.15,
    )


def peer(folder: Path) -> Checks:
    for name, (options, spec) in TABLES.items():
        log = Log.of_table(folder / name)
        served = serve_default(folder / name, Config(features=spec), options)
        ours, _ = judge(log, served)
        with tempfile.TemporaryDirectory() as scratch:
            wabbit = ServedWabbit(Path(scratch), log, _DEFAULT_DELAY_MS)
            results = [
                (judge(log, np.where(np.isnan(served), np.nan, wabbit.predict(setting)))[0], setting)
                for setting in wabbit.settings
            ]
        best, setting = min(results)
        yield (
            f"{name}: NE {ours:.4f}; Vowpal Wabbit {results[0][0]:.4f}, "
            f"best of {len(results)} {best:.4f} ({setting})",
            ours < best,
        )


def crosses(folder: Path) -> Checks:
    """How much of the gain of Avito's configured crosses is found, by the learner's own stale predictions."""
    config = ready_config()
    configured = replace(config.features, discover=0)
    specs = (replace(configured, crosses=()), configured, replace(config.features, crosses=()))
    runs = [(Extractor(spec), Model(replace(config, features=spec)), Metrics()) for spec in specs]
    for rows in open_avito(folder, batch_rows=262_144):
        examples = to_examples(rows, config)
        for extractor, model, metrics in runs:
            metrics.add(model.learn(extractor.extract(examples.events)[0], examples), examples.labels)
    without, by_hand, found = (measure(metrics)[BLEND] for _, _, metrics in runs)
    yield (
        f"Avito: NE {without:.5f} without crosses, {by_hand:.5f} with those configured, "
        f"{found:.5f} with those found",
        without - found >= 0.8 * (without - by_hand),
    )


def speed(folder: Path) -> Checks:
    config = ready_config()
    batches = [to_examples(rows, config) for rows in itertools.islice(open_avito(folder), 96)]
    default, plain = against_plain(config, batches)
    yield f"extracting and learning: {default:.2f} µs an example, plain {plain:.2f}", default <= 2.2 * plain
    faster, cpu = two_workers(config, batches)
    yield f"2 workers: {faster:.2f} times as fast as one, for {cpu:.2f} times the CPU", faster >= 1.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--avito", type=Path)
    parser.add_argument("--only", choices=("tables", "windows", "peer", "shift", "crosses", "avito", "speed"))
    arguments = parser.parse_args()
    parts = {
        "tables": arguments.tables and tables(arguments.tables),
        "windows": arguments.tables and windows(arguments.tables),
        "peer": arguments.tables and peer(arguments.tables),
        "shift": shift(),
        "crosses": arguments.avito and crosses(arguments.avito),
        "avito": arguments.avito and on_avito(arguments.avito),
        "speed": arguments.avito and speed(arguments.avito),
    }
    wanted = [checks for name, checks in parts.items() if checks and arguments.only in (None, name)]
    return int(not report(itertools.chain(*wanted)))


if __name__ == "__main__":
    sys.exit(main())
