import msgpack
import msgspec
import numpy as np
import pytest

from streamer.config import parse_config
from streamer.config.models import AdPredictor, Ftrl
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.formats.head import Head
from streamer.models.parallel import ShardedUpdates
from streamer.service import offline
from tests.models.streams import START_MS, clicks, measure, new_model, state_bytes

FIELDS = {"categorical": ("ad", "site", "position"), "numeric": ("price",), "crosses": (("ad", "site"),)}
COUNT = 400_000
PAPERS = {"ftrl": Ftrl(alpha=0.3), "adpredictor": AdPredictor(beta=1.0)}


@pytest.fixture(scope="module")
def examples():
    random = np.random.default_rng(0)
    values = random.integers(1, (1000, 50, 4, 100), (20_000, 4))
    log_odds = random.normal(0, 0.7, 1000)[values[:, 0]] - values[:, 2] / 3 - np.log(values[:, 3]) / 4
    names = ("ad", "site", "position", "price")
    picks = random.integers(0, len(values), COUNT)
    events = Batch.of([msgpack.packb(dict(zip(names, row, strict=True))) for row in values.tolist()])
    return Examples(events.take(picks), START_MS + 2000 * np.arange(COUNT), clicks(random, log_odds[picks]))


def train(examples, workers, shards, **setup):
    model = new_model(16, FIELDS, **setup)
    features, _ = Extractor(model.spec).extract(examples.events)
    return model, ShardedUpdates(model, workers, shards).learn(features, examples)


@pytest.mark.parametrize("setup", [{}, PAPERS])
@pytest.mark.slow
def test_eight_shards_learn_nearly_as_well_as_one(examples, setup):
    (_, alone), (model, together) = (train(examples, 2, shards, **setup) for shards in (1, 8))
    late = slice(COUNT // 2, None)
    assert (alone[late] != together[late]).any()
    ratio = measure(together[late], examples.labels[late]) / measure(alone[late], examples.labels[late])
    assert ratio.max() < 1.005
    used = np.flatnonzero(model.table.any(axis=1))
    assert model.fill()["used"] == len(used)
    assert (model.changed[used] == 0xFF).all()
    assert model.dense["totals"][0] == COUNT
    assert Head.decode(msgspec.msgpack.encode(model.head())).bits == 16


def test_one_shard_is_plain_learning(examples):
    part = examples.slice(0, 50_000)
    plain = new_model(16, FIELDS)
    plain.learn(Extractor(plain.spec).extract(part.events)[0], part)
    assert state_bytes(train(part, 1, None)[0]) == state_bytes(plain)


def test_the_number_of_workers_changes_no_bit(examples):
    part = examples.slice(0, 150_000)
    assert state_bytes(train(part, 1, 4)[0]) == state_bytes(train(part, 3, 4)[0])


def test_unreadable_events_are_reported_and_not_learned(examples):
    bad = Examples(Batch.of([b"\xc1"] * 5000), np.full(5000, START_MS), np.ones(5000, np.uint8))
    mixed = Examples.concatenate([examples.slice(0, 60_000), bad, examples.slice(60_000, 70_000)])
    config = parse_config({"features": {"categorical": ["ad"], "bits": 16}})
    trainer, result = offline.train(config, [mixed], workers=2, store=False)
    model = trainer.model
    assert (result["refused"], result["examples"]) == (5000, 70_000)
    assert model.dense["totals"][0] == 70_000
