"""A pipeline that a release left in mid-stream goes on under this code, on that release's own Kafka data."""

import json
import shutil
import tarfile
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from benchmarks.rig import until
from streamer import Scorer
from streamer.broker.cluster import LocalCluster
from streamer.formats.examples import Block
from streamer.kafka.control import Control
from streamer.kafka.pipeline import KafkaPipeline
from streamer.models import NAMES
from streamer.service.recovery import recover
from streamer.service.store import Store
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.pipeline import Pipeline
from tests.upgrade import make
from tests.upgrade.stories import EVENTS, KEYS, START_MS, STORIES, click_rate, fields_of

as_released = partial(pytest.approx, rel=1e-9)
on_each_disk = pytest.mark.parametrize("disk", ["old", "none"])


class Upgraded:
    """The pipeline of a release. With no `disk`, its learners lose theirs at every stop."""

    def __init__(self, pipeline, story, disk):
        self.pipeline = pipeline
        self.story = story
        self.expected = json.loads((pipeline.folder / "expected.json").read_text())
        self._disk = disk
        self._lose_disk()
        #: For each model, a learner that starts from what the release left, and is never stopped.
        self.unstopped = {model: self._opened(model) for model in story.models}

    def carry_on(self, part):
        """Returns the status once every model has learned this part of the traffic."""
        self.story.send(self.pipeline, part)
        self.pipeline.drain("join")
        for model in reversed(self.story.models):
            self.story.configure(self.pipeline, model)
            status = self.pipeline.drain("learn")
        self._lose_disk()
        return status

    def check_each_impression_was_learned_once(self):
        records = self.pipeline.messages(self.pipeline.config.topic("examples"))
        blocks = [(record.offset(), Block.decode(record.value())) for record in records]
        labels = sorted(pair for _, block in blocks for pair in self._labels_of(block))
        clicked = self.story.clicked()
        assert labels == [(number, number in clicked) for number in range(self.story.later[-1].stop)]
        learners = self.pipeline.status()["learners"]
        for model, trainer in self.unstopped.items():
            learner = learners[model]
            assert learner["examples"] + learner["passed_over"].get("clicks_missing", 0) == len(labels)
            assert learner["lost_offsets"] == 0
            learn_blocks(trainer, [each for each in blocks if each[0] >= trainer.journal.next_offset])
            assert learner["fingerprint"] == fingerprint(trainer)

    def _labels_of(self, block):
        numbers = (block.examples.time_ms - START_MS) // self.story.spacing_ms
        return zip(numbers.tolist(), block.examples.labels.astype(bool).tolist(), strict=True)

    def _opened(self, model):
        config = self.story.configure(self.pipeline, model)
        self.story.configure(self.pipeline)
        trainer = Trainer(config)
        with Store(config) as store:
            store.load(trainer)
        topics = KafkaPipeline(config, self.pipeline.cluster)
        with topics.open("examples") as examples, topics.open("control") as control:
            return recover(trainer, topics, examples, Control(control))

    def _lose_disk(self):
        if self._disk == "none":
            shutil.rmtree(self.pipeline.config.state_dir)


@contextmanager
def upgraded(release, folder, disk):
    with tarfile.open(make.FOLDER / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    broker = LocalCluster(folder / "kafka", settings=make.BROKER_SETTINGS)
    broker.start()
    try:
        with Pipeline(broker.address, folder, "ads") as pipeline:
            STORIES[release].configure(pipeline)
            yield Upgraded(pipeline, STORIES[release], disk)
    finally:
        broker.stop(abruptly=True)


def await_snapshots(scorer, status):
    learners = status["learners"]
    until(lambda: all(model.version == learners[model.name]["version"] for model in scorer.models))


def levels_of(model):
    """Each output's mean, over the click rate that there is while no clicks are lost."""
    numbers = range(35)  # Each pair of an ad and a price.
    events = [fields_of(number) for number in numbers]
    means = np.array([np.mean(model.score_many(events, model=name)) for name in NAMES])
    return means / np.mean([click_rate(number) for number in numbers])


def falls_in(status):
    """Each model's alarms, as their start and whether they last."""
    alarms = [(model, alarm) for model, learner in status["learners"].items() for alarm in learner["alarms"]]
    assert {alarm["cause"] for alarm in status["alarms"]} == {"click_rate_fell"}
    return sorted((model, alarm["since"], alarm["until"] is None) for model, alarm in alarms)


def test_every_release_has_its_archive():
    assert sorted(path.name for path in make.FOLDER.glob("*.tar.xz")) == [
        f"{each}.tar.xz" for each in STORIES
    ]


@on_each_disk
@pytest.mark.slow
def test_a_pipeline_of_0_1_learns_every_impression_once_and_its_models_score_as_before(tmp_path, disk):
    with upgraded("0.1.0", tmp_path, disk) as run, run.pipeline.scorer() as scorer:
        assert Scorer.load(tmp_path / "model").score_many(EVENTS) == as_released(run.expected["scores"])
        assert scorer.score_many(EVENTS) == as_released(run.expected["scores"])
        status = run.carry_on(run.story.later[0])
        until(lambda: scorer.model.metadata.examples == status["examples"])
        assert scorer.version > run.expected["status"]["version"]
        assert status["examples"] == run.story.later[0].stop
        run.check_each_impression_was_learned_once()


@on_each_disk
@pytest.mark.slow
def test_a_pipeline_of_0_2_goes_on_with_its_hold_and_its_split(tmp_path, disk):
    with upgraded("0.2.0", tmp_path, disk) as run, run.pipeline.scorer() as scorer:
        expected = run.expected
        for model, trainer in run.unstopped.items():
            assert trainer.examples == expected["status"]["learners"][model]["examples"]
        held = falls_in(expected["status"])
        assert [(model, lasts) for model, _, lasts in held] == [("default", True), ("next", True)]
        assert Scorer.load(tmp_path / "model").score_many(EVENTS) == as_released(expected["scores"])
        until(lambda: len(scorer.models) == 2)
        for model in scorer.models:
            assert model.score_many(EVENTS) == as_released(expected["served"][model.name])

        levels = []

        def carry_on(part):
            versions = {model.name: model.version for model in scorer.models}
            status = run.carry_on(part)
            await_snapshots(scorer, status)
            assert status["split"] == run.story.split
            assert [scorer.model_for(key).name for key in KEYS] == expected["arms"]
            assert set(expected["arms"]) == set(versions)
            for model in scorer.models:
                assert model.version > versions[model.name]
                levels.append(levels_of(model).round(2).tolist())
            return falls_in(status)

        *with_lost_clicks, repaired = run.story.later
        for part in with_lost_clicks:
            assert carry_on(part) == held
        assert carry_on(repaired) == [(model, since, False) for model, since, _ in held]
        run.check_each_impression_was_learned_once()
    # A hold that was dropped would give about 0.5, and one that was carried over twice about 2.
    assert np.allclose(levels, 1, rtol=0, atol=0.15), levels
