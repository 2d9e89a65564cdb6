"""A scorer reads events as its learner did: pages, the time zone, dropped fields and the format."""

import zoneinfo

import msgpack
import numpy as np
import pytest
import zstandard

from examples import standalone_scorer as reference
from streamer import EventError, Scorer
from streamer.errors import ConfigError
from streamer.events.examples import Examples
from streamer.events.redact import Redactor
from streamer.features.rules import utc_offsets
from streamer.prepare.pages import split_pages
from streamer.service.offline import snapshot_of
from streamer.service.store import Store
from streamer.serving.http.app import App
from streamer.serving.model import ServedModel
from streamer.training import state
from streamer.training.trainer import Trainer
from tests.features.test_expressions import batch
from tests.golden.make import copy_state
from tests.learning import Publishing
from tests.serving.servers import client_of

FEATURES = {
    "categorical": ["ads.id", "user.*", "hour(time)"],
    "numeric": ["dot(taste, ads.style)"],
    "crosses": [["user.*", "ads.id"]],
    "timezone": "Asia/Kolkata",
    "bits": 12,
}
#: 05:30 in that zone.
MIDNIGHT_UTC_MS = 1_773_360_000_000


def page(number):
    return {
        "time": MIDNIGHT_UTC_MS + number % 24 * 3_600_000,
        "ads": [{"id": ad, "style": [ad, 1]} for ad in range(number % 5)],
        "user": {"group": number % 3, "email": f"u{number % 7}"},
        "taste": [number % 2, 1],
    }


def items(pages):
    split = split_pages(Redactor(["user.email"]).redact(batch(pages)), "ads")
    labels = np.random.default_rng(0).random(len(split.items)) < 0.05 + 0.2 * split.places
    times_ms = np.arange(len(labels))
    return Examples(split.items, times_ms, labels.astype(np.uint8), 1.0, split.contexts, split.message_of)


@pytest.fixture(scope="module")
def paged():
    publishing = Publishing(
        FEATURES,
        impressions={"each": "ads"},
        examples={"drop": ["user.email"]},
        snapshots={"exact": True},
        monitoring={"slices": ["hour(time)", "user.group"]},
    )
    publishing.trainer.learn(items(map(page, range(4000))))
    publishing.publish()
    return publishing


@pytest.fixture
def served(paged):
    return ServedModel.of(paged.snapshots[0])


def test_score_each_agrees_with_the_learner_without_a_database_of_zones(paged, monkeypatch):
    pages = list(map(page, range(30)))
    trainer = paged.trainer
    expected = trainer.model.predict(trainer.extractor.extract_examples(items(pages))[0])[:, -1]
    utc_offsets.cache_clear()
    zoneinfo.ZoneInfo.clear_cache()
    monkeypatch.setattr("streamer.features.rules.ZoneInfo", None)
    monkeypatch.setattr("zoneinfo.ZoneInfo", None)
    served = ServedModel.of(paged.snapshots[0])
    assert [score for each in pages for score in served.score_each(each)] == pytest.approx(expected, abs=1e-6)
    assert served.score_each(page(4)) == pytest.approx([0.05, 0.25, 0.45, 0.65], abs=0.08)
    assert served.score_each({}) == []


def test_an_item_has_the_features_of_the_merged_event(paged):
    examples = items(map(page, range(30))).take(np.array([9, 0, 10, 1, 2]))
    extractor = paged.trainer.extractor
    flat, _ = extractor.extract(batch(map(examples.to_python, range(len(examples)))))
    for ours, theirs in zip(extractor.extract_examples(examples)[0], flat, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_standalone_scorer_agrees(paged, served):
    context = page(3)
    events = [{"ads": ad} for ad in context.pop("ads")]
    model = reference.assemble(paged.snapshots[0].chunks())
    scores = [reference.score(model, event, context)["blend"] for event in events]
    assert scores == pytest.approx(served.score_each(page(3)), abs=1e-6)


def test_a_request_without_a_time_is_scored_at_the_present(served, monkeypatch):
    monkeypatch.setattr("streamer.serving.asking.time_ns", lambda: page(4)["time"] * 10**6)
    timeless = {key: value for key, value in page(4).items() if key != "time"}
    assert served.score_each(timeless) == served.score_each(page(4))
    assert served.score_each(timeless) != served.score_each(timeless | {"time": None})
    assert (
        served.score({}) == served.score({"time": page(4)["time"]}) != served.score({"time": page(9)["time"]})
    )


def test_explanations_and_slices_show_what_functions_give(paged, served):
    explanation = served.explain({"ads": {"id": 2, "style": [2, 1]}}, page(1) | {"ads": None})
    values = {each.name: each.value for each in explanation.contributions}
    assert (values["hour(time)"], values["dot(taste, ads.style)"]) == ("6", 3)
    assert values["user.*"] == {"user.group": 1}
    assert {row.value for row in paged.trainer.slices.sums("user.group")} == {"0", "1", "2", None}
    assert {row.value for row in paged.trainer.slices.sums("hour(time)")} <= {*map(str, range(24)), None}


def test_a_bad_page_or_context_is_named(served, model):
    with pytest.raises(EventError, match="over 2048 items"):
        served.score_each({"ads": [1] * 3000})
    with pytest.raises(EventError) as caught:
        served.score({}, {"taste": [1] * 3000})
    assert caught.value.index is None
    with pytest.raises(ValueError, match=r"without impressions\.each"):
        model.score_each(page(3))


def test_pages_over_http(served, model):
    with client_of(App(Scorer(served))) as client:
        answer = client.post("/score_each", json={"message": page(3), "model": "ftrl"}).json()
    assert [each["probability"] for each in answer["scores"]] == served.score_each(page(3), model="ftrl")
    with client_of(App(Scorer(model))) as client:
        refusal = client.post("/score_each", json={"message": page(3)})
    assert (refusal.status_code, refusal.json()["detail"][0]["field"]) == (422, "message")


def test_a_model_of_format_1_goes_on_in_that_format(tmp_path):
    trainer = Trainer(copy_state(tmp_path))
    texts = batch([{"ad": "7.0"}, {"ad": 7}])
    first, second = trainer.extractor.extract(texts)[0].hashes.reshape(2, -1).tolist()
    assert first == second
    with Store(trainer.config) as store:
        store.load(trainer)
    first, second = trainer.extractor.extract(texts)[0].hashes.reshape(2, -1).tolist()
    assert first != second
    content = msgpack.unpackb(zstandard.decompress(trainer.snapshot(full=True).encode(exact=True)))
    assert content["features_format"] == trainer.definition["features_format"] == 1
    assert ServedModel.of(snapshot_of(trainer, 0)).rules.format == 1


def test_a_stored_model_refuses_another_time_zone(paged):
    other = Publishing(FEATURES | {"timezone": "UTC"}).trainer
    with pytest.raises(ConfigError, match="in Asia/Kolkata was removed"):
        state.check_definition(paged.trainer.definition, other, "it")
