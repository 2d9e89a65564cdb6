"""The one counter of absent fields, and what a learner makes of it."""

import numpy as np
import pytest

from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import Examples
from streamer.features.absence import AbsenceCounter
from streamer.features.extractor import Extractor
from streamer.training import state
from streamer.training.trainer import Trainer
from tests.golden.make import FOLDERS, copy_state

CONFIG = parse_config(
    {
        "features": {
            "categorical": ["ad", "rare"],
            "numeric": ["price"],
            "crosses": [["ad", "slot"]],
            "bits": 8,
        }
    }
)


def batch(events):
    return Batch.of(list(map(from_python, events)))


def learn(trainer, events):
    trainer.learn(Examples(batch(events), np.arange(len(events)), np.zeros(len(events), np.uint8)))


def test_each_event_counts_once_for_each_field_that_it_lacks():
    counter = AbsenceCounter(CONFIG.features)
    events = [{"ad": [1, 2], "price": 3}, {"ad": "", "price": 1}, {"slot": 1}, {"ad": 1, "rare": 1}]
    counter.add(Extractor(CONFIG.features).extract(batch(events))[0])
    assert (counter.shares.tolist(), counter.empty_share) == ([0.5, 0.75, 0.5, 0.0], 0.25)
    counter.fade(0.5)
    counter.add(Extractor(CONFIG.features).extract(batch([{}] * 2))[0])
    assert (counter.shares.tolist(), counter.empty_share) == ([0.75, 0.875, 0.75, 0.0], 0.625)


def test_one_value_that_no_survey_samples_shows_that_a_field_exists():
    trainer = Trainer(CONFIG)
    learn(trainer, [{"ad": 1, "price": 2}] * 1999 + [{"rare": 1}])
    assert trainer.absent_fields == ["slot"]


@pytest.mark.parametrize("folder", FOLDERS[:2], ids=lambda folder: folder.name)
def test_an_earlier_journal_keeps_the_fields_that_it_had_seen(folder, tmp_path):
    trainer = Trainer(copy_state(tmp_path, folder))
    header = state.decode_header((folder / "checkpoint-header").read_bytes(), "it")
    first, second = (group.name for group in trainer.config.features.groups[:2])
    header.earlier.present[1] = 0
    if header.journal.fields.unseen is not None:
        header.journal.fields.unseen = [first, second]
    state.load_header(trainer, header)
    assert trainer.absent_fields == [second]
