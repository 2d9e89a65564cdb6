"""Ordinary business and faults in synthetic traffic, judged by what a scorer serves."""

from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from benchmarks.guard import scenarios
from benchmarks.guard.__main__ import SIZES, judge_business, judge_fault
from benchmarks.guard.market import ADS, FEATURES, START_MS, Market, Script
from benchmarks.guard.scenarios import SMALL_AD, both, campaign, drop, lose, scale, scripted, seasons, viral
from streamer.config import FeatureSpec, parse_config
from streamer.events.batch import Batch
from streamer.events.examples import NO_DELAY, Examples
from streamer.faults.fates import Labels
from streamer.faults.guard import Guard
from streamer.formats.alarms import Cause
from streamer.models.model import Model
from streamer.training import state
from streamer.training.changes import TOUCHED
from streamer.training.trainer import Trainer
from tests.learning import predict
from tests.models.streams import of_columns


def name_of(scenario):
    return f"{scenario.family}: {scenario.name}"


def nothing(minute, passed):
    pass


class Learning:
    """A learner of final labels, after two ordinary hours."""

    def __init__(self, seed=0, per_minute=3000, rate=0.02, negatives=1.0, quiet=120, **settings):
        self.market = Market(per_minute, rate, seed)
        self.trainer = Trainer(parse_config({"features": FEATURES, **settings}))
        self._negatives = negatives
        self._random = np.random.default_rng(seed)
        assert not self.learn(quiet)

    def draw(self, minutes, event=nothing):
        start = self.market.minutes
        drawn = self.market.draw(lambda minute: event(minute, minute.number - start), minutes)
        examples = drawn.examples
        kept = np.flatnonzero(examples.labels | (self._random.random(len(examples)) < self._negatives))
        return replace(examples.take(kept), negatives=self._negatives)

    def learn(self, minutes, event=nothing):
        """Returns the causes of the alarms that then last."""
        self.trainer.learn(self.draw(minutes, event))
        return {alarm.cause for alarm in self.trainer.guard.lasting}

    def level(self, ad=None):
        """The blend's predictions over the truth of an ordinary minute."""
        examples, columns, truth = self.market.draw(lambda minute: None)
        rows = np.arange(len(truth)) if ad is None else np.flatnonzero(columns["ad"] == ad)
        predicted = predict(self.trainer, [examples.to_python(row) for row in rows])
        return predicted[:, -1].sum() / truth[rows].sum()


@pytest.mark.slow
@pytest.mark.parametrize("scenario", list(scenarios.business()), ids=name_of)
def test_business_is_served_as_without_a_guard_and_pages_nobody(scenario):
    assert "MISS" not in judge_business(scenario, SIZES["usual"])


@pytest.mark.slow
@pytest.mark.parametrize("scenario", list(scenarios.faults()), ids=name_of)
def test_a_fault_is_named_and_kept_from_scorers(scenario):
    # What a part has learned before its total loss is found cannot be made up for: it has no clicks.
    error = 0.15 if scenario.name == "all of two sites" else 0.12
    assert "MISS" not in judge_fault(scenario, SIZES["usual"], error)


def test_real_changes_leave_the_model_bit_for_bit_as_it_is_without_a_guard():
    learning = Learning(quiet=30)
    guarded = Trainer(learning.trainer.config)
    plain = Model(guarded.config)
    for event in (nothing, nothing, scale(4), campaign(0.4, 4), nothing):
        examples = learning.draw(20, event)
        guarded.learn(examples)
        features, _ = guarded.extractor.extract_examples(examples)
        plain.learn(features, examples)
    assert np.array_equal(guarded.model.predict(features), plain.predict(features))
    assert {alarm.cause for alarm in guarded.guard.alarms} == {Cause.CLICK_RATE_ROSE}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("event", "subject"), [(scale(3), ""), (viral(SMALL_AD, 6), f"ad = {SMALL_AD}")])
def test_a_rise_is_noted_once_for_the_part_that_rose(event, subject, seed):
    learning = Learning(seed)
    assert not learning.learn(60, event)
    assert [note.subject for note in learning.trainer.guard.alarms] == [subject]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_days_with_cycles_and_campaigns_raise_nothing(seed):
    learning = Learning(seed, per_minute=1000, rate=0.05, quiet=1)
    for _ in range(4 * 24):
        assert not learning.learn(60, lambda minute, _: seasons(minute))
    assert not learning.trainer.guard.holds.ended


@pytest.mark.parametrize("negatives", [1, 0.1])
def test_a_fault_that_deepens_and_is_repaired_in_two_steps_is_one_hold(negatives):
    learning = Learning(negatives=negatives)
    for share in (0.4, 0.8, 0.4):
        assert learning.learn(40, lose(share)) == {Cause.CLICK_RATE_FELL}
        assert learning.level() == pytest.approx(1, abs=0.15)
    assert not learning.learn(40)
    assert learning.level() == pytest.approx(1, abs=0.12)
    assert len(learning.trainer.guard.alarms) == 1


@pytest.mark.parametrize("way", ["resume", "patience"])
def test_a_real_halving_is_accepted_and_new_ads_are_learned_meanwhile(way):
    learning = Learning(gate={"patience": "3h"})
    assert learning.learn(30, scale(0.5)) == {Cause.CLICK_RATE_FELL}
    assert learning.learn(90, both(scale(0.5), campaign(0.05, 3))) == {Cause.CLICK_RATE_FELL}
    event = {"site": 4, "device": 0, "format": 0, "price": 80}
    new, unknown = predict(learning.trainer, [event | {"ad": ad} for ad in (scenarios.NEW_AD, 500)])[:, -1]
    assert new > 2 * unknown
    if way == "resume":
        learning.trainer.guard.accept()
    assert not learning.learn(60 if way == "resume" else 150, scale(0.5))
    assert learning.level() == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("negatives", [1, 0.1, 0.02])
def test_a_script_is_left_out_until_it_stops_and_never_accepted_by_time(negatives):
    learning = Learning(negatives=negatives, gate={"patience": "20m"})
    assert learning.learn(90, scripted(Script(SMALL_AD, 0.3, delay_ms=500))) == {Cause.CLICKS_SCRIPTED}
    assert learning.level(SMALL_AD) < 2
    assert not learning.learn(60)
    assert [alarm.subject for alarm in learning.trainer.guard.alarms] == [f"ad = {SMALL_AD}"]


@pytest.mark.parametrize("seed", range(3))
def test_a_quick_ad_is_no_script_where_many_people_click_within_a_second(seed):
    def quick_site(minute, passed):
        minute.delays_ms.update(dict.fromkeys(range(ADS), 4000))

    learning = Learning(seed, quiet=1)
    assert not learning.learn(60, quick_site)
    learning.learn(20, both(quick_site, campaign(0.1, 3, delay_ms=400)))
    assert not [alarm for alarm in learning.trainer.guard.alarms if alarm.severity != "note"]


def test_a_script_that_is_accepted_is_learned():
    learning = Learning()
    script = scripted(Script(SMALL_AD, 0.3, delay_ms=500))
    assert learning.learn(10, script)
    learning.trainer.guard.accept()
    assert not learning.learn(30, script)
    assert learning.level(SMALL_AD) > 3


@pytest.mark.parametrize(
    ("field", "cause", "pages"),
    [
        ("ad", Cause.FIELD_VANISHED, True),
        ("format", Cause.FIELD_VANISHED, False),
        ("price", Cause.FIELD_NOT_A_NUMBER, False),
    ],
)
def test_a_field_that_vanishes_pages_only_if_it_carried_weight_and_learning_goes_on(field, cause, pages):
    learning = Learning()
    assert learning.learn(10, drop(field)) == {cause}
    assert [(alarm.subject, alarm.pages) for alarm in learning.trainer.guard.alarms] == [(field, pages)]
    assert not learning.trainer.journal.passed_over
    assert not learning.learn(10)


def restarted(trainer):
    copy = Trainer(trainer.config)
    state.load_header(copy, state.decode_header(state.encode_header(trainer), "it"))
    for part in state.encode_rows(trainer, trainer.changed_slots(TOUCHED)):
        state.load_rows(copy, part)
    return copy


@pytest.mark.slow
def test_batches_and_restarts_in_the_middle_of_faults_change_no_bit():
    learning = Learning(quiet=1)
    script = scripted(Script(SMALL_AD, 0.3, delay_ms=500))
    robots = scripted(Script(None, 0.02, users=2))
    story = [nothing] * 3 + [
        lose(0.6),
        both(lose(0.6), script),
        nothing,
        robots,
        drop("ad"),
        nothing,
        scale(3),
    ]
    examples = Examples.concatenate([learning.draw(15, event) for event in story])
    whole = Trainer(learning.trainer.config)
    whole.learn(examples)
    assert len({alarm.cause for alarm in whole.guard.alarms}) == 5
    pieces = Trainer(whole.config)
    cuts = [0, *np.sort(np.random.default_rng(0).integers(0, len(examples), 60)).tolist(), len(examples)]
    for start, stop in pairwise(cuts):
        pieces.learn(examples.slice(start, stop))
        pieces = restarted(pieces)
    assert state.fingerprint(pieces) == state.fingerprint(whole)
    assert msgspec.msgpack.encode(pieces.guard.stored()) == msgspec.msgpack.encode(whole.guard.stored())


@pytest.mark.parametrize("negatives", [1, 0.1, 0.02, 0.004])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_gap_in_the_sample_of_a_good_ads_negatives_raises_nothing(seed, negatives):
    """Clicks are rare, so few negatives are sampled, and most of a good ad's sampled examples are clicks."""
    random = np.random.default_rng(seed)
    rates = np.repeat([0.04, 0.004], [4, 96])
    events = Batch.of([msgspec.msgpack.encode({"ad": ad}) for ad in range(len(rates))])
    ads = random.integers(len(rates), size=1_000_000)
    labels = (random.random(len(ads)) < rates[ads]).astype(np.uint8)
    trainer = Trainer(parse_config({"features": {"categorical": ["ad"], "bits": 12}}))
    kept = np.flatnonzero(labels | (random.random(len(ads)) < negatives))
    trainer.learn(Examples(events.take(ads[kept]), START_MS + kept, labels[kept], negatives))
    assert trainer.guard.alarms == []
    assert trainer.examples == len(kept)


@pytest.mark.parametrize(("most_items", "values"), [(20, 100), (300, 600)])
@pytest.mark.slow
def test_long_lists_raise_nothing(most_items, values):
    random = np.random.default_rng(0)
    lists = [random.choice(values, random.integers(most_items)).tolist() for _ in range(2000)]
    events = Batch.of([msgspec.msgpack.encode({"tags": tags}) for tags in lists])
    rows = random.integers(len(lists), size=100_000)
    labels = (random.random(len(rows)) < 0.05).astype(np.uint8)
    trainer = Trainer(parse_config({"features": {"categorical": ["tags"], "bits": 14}}))
    trainer.learn(Examples(events.take(rows), START_MS + 50 * np.arange(len(rows)), labels))
    assert trainer.guard.alarms == []


def alarms_of(values, labels, time_ms, negatives):
    spec = FeatureSpec(categorical=tuple(f"field{number}" for number in range(values.shape[1])), bits=16)
    guard = Guard(msgspec.structs.replace(parse_config({"features": FEATURES}), features=spec))
    features, _ = of_columns(values, labels, time_ms, negatives)
    count = len(labels)
    guard.judge(
        features, Labels.of(labels, np.full(count, NO_DELAY), time_ms, np.full(count, negatives)), str
    )
    return guard.alarms


@pytest.mark.parametrize(("fields", "negatives"), [(15, 0.02), (50, 0.1), (100, 0.1)])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_many_fields_of_noise_raise_nothing_at_the_start_or_when_new_ads_come(seed, fields, negatives):
    random = np.random.default_rng(seed)
    ads = np.append(random.integers(4, size=140_000), random.integers(6, size=160_000))
    labels = random.random(len(ads)) < np.array([0.01, 0.02, 0.04, 0.08, 0.1, 0.005])[ads]
    kept = np.flatnonzero(labels | (random.random(len(ads)) < negatives))
    values = np.c_[ads[kept], random.integers(5, size=(len(kept), fields - 1))]
    assert alarms_of(values, labels[kept], START_MS + 20 * kept, negatives) == []


@pytest.mark.parametrize("fields", [30, 50])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_lost_clicks_are_found_among_many_fields(seed, fields):
    random = np.random.default_rng(seed)
    labels = random.random(240_000) < np.repeat([0.02, 0.01], [200_000, 40_000])
    kept = np.flatnonzero(labels | (random.random(len(labels)) < 0.2))
    values = random.integers(10, size=(len(kept), fields))
    (alarm,) = alarms_of(values, labels[kept], START_MS + 12 * kept, 0.2)
    assert (alarm.cause, alarm.subject) == (Cause.CLICK_RATE_FELL, "")
    assert alarm.since_ms == pytest.approx(START_MS + 12 * 200_000, abs=60_000)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_with_more_clicks_than_negatives_chance_is_no_fall_but_lost_clicks_are(seed):
    learning = Learning(seed, per_minute=50_000, rate=0.01, negatives=0.002, quiet=40)
    assert learning.learn(10, lose(0.5)) == {Cause.CLICK_RATE_FELL}
