"""Functions, wildcards, paths through lists and vectors. All data are synthetic."""

import zoneinfo
from datetime import datetime

import numpy as np
import pytest

from streamer.config import FeatureSpec, parse_config
from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules, utc_offsets
from streamer.features.shown import shown_value
from streamer.training.trainer import Trainer
from tests.features.test_features import extract, hashes


def batch(events):
    return Batch.of(list(map(from_python, events)))


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/St_Johns", "Australia/Lord_Howe"])
def test_hour_and_weekday_are_local_on_both_sides_of_every_change(zone):
    times_s = [start + step for start, _ in utc_offsets(zone)[1:] for step in (-1, 0)]
    times_s += np.random.default_rng(0).integers(10**9, 4 * 10**9, 500).tolist()
    local = [datetime.fromtimestamp(time_s, zoneinfo.ZoneInfo(zone)) for time_s in times_s]
    extractor = Extractor(FeatureSpec(categorical=("hour(t)", "weekday(t)"), timezone=zone))
    found, _ = extractor.extract(batch({"t": time_s} for time_s in times_s))
    # A field that has the very name of a function is read as it is.
    expected, _ = extractor.extract(batch({"hour(t)": t.hour, "weekday(t)": t.isoweekday()} for t in local))
    assert found.hashes.tolist() == expected.hashes.tolist()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("host(x)", "https://me:pw@Shop.Example.com.:8443/a/b?u=http://c.d#e", "shop.example.com"),
        ("host(x)", " example.com/a ", "example.com"),
        ("host(x)", "//example.com?a", "example.com"),
        ("host(x)", "example.com:80//a", "example.com"),
        ("host(x)", "android-app://com.shop/x", "com.shop"),
        ("host(x)", "http://[2001:DB8::1]:80/", "2001:db8::1"),
        ("host(x)", "/only/a/path", None),
        ("host(x)", "not a url", None),
        ("host(x)", 7, None),
        ("lower(x)", "İSTANBUL, Straße!", "i̇stanbul, strasse!"),
        ("lower(x)", ["A", "b"], ["a", "b"]),
        ("lower(x)", 7.5, "7.5"),
        ("hour(x)", "2026-03-13T08:59:00+01:00", "7"),
        ("hour(x)", "soon", None),
    ],
)
def test_what_a_function_gives(name, value, expected):
    spec = {"categorical": [name]}
    assert hashes(spec, {"x": value}) == hashes(spec, {name: expected})
    assert shown_value({"x": value}, name, Rules()) == expected


def test_a_path_into_a_list_reads_every_item():
    spec = {"categorical": ["imp.tag"], "numeric": ["imp.deals.floor"]}
    listed = {"imp": [{"tag": "a", "deals": [{"floor": 1}, {"floor": 9}]}, {"other": 1}, {"tag": ["b", "c"]}]}
    assert hashes(spec, listed) == hashes(spec, {"imp.tag": ["a", "b", "c"], "imp.deals.floor": [1, 9]})


def test_a_wildcard_reads_columns_and_maps_alike_and_keeps_fields_apart():
    spec = {"categorical": ["user.*"]}
    nested = hashes(spec, {"user": {"a": 1, "geo": {"city": 1}}, "username": "x"})
    assert nested == hashes(spec, {"user.geo.city": 1, "user.a": 1})
    assert len(set(nested)) == 2


def test_a_wildcard_with_too_many_matches_is_refused():
    event = {"a": [[None] * 2000] * 3}
    assert extract({"categorical": ["*"]}, from_python(event))[1].tolist() == [Problem.TOO_MANY_FEATURES]


def test_the_plain_paths_of_a_definition():
    spec = FeatureSpec(("hour($timestamp)", "user.*", "c*", "sum(x)"), ("dot(a.v, b)",))
    assert spec.paths == ("$timestamp", "a.v", "b", "sum(x)", "user")
    assert [spec.reads(name) for name in ("user.age", "c1", "a", "users", "a.w")] == [True] * 3 + [False] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": {"categorical": ["a"], "timezone": "berlin"}}, "Did you mean 'Europe/Berlin'"),
        ({"features": {"categorical": ["a"], "timezone": "../x"}}, "no known time zone"),
        ({"features": {"vectors": ["user.*"]}}, "plain fields"),
        ({"features": {"categorical": ["host(url)"]}, "examples": {"drop": ["url"]}}, "removes 'url'"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        parse_config(settings)


def share_learned(features, events, log_odds):
    """How much of the loss that knowing the truth would save the model saves, on the last 3,000 events."""
    truth = 1 / (1 + np.exp(-log_odds))
    labels = (np.random.default_rng(1).random(len(truth)) < truth).astype(np.uint8)
    examples = Examples(batch(events), np.arange(len(labels)), labels)
    trainer = Trainer(parse_config({"features": {**features, "bits": 18}}))
    assert not trainer.learn(examples.slice(0, len(labels) - 3000)).any()
    held_out, _ = trainer.extractor.extract(examples.events.slice(len(labels) - 3000, len(labels)))
    truth = truth[-3000:]

    def loss(predicted):
        return -np.mean(truth * np.log(predicted) + (1 - truth) * np.log(1 - predicted))

    return (loss(truth.mean()) - loss(trainer.model.predict(held_out)[:, -1])) / (
        loss(truth.mean()) - loss(truth)
    )


@pytest.mark.parametrize(("dimensions", "scale", "least"), [(2, 50, 0.9), (32, 1, 0.85), (256, 0.06, 0.7)])
@pytest.mark.slow
def test_a_planted_direction_is_learned_from_a_vector(dimensions, scale, least):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(23_000, dimensions))
    direction = random.normal(size=dimensions)
    log_odds = -1.5 + 1.5 * vectors @ direction / np.linalg.norm(direction)
    assert share_learned({"vectors": ["v"]}, ({"v": scale * each} for each in vectors), log_odds) > least


@pytest.mark.parametrize(("dimensions", "scale"), [(4, 10), (256, 0.06)])
def test_a_planted_affinity_is_learned_from_a_dot_product(dimensions, scale):
    users, ads = np.random.default_rng(0).normal(size=(2, 6000, dimensions))
    log_odds = -1.5 + 1.5 * (users * ads).sum(axis=1) / np.sqrt(dimensions)
    events = ({"u": scale * user, "a": scale * ad} for user, ad in zip(users, ads, strict=True))
    assert share_learned({"numeric": ["dot(u, a)"]}, events, log_odds) > 0.95
