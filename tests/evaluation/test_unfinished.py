"""An export that ends now has impressions whose clicks are still to come. All traffic here is synthetic."""

import numpy as np
import pandas as pd
import pytest

import streamer
from streamer import StreamerError

HOUR_MS = 3_600_000
START_MS = 1_700_000_000_000
RATE = 0.1
CONFIG = {"features": {"categorical": ["ad"], "bits": 12}, "join": {"window": "4d"}}


def export(days, median_h, clicks_run_on_h, count=40_000, seed=0):
    """A table whose `clicked_at` is empty for a click that has not come yet."""
    random = np.random.default_rng(seed)
    end_ms = START_MS + days * 24 * HOUR_MS
    time_ms = np.sort(random.integers(START_MS, end_ms, count))
    delay_ms = np.minimum(random.lognormal(np.log(median_h * HOUR_MS), 0.7, count), 95 * HOUR_MS).astype(int)
    is_clicked = (random.random(count) < RATE) & (time_ms + delay_ms <= end_ms + clicks_run_on_h * HOUR_MS)
    clicked_at = pd.Series(time_ms + delay_ms, dtype="Int64").where(is_clicked)
    return pd.DataFrame(
        {"id": range(count), "time": time_ms, "ad": random.integers(5, size=count), "clicked_at": clicked_at}
    )


def as_table(log):
    return log, {"click_time": "clicked_at"}


def as_pair(log):
    clicks = log.dropna()[["id", "clicked_at"]].rename(columns={"clicked_at": "time"})
    return log.drop(columns="clicked_at"), {"clicks": clicks}


@pytest.mark.parametrize("shape", [as_table, as_pair])
@pytest.mark.parametrize(
    ("days", "median_h", "clicks_run_on_h"), [(14, 24, 0), (14, 24, 0.2), (14, 24, -12), (3, 2, 0)]
)
def test_a_warm_start_from_an_export_that_ends_now_serves_the_true_rate(
    shape, days, median_h, clicks_run_on_h
):
    log, options = shape(export(days, median_h, clicks_run_on_h))
    scorer = streamer.train(log, CONFIG, **options)
    assert np.mean(scorer.score_many([{"ad": ad} for ad in range(5)])) == pytest.approx(RATE, rel=0.12)


@pytest.mark.parametrize("shape", [as_table, as_pair])
def test_evaluate_counts_what_it_leaves_out_and_keeps_the_rest(shape):
    log, options = shape(export(14, 2, 0, count=20_000))
    result = streamer.evaluate(log, CONFIG, **options)
    assert result.examples + result.unfinished == len(log)
    # 95% of these clicks come within 6.3 hours.
    assert result.unfinished == pytest.approx(len(log) * 6.3 / (14 * 24), rel=0.2)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("count", [300, 3000])
def test_a_log_whose_clicks_run_on_keeps_every_row(count, seed):
    log, options = (as_table, as_pair)[seed % 2](export(1 + 2 * seed, 24, 96, count, seed))
    assert streamer.train(log, CONFIG, **options).model.metadata.examples == count


def test_an_export_far_shorter_than_its_clicks_take_is_refused():
    log, options = as_table(export(1, 48, 0))
    with pytest.raises(StreamerError, match="Export more than the window of 4d"):
        streamer.train(log, CONFIG, **options)
