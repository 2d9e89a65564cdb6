"""Tables and history on a real broker, from Debezium's events to scorers. The traffic is synthetic."""

import json
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from streamer import Scorer
from streamer.clock import now_ms
from streamer.kafka import clients, topics
from streamer.serving.scorer import NoModelError
from tests.lookups import shop
from tests.lookups.shop import decoded
from tests.pipeline import read_examples, wait_until

QUICK = {
    "join": {"window": "4s", "grace": "3s", "first_look": "1s"},
    "snapshots": {"every": "5s"},
    "checkpoints": {"every": "5s"},
    "monitoring": {"port": 0},
}


def set_up(pipeline, **changes):
    table = {"topic": f"{pipeline.config.name}-ads", "key": "ad_id", "format": "json", "value": "after"}
    pipeline.configure(**shop.SETTINGS | {"tables": {"ad": table}} | changes)
    pipeline.create_topics()
    topics.create_topic(pipeline.cluster, table["topic"], 2, {"cleanup.policy": "compact"})
    change(pipeline, {ad["ad_id"]: ad for ad in shop.ads()})


def change(pipeline, rows, producer=None):
    producer = producer or clients.producer(pipeline.config.kafka)
    for key, row in rows.items():
        value = json.dumps({"before": None, "after": row, "op": "u" if row else "d"})
        producer.produce(pipeline.config.tables["ad"].topic, value, json.dumps({"ad_id": key}))
    assert producer.flush(30) == 0


def category_of(scorer, ad):
    return {each.name: each.value for each in scorer.explain({"ad_id": ad}).contributions}["ad.category"]


def drain_a_backlog(pipeline):
    impressions, clicks = shop.events_of(shop.traffic(3000, start_ms=now_ms() - 7_200_000))
    pipeline.send("impressions", impressions)
    pipeline.send("clicks", sorted(clicks, key=lambda click: click["time"]))
    return pipeline.drain()


def test_a_backlog_reaches_every_kind_of_scorer_and_so_does_a_later_change(pipeline, tmp_path):
    set_up(pipeline, snapshots={"every": "1s"})
    status = drain_a_backlog(pipeline)
    assert status["examples"] == 3000
    assert status["lookups"]["tables"]["ad"] | {"megabytes": 0} == {
        "rows": 30,
        "megabytes": 0,
        "refused": 0,
        "lacking_share": 0,
    }
    assert status["lookups"]["history"]["records"] > 2000
    shown = pipeline.run("status").stdout
    assert "table ad: 30 rows" in shown
    assert "of at most 10,000,000 records, back to 20" in shown
    assert all(
        example["event"]["ad.price"] == example["event"]["ad_id"] + 1
        for example in read_examples(pipeline.config)
    )

    pipeline.run("models", "export", "model")
    pipeline.start("follow", "mapped")
    wait_until((tmp_path / "mapped").exists)
    mapped = Scorer.load(tmp_path / "mapped")
    requests = [{"user": "user-1", "ad_id": ad} for ad in range(30)]
    with pipeline.scorer(cache=tmp_path / "cache") as scorer:
        scores = scorer.score_many(requests)
        assert scores == mapped.score_many(requests) == Scorer.load(tmp_path / "model").score_many(requests)
        assert sum(scores[0::3]) > 3 * sum(scores[1::3])
        with pipeline.serving("join"):
            change(pipeline, {1: {"category": "shoes"}, 2: None})
            for each in (scorer, mapped):
                wait_until(
                    lambda each=each: (category_of(each, 1), category_of(each, 2)) == ("shoes", None), 30
                )
    away = {"bootstrap.servers": "127.0.0.1:1"}
    with Scorer.subscribe(pipeline.config.topic("snapshots"), away, cache=tmp_path / "cache") as cached:
        assert category_of(cached, 1) == "shoes"

    topics.delete_topic(pipeline.cluster, pipeline.config.topic("lookups"))
    wait_until(lambda: not pipeline.cluster.exists(pipeline.config.topic("lookups")))
    with pytest.raises(NoModelError, match=r"its model needs '\w+.lookups'"):
        pipeline.scorer(timeout=3)


def test_doctor_reads_the_tables_and_names_what_is_wrong(pipeline):
    set_up(pipeline)
    impressions, clicks = shop.events_of(shop.traffic(2000, start_ms=now_ms() - 3_600_000))
    pipeline.send("impressions", impressions)
    pipeline.send("clicks", clicks)
    said = " ".join(pipeline.run("doctor").stdout.split())
    for finding in (
        "'ad' has 30 rows",
        "lacks 0.0% of",
        "$history.user_item.clicks_2d",
        "every configured field",
    ):
        assert finding in said
    table = pipeline.settings["tables"]["ad"] | {"id": "after.category"}
    pipeline.configure(tables={"ad": table}, history={"user": "visitor"})
    said = " ".join(pipeline.run("doctor", ok=False).stdout.split())
    assert "lacks 100.0% of the sampled impressions' keys" in said
    assert '[history] names "visitor", but none of' in said


def test_a_table_past_its_limit_stops_the_service_with_its_fix(pipeline):
    set_up(pipeline)
    pipeline.configure(tables={"ad": pipeline.settings["tables"]["ad"] | {"max_megabytes": 1}})
    change(pipeline, {key: {"text": "x" * 1000} for key in range(1500)})
    assert "Raise tables.ad.max_megabytes" in " ".join(pipeline.run("run", ok=False).stderr.split())


def serve(pipeline, scorer, stopping):
    """An ad server. Returns, by id, each impression with what its scorer had looked up for it."""
    rng = random.Random(0)
    producer = clients.producer(pipeline.config.kafka)
    served = {}
    while not stopping.wait(0.02):
        event = {
            "id": f"live{len(served)}",
            "time": now_ms(),
            "user": rng.randrange(20),
            "ad_id": rng.randrange(30),
        }
        served[event["id"]] = decoded([scorer.model.enriched(msgpack.packb(event), b"\x80")])[0]
        producer.produce(pipeline.config.impressions.topic, msgpack.packb(event), event["id"])
        if rng.random() < 0.2:
            producer.produce(
                pipeline.config.clicks.topic, msgpack.packb({"id": event["id"], "time": now_ms()})
            )
        if rng.random() < 0.02:
            change(pipeline, {event["ad_id"]: {"category": "books", "price": len(served)}}, producer)
    assert producer.flush(30) == 0
    return served


def test_examples_have_the_scorers_values_through_kills_a_takeover_and_a_lost_disk(pipeline, tmp_path):
    set_up(pipeline, **QUICK)
    drain_a_backlog(pipeline)
    (tmp_path / "spare").mkdir()
    shutil.copy(pipeline.path, tmp_path / "spare")

    def takes_over(process):
        wait_until(lambda: "writing the lookups" in process.log.read_text())
        time.sleep(7)

    stopping = threading.Event()
    with pipeline.scorer() as scorer, ThreadPoolExecutor() as threads:
        first = pipeline.start("run")
        serving = threads.submit(serve, pipeline, scorer, stopping)
        try:
            takes_over(first)
            live_ms = now_ms()
            time.sleep(5)
            first.kill()
            first.wait()
            shutil.rmtree(pipeline.config.state_dir)
            second = pipeline.start("run")
            takes_over(second)
            second.send_signal(signal.SIGSTOP)
            takes_over(pipeline.start("run", "-c", "spare/streamer.toml"))
            second.send_signal(signal.SIGCONT)
            time.sleep(7)
            assert scorer.model.metadata.provisional
        finally:
            stopping.set()
        served = serving.result()
    wait_until(lambda: pipeline.status()["ledger"]["read"] == 3000 + len(served))
    events = [example["event"] for example in read_examples(pipeline.config)]
    compared = [event for event in events if event["time"] > live_ms]
    same = sum(event == served[event["id"]] for event in compared)
    print(f"{same} of {len(compared)} examples have the scorer's values")
    assert same > 0.99 * len(compared) > 1000
    assert len({event["ad.price"] for event in compared}) > 40
