"""The default model as served, against the plain one and Vowpal Wabbit, and what each method costs and gains.

    python -m benchmarks.accuracy --tables DIR --avito DIR

`--tables` holds samples of public logs, with the names in `logs.TABLES`. `--avito` holds the Avito files,
real or generated. A part whose folder is not given is left out. Exits 1 if a target is missed.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.accuracy.logs import TABLES, Log
from benchmarks.accuracy.methods import BLEND, measure, on_avito, shift
from benchmarks.accuracy.peers import ServedWabbit
from benchmarks.accuracy.served import LOOK_DELAY_MS, plain_model, serve, snapshot_bytes
from benchmarks.accuracy.speed import against_plain, two_workers
from benchmarks.rig import Checks, report
from streamer.config import Config, Duration
from streamer.features.extractor import Extractor
from streamer.kernels import F64
from streamer.models.metrics import Metrics
from streamer.models.model import Model, label_delay_ms
from streamer_replay.avito import open_avito, ready_config
from streamer_replay.encode import to_examples

#: The highest NE from final labels alone, and with looks. Other tables are held to the plain model.
_TARGETS = {"ebnerd.csv.gz": 0.885, "kuairand.csv.gz": 0.871, "amazon-access.csv.gz": 0.740}
_TARGETS_WITH_LOOKS = {"ebnerd.csv.gz": 0.872, "kuairand.csv.gz": 0.870}
_TOLERANCE = 1.002
#: Calibration is held to 2% only with this many clicks, since chance alone moves it that much with fewer.
_CALIBRATION_CLICKS = 10_000
#: Snapshots come less often than in the service, which keeps the run short and can only raise the loss.
_EVERY_MS = 60_000
_EVERY_WITH_LOOKS_MS = 30_000


def judge(log: Log, predictions: F64) -> tuple[float, float]:
    """NE and calibration, from when the first label is known."""
    first_label_ms = log.time_ms[0] + label_delay_ms(Config(features=log.spec))
    start = np.searchsorted(log.time_ms, first_label_ms) if log.has_times else 0
    metrics = Metrics(["it"])
    metrics.add(predictions[start:, None].copy(), log.labels[start:])
    figures = metrics.summary()["models"]["it"]
    return figures["ne"], figures["calibration"]


def tables(folder: Path) -> Checks:
    for name in TABLES:
        log = Log.of_table(folder / name)
        config = Config(features=log.spec)
        models = (Model(config, None if log.has_times else 0), plain_model(config))
        (ne, calibration), (plain, _) = (
            judge(log, serve(log, config, model, _EVERY_MS)[:, BLEND]) for model in models
        )
        is_calibrated = abs(calibration - 1) <= 0.02 or log.labels.sum() < _CALIBRATION_CLICKS
        yield (
            f"{name}: NE {ne:.4f}, plain {plain:.4f}; calibration {calibration:.3f}",
            ne <= _TARGETS.get(name, plain * _TOLERANCE) and is_calibrated,
        )
        size, plain_size = map(snapshot_bytes, models)
        yield f"{name}: a snapshot has {size:,} bytes, plain {plain_size:,}", size <= 3 * plain_size


def looks(folder: Path) -> Checks:
    for name, target in _TARGETS_WITH_LOOKS.items():
        log = Log.of_table(folder / name)
        results = []
        for window in ("15m", "2h"):
            config = Config(features=log.spec)
            config = replace(config, join=replace(config.join, window=Duration.parse(window)))
            predictions = serve(log, config, Model(config, LOOK_DELAY_MS), _EVERY_WITH_LOOKS_MS, looks=True)
            results.append(judge(log, predictions[:, BLEND]))
        (ne, calibration), (long_ne, _) = results
        yield (
            f"{name} with looks: NE {ne:.4f}; calibration {calibration:.3f}",
            ne <= target and abs(calibration - 1) <= 0.02,
        )
        yield f"{name} with looks and a window of 2 hours: NE {long_ne:.4f}", long_ne < ne * 1.01


def peer(folder: Path) -> Checks:
    for name in TABLES:
        log = Log.of_table(folder / name)
        config = Config(features=log.spec)
        model = Model(config, None if log.has_times else 0)
        ours, _ = judge(log, serve(log, config, model, _EVERY_MS)[:, BLEND])
        with tempfile.TemporaryDirectory() as scratch:
            wabbit = ServedWabbit(Path(scratch), log, label_delay_ms(config))
            results = [(judge(log, wabbit.predict(setting))[0], setting) for setting in wabbit.settings]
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
    parser.add_argument("--only", choices=("tables", "looks", "peer", "shift", "crosses", "avito", "speed"))
    arguments = parser.parse_args()
    parts = {
        "tables": arguments.tables and tables(arguments.tables),
        "looks": arguments.tables and looks(arguments.tables),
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
