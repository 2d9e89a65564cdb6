"""Small logs with known effects."""

import csv

import msgpack
import numpy as np

from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.training.trainer import Trainer
from streamer_replay.evaluation import EvaluationPlan, evaluate
from streamer_replay.evaluation.protocol import Step
from streamer_replay.sources import SourceOptions
from streamer_replay.tables import TableOptions

START_MS = 1_700_000_000_000
FEATURES = {"categorical": ["ad", "position", "noise"], "bits": 14}


def configuration(**settings):
    return parse_config({"features": FEATURES, **settings})


def traffic(count, seed=0, gap_ms=1000):
    """`chance` is the true probability, which depends on the ad and the position."""
    rng = np.random.default_rng(seed)
    ad = rng.integers(0, 12, count)
    position = rng.integers(1, 4, count)
    chance = 1 / (1 + np.exp(0.3 - 0.25 * (ad - 6) + 0.8 * position))
    columns = {
        "id": np.arange(count),
        "time": START_MS + gap_ms * np.arange(count),
        "ad": ad,
        "position": position,
        "noise": rng.integers(0, 5, count),
        "chance": chance.round(6),
        "click": (rng.random(count) < chance).astype(int),
    }
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def backtest(path, config=None, **plan):
    return evaluate(
        path,
        config or configuration(),
        SourceOptions(table=TableOptions(label="click")),
        EvaluationPlan(**plan),
    )


def examples_of(rows, negatives=1.0):
    events = Batch.of([msgpack.packb({k: v for k, v in row.items() if k != "click"}) for row in rows])
    time_ms = np.array([row["time"] for row in rows])
    labels = np.array([row["click"] for row in rows], np.uint8)
    return Examples(events, time_ms, labels, negatives)


def step_of(rows, config=None, learned=True):
    examples = examples_of(rows)
    features, _ = Extractor((config or configuration()).features).extract(examples.events)
    return Step(examples, features, None, learned, True)


def learner_without_delay(config):
    """Its figures are those with every label at once."""
    trainer = Trainer(config)
    trainer.model.delay_ms = 0
    return trainer
