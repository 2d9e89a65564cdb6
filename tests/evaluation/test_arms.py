"""An experiment's arms are compared fairly. All the logs are synthetic."""

import msgspec
import numpy as np
import pytest

from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.training.arms import ArmCounter, Experiment, summarise_arms

CONFIG = parse_config({"features": {"categorical": ["ad"]}, "served": {"model": "arm", "probability": "p"}})
EVENTS = Batch.of([msgspec.msgpack.encode({"arm": arm, "p": 0.05}) for arm in ("default", "next")])
DAY_MS = 86_400_000


def arms_of(seed, shares, rates, lift=0.0, days=1, negatives=1.0):
    """`shares` are the challenger's, and `rates` the click rates, for each impression."""
    random = np.random.default_rng(seed)
    arms = (random.random(len(shares)) < shares).astype(np.int64)
    labels = (random.random(len(shares)) < rates + lift * arms).astype(np.uint8)
    kept = np.flatnonzero(labels | (random.random(len(shares)) < negatives))
    examples = Examples(EVENTS.take(arms[kept]), kept * days * DAY_MS // len(shares), labels[kept], negatives)
    experiment = Experiment()
    counter = ArmCounter(CONFIG)
    for start in range(0, len(kept), 16_384):
        counter.add(experiment, examples.slice(start, min(start + 16_384, len(kept))))
    return summarise_arms(experiment)["arms"]


@pytest.mark.parametrize("negatives", [1.0, 0.3])
@pytest.mark.parametrize("shares", [(0.2, 0.2), (0.05, 0.5), (0.2, 0.0)])
@pytest.mark.slow
def test_equal_arms_differ_one_time_in_twenty_though_shares_and_click_rate_change(shares, negatives):
    shares = np.repeat(shares, 20_000)
    rates = np.repeat([0.04, 0.06], 20_000)
    arms = [arms_of(seed, shares, rates, negatives=negatives)[1] for seed in range(60)]
    for measure in ("click_rate_change", "log_loss_change"):
        values, lows, highs = np.array([list(arm[measure].values()) for arm in arms]).T
        assert np.count_nonzero((lows > 0) | (highs < 0)) <= 8
        assert np.mean(highs - lows) / 2 == pytest.approx(1.96 * values.std(), rel=0.3)


@pytest.mark.parametrize("days", [1, 30, 300])
def test_all_of_a_thin_log_counts_and_shows_a_lift(days):
    default, challenger = arms_of(0, np.full(100_000, 0.2), 0.04, lift=0.01, days=days)
    assert default["impressions"] + challenger["impressions"] > 99_950
    assert 0 < challenger["click_rate_change"]["low"] < 0.01 < challenger["click_rate_change"]["high"]


def test_an_arm_ends_a_day_after_its_last_impression():
    arms = arms_of(0, np.repeat([0.2, 0.0], 50_000), 0.04, days=4)
    assert [arm["model"] for arm in arms] == ["default"]
