"""A value gives the same feature however it was trained and however it is asked for."""

import datetime as dt
import json
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamer
from streamer import Scorer
from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.encoding import from_json, from_python, from_python_many
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.frames.events import frame_events
from streamer.service import offline
from streamer_replay.notebook import _as_files
from streamer_replay.sources import open_source

CONFIG = parse_config(
    {"features": {"categorical": ["x", "x.a", "lower(x)"], "numeric": ["x"], "text": ["x"], "bits": 8}}
)
EXTRACTOR = Extractor.of(CONFIG)
MOMENTS = {"min_value": dt.datetime(1900, 1, 1), "max_value": dt.datetime(2200, 1, 1)}
SCALARS = [
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.floats(-1e9, 1e9, width=32).map(np.float32),
    st.floats(-100, 100, width=16).map(np.float16),
    st.text('ab"\\ 7.0Ё-', min_size=1),
    st.binary(min_size=1, max_size=20) | st.binary(min_size=65, max_size=90),
    st.decimals(-1000, 1000, places=3) | st.decimals("0.000000001", "0.000001", places=9),
    st.uuids(version=4),
    st.dates(dt.date(1900, 1, 1), dt.date(2200, 1, 1)),
    st.times(),
    st.datetimes(**MOMENTS),
    st.datetimes(**MOMENTS, timezones=st.just(ZoneInfo("Etc/GMT-5"))),
    st.timedeltas(dt.timedelta(-999), dt.timedelta(999)),
]
#: Mostly of one type, so that the column has that type.
SCALAR = st.sampled_from([*SCALARS, st.one_of(SCALARS)])


@st.composite
def columns(draw):
    scalar = draw(SCALAR)
    nested = st.fixed_dictionaries({"a": scalar})
    cell = draw(st.sampled_from([scalar, st.lists(scalar, max_size=2), nested, st.lists(nested, max_size=2)]))
    return draw(st.lists(cell, min_size=2, max_size=3))


def features(events):
    extracted, problems = EXTRACTOR.extract(events)
    assert not problems.any()
    return [part.tolist() for part in np.split(extracted.hashes, extracted.bounds[1:-1])]


def learned(data):
    """The features that `train` gets."""
    with (
        _as_files(data, {"label": "click"}, CONFIG) as (path, options),
        open_source(path, CONFIG, options) as log,
    ):
        return features(Batch.concatenate(examples.events for examples in log))


def scored(frame):
    return features(Batch.concatenate(frame_events(frame, CONFIG.features, EXTRACTOR.rules, True)))


def frames(cells):
    """Each library's frame, unless it would itself change a value."""
    clicks = [0] * len(cells)
    yield pd.DataFrame({"x": pd.Series(cells, dtype=object), "click": clicks})
    try:
        table = pa.table({"x": cells, "click": clicks})
    except (pa.ArrowException, OverflowError, TypeError):
        return
    if repr(table["x"].to_pylist()) == repr(cells) or not is_mixed(cells):
        yield table
        yield table.to_pandas(types_mapper=pd.ArrowDtype)
        yield pl.from_arrow(table)


def leaves(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from leaves(inner)
    else:
        yield value


def is_mixed(cells):
    return len({(type(leaf), getattr(leaf, "tzinfo", None)) for leaf in leaves(cells)}) > 1


@pytest.mark.slow
@settings(max_examples=100)
@given(columns())
def test_any_value_is_one_feature_through_every_frame_file_and_request(tmp_path_factory, cells):
    assert_is_one_feature(tmp_path_factory, cells)


@pytest.mark.parametrize(
    "cells",
    [
        [7, "partner"],
        [5, dt.timedelta(hours=2)],
        [b"\xff" * 65, b"\x91"],
        [np.float32(4.9), np.float32(123456789), np.float32(2**-14)],
        [[dt.timedelta(hours=2)], []],
        [Decimal("0E-9"), Decimal("1E-7")],
    ],
)
def test_an_awkward_value_is_one_feature(tmp_path_factory, cells):
    assert_is_one_feature(tmp_path_factory, cells)


def assert_is_one_feature(tmp_path_factory, cells):
    events = [{"x": cell} for cell in cells]
    expected = features(Batch.of(from_python_many(events)))
    for frame in frames(cells):
        assert scored(frame) == expected
        assert learned(frame) == expected
        if isinstance(frame, pa.Table):
            path = tmp_path_factory.mktemp("values") / "log.parquet"
            pyarrow.parquet.write_table(frame, path)
            assert learned(path) == expected
            rows = frame.to_pandas().to_dict("records")
            assert features(Batch.of(from_python_many(rows))) == expected
    # JSON has no binary, and no infinity.
    if not any(isinstance(leaf, bytes) or leaf in (np.inf, -np.inf) for leaf in leaves(cells)):
        lines = [msgspec.json.encode(event | {"click": 0}, enc_hook=float) for event in events]
        assert features(Batch.of(from_json(lines))) == expected
        path = tmp_path_factory.mktemp("values") / "log.jsonl"
        path.write_bytes(b"\n".join(lines))
        assert learned(path) == expected


@pytest.mark.parametrize(
    "alike",
    [
        [4.9, np.float32(4.9), float(np.float32(4.9)), "4.900000095367432", "4.90"],
        [99.9, float(np.float32(99.9))],
        [7200, dt.timedelta(hours=2), pd.Timedelta(hours=2), np.timedelta64(7200 * 10**9, "ns"), "PT2H"],
        ["2027-01-04T09:00:00Z", "2027-01-04 10:00:00+01", pd.Timestamp("2027-01-04 09:00", tz="UTC")],
        [uuid.UUID(int=5), uuid.UUID(int=5).bytes],
    ],
)
def test_spellings_of_one_value_are_one_feature(alike):
    first, *rest = features(Batch.of([from_python({"x": value}) for value in alike]))
    assert rest == [first] * len(rest)


@pytest.fixture
def log():
    """Only rows with the second value are clicked."""
    return pd.DataFrame({"click": np.random.default_rng(0).integers(2, size=500)})


def assert_knows(scorer, log):
    expected = pytest.approx(log["click"].to_list(), abs=0.3)
    rows = log.to_dicts() if isinstance(log, pl.DataFrame) else log.to_dict("records")
    assert scorer.score_many(log) == expected
    assert scorer.score_many(rows) == expected


def test_a_list_of_polars_categories_is_learned(log):
    tags = pl.Series([[f"tag {click}"] for click in log["click"]], dtype=pl.List(pl.Categorical))
    frame = pl.from_pandas(log).with_columns(x=tags)
    assert_knows(streamer.train(frame, CONFIG, label="click"), frame)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_its_seconds_in_any_unit(log, unit):
    log["x"] = pd.to_timedelta(60 + 7140 * log["click"], unit="s").astype(f"timedelta64[{unit}]")
    scorer = streamer.train(log, {"features": {"numeric": ["x"]}}, label="click")
    assert_knows(scorer, log)
    assert scorer.score({"x": 7200}) > 0.7


def test_a_scorer_reads_the_columns_that_train_found_under_other_names(log, tmp_path):
    log = log.assign(AD=log["click"], shown=pd.Timestamp("2027-01-01") + pd.to_timedelta(log.index, "D"))
    log["shown"] += pd.to_timedelta(3 + 12 * log["click"], "h")
    for feature in ("hour(time)", "ad"):
        config = parse_config({"features": {"categorical": [feature]}, "model": feature[:2]}, tmp_path)
        scorer = streamer.train(log, config, label="click", time="shown", warm_start=True)
        scorer.save(tmp_path / "model")
        assert_knows(Scorer.load(tmp_path / "model"), log)
        assert offline.load_warm_start(config).journal.aliases == scorer.model.rules.aliases
    assert scorer.score({"ad": 1, "AD": 0}) == scorer.score({"ad": 1})
    assert scorer.explain({"AD": 1}).contributions[0].value == 1


def test_a_model_of_format_2_reads_a_frame_as_it_learned_one():
    rules = Rules(format=2)
    extractor = Extractor(CONFIG.features, rules)
    for column, value in ((pa.array([4.9], pa.float32()), 4.9), (pa.array([7], pa.duration("ms")), 7)):
        (events,) = frame_events(pa.table({"x": column}), CONFIG.features, rules, True)
        request = Batch.of(from_json([json.dumps({"x": value}).encode()]))
        assert extractor.extract(events)[0].hashes.tolist() == extractor.extract(request)[0].hashes.tolist()
