"""The model finds the crosses that pay, and no others. All the streams are synthetic."""

import itertools
import math

import msgpack
import numpy as np
import pytest

from streamer.config import Config, FeatureSpec
from streamer.config.models import Ftrl
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.models.inspect import summarise
from streamer.models.parallel import ShardedUpdates
from streamer.models.state import OWNER
from streamer.service.leader import status_of
from streamer.serving.model import ServedModel
from streamer.training import state
from streamer.training.changes import TOUCHED
from streamer.training.trainer import Trainer
from tests.models.streams import START_MS, clicks, measure, new_model, of_columns, state_bytes

NAMES = tuple("abcdefghijkl")
#: More pairs than can be candidates at once.
TWELVE = {"categorical": NAMES}
COUNT = 130_000


def interacting(pair, count=COUNT, seed=0):
    """Neither of the two fields says anything alone. Returns the values, and the labels."""
    random = np.random.default_rng(seed)
    values = random.integers(0, 8, (count, len(NAMES)))
    return values, clicks(random, (values[:, pair[0]] + values[:, pair[1]]) % 2 * 1.5 - 2)


def found(model):
    return [cross.name for cross in model.found_crosses()]


def test_it_finds_the_one_pair_that_matters_and_drops_it_for_the_next():
    model = new_model(14, TWELVE, discover=2)
    stream = of_columns(*interacting((3, 10)))
    predictions = model.learn(*stream)
    assert "d × k" in found(model)
    assert measure(predictions[-20_000:], stream.labels[-20_000:])[2] < 0.94

    for seed in (1, 2, 3):
        model.learn(*of_columns(*interacting((0, 5), seed=seed)))
    assert found(model) == ["a × f"]
    # The dropped crosses have left no rows behind.
    assert model.fill()["used"] == np.count_nonzero(model.table[:, OWNER]) < 12 * 8 + 65
    assert sum(group["used"] for group in summarise(model)["groups"]) == model.fill()["used"]


def test_crosses_cost_nothing_where_there_are_none():
    random = np.random.default_rng(0)
    values = random.integers(0, 30, (COUNT, len(NAMES)))
    stream = of_columns(values, clicks(random, values[:, 0] / 15 - 3))
    searching, plain = (new_model(16, TWELVE, discover=discover).learn(*stream) for discover in (12, 0))
    assert measure(searching, stream.labels)[2] < measure(plain, stream.labels)[2] * 1.002


@pytest.mark.parametrize("settings", [{"discover": 0}, {"ftrl": Ftrl(alpha=0.1)}])
def test_nothing_is_found_when_turned_off_or_beside_a_papers_algorithm(settings):
    model = new_model(14, TWELVE, **settings)
    model.learn(*of_columns(*interacting((3, 10), 20_000)))
    assert found(model) == []


def test_a_lower_limit_applies_to_a_running_model():
    stream = of_columns(*interacting((0, 1), 30_000))
    stored = new_model(14, TWELVE)
    stored.learn(*stream.cut(0, 20_000))
    assert len(found(stored)) > 1
    model = new_model(14, TWELVE, discover=1)
    model.table[:] = stored.table
    model.changed[:] = stored.changed
    for name, array in stored.dense.items():
        model.dense[name][...] = array
    model.learn(*stream.cut(20_000, 30_000))
    assert found(model) == ["a × b"]


CONFIG = Config(features=FeatureSpec(categorical=NAMES[:4], bits=12))


@pytest.fixture(scope="module")
def examples():
    values, labels = interacting((1, 2), 60_000)
    events = Batch.of([msgpack.packb(dict(zip(NAMES[:4], row, strict=False))) for row in values.tolist()])
    return Examples(events, START_MS + 500 * np.arange(len(labels)), labels)


@pytest.fixture(scope="module")
def trainer(examples):
    trainer = Trainer(CONFIG)
    trainer.learn(examples)
    return trainer


def test_crosses_survive_restarts_bit_for_bit(examples, trainer):
    resumed = Trainer(CONFIG)
    for start, stop in itertools.pairwise([0, 255, 256, 5000, 41_111, len(examples)]):
        header = state.decode_header(state.encode_header(resumed), "it")
        parts = list(state.encode_rows(resumed, resumed.changed_slots(TOUCHED)))
        resumed = Trainer(CONFIG)
        state.load_header(resumed, header)
        for part in parts:
            state.load_rows(resumed, part)
        resumed.learn(examples.slice(start, stop))
    assert state_bytes(resumed.model) == state_bytes(trainer.model)


def test_parallel_training_finds_them_too(examples):
    trainer = Trainer(CONFIG)
    model = trainer.model
    predictions = ShardedUpdates(model, 2, 2).learn(trainer.extractor.extract_examples(examples)[0], examples)
    assert "b × c" in found(model)
    assert measure(predictions[-10_000:], examples.labels[-10_000:])[2] < 0.94


def test_scorers_follow_and_everything_names_them(trainer):
    metadata = SnapshotMetadata(model="", version=1, newest_version=1, created_ms=0, examples=0, parent=None)
    scorer = ServedModel.of(EncodedSnapshot.wrap(metadata, trainer.snapshot(True).encode(False)))
    event = {"a": 0, "b": 3, "c": 4, "d": 1}
    features, _ = Extractor(CONFIG.features).extract(Batch.of([msgpack.packb(event)]))
    assert scorer.score(event) == pytest.approx(trainer.model.predict(features)[0, 2], rel=0.02)

    explanation = scorer.explain(event)
    largest = explanation.contributions[0]
    assert (largest.name, largest.kind, largest.value) == ("b × c", "found cross", [3, 4])
    assert [each.kind for each in explanation.contributions].count("network") == 1
    total = explanation.base + sum(each.log_odds for each in explanation.contributions)
    assert 1 / (1 + math.exp(-total)) == pytest.approx(explanation.probability)
    assert "network" not in [each.kind for each in scorer.explain(event, model="ftrl").contributions]

    heaviest = summarise(trainer.model)["groups"][0]
    assert (heaviest["name"], heaviest["kind"]) == ("b × c", "found cross")
    assert "b × c" in status_of(trainer, None, 0).found_crosses
