"""The feature kernel against the plain reference, which follows schemas/features.md."""

import json
import math
import os
import subprocess
import sys
import uuid
from pathlib import Path

import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples import standalone_scorer as reference
from streamer.config import FeatureSpec
from streamer.events.batch import Batch
from streamer.events.encoding import from_json, from_python
from streamer.events.limits import MAX_FEATURES, Problem
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from tests.strategies import EVENTS

ROOT = Path(__file__).parents[2]
VECTORS = json.loads((ROOT / "schemas/feature-vectors.json").read_bytes())
SPEC = {
    "categorical": ["a", "b.c", "7"],
    "numeric": ["a", "b"],
    "text": ["c", "поле"],
    "crosses": [["c", "b"], ["a", "c.a", "b.c"]],
}


EXPRESSIONS = {
    "categorical": ["a", "b.c", "a.b.c", "b.*", "b*", "lower(a)", "host(c)", "lower(c.*)", "dot(a, c)"],
    "numeric": ["a.c", "dot(a, b)", "*", "lower(b)"],
    "text": ["c.a", "a.*", "host(a.b)"],
    "vectors": ["a", "b.c"],
    "crosses": [["b.*", "c.b"], ["dot(a, b)", "lower(a)"]],
}


def extractor(spec, **rules):
    return Extractor(msgspec.convert(spec, FeatureSpec), msgspec.convert(rules, Rules))


def extract(spec, *packed, **rules):
    return extractor(spec, **rules).extract(Batch.of(packed))


def content(spec, format=3, **rules):
    """What the reference needs of a snapshot."""
    return {"features": spec, "features_format": format, **rules}


def hashes(spec, event):
    return extract(spec, from_python(event))[0].hashes.tolist()


@pytest.mark.parametrize(
    ("spec", "rules"),
    [
        (SPEC, {"format": 1}),
        (SPEC, {"format": 2}),
        (SPEC, {"aliases": [["a", "c"]]}),
        (EXPRESSIONS, {"dropped": ["b.a", "поле"]}),
    ],
    ids=["format 1", "format 2", "format 3", "expressions"],
)
@settings(max_examples=150)
@given(st.lists(EVENTS, min_size=1, max_size=3), st.none() | EVENTS)
def test_the_kernel_gives_the_references_features(spec, rules, events, context):
    shared = () if context is None else (Batch.of([msgpack.packb(context)]), np.zeros(len(events), np.int32))
    features, problems = extractor(spec, **rules).extract(Batch.of(list(map(msgpack.packb, events))), *shared)
    expected = [
        each for event in events for each in reference.features(content(spec, **rules), event, context)
    ]
    assert not problems.any()
    assert list(zip(features.groups.tolist(), features.hashes.tolist(), strict=True)) == [
        each[:2] for each in expected
    ]
    np.testing.assert_allclose(
        features.magnitudes, [math.nan if m is None else m for *_, m in expected], 1e-6, 1e-9
    )


@pytest.mark.parametrize("features_format", [1, 2, 3])
@pytest.mark.parametrize("vector", VECTORS["vectors"], ids=lambda vector: vector["about"])
def test_hashes_are_pinned_for_msgpack_json_and_python(vector, features_format):
    spec = VECTORS["features"]
    event = vector["event"]
    pinned = [int(text, 16) for text in vector["hashes"]]
    for packed in (msgpack.packb(event), from_python(event), *from_json([json.dumps(event).encode()])):
        assert extract(spec, packed, format=features_format)[0].hashes.tolist() == pinned
    assert [feature for _, feature, _ in reference.features(content(spec, features_format), event)] == pinned


@pytest.mark.parametrize("vector", VECTORS["by_format"], ids=lambda vector: vector["about"])
def test_hashes_that_depend_on_the_format_are_pinned(vector):
    rules = {key: vector[key] for key in ("dropped", "utc_offsets") if key in vector}
    kernel = extractor(vector["features"], format=vector["features_format"], **rules)
    context = vector.get("context")
    shared = () if context is None else (Batch.of([from_python(context)]), np.zeros(1, np.int32))
    pinned = [int(text, 16) for text in vector["hashes"]]
    assert kernel.extract(Batch.of([from_python(vector["event"])]), *shared)[0].hashes.tolist() == pinned
    assert [feature for _, feature, _ in reference.features(vector, vector["event"], context)] == pinned


def test_every_length_of_text_and_number_hashes_as_the_reference():
    spec = {"categorical": ["x"]}
    numbers = [10**power + step for power in range(19) for step in (-1, 0, 1)]
    numbers += np.random.default_rng(0).integers(0, 10**7, 3000).tolist()
    events = [{"x": value} for value in (*numbers, *("abcdefghijé"[size % 11 :] * 9 for size in range(11)))]
    events += [{"x": "qwertyuiopasdfghjklzxcvbnm0123456789ABCDEFGH"[:size]} for size in range(45)]
    expected = [feature for event in events for _, feature, _ in reference.features(content(spec), event)]
    assert extract(spec, *map(msgpack.packb, events))[0].hashes.tolist() == expected
    # A value at the very end of a buffer is read in another way.
    assert [hashes(spec, event)[0] for event in events[-45:-25]] == expected[-45:-25]


@pytest.mark.slow
def test_hashes_are_the_same_in_another_process():
    code = "from tests.features.test_features import *; print(hashes(SPEC, {'a': 'Ёж', 'c': 'x 😀'}))"
    env = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=env)
    assert json.loads(printed) == hashes(SPEC, {"a": "Ёж", "c": "x 😀"})


@pytest.mark.parametrize(
    ("kind", "alike", "unlike"),
    [
        ("categorical", [7, 7.0, "7", "7.0", np.int32(7), np.float32(7), [7], [None, 7]], ["07", "70", 8]),
        ("categorical", [True, "true", "True", "TRUE", ["tRUE"]], [1, "truer", "true\0", "False"]),
        ("categorical", [False, "false", "False", "FALSE"], [0, "fals", "True"]),
        ("categorical", [0, -0.0, "0.0", "-0.000"], ["00.0", ".0", "0.", "+0.0"]),
        ("categorical", [-12345678.5, "-12345678.500000"], ["-12345678.05", "12345678.50"]),
        ("categorical", ["10.0.0.10"], ["10.0.0.1", "10.0.0.100"]),
        ("categorical", [7.25, "7.25"], [7.26, 7]),
        ("categorical", [None, "", math.nan, [], {}, [None]], [0, "null", False]),
        ("categorical", [[1, "b"], ("b", 1), {"b", 1}], [[1], [1, 1, "b"]]),
        ("categorical", [10**30, str(10**30)], [10**30 + 1]),
        ("numeric", [100, 91, 127.9, "100", " 1e2 ", "+100.0"], [90, 128, -100, 0, None]),
        ("numeric", [None, math.nan, "many", "1,5", "1e", ""], [0, math.inf]),
        ("numeric", [math.inf, 1.7e308, "1e999"], [-math.inf, 1e308]),
        ("text", ["Straße, ЁЖ!", "ёж STRASSE"], ["strasse", "ёжstrasse"]),
        ("text", ["東京都", "東京 京都"], ["東京", "東 京 都"]),
        ("text", [12345, "12345"], ["12 345"]),
    ],
)
def test_which_values_are_one_feature(kind, alike, unlike):
    first, *rest = (hashes({kind: ["x"]}, {"x": value}) for value in alike + unlike)
    assert [each == first for each in rest] == [True] * (len(alike) - 1) + [False] * len(unlike)


def test_a_cross_keeps_its_parts_apart_however_it_is_listed():
    one = {"crosses": [["x", "y"]]}
    other = {"crosses": [["y", "x"]]}
    assert hashes(one, {"x": "ab", "y": "c"}) == hashes(other, {"y": "c", "x": "ab"})
    assert len({*(hashes(one, {"x": x, "y": y})[0] for x, y in (("ab", "c"), ("a", "bc"), ("c", "ab")))}) == 3


def test_an_event_with_too_many_features_is_refused_and_the_rest_flow():
    spec = {"text": ["t"], "crosses": [["a", "b", "c"]]}
    events = [
        {},
        {key: list(range(2000)) for key in "abc"},
        {"t": "w " * 50_000},
        {"t": "w " * (MAX_FEATURES - 1)},
    ]
    features, problems = extract(spec, *map(msgpack.packb, events))
    assert problems.tolist() == [0, Problem.TOO_MANY_FEATURES, Problem.TOO_MANY_FEATURES, 0]
    assert np.diff(features.bounds).tolist() == [2, 0, 0, MAX_FEATURES]


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (uuid.UUID(int=5).bytes, str(uuid.UUID(int=5))),
        (b"\xfe" * 16, "fefefefe-fefe-fefe-fefe-fefefefefefe"),
        *(
            (raw, raw.hex())
            for size in (1, 7, 8, 9, 15, 17, 25, 64, 65, 300)
            for place in {0, size // 2, size - 1}
            for raw in [b"a" * place + b"\xff" + b"a" * (size - place - 1)]
        ),
    ],
)
def test_binary_is_the_category_of_its_digits(raw, text):
    spec = {"categorical": ["user"]}
    assert hashes(spec, {"user": raw}) == hashes(spec, {"user": text})
    assert hashes(spec, {"user": raw}) == [
        each[1] for each in reference.features(content(spec), {"user": raw})
    ]
