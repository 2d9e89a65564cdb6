"""Provisional labels reach scorers early, and leave no trace. All the streams are synthetic."""

import itertools
import math

import numpy as np
import pytest

from streamer.formats.delays import count_delays
from streamer.models.overlay import Overlay
from streamer.models.predictor import Predictor
from streamer.models.provisional import Look, log_likelihood_slopes
from tests.models.streams import START_MS, clicks, new_model, of_columns, state_bytes

WINDOW_MS = 900_000
FIELDS = {"categorical": ("ad", "site")}
NEW_AD = 500
RATE = 0.02


@pytest.fixture
def model():
    """It has seen 200 ads of differing appeal, at a click rate of about 2%."""
    random = np.random.default_rng(0)
    values = random.integers(0, (200, 20), (100_000, 2))
    labels = clicks(random, random.normal(-4.1, 0.7, 200)[values[:, 0]])
    model = new_model(14, FIELDS, delay_ms=60_000)
    model.learn(*of_columns(values, labels, START_MS - 100 * np.arange(len(labels))[::-1]))
    return model


def new_ad(labels, time_ms=START_MS, negatives=1.0):
    count = len(labels)
    values = np.c_[np.full(count, NEW_AD), np.arange(count) % 20]
    return of_columns(values, labels, np.full(count, time_ms), negatives)


def published(source, model):
    return source.head(), source.serving_rows(np.arange(len(model.table)), exact=False)


def score_of_new_ad(overlay, model):
    head, rows = published(overlay, model)
    predictor = Predictor(head)
    features = predictor.with_crosses(new_ad(np.zeros(20)).features)
    return predictor.predict(rows, (features.hashes % len(rows)).astype(np.int32), features).mean(axis=0)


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


@pytest.mark.parametrize("negatives", [1.0, 0.25])
@pytest.mark.parametrize("shares", [(0, 0.5), (0, 0.2, 0.7)])
def test_looks_give_the_rate_of_the_whole_window(model, shares, negatives):
    random = np.random.default_rng(1)
    # An impression is clicked by the age of a share if its draw is below 0.4 times that share.
    draws = random.random(20_000)
    overlay = Overlay(model, WINDOW_MS)
    for before, by in itertools.pairwise(shares):
        labels = draws[draws >= 0.4 * before] < 0.4 * by
        labels = labels[labels | (random.random(len(labels)) < negatives)]
        overlay.learn(*new_ad(labels, negatives=negatives), Look(before, by))
    assert score_of_new_ad(overlay, model)[:2] == pytest.approx(0.4, rel=0.08)


def test_a_new_ad_with_ten_times_the_rate_is_scored_at_half_of_that_within_90_seconds(model):
    # It is shown ten times a second. The look is at 32 s, when six in ten clicks have come, and a snapshot
    # takes up to 10 s more. That leaves its first 48 seconds.
    random = np.random.default_rng(2)
    overlay = Overlay(model, WINDOW_MS)
    assert score_of_new_ad(overlay, model)[2] < 1.5 * RATE
    for second in range(48):
        overlay.learn(*new_ad(random.random(10) < 10 * RATE * 0.6, START_MS + 1000 * second), Look(0, 0.6))
    assert 5 * RATE < score_of_new_ad(overlay, model)[2] < 15 * RATE


def test_the_model_is_untouched_and_settling_takes_everything_out(model):
    stored = state_bytes(model)
    marks = model.changed.copy()
    head, rows = published(model, model)
    overlay = Overlay(model, WINDOW_MS)
    for second in range(120):
        overlay.learn(*new_ad([1, 0, 0], START_MS + 1000 * second), Look(0, 0.6))
    changed = overlay.take_changed()
    assert changed.tolist() == overlay.slots().tolist()
    assert set(np.flatnonzero((published(overlay, model)[1] != rows).any(axis=1))) <= set(changed)
    assert not len(overlay.take_changed())

    whole = score_of_new_ad(overlay, model)
    overlay.settle(START_MS + 90_000)
    assert 2 * RATE < score_of_new_ad(overlay, model)[1] < whole[1]
    overlay.settle(START_MS + 150_000)
    # A look that the final labels have overtaken is not learned.
    overlay.learn(*new_ad([1, 1, 1]), Look(0, 0.6))
    assert overlay.take_changed().tolist() == changed.tolist()
    assert not len(overlay.slots())
    assert overlay.head() == head
    assert published(overlay, model)[1].tobytes() == rows.tobytes()
    assert state_bytes(model) == stored
    assert (model.changed == marks).all()


def test_shares_come_from_a_histogram_of_delays():
    delays = count_delays(np.array([1000, 20_000, 32_000, 100_000, 600_000])).tolist()
    assert Look.of(delays, 0, 32_000) == (0, 0.6)
    assert Look.of(delays, 32_000, 256_000) == (0.6, 0.8)


def test_shares_that_do_not_rise_are_refused():
    with pytest.raises(ValueError, match="must rise"):
        Overlay(new_model(14, FIELDS), WINDOW_MS).learn(*new_ad([0]), Look(0.6, 0.5))
