"""A joiner, a learner and a scorer with default settings, on synthetic traffic and under a moved clock."""

from contextlib import suppress

import numpy as np
import pytest
from confluent_kafka import KafkaException

from streamer.formats.chunks import Assembler
from streamer.kafka.examples import decode_blocks
from streamer.service.learn_loop import LearnLoop
from streamer.service.store import Store
from streamer.serving.model import ServedModel
from streamer.training.blocks import learn_blocks
from streamer.training.state import fingerprint
from streamer.training.trainer import Trainer
from tests.simulation.cluster import Group, GroupMember, JoinerPorts
from tests.simulation.world import MINUTE, SECOND, World

RATE = 0.02
PER_SECOND = 50


class Topics(JoinerPorts):
    def close(self):
        pass


class Site:
    def __init__(self, folder, **settings):
        settings.setdefault("features", {"categorical": ["ad", "campaign", "user"], "bits": 14})
        self.world = World(state_dir=str(folder), **settings)
        self.random = np.random.default_rng(0)
        self.group = Group(self.world.cluster, lambda: 1)
        self.world.cluster.groups.append(self.group)
        self.world.cluster.observers.append(self._observe)
        self.scorer = None
        self._assembler = Assembler()
        self._shown = 0
        self.start_learner()

    def start_learner(self):
        world = self.world
        self.store = Store(world.config)
        trainer = Trainer(world.config)
        self.store.load(trainer)
        self.member = GroupMember(self.group)
        self.group.join(self.member)
        clock = lambda: world.now  # noqa: E731
        topics = lambda: Topics(world.cluster)  # noqa: E731
        self.loop = LearnLoop(self.store, trainer, world.cluster.own, self.member.lease, clock, None, topics)

    def crash_learner(self):
        self.store.__exit__(None)
        self.group.expel(self.member)

    def run(self, duration_ms, extra=None, clicks_lost=False, script_delay_ms=None):
        """`extra` is an ad that is shown ten times a second more, with its click rate. Returns the scores."""
        scores = []
        for _ in range(duration_ms // (2 * SECOND)):
            ads = [(int(ad), RATE) for ad in self.random.integers(20, size=2 * PER_SECOND)]
            self._show(ads + [extra] * 20 if extra else ads, clicks_lost, script_delay_ms)
            self.move_on(2 * SECOND)
            scores.append(self.score(extra[0] if extra else 3))
        return scores

    def move_on(self, step_ms):
        self.world.turn(step_ms)
        for _ in range(2):
            with suppress(KafkaException):
                self.loop.turn()

    def score(self, ad):
        return self.scorer.score({"ad": ad, "campaign": ad, "user": "unseen"}) if self.scorer else None

    def _show(self, ads, clicks_lost, script_delay_ms):
        impressions = []
        clicks = []
        for i, (ad, rate) in enumerate(self.random.permutation(np.array(ads, object))):
            self._shown += 1
            time_ms = self.world.now + 2 * SECOND * i // len(ads)
            user = int(self.random.integers(500))
            impressions.append({"id": self._shown, "time": time_ms, "ad": ad, "campaign": ad, "user": user})
            if self.random.random() < rate and not clicks_lost:
                delay_ms = min(self.random.lognormal(np.log(12 * SECOND), 1.2), 14 * MINUTE)
                delay_ms = script_delay_ms if rate == 1 else delay_ms
                clicks.append({"id": self._shown, "time": time_ms + int(delay_ms)})
        self.world.live(impressions, clicks)

    def _observe(self, messages):
        for message in messages:
            if message.topic == self.world.config.topic("snapshots") and (
                whole := self._assembler.add(message.value)
            ):
                self.scorer = ServedModel.of(whole, self.scorer)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.crash_learner()


def test_a_first_model_comes_long_before_the_first_final_label(site):
    site.run(2 * MINUTE)
    assert (site.loop.trainer.examples, site.scorer.metadata.provisional) == (0, True)
    assert RATE / 2 < site.score(3) < RATE * 1.5


@pytest.mark.slow
def test_a_new_ad_is_learned_within_90_seconds_and_again_after_a_crash_and_only_final_labels_are_stored(site):
    site.run(20 * MINUTE)
    assert site.score("new") == pytest.approx(RATE, rel=0.25)
    assert 5 * RATE < site.run(90 * SECOND, ("new", 10 * RATE))[-1] < 15 * RATE

    site.crash_learner()
    site.start_learner()
    assert 5 * RATE < site.run(40 * SECOND, ("new", 10 * RATE))[-1] < 15 * RATE
    # The final labels take over from the looks, and nothing counts twice or is missing meanwhile.
    scores = site.run(18 * MINUTE, ("new", 10 * RATE))
    assert 7 * RATE < min(scores[60:]) <= max(scores[60:]) < 13 * RATE

    clean = Trainer(site.world.config)
    site.world.loops.clear()
    for _ in range(20):
        site.loop.turn()
    learn_blocks(clean, list(decode_blocks(filter(None, site.world.cluster.own.open("examples").records))))
    assert clean.examples > 50_000
    assert fingerprint(site.loop.trainer) == fingerprint(clean)


@pytest.mark.slow
def test_missing_clicks_do_not_drag_the_scores_down(site):
    site.run(25 * MINUTE)
    scores = site.run(10 * MINUTE, clicks_lost=True)
    assert min(scores) > 0.7 * RATE
    assert scores[-1] == pytest.approx(RATE, rel=0.25)
    assert site.loop.report.status.first_look.startswith("paused")


@pytest.mark.slow
def test_a_known_ad_is_followed_when_it_goes_viral_but_not_when_a_script_clicks_it(site):
    site.run(36 * MINUTE)
    assert site.run(6 * MINUTE, (3, 10 * RATE))[-1] > 6 * RATE
    scores = site.run(6 * MINUTE, (4, 1.0), script_delay_ms=500)
    assert max(scores[45:]) < 2 * RATE


def test_without_a_first_look_a_scorer_waits_for_the_final_labels(tmp_path):
    site = Site(tmp_path, join={"first_look": "0s", "window": "2m", "grace": "10s"})
    assert site.run(2 * MINUTE)[-1] is None
    site.run(2 * MINUTE)
    site.crash_learner()
    assert not site.scorer.metadata.provisional


@pytest.mark.slow
@pytest.mark.parametrize("topic", ["impressions", "clicks"])
def test_a_stopped_clock_does_not_drag_the_scores_down(site, topic):
    site.run(20 * MINUTE)
    world = site.world
    stop_ms = world.now
    schedule = world.schedule
    world.schedule = lambda name, event, *rest: schedule(
        name, event | {"time": stop_ms} if name == topic else event, *rest
    )
    scores = site.run(8 * MINUTE)
    assert min(scores) > 0.7 * RATE
    assert scores[-1] == pytest.approx(RATE, rel=0.25)
    assert site.loop.report.status.first_look == "running"
