import numpy as np
import pytest

from streamer.config import parse_config
from streamer.doctor.events import check_fields
from streamer.events.examples import Examples
from streamer.features.rules import Rules
from streamer.features.survey import Survey
from streamer.service.offline import train
from streamer.service.store import Store
from streamer.training.trainer import Trainer
from tests.features.test_expressions import batch

FEATURES = {"categorical": ["ad", "typo"], "numeric": ["price"], "crosses": [["ad", "slot"], ["ad", "gone"]]}


def examples(events):
    return Examples(batch(events), np.arange(len(events)), (np.arange(len(events)) % 2).astype(np.uint8))


def report(key, name, events, **rules):
    spec = parse_config({"features": {key: [name]}}).features
    return Survey(spec, Rules(**rules)).report(examples(events))[0]


@pytest.mark.parametrize(
    ("key", "name", "good", "bad", "why"),
    [
        ("numeric", "x", {"x": "12.5"}, {"x": "12,50 €"}, '"12,50 €" is not a number'),
        ("numeric", "x.p", {"x": [{"p": 1}]}, {"x": [{"p": "AQ=="}]}, '["AQ=="] is not a number'),
        ("categorical", "x", {"x": 1}, {"x": [{"id": 1}]}, 'all with "x.*"'),
        ("categorical", "x", {"x": 1}, {"x": {"geo": {"id": 1}}}, "holds maps or lists"),
        ("categorical", "x.*", {"x": {"a": 1}}, {"x": "a"}, "no fields for the wildcard"),
        ("categorical", "hour(x)", {"x": 1.7e9}, {"x": "noon"}, '"noon" is not a time'),
        ("categorical", "host(x)", {"x": "a.b"}, {"x": "/a"}, "not a URL"),
        ("text", "x", {"x": "a"}, {"x": "..."}, "has no words"),
        ("vectors", "x", {"x": [1, 2]}, {"x": [0.5] * 300}, "has 300 numbers, and may have 256"),
        ("vectors", "x", {"x": [1, 2]}, {"x": [1, None]}, "holds null"),
        ("vectors", "x", {"x": [1, 2]}, {"x": "[1, 2]"}, "not a list of numbers"),
        ("numeric", "dot(x, y)", {"x": [1], "y": [2]}, {"x": [1], "y": [1, 2]}, "have 1 and 2 numbers"),
    ],
)
def test_an_unusable_value_is_told_from_an_absent_one(key, name, good, bad, why):
    found = report(key, name, [good, {}, bad, {"x": None}, {"x": ""}, bad])
    assert (found.used, found.unusable, found.absent, found.is_unusable) == (1, 2, 3, True)
    assert why in found.why


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("y", ""),
        ("y.*", "matches no field"),
        ("*.x", "only at the end"),
        ("log(x)", "the functions are"),
        ("dot(x, y)", "no event has y"),
    ],
)
def test_an_absent_name_gets_a_hint(name, why):
    found = report("numeric", name, [{"x": [1]}])
    assert found.is_absent
    assert why in found.why


def test_an_older_model_says_what_it_cannot_read():
    assert "Start a new model" in report("categorical", "x.id", [{"x": [{"id": 1}]}], format=1).why


def test_a_learner_reports_fields_after_training_and_sees_them_mended(tmp_path):
    config = parse_config({"features": {**FEATURES, "bits": 8}}, tmp_path)
    train(config, [examples([{"ad": 1, "slot": 2, "price": "n/a"}] * 100)])
    trainer = Trainer(config)
    with Store(config) as store:
        store.load(trainer)
    assert trainer.absent_fields == ["gone", "typo"]
    assert trainer.journal.fields.unusable == {"price": '"n/a" is not a number'}
    trainer.learn(examples([{"price": 5, "typo": 1}] * 99 + [{"price": "n/a"}]))
    assert (trainer.absent_fields, trainer.journal.fields.unusable) == (["gone"], {})


def test_doctor_looks_into_pages_and_shows_no_dropped_value():
    features = {"categorical": ["ads.id", "user", "host(page_url)"], "numeric": ["ads.price"]}
    config = parse_config(
        {"features": features, "impressions": {"each": "ads"}, "examples": {"drop": ["user.a.email"]}}
    )
    page = {
        "ads": [{"id": 1, "price": "free"}] * 2,
        "user": {"a": {"email": "secret", "b": 1}},
        "page_uri": "a.b",
    }
    findings = str(list(check_fields(config, batch([page]))))
    assert '"ads.price" is unusable in 2 of 2' in findings
    assert '"user" is unusable' in findings
    assert 'Did you mean "page_uri"?' in findings
    assert "secret" not in findings
    assert "ads.id" not in findings
