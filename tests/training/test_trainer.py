"""What every driver gets from a `Trainer`. The traffic is synthetic."""

import numpy as np
import pytest

from benchmarks.guard.market import FEATURES, Market, Script
from benchmarks.guard.scenarios import SMALL_AD, Scenario, scripted
from streamer.config import parse_config
from streamer.events.examples import NO_DELAY
from streamer.service import offline
from streamer.serving.model import ServedModel
from tests.learning import Publishing, block


def test_a_delta_takes_back_what_stopped_looks_had_taught():
    publishing = Publishing(snapshots={"exact": True}).learn(3000)
    trainer = publishing.trainer
    later = block(500, 3000, 3000).examples
    events = later.events

    def served():
        publishing.publish()
        return ServedModel.of_chain(publishing.snapshots).predict(events)

    settled = served()
    provisional = trainer.start_looks()
    time_ms = later.time_ms + 3_600_000
    trainer.settle_looks(int(time_ms[0]))
    chosen, records = provisional.pending.sample(time_ms, np.where(later.labels, 1000, NO_DELAY))
    provisional.add(records, trainer.extractor.extract_examples(later.take(chosen))[0], later.to_python)
    provisional.look(int(time_ms[-1]) + 60_000)
    assert not np.allclose(served(), settled)

    revision = trainer.revision
    trainer.stop_looks()
    assert trainer.revision > revision
    np.testing.assert_array_equal(served(), settled)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_train_leaves_a_script_out_and_passes_no_alarm_on_to_the_service(workers):
    story = Scenario("", "", scripted(Script(SMALL_AD, 0.3, delay_ms=500)), quiet=120).story
    examples, columns, truth = Market(3000, 0.02).draw(story, 180)
    trainer, _ = offline.train(parse_config({"features": FEATURES}), [examples], workers, store=False)
    own = np.flatnonzero(columns["ad"] == SMALL_AD)[-500:]
    features, _ = trainer.extractor.extract_examples(examples.take(own))
    assert trainer.model.predict(features)[:, -1].sum() < 2 * truth[own].sum()
    assert trainer.guard.alarms == []
