import json
import uuid

import pytest
from confluent_kafka.admin import AclOperation, ResourceType

from benchmarks.rig import until
from streamer import Scorer
from streamer.admin.models import open_models
from streamer.admin.status import read_status
from streamer.config import load_config
from streamer.doctor.examination import examine
from streamer.errors import StreamerError
from streamer.kafka import topics
from streamer.run import Service
from tests.cluster.secured import PASSWORDS, SecuredBroker, documented_grants, documented_topics
from tests.doctor.traffic import fill, traffic
from tests.pipeline import Pipeline

PASSWORD = "STREAMER_KAFKA_SASL_PASSWORD"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    running = SecuredBroker(tmp_path_factory.mktemp("secured"))
    running.start()
    yield running
    running.stop(abruptly=True)


@pytest.fixture
def secured(broker, tmp_path, monkeypatch):
    """A pipeline with topics made in advance. Its `admin` is the administrator; it logs in as `streamer`."""
    with Pipeline(broker.address, tmp_path, f"s{uuid.uuid4().hex[:8]}") as pipeline:
        fill(pipeline, *traffic(count=4000))
        for name, settings in documented_topics(pipeline.config).items():
            topics.create_topic(pipeline.cluster, name, 1, settings)
        monkeypatch.setenv(PASSWORD, PASSWORDS["streamer"])
        pipeline.configure(kafka=broker.login("streamer"))
        yield pipeline


def grant(pipeline, bindings):
    for answer in pipeline.cluster.admin.create_acls(bindings).values():
        answer.result()


def faults(config):
    return [f"{each.message}. {each.fix}" for each in examine(config) if each.level != "ok"]


def scorer_login(broker, password=PASSWORDS["scorer"]):
    return {**broker.login("scorer"), "sasl.password": password}


def test_the_whole_loop_works_with_exactly_the_documented_rights(broker, secured, capfd):
    grant(secured, documented_grants(secured.config))
    config = secured.configure(snapshots={"every": "200ms", "full_every": "1ms", "keep": "1ms"})
    until(lambda: not faults(config))
    service = secured.start("run")
    until(lambda: read_status(config)["version"])
    assert faults(config) == []
    with Scorer.subscribe(config.topic("snapshots"), scorer_login(broker)) as scorer:
        assert 0 < scorer.score({"ad": 1}) < 1
        service.terminate()
        assert service.wait() == 0
        with open_models(config) as models:
            models.roll_back(scorer.version)
            models.resume()
        Service(config, drain=True).run()
        until(lambda: scorer.version == read_status(config)["version"])
    assert secured.extent(config.topic("snapshots"))[0] > 0, "old snapshots were not trimmed"
    log = service.log.read_text()
    assert "warning" not in log

    status = secured.run("status", "--json")
    assert json.loads(status.stdout)["examples"] == 4000
    version = json.loads(status.stdout)["version"]
    commands = [status, secured.run("models", "rollback", version), secured.run("models", "resume")]
    secured.configure(kafka={"bootstrap.servers": broker.address, "security.protocol": "PLAINTEXT"})
    written = [
        (log + "".join(capfd.readouterr())).encode(),
        *((done.stdout + done.stderr).encode() for done in commands),
        *(path.read_bytes() for path in config.state_dir.rglob("*") if path.is_file()),
        *(m.value() or b"" for name in documented_topics(config) for m in secured.messages(name)),
    ]
    assert not any(password.encode() in each for each in written for password in PASSWORDS.values())


def test_init_logs_in_from_the_environment_and_writes_none_of_it(broker, secured, monkeypatch):
    config, login = secured.config, broker.login("streamer")
    grant(secured, documented_grants(config))
    address = login.pop("bootstrap.servers")
    for key, value in login.items():
        monkeypatch.setenv("STREAMER_KAFKA_" + key.upper().replace(".", "_"), value)
    sources = ["--impressions", config.impressions.topic, "--clicks", config.clicks.topic]
    done = secured.run("init", "-c", "new.toml", "--broker", address, "--name", config.name, *sources)
    assert PASSWORDS["streamer"] not in (secured.folder / "new.toml").read_text() + done.stdout + done.stderr
    assert load_config(secured.folder / "new.toml").clicks == config.clicks


def test_a_wrong_password_gets_a_short_message(broker, secured, monkeypatch):
    monkeypatch.setenv(PASSWORD, "wrong-guess")
    config = secured.configure()
    with pytest.raises(StreamerError) as service:
        Service(config).run()
    with pytest.raises(StreamerError) as scorer:
        Scorer.subscribe(config.topic("snapshots"), scorer_login(broker, "wrong-guess"), timeout=5)
    for message in (*faults(config), str(service.value), str(scorer.value)):
        assert "sasl.password" in message
        assert "wrong-guess" not in message
        assert len(message) < 250


@pytest.mark.parametrize(
    ("resource", "operation", "named"),
    [
        (ResourceType.TOPIC, AclOperation.READ, "Read"),
        (ResourceType.TOPIC, AclOperation.WRITE, "Write"),
        (ResourceType.TOPIC, AclOperation.DESCRIBE_CONFIGS, "DescribeConfigs"),
        (ResourceType.GROUP, AclOperation.READ, "group"),
        (ResourceType.TRANSACTIONAL_ID, AclOperation.WRITE, "transactional id"),
    ],
)
def test_a_missing_right_stops_the_service_and_is_named_by_the_doctor(secured, resource, operation, named):
    config = secured.config
    grant(
        secured,
        [
            each
            for each in documented_grants(config)
            if (each.restype, each.operation) != (resource, operation)
        ],
    )
    assert any("lacks" in message and named in message for message in faults(config))
    with pytest.raises(StreamerError) as caught:
        Service(config, drain=True).run()
    assert "lacks" in str(caught.value)
    assert len(str(caught.value)) < 250


def test_a_scorer_without_rights_is_told_so(broker, secured):
    with pytest.raises(StreamerError, match="lacks"):
        Scorer.subscribe(secured.config.topic("snapshots"), scorer_login(broker), timeout=2)


def test_a_certificate_that_is_not_trusted_is_named(secured):
    del secured.settings["kafka"]["ssl.ca.location"]
    (message,) = faults(secured.configure())
    assert "ssl.ca.location" in message
