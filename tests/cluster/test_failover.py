"""A running service on three brokers, of which some fail."""

import json
import threading
import time
import uuid
from contextlib import contextmanager

import httpx
import msgpack
import pytest

from benchmarks import rig
from streamer.clock import now_ms
from streamer.kafka import clients, reader, topics
from streamer.kafka.cluster import Cluster
from streamer.monitoring import health
from tests.chaos.brokers import PATIENCE_S, three_brokers
from tests.pipeline import Pipeline, read_examples
from tests.serving.test_following import Topic as Snapshots

SETTINGS = {
    "join": {"window": "1s", "early": "500ms", "grace": "500ms"},
    "snapshots": {"every": "500ms"},
    "features": {"categorical": ["ad"], "bits": 18},
}
NEW_IDS = 10**6

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def until(condition):
    return rig.until(condition, PATIENCE_S)


@pytest.fixture(scope="module")
def brokers():
    with three_brokers() as made:
        yield made


@pytest.fixture
def pipeline(brokers, tmp_path):
    brokers.revive()
    until(brokers.are_in_sync)
    with Pipeline(brokers.rig.broker.address, tmp_path, f"f{uuid.uuid4().hex[:8]}") as made:
        made.configure(**SETTINGS)
        made.create_topics(3, 3)
        yield made


class Trickle(threading.Thread):
    """Live impressions of one ad, of which every fourth is clicked."""

    def __init__(self, config, first_id=0):
        super().__init__()
        self.first_id = first_id
        self.config = config
        self.sent = 0
        self.ending = threading.Event()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        self.join()

    def run(self):
        config = self.config
        producer = clients.producer({**config.kafka, "error_cb": str})
        # These make the model so large that the deltas are slow to outgrow it.
        ads = [list(range(first, first + 500)) for first in range(0, 50_000, 500)]
        while not self.ending.wait(0 if ads else 0.02):
            event = {"id": self.first_id + self.sent, "time": now_ms(), "ad": ads.pop() if ads else 1}
            for source in (config.impressions, config.clicks)[: 1 if self.sent % 4 else 2]:
                producer.produce(source.topic, msgpack.packb(event), str(self.sent))
            self.sent += 1
            producer.poll(0)
        producer.flush(PATIENCE_S)


@contextmanager
def flowing(pipeline):
    """Yields a function that waits until a scorer has learned from an impression that is sent from now on."""
    with Trickle(pipeline.config) as trickle, pipeline.scorer(timeout=PATIENCE_S) as scorer:

        def await_flow():
            sent = trickle.sent
            until(lambda: scorer.model.metadata.examples > sent)

        await_flow()
        yield await_flow


def test_with_one_broker_dead_for_good_examples_flow_and_every_command_works(brokers, pipeline):
    config = pipeline.config
    service = pipeline.start("run")
    with flowing(pipeline) as await_flow:
        # Each broker leads one partition of the impressions and of the clicks.
        dead = brokers.group_coordinator(config.join_group)
        brokers.kill(dead)
        killed_s = time.monotonic()
        await_flow()
        print(f"examples reached a scorer again after {time.monotonic() - killed_s:.1f} s")
        assert_kept_its_state(pipeline, service)

        version = json.loads(pipeline.run("status", "--json").stdout)["version"]
        findings = json.loads(pipeline.run("doctor", "--json").stdout)["findings"]
        assert [each["message"] for each in findings if each["check"] == "replication"] == [
            f"broker {dead.id} is down or behind",
            f"{config.name}.*: 3 replicas, at least 2 of them in sync",
        ]
        await_flow()
        pipeline.run("models", "rollback", version)
        with pipeline.scorer() as newcomer:
            assert newcomer.version == version
    assert service.poll() is None

    config = pipeline.configure(name=f"{config.name}-new")
    topics.create_own_topics(pipeline.cluster, config, ["examples"])
    assert len(pipeline.cluster.describe(config.topic("examples")).partitions[0].replicas) == 3


def assert_kept_its_state(pipeline, service):
    log = service.log.read_text()
    assert log.count('"joining"') == 1, log
    assert "restored from Kafka" not in log
    # The only reason for a full model is that the deltas have outgrown the last one.
    room_bytes = -1
    for version in pipeline.models("listing")["versions"]:
        if version["kind"] == "full":
            assert room_bytes < 0, log
            room_bytes = version["bytes"]
        else:
            room_bytes -= version["bytes"]


def new_examples(config):
    return sum(example["id"] >= NEW_IDS for example in read_examples(config))


def test_new_leaders_cost_no_state_and_topics_made_again_stall_nobody(brokers, pipeline, monkeypatch):
    """A topic that is made again starts at leader epoch 0, which a client may take for stale news."""
    config = pipeline.config
    service = pipeline.start("run")
    (pipeline.folder / "other").mkdir()
    other = Pipeline(brokers.rig.broker.address, pipeline.folder / "other", f"{config.name}-other")
    snapshots = Snapshots(other)
    snapshots.send()
    with other.scorer() as scorer:
        with flowing(pipeline) as await_flow:
            for topic in (config.topic("snapshots"), snapshots.name):
                brokers.shut_down(brokers.leader(topic))
                await_flow()
                brokers.revive()
                until(brokers.are_in_sync)
            assert_kept_its_state(pipeline, service)
        snapshots.send()
        until(lambda: scorer.version == 2)

        monkeypatch.setattr(reader, "_SILENCE_S", 10)
        names = [config.impressions.topic, config.clicks.topic, snapshots.name]
        for deletion in pipeline.cluster.admin.delete_topics(names).values():
            deletion.result()
        # These have not known the topics, and so do not doubt that they are gone.
        pipeline.cluster = Cluster.connect(config.kafka)
        other.cluster = pipeline.cluster
        until(lambda: not set(names) & set(pipeline.cluster.topic_names()))
        pipeline.create_topics(3, 3)
        snapshots = Snapshots(other)
        for _ in range(4):
            snapshots.send()
        with Trickle(config, NEW_IDS) as trickle:
            until(lambda: scorer.version == 4)
            until(lambda: new_examples(config))

    def skipped():
        """The first are skipped, since their clicks might have gone with the old topic."""
        return sum(pipeline.status()["ledger"]["skipped_by_reason"].values())

    until(lambda: new_examples(config) + skipped() >= trickle.sent)
    assert service.poll() is None


def test_without_kafka_a_role_is_unhealthy_and_not_ready_but_alive(brokers, pipeline, monkeypatch):
    monkeypatch.setattr(health, "STALL_MS", 3000)
    with pipeline.serving() as service, flowing(pipeline) as await_flow:

        def probes():
            metrics = httpx.get(f"{service.page}/metrics").text.splitlines()
            healthy = [float(line.split()[-1]) for line in metrics if line.startswith("streamer_healthy")]
            assert httpx.get(f"{service.page}/healthz").status_code == 200
            return healthy, httpx.get(f"{service.page}/readyz").status_code

        until(lambda: probes() == ([1, 1], 200))
        for node in brokers.nodes:
            brokers.freeze(node)
        try:
            until(lambda: probes() == ([0, 0], 503))
        finally:
            brokers.revive()
        await_flow()
        until(lambda: probes() == ([1, 1], 200))
