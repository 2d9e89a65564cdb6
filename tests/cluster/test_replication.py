"""Three brokers with Apache Kafka's own defaults, under which a new topic gets one replica."""

import json
import re
import uuid
from typing import get_args

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from streamer.config.schema import OwnTopic
from streamer.doctor.brokers import check_brokers
from streamer.kafka import topics
from streamer.kafka.pipeline import KafkaPipeline
from tests.chaos.brokers import three_brokers
from tests.cluster.test_failover import SETTINGS, flowing, until
from tests.pipeline import Pipeline

STOCK = {"default.replication.factor": 1, "min.insync.replicas": 1, "auto.create.topics.enable": "true"}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def brokers():
    with three_brokers(STOCK) as made:
        yield made


@pytest.fixture
def pipeline(brokers, tmp_path):
    with Pipeline(brokers.rig.broker.address, tmp_path, f"r{uuid.uuid4().hex[:8]}") as made:
        config = made.configure(**SETTINGS)
        inputs = [NewTopic(source.topic, 3, 3) for source in (config.impressions, config.clicks)]
        for creation in made.cluster.admin.create_topics(inputs).values():
            creation.result()
        until(lambda: all(made.cluster.exists(each.topic) for each in inputs))
        yield made


def replication(pipeline, name):
    replicas = pipeline.cluster.describe(name).partitions[0].replicas
    return len(replicas), int(pipeline.cluster.topic_settings(name)["min.insync.replicas"])


def test_the_service_survives_the_death_of_any_one_broker(brokers, pipeline):
    config = pipeline.config
    service = pipeline.start("run")
    with flowing(pipeline) as await_flow:
        assert {replication(pipeline, config.topic(kind)) for kind in get_args(OwnTopic)} == {(3, 2)}
        for node in brokers.nodes:
            brokers.kill(node)
            await_flow()
            brokers.revive()
            until(brokers.are_in_sync)
    assert service.poll() is None
    assert "replica" not in service.log.read_text()


def test_a_challengers_topic_has_three_replicas_while_a_broker_is_down(brokers, pipeline):
    brokers.shut_down(brokers.nodes[2])
    try:
        until(lambda: len(pipeline.cluster.brokers()) == 2)
        KafkaPipeline(pipeline.config, pipeline.cluster).open_challenger("next", create=True)
        assert replication(pipeline, pipeline.config.challenger_topic("next")) == (3, 2)
    finally:
        brokers.revive()
        until(brokers.are_in_sync)


@pytest.mark.parametrize("code", [KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REPLICATION_FACTOR])
def test_a_cluster_that_refuses_the_number_gives_its_default(pipeline, monkeypatch, code):
    create = AdminClient.create_topics

    def refusing(admin, wanted, **options):
        answers = create(admin, wanted, **options)
        if wanted[0].replication_factor != -1:
            answer = answers[wanted[0].topic]
            answer.result()
            answer._exception = KafkaException(KafkaError(code))
        return answers

    monkeypatch.setattr(AdminClient, "create_topics", refusing)
    topics.create_own_topics(pipeline.cluster, pipeline.config, ["examples"])
    assert replication(pipeline, pipeline.config.topic("examples")) == (1, 1)


def test_a_weak_topic_is_named_at_the_start_with_the_command_that_mends_it(pipeline):
    name = pipeline.config.topic("examples")
    topics.create_topic(pipeline.cluster, name, 1)
    (leader,) = pipeline.cluster.describe(name).partitions[0].replicas
    entries = map(json.loads, pipeline.run("run", "--drain", "--role", "join").stderr.splitlines())
    (said,) = [entry["event"] for entry in entries if "replica" in entry["event"]]
    assert said.startswith(f"{name}: 1 replica")
    (move,) = json.loads(re.search("echo '(.*)' . kafka-reassign-partitions.sh", said)[1])["partitions"]
    assert (move["topic"], move["replicas"][0], sorted(move["replicas"])) == (name, leader.id, [1, 2, 3])
    (finding,) = [
        each for each in check_brokers(pipeline.config, pipeline.cluster) if each.level == "warning"
    ]
    assert said == f"{finding.message}. {finding.fix}"
