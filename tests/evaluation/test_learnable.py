"""Synthetic tables that would mislead are refused, with the cause."""

import numpy as np
import pandas as pd
import pytest

import streamer
from streamer import StreamerError

ONLY_AD = {"features": {"categorical": ["ad"]}}

pytestmark = pytest.mark.slow


@pytest.fixture
def log():
    """Ten days, with more clicks after noon."""
    random = np.random.default_rng(0)
    time = pd.Series(pd.date_range("2026-10-21", periods=14_400, freq="1min"))
    click = random.random(len(time)) < np.where(time.dt.hour < 12, 0.05, 0.2)
    return pd.DataFrame({"time": time, "ad": random.integers(5, size=len(time)), "click": click})


SORTED = {
    "whole": lambda log: log.sort_values("click").drop(columns="time"),
    "all but a row": lambda log: (
        log.sort_values("click").iloc[np.r_[-1, : len(log) - 1]].drop(columns="time")
    ),
    "within dates": lambda log: log.assign(time=log["time"].dt.floor("D")).sort_values("click"),
}


@pytest.mark.parametrize("learn", [streamer.train, streamer.evaluate])
@pytest.mark.parametrize("how", SORTED)
def test_a_table_that_is_sorted_by_its_label_is_refused(log, how, learn):
    with pytest.raises(StreamerError, match="the frame is sorted by its label"):
        learn(SORTED[how](log), ONLY_AD, label="click")


def test_a_pair_of_logs_in_which_only_the_last_impressions_are_clicked_is_refused(log):
    impressions = log.drop(columns="click").assign(id=np.arange(len(log)))
    with pytest.raises(StreamerError, match="sorted by its label"):
        streamer.evaluate(impressions, ONLY_AD, clicks=impressions[["id", "time"]].tail(500))


def test_exact_times_undo_the_sorting_and_pages_that_are_clicked_whole_pass(log):
    expected = streamer.train(log, ONLY_AD, label="click").score({"ad": 1})
    assert streamer.train(log.sort_values("click"), ONLY_AD, label="click").score({"ad": 1}) == expected
    pages = log.drop(columns="time").loc[np.arange(2000).repeat(8)]
    assert streamer.evaluate(pages, ONLY_AD, label="click").examples == 16_000


def test_the_hour_of_a_time_that_only_tables_can_spell(log, caplog):
    log = log.assign(ts=log.pop("time").dt.strftime("%y%m%d%H").astype(int))
    with pytest.raises(StreamerError, match="Give them 'time'"):
        streamer.train(log, {"features": {"categorical": ["hour(ts)"]}}, label="click", time="ts")
    scorer = streamer.train(log, {"features": {"categorical": ["hour(time)"]}}, label="click", time="ts")
    assert "give each its time as 'time'" in caplog.text
    assert scorer.score({"time": "2027-01-01T15:00:00Z"}) > 2 * scorer.score({"time": "2027-01-01T03:00:00Z"})


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
def test_the_hour_of_a_timestamp_is_scored_as_it_was_learned(log, zone, caplog):
    log["time"] = log["time"].dt.tz_localize("UTC").dt.tz_convert(zone)
    scores = streamer.train(log, {"features": {"categorical": ["hour(time)"]}}, label="click").score_many(log)
    before_noon, after_noon = np.reshape(scores, (10, 2, 720)).mean(axis=(0, 2))
    assert (before_noon, after_noon) == pytest.approx((0.05, 0.2), abs=0.03)
    assert "give each its time" not in caplog.text


def test_the_hour_of_another_column_with_microseconds_is_learned(log):
    log["ts"] = log.pop("time") + pd.Timedelta("123999us")
    scorer = streamer.train(log, {"features": {"categorical": ["hour(ts)"]}}, label="click", time="ts")
    scores = scorer.score_many(log)
    assert scores[-1] > 2 * scores[0]


def test_the_hour_can_be_a_slice_unless_times_are_made_up(log):
    with pytest.raises(StreamerError, match="names no column"):
        streamer.evaluate(log.drop(columns="time"), ONLY_AD, label="click", slices="hour(time)")
    rows = streamer.evaluate(log, ONLY_AD, label="click", slices="hour(time)").slices["hour(time)"]
    hours = [row for row in rows if row["value"] is not None]
    assert len(hours) > 10
    assert all((row["clicks"] / row["impressions"] > 0.12) == (int(row["value"]) >= 12) for row in hours)


def test_a_configuration_that_leaves_out_other_events_cannot_be_compared(log):
    other = ONLY_AD | {"impressions": {"unless": {"ad": 0}}}
    with pytest.raises(StreamerError, match="where, unless or each"):
        streamer.evaluate(log, ONLY_AD, label="click", compare={"other": other})
