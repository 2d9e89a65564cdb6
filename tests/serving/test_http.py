import gzip
import json
from types import SimpleNamespace

import msgpack
import pytest

from streamer import Scorer
from streamer.serving.http.app import App
from streamer.serving.limits import MAX_BODY_BYTES
from tests.serving.servers import client_of


@pytest.fixture
def client(model):
    with client_of(App(Scorer(model), loopback=True)) as client:
        yield client


def test_scores_and_ranks_are_the_scorers(client, model):
    context = {"price": 20}
    ads = [{"ad": 1, "bid": 2}, {"ad": 9, "bid": 1.5}]
    answer = client.post("/score", json={"events": ads, "context": context, "model": "ftrl"}).json()
    assert [each["probability"] for each in answer["scores"]] == model.score_many(ads, context, model="ftrl")
    (rich,) = client.post("/score", json={"events": ads[:1], "uncertainty": True, "explain": True}).json()[
        "scores"
    ]
    assert (rich["low"], rich["explanation"]["base"]) == (
        model.estimate(ads[0]).low,
        model.explain(ads[0]).base,
    )
    ranking = client.post(
        "/rank", json={"candidates": ads, "context": context, "slots": 2, "reserve": 1}
    ).json()
    expected = model.rank(ads, context, slots=2, reserve=1)
    assert [(each["index"], each["price"]) for each in ranking["winners"]] == [
        (e.index, e.price) for e in expected
    ]
    assert answer["version"] == ranking["version"] == client.get("/model").json()["version"] == 1
    assert 'streamer_scorer_requests_total{path="/score",status="200"} 2.0' in client.get("/metrics").text


def test_msgpack_is_answered_in_msgpack_and_means_the_same(client):
    request = {"candidates": [{"ad": 1, "bid": 2}, {"ad": 9, "bid": 1.5}], "slots": 2, "key": "user 7"}
    headers = {"content-type": "application/msgpack"}
    answer = client.post("/rank", content=msgpack.packb(request), headers=headers)
    assert msgpack.unpackb(answer.content) == client.post("/rank", json=request).json()
    assert msgpack.unpackb(answer.content)["model"] == "default"
    refusal = client.post("/rank", content=b"\xc1", headers=headers)
    assert (refusal.status_code, msgpack.unpackb(refusal.content)["detail"][0]["field"]) == (422, "body")


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/score", "{", "body"),
        ("/score", "", "body"),
        ("/score", "[]", "body"),
        ("/score", {}, "events"),
        ("/score", {"events": [{}, 5]}, "events.1"),
        ("/score", {"events": [{}] * 5001}, "events"),
        ("/score", {"events": [{}], "model": "best"}, "model"),
        ("/score", {"events": [{}], "contxt": {}}, "contxt"),
        ("/score", {"events": [{}], "level": float("nan")}, "level"),
        ("/score", {"events": [{}, {"tags": [0] * 3000}]}, "events.1"),
        ("/score", {"events": [{}], "context": {"tags": [0] * 3000}}, "context"),
        ("/rank", {"candidates": [{"bid": 1}, {"ad": 1}]}, "candidates.1.bid"),
        ("/rank", {"candidates": [{"bid": float("inf")}]}, "candidates.0.bid"),
        ("/rank", {"candidates": [{"bid": 1}], "cap": 2}, "candidates.0.seen"),
        ("/rank", {"candidates": [{"bid": 1}], "reference_position": "x" * 999}, "reference_position"),
        ("/score", {"events": [{}] * 101, "explain": True}, "explain"),
        ("/score", {"events": [{}] * 100, "context": {"x": [[0] * 1250] * 2}, "explain": True}, "explain"),
        ("/rank", {"candidates": [{"bid": 1}], "slots": -1}, "slots"),
        ("/rank", {"candidates": [{"bid": 1}], "reserve": -1}, "reserve"),
        ("/rank", {"candidates": [{"bid": 1}], "position_field": "place"}, "position_field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_4xx_that_names_the_field(client, path, body, field):
    answer = client.post(path, content=body if isinstance(body, str) else json.dumps(body))
    assert (answer.status_code, answer.json()["detail"][0]["field"]) == (422, field)


@pytest.mark.parametrize(
    "body",
    [
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"events": [{"ad": "\\ud800", "price": NaN, "tags": 1' + b"0" * 40 + b'}], "explain": true}',
        b'{"\\ud800": 1}',
    ],
    ids=["not text", "deep", "odd values", "odd key"],
)
def test_no_body_makes_the_server_fail(client, body):
    assert client.post("/score", content=body).status_code < 500


def test_a_large_body_is_refused_with_or_without_a_length(client):
    body = b" " * (MAX_BODY_BYTES + 1)
    assert [client.post("/score", content=each).status_code for each in (body, iter([body]))] == [413, 413]


def test_a_gzip_body_means_the_same_and_is_bounded_when_inflated(client):
    def post(body, encoding="gzip"):
        return client.post("/score", content=body, headers={"content-encoding": encoding})

    body = b'{"events": [{"ad": 1}]}'.ljust(MAX_BODY_BYTES)
    packed = gzip.compress(body)
    assert post(packed).json()["scores"] == post(body, "UTF-8").json()["scores"]
    assert post(gzip.compress(body + b" ")).status_code == 413
    assert [post(each).status_code for each in (body, packed[:-1], packed * 2, b"")] == [400] * 4


def test_a_token_guards_everything_but_the_probes(model):
    with client_of(App(Scorer(model), token="sesame")) as client:
        for headers, status in [
            ({}, 401),
            ({"authorization": "Bearer wrong"}, 401),
            ({"authorization": "bearer sesame"}, 200),
        ]:
            assert {
                client.get(path, headers=headers).status_code
                for path in ("/model", "/metrics", "/openapi.json")
            } == {status}
        assert {client.get(path).status_code for path in ("/healthz", "/readyz")} == {200}


def test_a_denied_request_is_counted_but_not_timed(client):
    assert client.get("/score").status_code == 405
    metrics = client.get("/metrics").text
    assert 'streamer_scorer_requests_total{path="/score",status="405"} 1.0' in metrics
    assert 'streamer_scorer_request_seconds_count{path="/score"} 0.0' in metrics


def test_a_challenger_has_an_age_of_its_own(client, model, monkeypatch):
    monkeypatch.setattr(Scorer, "models", [model, SimpleNamespace(name="next", age_s=7200, absences={})])
    metrics = client.get("/metrics").text
    assert 'streamer_scorer_model_age_seconds{model="default"}' in metrics
    assert 'streamer_scorer_model_age_seconds{model="next"} 7200.0' in metrics


def test_on_loopback_a_request_for_another_host_is_refused(client):
    assert client.get("/model", headers={"host": "127.0.0.1.example.com"}).status_code == 421


def test_without_a_model_it_is_alive_but_not_ready():
    with client_of(App(Scorer())) as client:
        assert [client.get(path).status_code for path in ("/healthz", "/readyz", "/model", "/metrics")] == [
            200,
            503,
            503,
            200,
        ]
        assert client.post("/score", json={"events": []}).status_code == 503


def test_openapi_describes_every_route(client):
    assert set(client.get("/openapi.json").json()["paths"]) == {
        "/score",
        "/score_each",
        "/rank",
        "/model",
        "/metrics",
        "/healthz",
        "/readyz",
    }
