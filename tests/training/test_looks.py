"""Provisional labels reach scorers early, and leave no trace. All the streams are synthetic."""

import math

import numpy as np
import pytest

from streamer.config import Config, FeatureSpec
from streamer.events.examples import NO_DELAY
from streamer.faults.guard import Guard
from streamer.models.model import Model
from streamer.models.provisional import Look, log_likelihood_slopes
from streamer.training.looks import pending
from streamer.training.looks.provisional import ProvisionalLabels
from streamer.training.looks.schedule import new_schedule, set_shares
from tests.models.served import serve
from tests.models.streams import START_MS, clicks, of_columns, state_bytes

CONFIG = Config(features=FeatureSpec(categorical=("ad", "site"), bits=14))
NEW_AD = 500
#: Half of the clicks come by the first look, and a tenth after the last.
DELAYS_MS = [5_000] * 50 + [60_000] * 25 + [200_000] * 15 + [800_000] * 10


@pytest.fixture
def model():
    """It has seen 200 ads of differing appeal, at a click rate of about 2%."""
    random = np.random.default_rng(0)
    values = random.integers(0, (200, 20), (100_000, 2))
    labels = clicks(random, random.normal(-4.1, 0.7, 200)[values[:, 0]])
    model = Model(CONFIG)
    model.learn(*of_columns(values, labels, START_MS - 100 * np.arange(len(labels))[::-1]))
    return model


def new_ad(count):
    return of_columns(np.c_[np.full(count, NEW_AD), np.arange(count) % 20], np.zeros(count)).features


def looks_at_new_ad(model, count, rate, over_ms):
    random = np.random.default_rng(1)
    provisional = ProvisionalLabels(CONFIG, model, Guard(CONFIG))
    provisional.follow(START_MS, DELAYS_MS)
    delay_ms = np.where(random.random(count) < rate, random.choice(DELAYS_MS, count), NO_DELAY)
    chosen, records = provisional.pending.sample(START_MS + np.arange(count) * over_ms // count, delay_ms)
    provisional.add(records, new_ad(count).take(chosen), lambda _: {})
    return provisional, len(chosen)


def published(source, model):
    return source.head(), source.serving_rows(np.arange(len(model.table)), exact=False)


def score_of_new_ad(source, model):
    return mean_score(source, model, new_ad(20))


def mean_score(source, model, events):
    return serve(*published(source, model), events).mean(axis=0)


@pytest.mark.parametrize("clicked", [True, False])
@pytest.mark.parametrize(
    ("before", "by", "negatives"), [(0, 1, 1), (0, 0.6, 1), (0.5, 0.8, 1), (0.5, 0.8, 0.1)]
)
def test_the_slopes_are_those_of_the_likelihood(clicked, before, by, negatives):
    def log_likelihood(p):
        click = p * (by - before) / (1 - p * before)
        return math.log((click if clicked else negatives * (1 - click)) / (click + negatives * (1 - click)))

    numerator, kept = log_likelihood_slopes(0.3, clicked, Look(before, by), negatives)
    assert numerator - kept == pytest.approx((log_likelihood(0.300001) - log_likelihood(0.299999)) / 2e-6)


@pytest.mark.parametrize("age_ms", [40_000, 400_000])
@pytest.mark.parametrize(("count", "over_ms", "is_sampled"), [(20_000, 10_000, False), (150_000, 2000, True)])
def test_looks_give_the_rate_of_the_whole_window(model, count, over_ms, is_sampled, age_ms, monkeypatch):
    monkeypatch.setattr(pending, "_FEATURES_PER_S", 5000)
    provisional, taken = looks_at_new_ad(model, count, 0.05, over_ms)
    assert (taken < count) == is_sampled
    provisional.look(START_MS + age_ms)
    assert score_of_new_ad(provisional.overlay, model)[:2] == pytest.approx(0.05, rel=0.15)


def test_the_model_is_untouched_and_settling_takes_everything_out(model):
    stored = state_bytes(model)
    marks = model.changed.copy()
    head, rows = published(model, model)
    provisional, _ = looks_at_new_ad(model, 600, 0.3, 240_000)
    overlay = provisional.overlay
    provisional.look(START_MS + 300_000)
    changed = overlay.take_changed()
    assert changed.tolist() == sorted(overlay.slots().tolist())
    assert set(np.flatnonzero((published(overlay, model)[1] != rows).any(axis=1))) <= set(changed)
    # The new ad is an outlier, so each delta has its row.
    assert overlay.take_changed().tolist() == [2 * NEW_AD]

    whole = score_of_new_ad(overlay, model)
    provisional.follow(START_MS + 180_000, DELAYS_MS)
    assert 0.04 < score_of_new_ad(overlay, model)[1] < whole[1]
    provisional.follow(START_MS + 300_000, DELAYS_MS)
    # The later looks have been overtaken by the final labels, and are not learned.
    provisional.look(START_MS + 900_000)
    assert overlay.take_changed().tolist() == changed.tolist()
    assert overlay.is_empty
    assert overlay.head() == head
    assert published(overlay, model)[1].tobytes() == rows.tobytes()
    assert state_bytes(model) == stored
    assert (model.changed == marks).all()


def test_a_model_that_was_trained_without_click_times_stays_calibrated():
    """A quarter of the clicks come by the first look."""
    random = np.random.default_rng(0)
    model = Model(CONFIG)
    values = random.integers(0, (200, 20), (200_000, 2))
    history = of_columns(values, random.random(200_000) < 0.02, START_MS - np.arange(200_000)[::-1])
    model.learn(*history)
    provisional = ProvisionalLabels(CONFIG, model, Guard(CONFIG))
    events = history.features.slice(0, 2000)
    for now_ms in range(START_MS, START_MS + 200_000, 1000):
        provisional.follow(START_MS - 60_000, [])
        delay_ms = np.where(
            random.random(2000) < 0.02, random.exponential(70_000, 2000).astype(int), NO_DELAY
        )
        chosen, records = provisional.pending.sample(now_ms + np.arange(2000) // 2, delay_ms)
        provisional.add(records, events.take(chosen), lambda _: {})
        provisional.look(now_ms)
    assert provisional.clicks > 3000
    assert not provisional.pause
    assert mean_score(provisional.overlay, model, events) == pytest.approx(0.02, rel=0.1)


def test_shares_come_from_the_delays_of_final_labels(model):
    looks = new_schedule(CONFIG.join)
    set_shares(looks, DELAYS_MS, model.learned.totals)
    assert looks["age_ms"].tolist() == [20_000, 80_000, 320_000]
    assert looks["by"] == pytest.approx([0.5, 0.75, 0.9], abs=0.005)
    assert looks["before"].tolist() == [0, *looks["by"][:-1]]


def sampled(time_ms, batch=50_000, **sample):
    """The records of those unclicked impressions that are looked at, if each has 25 features."""
    queue = pending.Pending(new_schedule(CONFIG.join), groups=25)
    parts = np.split(START_MS + time_ms, range(batch, len(time_ms), batch))
    return np.concatenate([queue.sample(part, np.full(len(part), NO_DELAY), **sample)[1] for part in parts])


@pytest.mark.parametrize("per_second", [1500, 5000, 100_000, 400_000])
@pytest.mark.parametrize("resolution_ms", [1, 1000])
def test_the_sample_is_of_one_size_however_heavy_the_traffic(per_second, resolution_ms):
    time_ms = np.arange(20 * per_second) * 1000 // per_second // resolution_ms * resolution_ms
    records = sampled(time_ms)
    records = records[records["time_ms"] >= START_MS + 10_000]
    assert len(records) / 10 == pytest.approx(min(per_second, 2000), rel=0.15)
    # Two million features over the 320 s until the last look.
    assert np.count_nonzero(records["held"]) / 10 == pytest.approx(250, rel=0.15)


def test_a_torrent_after_a_quiet_day_is_sampled_at_once():
    torrent_ms = 86_400_000 + np.arange(1_000_000) // 1000
    records = sampled(np.append(np.arange(0, 86_400_000, 60_000), torrent_ms))
    assert len(records) < 110_000
    assert np.count_nonzero(records["held"]) < 25_000


def test_thin_traffic_with_times_rounded_to_the_minute_is_looked_at_whole():
    time_ms = np.repeat(np.arange(10) * 60_000, 15_000)
    assert np.count_nonzero(sampled(time_ms)["time_ms"] > START_MS) == 9 * 15_000


def test_a_log_of_sampled_negatives_is_looked_at_as_its_whole_traffic_was():
    records = sampled(np.arange(200_000) // 10, present=0.1, share=0.1)
    assert records["negatives"][-1] == pytest.approx(2000 / 100_000, rel=0.02)


def test_the_sample_does_not_depend_on_the_batches():
    time_ms = np.random.default_rng(0).integers(0, 50, 100_000) + np.arange(100_000) // 20
    assert sampled(time_ms, 777).tobytes() == sampled(time_ms).tobytes()


@pytest.mark.parametrize("negatives", [0.02, 0.002])
def test_healthy_heavy_traffic_never_pauses_the_looks_or_drops_them(model, negatives, monkeypatch):
    """Every click is looked at, and so few negatives that long runs of either come by chance."""
    per_second = 100_000
    monkeypatch.setattr(pending, "_FEATURES_PER_S", 2 * per_second * negatives)
    random = np.random.default_rng(0)
    rates = 1 / (1 + np.exp(-random.normal(-4.1, 0.7, 200)))
    provisional = ProvisionalLabels(CONFIG, model, Guard(CONFIG))
    provisional.follow(START_MS, DELAYS_MS)
    for now_ms in range(START_MS, START_MS + 60_000, 1000):
        values = random.integers(0, (200, 20), (per_second, 2))
        is_clicked = random.random(per_second) < rates[values[:, 0]]
        delay_ms = np.where(is_clicked, random.choice(DELAYS_MS, per_second), NO_DELAY)
        chosen, records = provisional.pending.sample(now_ms + np.arange(per_second) // 100, delay_ms)
        provisional.add(records, of_columns(values[chosen], np.zeros(len(chosen))).features, lambda _: {})
        provisional.look(now_ms)
        assert not provisional.pause
        assert not records["takes_all_out"].any()
    assert records["negatives"] == pytest.approx(negatives, rel=0.01)
    assert provisional.clicks > 30_000
