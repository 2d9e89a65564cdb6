"""Synthetic business and faults from the two topics to a scorer, on a real broker, with default settings."""

import numpy as np
import pytest

from benchmarks.guard.market import FEATURES, Market
from benchmarks.guard.scenarios import (
    NEW_AD,
    SMALL_AD,
    Scenario,
    campaign,
    campaign_ends,
    house_ads,
    lose,
    scale,
    viral,
)
from streamer.admin.status import read_status
from streamer.doctor.examination import examine

pytestmark = pytest.mark.slow


def run(pipeline, event, background=lambda minute: None):
    """Two ordinary hours and 80 minutes of the event. Returns the last minutes' impressions and scores."""
    story = Scenario("", "", event, background=background, quiet=120).story
    market = Market(1200, 0.05, seed=1)
    examples, columns, _ = market.draw(story, 200)
    times_ms = examples.time_ms.tolist()
    impressions = [examples.to_python(i) | {"id": i, "time": times_ms[i]} for i in range(len(examples))]
    clicked = np.flatnonzero(examples.labels)
    click_ms = examples.time_ms[clicked] + examples.delay_ms[clicked]
    pipeline.configure(features=FEATURES)
    pipeline.create_topics(2, 3)
    pipeline.send("impressions", impressions)
    # Clicks are keyed by campaign, and the large one has a partition to itself.
    partitions = np.where(columns["ad"][clicked] == NEW_AD, 2, columns["ad"][clicked] % 2)
    for partition in range(3):
        own = np.flatnonzero(partitions == partition)
        own = own[np.argsort(click_ms[own])]
        clicks = [{"id": int(clicked[i]), "time": int(click_ms[i])} for i in own]
        pipeline.send("clicks", clicks, partition=partition)
    pipeline.drain("join", "learn")
    later = market.draw(story, 5)
    with pipeline.scorer() as scorer:
        scores = scorer.score_many([later.examples.to_python(i) for i in range(len(later.truth))])
    return later, np.array(scores)


def large_campaign(minute):
    campaign(0.3, 3)(minute, 0)


@pytest.mark.parametrize(
    ("event", "ad", "noted"),
    [
        (scale(2.5), None, "all traffic"),
        (viral(SMALL_AD, 6), SMALL_AD, f"ad = {SMALL_AD}"),
        (campaign_ends, None, None),
        (house_ads, None, None),
    ],
    ids=["sale", "viral ad", "campaign ends", "house ads"],
)
def test_business_is_served_and_nothing_is_skipped(pipeline, event, ad, noted):
    later, scores = run(pipeline, event, *[large_campaign] * (event is campaign_ends))
    status = read_status(pipeline.config)
    assert status["alarms"] == []
    assert status["examples"] == status["ledger"]["read"]
    assert not noted or any(noted in note["message"] for note in status["notes"])
    own = later.columns["ad"] == ad if ad else slice(None)
    assert scores[own].sum() / later.truth[own].sum() == pytest.approx(1, abs=0.15)
    assert [finding for finding in examine(pipeline.config) if finding.level == "fault"] == []


def test_a_device_that_loses_its_clicks_is_named_and_no_part_is_mispriced(pipeline):
    later, scores = run(pipeline, lose(0.8, ("device", 1)))
    (alarm,) = read_status(pipeline.config)["alarms"]
    assert (alarm["cause"], alarm["severity"], alarm["model"]) == ("click_rate_fell", "critical", "default")
    assert "device = 1" in alarm["message"]
    devices = later.columns["device"]
    assert np.bincount(devices, scores) / np.bincount(devices, later.truth) == pytest.approx(1, abs=0.12)
    assert any("model default" in finding.message for finding in examine(pipeline.config))
