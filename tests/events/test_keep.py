"""`examples.keep`: what stays of an event, and which configurations are refused."""

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.config import parse_config
from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer.events.encoding import to_python
from streamer.events.redact import Redactor
from streamer.features.extractor import Extractor
from tests.strategies import EVENTS


def only(value, names):
    if isinstance(value, list):
        return [only(item, names) for item in value]
    if not isinstance(value, dict):
        return None
    kept = {}
    for key, item in value.items():
        if any(f"{key}.".startswith(f"{name}.") for name in names):
            kept[key] = item
        elif inner := [name.removeprefix(f"{key}.") for name in names if name.startswith(f"{key}.")]:
            kept[key] = only(item, inner)
    return kept


def pack(events):
    return Batch.of(list(map(msgpack.packb, events)))


@given(st.lists(EVENTS, max_size=3), st.integers(0, 300))
def test_kept_fields_are_as_they_were_and_the_rest_is_gone(events, padding):
    events = [
        {**event, "a.z": 1, "b.c.z": 2, "ab.z": 3, **{f"pad{i}": i for i in range(padding)}}
        for event in events
    ]
    names = ["a", "b.c", "c.a.b", "7"]
    kept = Redactor([], names).redact(pack(events))
    assert [repr(to_python(raw)) for raw in kept] == [repr(only(event, names)) for event in events]


def test_a_dropped_field_goes_from_a_kept_map():
    event = {"user": {"age": 3, "email": "x"}, "other": 1}
    (kept,) = Redactor(["user.email"], ["user"]).redact(pack([event]))
    assert to_python(kept) == {"user": {"age": 3}}


@given(st.lists(EVENTS, min_size=1, max_size=3))
def test_a_learner_finds_the_features_that_a_scorer_finds_in_the_whole_event(events):
    features = {"categorical": ["a.*", "a.b*", "b.c", "lower(c.a)", "hour(time)"], "numeric": ["c.b.a"]}
    config = parse_config({"features": features, "examples": {"keep": ["a", "b.c", "c.a", "c.b.a"]}})
    whole = pack([{"id": 1, "time": 1_430_000_000, "lower(c.a)": "X"}, *events])
    kept = Redactor([], config.kept_paths).redact(whole)
    assert to_python(kept.event(0)).keys() == {"id", "time", "lower(c.a)"}
    extractor = Extractor(config.features)
    assert features_of(extractor, kept) == features_of(extractor, whole)


def features_of(extractor, events):
    features, problems = extractor.extract(events)
    return features.bounds.tolist(), features.hashes[: features.bounds[-1]].tolist(), problems.tolist()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"features": {"categorical": ["ad", "site"]}}, "leaves out 'site'"),
        ({"features": {"crosses": [["ad", "host(url)"]]}}, "leaves out 'url'"),
        ({"features": {"categorical": ["user.*"]}}, "leaves out 'user'"),
        ({"features": {"categorical": ["ad*"]}}, r"fields that 'ad\*' may match"),
        ({"features": {"categorical": ["lower(*)"]}}, "may match"),
        ({"monitoring": {"slices": ["$key"]}}, r"leaves out '\$key'"),
        ({"served": {"probability": "p"}}, "leaves out 'p'"),
        ({"examples": {"keep": ["ad*"]}}, "no wildcard"),
    ],
)
def test_a_configuration_that_would_starve_the_learner_is_refused(tables, message):
    with pytest.raises(ConfigError, match=message):
        parse_config({"features": {"categorical": ["ad"]}, "examples": {"keep": ["ad", "user.age"]}} | tables)
