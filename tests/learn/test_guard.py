"""Faults in synthetic traffic, judged by what a scorer serves. Ratios are of served to true clicks."""

from itertools import pairwise

import msgspec
import numpy as np
import pytest

from benchmarks.guard.market import SMALL_AD, START_MS, Market, bot, campaign, lose, scale, seasons
from streamer.config import FeatureSpec, parse_config
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.formats.alarms import Cause
from streamer.learn import state
from streamer.learn.changes import TOUCHED
from streamer.learn.guard.watch import News, new_watch, scan
from streamer.learn.learner import Learner
from streamer.models.model import Model
from tests.models.streams import of_columns


def warm(**settings):
    market = Market(**settings)
    assert not market.learn(60)
    return market


def assert_right(minutes, factor=1, within=0.15):
    """FTRL, adPredictor and the blend."""
    ratios = np.array([minute.ratios for minute in minutes]) * factor
    assert 1 - within < ratios.min()
    assert ratios.max() < 1 + within


def first_news(stream, fields):
    spec = FeatureSpec(categorical=tuple(f"field{number}" for number in range(fields)), bits=16)
    return scan(new_watch(spec), *stream, 0, np.empty(len(stream.labels), np.int32))


def rename_ad(minute):
    minute.renamed = "ad"


def price_as_text(minute):
    minute.price_as_text = True


@pytest.mark.parametrize(("share", "negatives"), [(0.3, 1), (0.5, 1), (0.8, 1), (0.5, 0.1)])
@pytest.mark.slow
def test_lost_clicks_are_not_served_during_the_fault_or_after_it(share, negatives):
    market = warm(negatives=negatives)
    during = market.serve(40, lose(share))
    after = market.serve(25)
    assert all(minute.causes == {Cause.CLICK_RATE_FELL} for minute in during[12:])
    assert not any(minute.causes for minute in after[12:])
    assert_right(during[12:] + after)
    assert_right(during[:12], within=0.25)
    assert not market.learner.journal.passed_over


@pytest.mark.slow
def test_a_fault_that_deepens_and_is_repaired_in_two_steps_is_one_hold():
    market = warm()
    served = [market.serve(15, lose(share)) for share in (0.4, 0.8, 0.4, 0)]
    assert [bool(minutes[-1].causes) for minutes in served] == [True, True, True, False]
    assert_right([minute for minutes in served for minute in minutes][8:])
    assert len(market.learner.guard.alarms) == 1


@pytest.mark.slow
def test_a_producer_that_dies_with_all_clicks_of_some_sites_misprices_no_site():
    market = warm()
    during = market.serve(30, lose(1, slice(6, 8)))
    assert {alarm.subject for alarm in market.learner.guard.lasting} == {"site = 6", "site = 7"}
    after = market.serve(10)
    assert not after[-1].causes
    for minute in during[10:] + after:
        assert minute.site_ratios == pytest.approx(1, abs=0.3)


def test_a_bot_on_a_small_ad_is_named_and_the_ad_stays_under_twice_its_rate():
    market = warm()
    during = market.serve(20, bot(0.3, SMALL_AD))
    (alarm,) = market.learner.guard.lasting
    assert (alarm.cause, alarm.subject) == (Cause.VALUE_FLOODED, f"ad = {SMALL_AD}")
    after = market.serve(40)
    assert all(0.5 < minute.ad_ratios[SMALL_AD] < 2 for minute in during + after)
    assert_right(during + after)
    assert not after[-1].causes
    assert market.learner.journal.passed_over["click_flood"] < 0.015 * 60 * 5000


@pytest.mark.slow
def test_a_flood_on_all_ads_is_never_accepted_by_time():
    market = warm(patience="10m")
    during = market.serve(50, bot(0.3))
    market.learner.guard.note_wall_clock(0)
    market.learner.guard.note_wall_clock(10**9)
    assert market.learner.guard.withholds
    after = market.serve(10)
    assert all(minute.causes == {Cause.CLICK_FLOOD} for minute in during)
    assert not any(minute.causes for minute in after)
    assert_right(during + after)


@pytest.mark.parametrize("ads", [SMALL_AD, slice(None)])
@pytest.mark.slow
def test_a_flood_that_is_accepted_is_learned_and_its_end_is_not_held(ads):
    market = warm()
    market.learn(3, bot(0.3, ads))
    market.learner.guard.accept()
    assert not market.learn(10, bot(0.3, ads))
    assert market.serve(1, bot(0.3, ads))[0].ad_ratios[SMALL_AD] > 5
    assert not market.serve(20)[-1].causes


@pytest.mark.parametrize(
    ("fault", "cause"), [(rename_ad, Cause.FIELD_VANISHED), (price_as_text, Cause.FIELD_NOT_A_NUMBER)]
)
@pytest.mark.slow
def test_the_last_good_model_stays_until_a_field_returns_or_a_person_resumes(fault, cause):
    market = warm(patience="10m")
    assert all(minute.causes == {cause} for minute in market.serve(30, fault)[1:])
    assert market.learner.guard.withholds
    after = market.serve(3)
    assert not after[-1].causes
    assert_right(after)
    assert np.nanstd(np.log(after[-1].ad_ratios)) < 0.2
    assert market.learn(3, fault) == {cause}
    market.learner.guard.accept()
    assert not market.learn(10, fault)
    assert np.median([minute.ratio for minute in market.serve(5, fault)]) == pytest.approx(1, abs=0.15)
    assert not market.learner.guard.withholds


def test_real_changes_raise_nothing_and_leave_the_model_as_it_is_without_a_guard():
    def shift_the_mix(minute):
        minute.site_shares[-2:] = 20

    market = Market()
    learner = market.learner
    plain = Model(learner.config)
    for changes in [(), (shift_the_mix,), (), (campaign(60, 0.4, 4),), (campaign(61, 0.3, 10),), ()]:
        for _ in range(20):
            examples = market.draw(*changes)[0]
            learner.learn(examples)
            plain.learn(learner.extractor.extract(examples.events)[0], examples)
    assert not learner.guard.alarms
    assert np.array_equal(plain.table, learner.model.table)
    assert plain.head() == learner.model.head()


@pytest.mark.parametrize(("share", "appeal"), [(0.4, 4), (0.3, 10), (0.5, 0.2)])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_campaign_that_takes_over_the_traffic_raises_nothing(seed, share, appeal):
    market = warm(seed=seed)
    assert not market.learn(20, campaign(60, share, appeal)) | market.learn(10)


@pytest.mark.parametrize(("most_items", "values"), [(20, 100), (60, 300), (300, 600)])
@pytest.mark.slow
def test_long_lists_raise_nothing(most_items, values):
    random = np.random.default_rng(0)
    effects = random.normal(0, 1.2 / np.sqrt(most_items), values)
    sizes = random.integers(most_items // 2, most_items + 1, 15_000)
    lists = [random.choice(values, size, replace=False) for size in sizes]
    labels = random.logistic(size=len(lists)) < [effects[items].sum() - 2.5 for items in lists]
    events = Batch.of([msgspec.msgpack.encode({"segments": items.tolist()}) for items in lists])
    learner = Learner(parse_config({"features": {"categorical": ["segments"], "bits": 16}}))
    learner.learn(Examples(events, START_MS + 100 * np.arange(len(lists)), labels.astype(np.uint8)))
    assert (learner.guard.alarms, learner.journal.passed_over) == ([], {})


@pytest.mark.slow
def test_days_with_cycles_and_campaigns_raise_nothing():
    assert not Market(per_minute=500).learn(3 * 1440, seasons)


@pytest.mark.parametrize("way", ["resume", "event time", "wall clock"])
@pytest.mark.slow
def test_a_real_halving_is_accepted_and_new_ads_are_learned_meanwhile(way):
    market = warm(patience="30m")
    guard = market.learner.guard
    changes = scale(0.5), campaign(60, 0.1, 3)
    market.learn(5, changes[0])
    held = market.serve(20, *changes)[-1]
    assert held.causes == {Cause.CLICK_RATE_FELL}
    assert held.ad_ratios[60] == pytest.approx(2, rel=0.25)
    if way == "resume":
        guard.accept()
    elif way == "wall clock":
        guard.note_wall_clock(0)
        guard.note_wall_clock(30 * 60_000)
    else:
        market.learn(6, *changes)
    assert guard.revision
    assert_right(market.serve(10, *changes))
    reversed_ = market.serve(15, changes[1])
    assert not any(minute.causes for minute in reversed_)
    assert_right(reversed_[5:])


def random_faults(random):
    faults = [
        lose(random.uniform(0.4, 0.8)),
        bot(random.uniform(0.02, 0.03)),
        bot(0.3),
        bot(0.3, SMALL_AD),
        rename_ad,
    ]
    return [faults[index] for index in random.choice(len(faults), random.integers(1, 3), replace=False)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_random_mix_of_faults(seed):
    random = np.random.default_rng(seed)
    market = warm(seed=seed, negatives=random.choice([1, 0.2]))
    for _ in range(3):
        served = market.serve(random.integers(10, 25), *random_faults(random)) + market.serve(20)
        assert_right(served, within=0.3)
        assert not served[-1].causes - {Cause.VALUE_FLOODED}


def restarted(learner):
    copy = Learner(learner.config)
    state.load_header(copy, state.decode_header(state.encode_header(learner), "it"))
    for part in state.encode_rows(learner, learner.changed_slots(TOUCHED)):
        state.load_rows(copy, part)
    return copy


@pytest.mark.slow
def test_batches_and_restarts_in_the_middle_of_faults_change_no_bit():
    market = Market()
    story = [
        (),
        (),
        (lose(0.6),),
        (lose(0.6), bot(0.3, SMALL_AD)),
        (),
        (bot(0.3),),
        (rename_ad,),
        (),
        (scale(2),),
    ]
    examples = Examples.concatenate([market.draw(*changes)[0] for changes in story for _ in range(8)])
    whole = market.learner
    whole.learn(examples)
    assert len({alarm.cause for alarm in whole.guard.alarms}) == 5
    pieces = Learner(whole.config)
    cuts = [0, *np.sort(np.random.default_rng(0).integers(0, len(examples), 60)).tolist(), len(examples)]
    for start, stop in pairwise(cuts):
        pieces.learn(examples.slice(start, stop))
        pieces = restarted(pieces)
    assert state.fingerprint(pieces) == state.fingerprint(whole)
    assert msgspec.msgpack.encode(pieces.guard.stored()) == msgspec.msgpack.encode(whole.guard.stored())


@pytest.mark.parametrize("negatives", [1, 0.1, 0.02, 0.004])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_gap_in_the_sample_of_a_good_ads_negatives_is_no_flood(seed, negatives):
    """Clicks are rare, so few negatives are sampled, and most of a good ad's sampled examples are clicks."""
    random = np.random.default_rng(seed)
    rates = np.repeat([0.04, 0.004], [4, 96])
    events = Batch.of([msgspec.msgpack.encode({"ad": ad}) for ad in range(len(rates))])
    ads = random.integers(len(rates), size=1_000_000)
    labels = (random.random(len(ads)) < rates[ads]).astype(np.uint8)
    learner = Learner(parse_config({"features": {"categorical": ["ad"], "bits": 12}}))
    kept = np.flatnonzero(labels | (random.random(len(ads)) < negatives))
    learner.learn(Examples(events.take(ads[kept]), START_MS + kept, labels[kept], negatives))
    assert learner.guard.alarms == []
    assert learner.examples == len(kept)


@pytest.mark.parametrize(("fields", "negatives"), [(15, 0.02), (50, 0.1), (100, 0.1)])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_many_fields_of_noise_raise_nothing_at_the_start_or_when_new_ads_come(seed, fields, negatives):
    random = np.random.default_rng(seed)
    ads = np.append(random.integers(4, size=140_000), random.integers(6, size=160_000))
    labels = random.random(len(ads)) < np.array([0.01, 0.02, 0.04, 0.08, 0.1, 0.005])[ads]
    kept = np.flatnonzero(labels | (random.random(len(ads)) < negatives))
    values = np.c_[ads[kept], random.integers(5, size=(len(kept), fields - 1))]
    stream = of_columns(values, labels[kept], START_MS + kept // 2, negatives)
    assert first_news(stream, fields) == (len(kept), 0)


@pytest.mark.parametrize("fields", [30, 50])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_lost_clicks_are_found_among_many_fields(seed, fields):
    random = np.random.default_rng(seed)
    labels = random.random(240_000) < np.repeat([0.02, 0.01], [200_000, 40_000])
    kept = np.flatnonzero(labels | (random.random(len(labels)) < 0.2))
    values = random.integers(10, size=(len(kept), fields))
    stop, news = first_news(of_columns(values, labels[kept], START_MS + 12 * kept, 0.2), fields)
    assert news == News.STEP
    assert 200_000 < kept[stop - 1] < 220_000


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_with_more_clicks_than_negatives_chance_is_no_step_but_lost_clicks_are(seed):
    market = Market(seed, per_minute=50_000, rate=0.01, negatives=0.002)
    assert not market.learn(40)
    assert market.learn(5, lose(0.5)) == {Cause.CLICK_RATE_FELL}


@pytest.mark.parametrize("negatives", [0.1, 0.02])
@pytest.mark.slow
def test_a_bot_is_found_among_few_negatives_and_held_until_it_stops(negatives):
    market = warm(per_minute=20_000, negatives=negatives)
    during = market.serve(15, bot(0.3, SMALL_AD))
    after = market.serve(40)
    assert all(minute.causes == {Cause.VALUE_FLOODED} for minute in during[1:])
    assert [alarm.subject for alarm in market.learner.guard.alarms] == [f"ad = {SMALL_AD}"]
    assert not after[-1].causes
    assert np.median([minute.ad_ratios[SMALL_AD] for minute in during]) < 2
