"""Frames are scored and learned like the events that their rows stand for."""

import datetime
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamer
from streamer import EventError, Scorer, StreamerError
from streamer.cli.models import export
from tests.evaluation.logs import FEATURES, backtest, traffic, write_csv
from tests.learning import events

KINDS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.Table.from_pylist}


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_scores_like_its_rows(model, kind):
    rows = [row | ({"price": None, "ad": None} if row["id"] % 7 == 0 else {}) for row in events(3000)[0]]
    assert model.score_many(KINDS[kind](rows)) == model.score_many(rows)
    assert model.score_many(KINDS[kind](rows[:5])[:0]) == []


def test_each_of_pandas_missing_values_is_an_absent_field(model):
    frame = pd.DataFrame(
        {
            "ad": pd.array([3, pd.NA], "Int64"),
            "price": [np.nan, 2.5],
            "query": pd.array([pd.NA, "red"], "string"),
            "position": pd.Categorical([1, None]),
            "tags": [pd.NaT, None],
        },
        index=["b", "a"],
    )
    expected = model.score_many([{"ad": 3, "position": 1}, {"price": 2.5, "query": "red"}])
    assert model.score_many(frame) == model.score_many(frame.to_dict("records")) == expected


def test_an_error_names_its_field(model):
    for data in (pd.DataFrame({"ad": [1, object()]}), [{"ad": 1}, {"ad": object()}]):
        with pytest.raises(EventError, match="'ad'"):
            model.score_many(data)
    with pytest.raises(EventError, match="ad"):
        model.score_many(pd.DataFrame({"advert": [1]}))


@pytest.fixture(scope="module")
def rows():
    return traffic(6000)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_frame_gives_the_model_and_the_figures_of_its_file(rows, kind, tmp_path):
    path = write_csv(tmp_path / "log.csv", rows)
    config = {"features": FEATURES, "state_dir": str(tmp_path / "state")}
    with_datetimes = [
        row | {"time": datetime.datetime.fromtimestamp(row["time"] / 1000, datetime.UTC)} for row in rows
    ]
    frame = KINDS[kind](with_datetimes)
    scorer = streamer.train(frame, config, label="click", time="time")
    assert scorer.score_many(frame) == streamer.train(path, config, label="click").score_many(rows)
    assert np.corrcoef(scorer.score_many(frame), [row["chance"] for row in rows])[0, 1] > 0.95
    assert not (tmp_path / "state").exists()
    scorer.save(tmp_path / "ads.model")
    assert Scorer.load(tmp_path / "ads.model").score_many(rows) == scorer.score_many(rows)
    assert (
        streamer.evaluate(frame, config, label="click", time="time").as_served == backtest(path)["as_served"]
    )


@pytest.mark.parametrize("size", [4, 16, 32])
def test_a_model_from_a_frame_knows_its_binary_values(rows, size):
    rows = [row | {"ad": bytes([0xF0 + row["ad"]]) * size} for row in rows]
    scorer = streamer.train(pd.DataFrame(rows), {"features": FEATURES}, label="click", time="time")
    assert np.corrcoef(scorer.score_many(rows), [row["chance"] for row in rows])[0, 1] > 0.95


def test_a_result_shows_itself_in_a_notebook_and_users_text_stays_text(rows):
    frame = pd.DataFrame(rows).assign(ad=lambda frame: "<script>alert(" + frame["ad"].astype(str))
    shown = streamer.evaluate(frame, {"features": FEATURES}, label="click", slices="ad")._repr_html_()
    assert "<table>" in shown
    assert "<iframe" in shown
    assert "<script" not in shown


AWKWARD = {
    "bins": lambda frame: frame.assign(ad=pd.cut(frame["ad"], 2)),
    "uuids": lambda frame: frame.assign(ad=[uuid.UUID(int=ad) for ad in frame["ad"]]),
    "timestamps": lambda frame: frame.assign(ad=pd.to_datetime(frame["ad"] * 1500, unit="ms")),
    "zoned timestamps": lambda frame: frame.assign(
        ad=pd.to_datetime(frame["ad"] * 1500, unit="ms", utc=True).dt.tz_convert("Asia/Kolkata")
    ),
    "times of day": lambda frame: frame.assign(ad=[datetime.time(10, 0, 0, ad * 250) for ad in frame["ad"]]),
    "half floats": lambda frame: frame.assign(ad=(frame["ad"] + 0.1).astype(np.float16)),
    "empty maps": lambda frame: frame.assign(other=[{}] * len(frame), nested=[{"a": {}}] * len(frame)),
    "polars categories": lambda frame: pl.from_pandas(frame).with_columns(
        pl.col("ad").cast(pl.String).cast(pl.Categorical)
    ),
}
ONLY_AD = {"features": {"categorical": ["ad"]}}


@pytest.fixture
def two_ads():
    """Only the second is clicked."""
    return pd.DataFrame({"ad": np.random.default_rng(0).integers(2, size=500)}).eval("click = ad")


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_column_is_scored_as_it_was_learned(two_ads, kind):
    frame = AWKWARD[kind](two_ads)
    scores = streamer.train(frame, ONLY_AD, label="click").score_many(frame)
    assert scores == pytest.approx(two_ads["click"].tolist(), abs=0.3)


def test_columns_may_be_named_by_numbers(two_ads):
    frame = two_ads.set_axis([1, 0], axis="columns")
    scores = streamer.train(frame, {"features": {"categorical": ["1"]}}, label=0).score_many(frame)
    assert scores == pytest.approx(two_ads["click"].tolist(), abs=0.3)


def test_columns_that_could_be_taken_for_each_other_are_refused(two_ads):
    with pytest.raises(StreamerError, match="'AD' and 'ad' differ only in case"):
        streamer.train(two_ads.assign(AD=1)[["AD", "ad", "click"]], ONLY_AD, label="click")
    with pytest.raises(EventError, match="two columns called 'ad'"):
        streamer.train(pa.table(two_ads).append_column("ad", pa.array(two_ads["ad"])), ONLY_AD, label="click")


def test_a_column_of_arbitrary_objects_matters_only_if_it_is_used(two_ads):
    frame = two_ads.assign(image=[object() for _ in range(len(two_ads))])
    expected = streamer.train(two_ads, ONLY_AD, label="click").score_many(two_ads)
    assert streamer.train(frame, ONLY_AD, label="click").score_many(frame) == expected
    with pytest.raises(EventError, match="the column 'image', row 0"):
        streamer.train(frame, {"features": {"categorical": ["ad", "im*"]}}, label="click")
    with pytest.raises(EventError, match="the column 'image', row 0"):
        streamer.evaluate(frame, ONLY_AD, label="click", slices="image")


def test_an_export_into_a_missing_folder_names_the_folder(tmp_path):
    with pytest.raises(StreamerError, match="absent is not a folder"):
        export(tmp_path / "absent" / "ads.model")


def test_a_parquet_file_whose_columns_differ_only_in_case_is_refused(tmp_path):
    pd.DataFrame({"AD": [1, 1], "ad": [1, 2], "click": [0, 1]}).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(StreamerError, match="'AD' and 'ad' differ only in case"):
        streamer.train(tmp_path / "log.parquet", {"features": {"categorical": ["ad"]}}, label="click")
