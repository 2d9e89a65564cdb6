"""The scorer on a real broker."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from benchmarks.rig import until
from streamer import NoModelError, Scorer
from streamer.broker.node import free_port
from streamer.kafka import clients
from streamer.kafka.ports import Fetched
from streamer.kafka.reader import LogReader
from streamer.serving.model import ServedModel
from tests.serving.topic import Topic

EVENT = {"ad": 7, "position": 1}
EXAMPLES = Path(__file__).parents[2] / "examples"


def damage(chunk):
    return chunk[:-1] + bytes([chunk[-1] ^ 1])


@pytest.fixture
def topic(pipeline):
    made = Topic(pipeline)
    made.send()
    return made


def test_a_new_scorer_reads_only_from_the_newest_full_model_and_then_follows(pipeline, topic, monkeypatch):
    for full in (False, True, False, False):
        topic.send(full)
    built, build = [], ServedModel.of
    monkeypatch.setattr(
        ServedModel,
        "of",
        lambda encoded, parent=None: built.append(encoded.metadata.version) or build(encoded, parent),
    )
    with pipeline.scorer() as scorer:
        held = scorer.model
        assert (built, held.version) == ([3, 4, 5], 5)
        topic.send()
        until(lambda: scorer.version == 6)
        assert (
            scorer.score(EVENT) == ServedModel.of_chain(topic.snapshots[2:]).score(EVENT) != held.score(EVENT)
        )
    assert scorer.version == 6


def test_a_scorer_keeps_its_model_through_damage_and_recovers_at_the_next_full_one(pipeline, topic, caplog):
    with pipeline.scorer() as scorer:
        topic.send(full=True, harm=damage)
        topic.send()
        until(lambda: "checksum" in caplog.text)
        with pipeline.scorer() as newcomer:
            assert scorer.version == newcomer.version == 1
            topic.send(full=True)
            until(lambda: scorer.version == newcomer.version == 4)


@pytest.mark.parametrize("ending", ["aborted", "open"])
def test_only_committed_snapshots_count(pipeline, topic, ending):
    producer = clients.producer(pipeline.config.kafka, transactional_id=f"{topic.name}.other")
    producer.init_transactions(10)
    producer.begin_transaction()
    for _ in range(20):
        producer.produce(topic.name, *topic.learn(10).publish(full=True).chunks())
    producer.flush()
    if ending == "aborted":
        producer.abort_transaction(10)
    with pipeline.scorer() as scorer:
        assert scorer.version == 1


def test_a_scorer_follows_a_topic_that_was_created_again(pipeline, topic):
    topic.send()
    topic.send()
    with pipeline.scorer() as scorer:
        pipeline.cluster.admin.delete_topics([topic.name])[topic.name].result()
        until(lambda: topic.name not in pipeline.cluster.admin.list_topics(timeout=5).topics)
        Topic(pipeline).send()
        until(lambda: scorer.version == 1)


def test_without_a_model_subscribe_says_why(pipeline):
    with pytest.raises(NoModelError, match="the topic does not exist"):
        pipeline.scorer(timeout=1.5)
    Topic(pipeline)
    with pytest.raises(TimeoutError, match="no model has been published"):
        pipeline.scorer(timeout=1)
    with pytest.raises(NoModelError, match=r"cannot reach Kafka.*refused"):
        Scorer.subscribe("any", {"bootstrap.servers": f"127.0.0.1:{free_port()}"}, timeout=3)


def test_the_timeout_leaves_out_a_first_compile_of_any_length(pipeline, topic, monkeypatch):
    hours, build = [], ServedModel.of

    def build_in_an_hour(*arguments):
        hours.append(3600)
        time.sleep(0.2)
        return build(*arguments)

    monkeypatch.setattr("streamer.serving.scorer.monotonic", lambda: time.monotonic() + sum(hours))
    monkeypatch.setattr(ServedModel, "of", build_in_an_hour)
    with pipeline.scorer() as scorer:
        assert scorer.version == 1


def test_a_subscriber_whose_broker_falls_silent_gives_up_and_does_not_blame_the_learner(
    pipeline, topic, monkeypatch
):
    topic.send()
    read = LogReader.read

    def only_the_first_snapshot(reader, offset, count, timeout_s):
        if offset == 0:
            return read(reader, offset, 1, timeout_s)
        time.sleep(timeout_s)
        return Fetched([], offset, False)

    monkeypatch.setattr(LogReader, "scan", lambda *_: iter(()))
    monkeypatch.setattr(LogReader, "read", only_the_first_snapshot)
    with pytest.raises(NoModelError, match="still being read"):
        pipeline.scorer(timeout=2)


def test_with_a_cache_a_scorer_starts_while_kafka_is_down(pipeline, topic, tmp_path):
    cache, down = tmp_path / "new" / "last.model", {"bootstrap.servers": f"127.0.0.1:{free_port()}"}
    with pipeline.scorer(cache=cache) as scorer:
        topic.send()
        until(lambda: scorer.version == 2)
    with Scorer.subscribe(topic.name, down, timeout=0.1, cache=cache) as offline:
        assert (offline.version, offline.score(EVENT)) == (2, scorer.score(EVENT))
    with pytest.raises(NoModelError):
        Scorer.subscribe("another.snapshots", down, timeout=0.1, cache=cache)
    topic.send()
    with pipeline.scorer(cache=cache) as fresh:
        assert fresh.version == 3


def test_a_scorer_subscribes_without_blocking_the_event_loop(pipeline, topic):
    async def main():
        subscribing = asyncio.ensure_future(Scorer.subscribe_async(topic.name, pipeline.config.kafka))
        await asyncio.sleep(0)
        assert not subscribing.done()
        async with await subscribing as scorer:
            return scorer.version

    assert asyncio.run(main()) == 1


FORKING = """
import os, sys, time
from streamer import Scorer
with Scorer.subscribe(sys.argv[2], {"bootstrap.servers": sys.argv[1]}) as scorer:
    children = []
    for _ in range(2):
        if not (pid := os.fork()):
            children = []
            break
        children.append(pid)
    os.write(1, b"%d\\n" % scorer.version)
    while scorer.version < 2:
        time.sleep(0.05)
    os.write(1, b"%d\\n" % scorer.version)
sys.exit(sum(os.waitpid(pid, 0)[1] for pid in children))
"""


def test_forked_workers_and_their_parent_all_go_on_following(kafka, topic):
    with subprocess.Popen(
        [sys.executable, "-c", FORKING, kafka, topic.name], stdout=subprocess.PIPE
    ) as server:
        assert [server.stdout.readline() for _ in range(3)] == [b"1\n"] * 3
        topic.send()
        assert (server.communicate(timeout=60)[0], server.returncode) == (b"2\n" * 3, 0)


def get(url, **options):
    with suppress(httpx.TransportError):
        return httpx.get(url, **options)


def test_serve_becomes_ready_with_the_first_model_and_stops_on_sigterm(pipeline):
    url = f"http://127.0.0.1:{(port := free_port())}"
    server = pipeline.start("serve", "--port", port)
    assert until(lambda: get(f"{url}/readyz")).status_code == 503
    (topic := Topic(pipeline)).send()
    until(lambda: get(f"{url}/readyz").status_code == 200)
    answer = httpx.post(f"{url}/score", json={"events": [EVENT]}).json()
    assert answer["scores"][0]["blend"] == ServedModel.of(topic.snapshots[0]).score(EVENT)
    server.terminate()
    assert server.wait(30) == 0


def test_no_worker_of_serve_answers_without_a_model_even_if_kafka_has_none_to_give(pipeline):
    def versions():
        """Each request has a new connection, so they reach both workers."""
        with httpx.Client(headers={"connection": "close"}, timeout=60) as client:
            answers = [client.post(f"{url}/score", json={"events": [EVENT]}) for _ in range(20)]
        return {answer.raise_for_status().json()["version"] for answer in answers}

    url = f"http://127.0.0.1:{(port := free_port())}"
    server = psutil.Process(pipeline.start("serve", "--port", port, "--workers", 2).pid)
    assert until(lambda: get(f"{url}/readyz")).status_code == 503
    assert get(f"{url}/healthz").status_code == 200
    (topic := Topic(pipeline)).send()
    until(lambda: get(f"{url}/readyz", timeout=60).status_code == 200)
    assert versions() == {1}
    topic.send()
    until(lambda: versions() == {2})

    pipeline.cluster.admin.delete_topics([topic.name])[topic.name].result()
    until(lambda: topic.name not in pipeline.cluster.admin.list_topics(timeout=5).topics)
    workers = server.children()
    for worker in workers:
        worker.kill()
    until(lambda: not any(worker.is_running() for worker in workers))
    assert versions() == {2}

    server.kill()
    until(lambda: get(f"{url}/healthz") is None)


def test_the_examples_run(pipeline, kafka, topic):
    topic.send()
    command = [sys.executable, EXAMPLES / "standalone_scorer.py", kafka, topic.name]
    theirs = json.loads(subprocess.check_output(command, input=json.dumps(EVENT).encode()))
    assert theirs == pytest.approx(json.loads(pipeline.run("score", input=json.dumps(EVENT)).stdout))
    command = [sys.executable, EXAMPLES / "ad_server.py", kafka, topic.name, str(port := free_port())]
    pipeline.processes.append(subprocess.Popen(command, cwd=pipeline.folder))
    shown = until(lambda: get(f"http://127.0.0.1:{port}/?country=de")).json()
    assert [each["position"] for each in shown] == [1, 2]
