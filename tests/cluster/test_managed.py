"""Topic policies, logins by token, a site's timeouts and produce quotas, on a real broker."""

import json
import shutil
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

import pytest

from benchmarks.rig import until
from streamer import Scorer
from streamer.clock import now_ms
from streamer.config.schema import OwnTopic
from streamer.doctor.brokers import check_brokers
from streamer.doctor.examination import examine
from streamer.errors import StreamerError
from streamer.kafka import topics
from streamer.run import Service
from tests.cluster import issuer
from tests.cluster.managed import ManagedBroker
from tests.pipeline import Pipeline
from tests.simulation.world import YEAR_2015

LIVE = {"join": {"window": "1s", "early": "500ms", "grace": "500ms"}, "snapshots": {"every": "200ms"}}
#: Every token starts with its encoded header.
TOKEN_START = "eyJhbGci"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    running = ManagedBroker(tmp_path_factory.mktemp("managed"))
    running.start()
    yield running
    running.stop(abruptly=True)
    running.issuer.shutdown()


@pytest.fixture
def new_pipeline(broker, tmp_path, monkeypatch):
    monkeypatch.setenv(issuer.URL_VARIABLE, broker.issuer.url)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    with ExitStack() as stack:

        def make(prefix="m"):
            name = f"{prefix}{uuid.uuid4().hex[:8]}"
            (tmp_path / name).mkdir()
            pipeline = stack.enter_context(Pipeline(broker.address, tmp_path / name, name))
            pipeline.create_topics(1, 1)
            return pipeline

        yield make


def said(findings, check, level):
    return [f"{each.message}. {each.fix}" for each in findings if (each.check, each.level) == (check, level)]


def send(pipeline, count=100):
    events = [{"id": uuid.uuid4().hex, "time": now_ms(), "ad": 1} for _ in range(count)]
    pipeline.send("clicks", events[::4])
    pipeline.send("impressions", events)


@pytest.mark.parametrize(("provider", "segment_bytes"), [("confluent", 50 << 20), ("msk", 1 << 30)])
def test_topics_are_created_without_the_settings_that_a_provider_refuses(
    new_pipeline, provider, segment_bytes
):
    pipeline = new_pipeline(provider)
    config = pipeline.config
    findings = list(examine(config))
    assert not said(findings, "topics", "fault")
    assert any(
        f"{config.topic('control')!r} will do without" in each for each in said(findings, "topics", "ok")
    )
    assert not pipeline.cluster.exists(config.topic("control"))

    send(pipeline)
    assert pipeline.drain()["examples"] == 100
    for kind in get_args(OwnTopic):
        found = pipeline.cluster.topic_settings(config.topic(kind))
        assert all(found[key] == str(value) for key, value in topics.plan_of(config, kind).required.items())
    assert pipeline.cluster.topic_settings(config.topic("control"))["segment.bytes"] == str(segment_bytes)


def test_a_refused_setting_that_is_needed_is_named_by_the_doctor_and_at_the_start(new_pipeline):
    config = new_pipeline("expiring").config
    with pytest.raises(StreamerError) as start:
        Service(config).run()
    (finding,) = said(examine(config), "topics", "fault")
    for message in (finding, str(start.value)):
        assert f"{config.topic('snapshots')!r}: retention.ms=-1 is not allowed" in message


def test_one_replica_is_reported_unless_the_broker_is_a_local_one(new_pipeline, monkeypatch):
    pipeline = new_pipeline()
    (local,) = said(check_brokers(pipeline.config, pipeline.cluster), "replication", "ok")
    assert "only for trying out" in local
    monkeypatch.setattr(pipeline.cluster, "brokers", lambda: {1: "kafka-1"})
    (remote,) = said(check_brokers(pipeline.config, pipeline.cluster), "replication", "warning")
    assert "1 replica" in remote


def test_the_timeouts_that_sites_usually_set_are_accepted(new_pipeline):
    pipeline = new_pipeline()
    usual = {
        "socket.timeout.ms": 60_000,
        "request.timeout.ms": 30_000,
        "delivery.timeout.ms": 120_000,
        "session.timeout.ms": 45_000,
        "heartbeat.interval.ms": 3000,
        "max.poll.interval.ms": 300_000,
        "metadata.max.age.ms": 180_000,
        "connections.max.idle.ms": 180_000,
        "linger.ms": 100,
    }
    config = pipeline.configure(kafka=usual)
    send(pipeline)
    assert [each for each in examine(config) if each.level == "fault"] == []
    assert pipeline.drain()["examples"] == 100
    with pipeline.scorer() as scorer:
        assert scorer.model.metadata.examples == 100


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("session.timeout.ms", 2000),
        ("transaction.timeout.ms", 3_600_000),
        ("max.poll.interval.ms", 5000),
        ("linger.ms", 30_000),
        ("delivery.timeout.ms", "2m"),
    ],
)
def test_a_timeout_that_cannot_work_is_refused_by_the_doctor_and_at_the_start(new_pipeline, key, value):
    config = new_pipeline().configure(kafka={key: value})
    with pytest.raises(StreamerError) as start:
        Service(config).run()
    assert key in str(start.value)
    assert any(key in each.message + each.fix for each in examine(config) if each.level == "fault")


def login(broker, **settings):
    return {
        "bootstrap.servers": broker.token_address,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        **settings,
    }


def oidc(broker, secret=issuer.CLIENT_SECRET):
    return {
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": broker.issuer.url,
        "sasl.oauthbearer.client.id": issuer.CLIENT_ID,
        "sasl.oauthbearer.client.secret": secret,
    }


def test_logins_by_token_outlast_their_tokens(broker, new_pipeline, caplog, capfd):
    signer = {
        "oauth_cb": "tests.cluster.issuer:Signer.generate_auth_token",
        "sasl.oauthbearer.config": issuer.REGION,
    }
    logins = [oidc(broker), {"oauth_cb": "tests.cluster.issuer:token"}, signer]
    pipelines = [new_pipeline() for _ in logins]
    for pipeline, settings in zip(pipelines, logins, strict=True):
        pipeline.configure(kafka=login(broker, **settings), **LIVE)
        pipeline.start("run")
        send(pipeline)
    with ExitStack() as stack:
        scorers = [stack.enter_context(pipeline.scorer(timeout=180)) for pipeline in pipelines]
        until(lambda: all(scorer.model.metadata.examples == 100 for scorer in scorers))
        # No events come meanwhile, so even a client that has nothing to do must renew its token.
        time.sleep(issuer.LIFETIME_S + 1)
        for pipeline in pipelines:
            send(pipeline)
        until(lambda: all(scorer.model.metadata.examples == 200 for scorer in scorers))
    for pipeline in pipelines:
        assert not said(examine(pipeline.config), "connection", "fault")
        (service,) = pipeline.processes
        service.terminate()
        assert service.wait() == 0
        log = service.log.read_text()
        assert [json.loads(line)["event"] for line in log.splitlines()].count("joining") == 1, log
        assert_no_secret(log)
    assert_no_secret(caplog.text + "".join(capfd.readouterr()))


def assert_no_secret(text):
    for secret in (TOKEN_START, issuer.CLIENT_SECRET, "wrong-guess"):
        assert secret not in text


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (None, "invalid_client"),
        ("issuer:failing", "PermissionError"),
        ("issuer:bare_token", "must return a token and"),
        ("issuer:expired_token", "has expired"),
        ("issuer:forged_token", "refused the login"),
        ("issuer:misspelled", "cannot be imported"),
    ],
)
def test_a_token_login_that_fails_names_its_cause_and_no_secret(
    broker, new_pipeline, caplog, capfd, function, cause
):
    settings = oidc(broker, "wrong-guess")
    if function:
        settings = {"oauth_cb": f"tests.cluster.{function}", "sasl.oauthbearer.config": "key=wrong-guess"}
    config = new_pipeline().configure(kafka=login(broker, **settings))
    with pytest.raises(StreamerError) as start:
        Service(config).run()
    with pytest.raises(StreamerError) as scorer:
        Scorer.subscribe(config.topic("snapshots"), config.kafka, timeout=3)
    (finding,) = said(examine(config), "connection", "fault")
    for message in (str(start.value), str(scorer.value), finding):
        assert cause in message
        assert_no_secret(message)
    assert_no_secret(caplog.text + "".join(capfd.readouterr()))


def check_large_writes(broker, pipeline, bytes_per_s, transaction_s, impressions):
    """Writes a full model, a restore point and a rollback, none of which one transaction could carry."""
    broker.limit_produce(pipeline.config.name, bytes_per_s)
    config = pipeline.configure(
        features={"crosses": [["a", "b"]], "bits": 23}, snapshots={"exact": True, "every": "1h"}
    )
    values = [list(range(30 * number, 30 * number + 30)) for number in range(impressions)]
    events = [{"id": each[0], "time": YEAR_2015 + each[0], "a": each, "b": each} for each in values]
    pipeline.send("impressions", events)
    pipeline.send("clicks", events[::4])
    pipeline.configure(kafka={"client.id": config.name, "transaction.timeout.ms": transaction_s * 1000})

    version = pipeline.drain()["version"]
    pipeline.models("roll_back", version)
    listing = pipeline.models("listing")
    sizes = [each["bytes"] for each in listing["versions"]]
    sizes.append(sum(len(message.value()) for message in pipeline.messages(config.topic("checkpoints"))))
    assert len(sizes) == 3
    assert min(sizes) > bytes_per_s * transaction_s
    assert [point["examples"] for point in listing["restore_points"]] == [impressions]
    with pipeline.scorer() as scorer:
        assert (scorer.version, scorer.model.metadata.examples) == (version, impressions)
    return sizes


def test_large_writes_get_through_a_produce_quota(broker, new_pipeline, caplog):
    pipeline = new_pipeline()
    check_large_writes(broker, pipeline, bytes_per_s=3_000_000, transaction_s=3, impressions=1100)
    caplog.set_level("INFO", "streamer")
    shutil.rmtree(pipeline.config.state_dir)
    assert pipeline.drain("learn")["examples"] == 1100
    assert "restored from Kafka" in caplog.text
