"""From the two topics to a scorer, on a real broker."""

import json
import threading
import time
from collections import Counter

import msgpack
import numpy as np
import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewPartitions

from benchmarks.rig import until
from streamer.clock import now_ms
from streamer.errors import StreamerError
from streamer.ingest.sampling import Sampler, size
from streamer.kafka import clients
from streamer.service.store import Store
from streamer.training.trainer import Trainer
from tests.learning import FEATURES, events, predict
from tests.pipeline import read_examples
from tests.simulation.world import MINUTE, YEAR_2015, offline_join, traffic

LIVE = {"join": {"window": "1s", "early": "500ms", "grace": "500ms"}, "snapshots": {"every": "200ms"}}


def labels(pipeline):
    examples = list(read_examples(pipeline.config))
    assert len({example["id"] for example in examples}) == len(examples)
    return {example["id"]: example["label"] for example in examples}


@pytest.mark.parametrize("encoding", ["msgpack", "json"])
@pytest.mark.quick
def test_the_commands_take_events_from_the_topics_to_scores(pipeline, encoding):
    source = {"format": encoding}
    config = pipeline.configure(
        features=FEATURES, impressions=source, clicks=source, snapshots={"exact": True}
    )
    pipeline.create_topics(3, 2)
    impressions, clicked = events(5000)
    delays = [-MINUTE - 1, -MINUTE, 0, 15 * MINUTE, 15 * MINUTE + 1]
    clicks = [
        {"id": e["id"], "time": e["time"] + delays[e["id"] % 5]} for e in impressions if clicked[e["id"]]
    ]
    pipeline.send("impressions", impressions)
    pipeline.send("clicks", sorted(clicks, key=lambda click: click["time"]))
    log = pipeline.run("run", "--drain").stderr
    complaints = [line for line in map(json.loads, log.splitlines()) if line["level"] != "info"]
    assert [line.get("cause") for line in complaints] == ["window_too_short"], log

    examples = list(map(json.loads, pipeline.run("examples").stdout.splitlines()))
    assert {each["id"]: each["label"] for each in examples} == offline_join(impressions, clicks, config.join)
    assert all(
        each["event"] == impressions[each["id"]] and each["time"] == each["event"]["time"]
        for each in examples
    )
    status = json.loads(pipeline.run("status", "--json").stdout)
    assert (status["examples"], status["clicks"]) == (5000, sum(each["label"] for each in examples))
    assert status["models"]["blend"]["ne"] < 0.95
    assert "read 5,000 = examples 5,000" in pipeline.run("status").stdout

    scored = pipeline.run("score", input="\n".join(map(json.dumps, impressions[:50]))).stdout.splitlines()
    with Store(config) as store:
        store.load(trainer := Trainer(config))
    served = [[line["ftrl"], line["adpredictor"], line["blend"]] for line in map(json.loads, scored)]
    np.testing.assert_allclose(served, predict(trainer, impressions[:50]), rtol=0, atol=1e-6)


def test_live_traffic_flows_through_unkeyed_quiet_and_new_partitions_and_a_restart(pipeline):
    config = pipeline.configure(**LIVE)
    pipeline.create_topics(2, 3)
    sent = [], []

    def send(name, partition, count=200):
        impressions, clicks = traffic(now_ms(), count, 1, one_in=4, delay_ms=100, prefix=name)
        clicks = [] if name == "unclicked" else clicks
        pipeline.send("clicks", map(msgpack.packb, clicks), partition=partition)
        pipeline.send("impressions", map(msgpack.packb, impressions), partition=partition)
        sent[0].extend(impressions), sent[1].extend(clicks)

    with pipeline.serving() as service:
        send("first", 0)
        until(lambda: service.learn and pipeline.status()["examples"] == 200)
        with pipeline.scorer() as scorer:
            added = [NewPartitions(config.impressions.topic, 4), NewPartitions(config.clicks.topic, 4)]
            for future in pipeline.cluster.admin.create_partitions(added).values():
                future.result()
            until(lambda: len(pipeline.cluster.topic(config.clicks.topic).partitions) == 4)
            send("new", 3)
            until(lambda: scorer.model.metadata.examples == 400)
    with pipeline.serving("join"):
        pipeline.send("impressions", [msgpack.packb(sent[0][0])], partition=0)
        send("unclicked", 0, count=10)
        until(lambda: pipeline.status()["ledger"]["read"] == 411)
    assert labels(pipeline) == offline_join(*sent, config.join)
    assert pipeline.status()["ledger"]["duplicates"] == 1


def test_bad_messages_go_to_the_rejects_topic_and_the_rest_flows(pipeline, caplog):
    features = {"categorical": ["ad", "adid"], "crosses": [["a", "b"]]}
    config = pipeline.configure(features=features, examples={"drop": ["user.email"]})
    pipeline.create_topics(1, 1)
    good = {"id": "good", "time": YEAR_2015, "ad": 1, "user": {"email": "secret", "age": 3}}
    bad = {
        "empty": None,
        "malformed": msgpack.packb(good)[:-1],
        "not_a_map": b"garbage",
        "no_id": {"time": YEAR_2015},
        "no_time": {"id": 1},
        "too_large": {**good, "id": 2, "x": "x" * 300_000},
        "too_many_items": {**good, "id": 3, "x": [0] * 5000},
        "too_deep": b"\x81\xa1x" + b"\x91" * 100 + b"\x00",
        "too_many_features": {**good, "id": 4, "a": list(range(100)), "b": list(range(100))},
    }
    pipeline.send("impressions", [*bad.values(), good])
    pipeline.send("clicks", [{"id": "good", "time": "noon"}, {"id": "good", "time": YEAR_2015}])
    pipeline.drain()
    status = pipeline.drain()
    rejects = [json.loads(message.value()) for message in pipeline.messages(config.topic("rejects"))]
    expected = [(config.impressions.topic, offset, reason) for offset, reason in enumerate(bad)]
    assert Counter((each["topic"], each["offset"], each["reason"]) for each in rejects) == Counter(
        [*expected, (config.clicks.topic, 0, "bad_time")]
    )
    assert (status["examples"], status["clicks"], status["ledger"]["rejected"]) == (1, 1, 8)
    assert status["learners"]["default"]["absent_fields"] == ["a", "adid", "b"]
    assert "never appear" in caplog.text
    for topic in ("examples", "rejects"):
        assert not any(b"secret" in message.value() for message in pipeline.messages(config.topic(topic)))


def test_a_wrong_format_is_said_plainly_at_once(pipeline, caplog):
    pipeline.create_topics(1, 1)
    pipeline.send("impressions", [b'{"id": 1, "time": 1}'] * 10)
    with pipeline.serving("join"):
        until(lambda: "every event read is rejected" in caplog.text)


def test_a_drain_refuses_topics_that_are_still_growing(pipeline):
    pipeline.create_topics(1, 1)
    done = threading.Event()

    def produce():
        while not done.wait(0.1):
            pipeline.send("impressions", [{"id": time.time_ns(), "time": now_ms()}])

    threading.Thread(target=produce).start()
    try:
        with pytest.raises(StreamerError, match="still growing"):
            pipeline.drain()
    finally:
        done.set()
    assert labels(pipeline) == {}


def test_aborted_records_of_a_transactional_producer_are_not_events(pipeline):
    pipeline.create_topics(1, 1)
    config = pipeline.config
    producer = clients.producer(config.kafka, transactional_id=config.name)
    producer.init_transactions(10)
    for topic, id_, end in [
        ("impressions", 1, "commit"),
        ("impressions", 2, "abort"),
        ("clicks", 1, "abort"),
    ]:
        producer.begin_transaction()
        producer.produce(getattr(config, topic).topic, msgpack.packb({"id": id_, "time": YEAR_2015}))
        producer.flush()
        getattr(producer, f"{end}_transaction")(10)
    until(lambda: pipeline.extent(config.clicks.topic)[1] == 2)
    pipeline.drain("join")
    assert labels(pipeline) == {1: 0}


def test_status_says_why_the_joiner_holds_and_a_backfill_ends_it(pipeline):
    config = pipeline.configure(**LIVE)
    pipeline.create_topics()
    impressions, clicks = traffic(YEAR_2015, 8000, 10, delay_ms=50)
    pipeline.send("impressions", impressions)
    pipeline.send("clicks", clicks[:100])
    with pipeline.serving("join"):
        until(lambda: pipeline.status()["join"]["waiting_for"] == "outage")
        assert "clicks have stopped" in pipeline.run("status").stdout
        pipeline.send("clicks", clicks[100:])
        until(lambda: pipeline.status()["ledger"]["read"] == 8000)
    assert labels(pipeline) == offline_join(impressions, clicks, config.join)
    with Sampler(config, config.impressions, pipeline.cluster) as sampler:
        assert size(sampler.after(YEAR_2015 + 40_000)) == pytest.approx(4000, abs=60)


def test_clicks_deleted_before_the_first_start_are_not_taken_for_negatives(pipeline, caplog):
    pipeline.create_topics(2, 1)
    config, (impressions, clicks) = pipeline.config, traffic(YEAR_2015, 5000, 1000, one_in=5)
    pipeline.send("impressions", impressions)
    pipeline.send("clicks", clicks)
    for future in pipeline.cluster.admin.delete_records(
        pipeline.cluster.topic(config.clicks.topic).at({0: 400})
    ).values():
        future.result()
    skipped = pipeline.drain("join")["ledger"]["skipped_by_reason"]
    assert labels(pipeline).items() < offline_join(impressions, clicks, config.join).items()
    assert 2000 < skipped["clicks_expired"] < 2700
    assert "clicks were deleted" in caplog.text


def test_streamer_creates_its_own_topics_and_alters_no_other(pipeline):
    config = pipeline.configure(examples={"retention": "5h"})
    pipeline.create_topics()
    before = pipeline.cluster.topic_settings(config.impressions.topic)
    assert pipeline.drain()["examples"] == 0
    assert pipeline.cluster.topic_settings(config.impressions.topic) == before
    assert pipeline.cluster.topic_settings(config.topic("examples"))["retention.ms"] == str(5 * 3_600_000)
    assert pipeline.cluster.topic_settings(config.topic("snapshots"))["retention.ms"] == "-1"


def test_a_start_outlasts_a_broker_that_restarts_while_topics_are_created(pipeline, monkeypatch):
    pipeline.create_topics()
    create, codes = AdminClient.create_topics, [KafkaError.INVALID_REPLICATION_FACTOR, KafkaError._TRANSPORT]

    def restarting(admin, wanted, **options):
        if codes and wanted[0].topic == pipeline.config.topic("examples"):
            raise KafkaException(KafkaError(codes.pop()))
        return create(admin, wanted, **options)

    monkeypatch.setattr(AdminClient, "create_topics", restarting)
    pipeline.drain("join")
    assert codes == []
    assert pipeline.extent(pipeline.config.topic("examples")) == (0, 0)
