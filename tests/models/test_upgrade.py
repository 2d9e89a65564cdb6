"""A model that release 0.1 stored goes on as it was, and gains the new parts."""

import numpy as np
from msgspec.structs import replace

from streamer import Scorer
from streamer.config import parse_config
from streamer.config.models import Blend
from streamer.features.extractor import Extractor
from streamer.formats.examples import Block
from streamer.models.blend import NETWORK_INPUT
from streamer.models.model import Model
from streamer.training import state
from streamer.training.trainer import Trainer
from streamer.training.upgrade import format_1_parts
from tests.golden.make import FOLDER, SETTINGS
from tests.models.streams import clicks, of_columns

CONFIG = parse_config(SETTINGS)
EXAMPLES = Block.decode((FOLDER / "block").read_bytes()).examples


def released():
    trainer = Trainer(CONFIG)
    state.load_header(trainer, state.decode_header((FOLDER / "checkpoint-header").read_bytes(), "it"))
    state.load_rows(trainer, (FOLDER / "checkpoint-rows").read_bytes())
    return trainer.model


def test_without_the_new_parts_it_learns_what_the_release_did():
    features = replace(CONFIG.features, discover=0)
    model = Model(replace(CONFIG, features=features, blend=Blend(network=False)), delay_ms=0)
    model.learn(Extractor(features).extract(EXAMPLES.events)[0], EXAMPLES)
    expected = released()
    # Every bit is equal on the kind of machine that wrote the sample. Another's exp may round otherwise.
    np.testing.assert_allclose(model.table, expected.table, rtol=1e-11)
    for name, index in format_1_parts(model).items():
        np.testing.assert_allclose(model.dense[name][index], expected.dense[name][index], rtol=1e-11)


def test_a_released_state_predicts_as_its_snapshot_did():
    features, _ = Extractor(CONFIG.features).extract(EXAMPLES.events)
    published = Scorer.load(FOLDER / "model").model.predict(EXAMPLES.events)
    np.testing.assert_allclose(released().predict(features), published, rtol=0.01)


def test_a_released_state_gains_crosses_and_a_network():
    model = released()
    assert not model.found_crosses()
    random = np.random.default_rng(0)
    values = random.integers(0, 4, (10_000, 3))
    model.learn(*of_columns(values, clicks(random, (values[:, 0] + values[:, 1]) % 2 * 2 - 2)))
    assert [0, 1] in model.discovery.places[:, :2].tolist()
    assert model.head().blend[NETWORK_INPUT] != 0
