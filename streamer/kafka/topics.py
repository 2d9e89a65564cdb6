"""Creates topics. An existing topic is never altered."""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from streamer.config import Config
from streamer.config.schema import OwnTopic
from streamer.errors import ConfigError
from streamer.kafka import replication
from streamer.kafka.clients import REQUEST_TIMEOUT_S
from streamer.kafka.cluster import Cluster, Topic
from streamer.kafka.errors import BrokerError, MissingTopic, code_of, describe, is_lasting, suppress_codes

Settings = Mapping[str, object]

#: Kafka frees space a segment at a time, so smaller segments than its 1 GiB keep these topics small.
_SEGMENT_BYTES = 64 << 20
#: The smallest that Confluent Cloud allows.
_MANAGED_SEGMENT_BYTES = 50 << 20
#: Streamer's messages stay under this. The client refuses larger ones by default.
_MESSAGE_BYTES = 1_000_000
#: In place of a number of replicas.
CLUSTER_DEFAULT = -1
_SETTING_REFUSED = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST}


class TopicPlan(NamedTuple):
    """A topic's settings. Managed services refuse some that Streamer can do without."""

    required: Settings
    #: For each setting, the values to try, best first.
    optional: Mapping[str, Sequence[object]]

    @property
    def preferred(self) -> dict[str, object]:
        return {**self.required, **{key: values[0] for key, values in self.optional.items()}}


def plan_of(config: Config, kind: OwnTopic) -> TopicPlan:
    """Each of Streamer's topics has one partition."""
    optional: dict[str, list[object]] = {"max.message.bytes": [1_048_588], "segment.bytes": [_SEGMENT_BYTES]}
    if kind in ("checkpoints", "control"):
        optional["min.cleanable.dirty.ratio"] = [0.3]
        if kind == "control":
            # Every command reads this topic whole, and its newest segment is never compacted.
            optional["segment.bytes"] = [1 << 20, _MANAGED_SEGMENT_BYTES]
        return TopicPlan({"cleanup.policy": "compact"}, optional)
    if kind == "snapshots":
        # The learner trims behind a newer model. By age, Kafka would delete the only model of a stopped one.
        return TopicPlan({"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1}, optional)
    if kind == "examples":
        optional |= {"segment.bytes": [4 * _SEGMENT_BYTES], "retention.bytes": [-1]}
    else:
        optional["retention.bytes"] = [16 * _SEGMENT_BYTES]
    return TopicPlan({"cleanup.policy": "delete", "retention.ms": int(config.examples.retention)}, optional)


class Creation(NamedTuple):
    """What the cluster accepts of a plan."""

    replicas: int
    settings: Settings
    #: The preferred settings that it does not.
    refused: Settings


def negotiate(cluster: Cluster, config: Config, name: str, plan: TopicPlan) -> Creation:
    """Find out which replication and optional settings the cluster accepts. This creates nothing."""

    def accepts(replicas: int, settings: Settings) -> bool:
        try:
            _request_creation(cluster, name, 1, replicas, settings, validate_only=True)
        except _SettingRefused:
            return False
        return True

    wanted = replication.for_new_topics(cluster, config)
    replicas = wanted.replicas
    if replicas == 1 or not accepts(replicas, plan.required):
        replicas = CLUSTER_DEFAULT
    elif wanted.min_in_sync > 1:
        plan = plan._replace(optional={**plan.optional, "min.insync.replicas": [wanted.min_in_sync]})
    if accepts(replicas, plan.preferred):
        return Creation(replicas, plan.preferred, {})
    settings = dict(plan.required)
    _request_creation(cluster, name, 1, replicas, settings, validate_only=True)
    for key, values in plan.optional.items():
        for value in values:
            if accepts(replicas, {**settings, key: value}):
                settings[key] = value
                break
    refused = {key: value for key, value in plan.preferred.items() if settings.get(key) != value}
    return Creation(replicas, settings, refused)


def create_topic(cluster: Cluster, name: str, partitions: int, settings: Mapping[str, object] = {}) -> Topic:
    """The topic, created if it is missing, once each of its partitions has a leader."""
    if cluster.exists(name):
        return cluster.topic(name)
    _request_creation(cluster, name, partitions, CLUSTER_DEFAULT, settings)
    return _await_leaders(cluster, name)


def create_own_topics(cluster: Cluster, config: Config, kinds: Iterable[OwnTopic]) -> None:
    def create(kind: OwnTopic) -> None:
        own_cluster = Cluster(cluster.properties, cluster.patience_s)
        create_own_topic(own_cluster, config, config.topic(kind), plan_of(config, kind))

    with ThreadPoolExecutor() as pool:
        list(pool.map(create, kinds))


def create_own_topic(cluster: Cluster, config: Config, name: str, plan: TopicPlan) -> None:
    """One that exists is checked."""
    if cluster.exists(name):
        topic = cluster.topic(name)
    else:
        creation = negotiate(cluster, config, name, plan)
        _request_creation(cluster, name, 1, creation.replicas, creation.settings)
        topic = _await_leaders(cluster, name)
    if faults := faults_of_own_topic(cluster, topic, plan):
        raise ConfigError(
            f"the topic {name!r} needs {' and '.join(faults)}. Streamer alters no existing topic: "
            "change it, or choose another `name`."
        )


def delete_topic(cluster: Cluster, name: str) -> None:
    """One that is missing is no error."""

    def question(admin: AdminClient, timeout_s: float) -> None:
        with suppress_codes(KafkaError.UNKNOWN_TOPIC_OR_PART):
            admin.delete_topics([name], request_timeout=timeout_s)[name].result()

    cluster.ask(question)


def faults_of_own_topic(cluster: Cluster, topic: Topic, plan: TopicPlan) -> list[str]:
    """The ways in which a topic that someone else created would lose or disorder what is written to it."""
    found = cluster.topic_settings(topic.name)
    needed = dict(plan.required)
    if needed.get("retention.ms") != -1:
        needed.pop("retention.ms", None)  # How long examples are kept is the administrator's choice.
    faults = [
        f"{key}={value} (it is {found[key]})"
        for key, value in needed.items()
        if found.get(key, str(value)) != str(value)
    ]
    if int(found.get("max.message.bytes", _MESSAGE_BYTES)) < _MESSAGE_BYTES:
        faults.append(f"max.message.bytes of at least {_MESSAGE_BYTES} (it is {found['max.message.bytes']})")
    if len(topic.partitions) != 1:
        faults.append(f"one partition (it has {len(topic.partitions)})")
    return faults


def spell_settings(settings: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


class _SettingRefused(BrokerError):
    pass


def _request_creation(
    cluster: Cluster,
    name: str,
    partitions: int,
    replicas: int,
    settings: Settings,
    validate_only: bool = False,
) -> None:
    wanted = NewTopic(name, partitions, replicas, config={key: str(value) for key, value in settings.items()})

    def question(admin: AdminClient, timeout_s: float) -> None:
        answers = admin.create_topics([wanted], validate_only=validate_only, request_timeout=timeout_s)
        try:
            answers[name].result()
        except KafkaException as error:
            # The same answer comes while too few brokers are up. That passes, and one replica would stay.
            is_about_replicas = code_of(error) == KafkaError.INVALID_REPLICATION_FACTOR
            if is_about_replicas and 0 < replicas <= len(admin.list_topics(timeout=timeout_s).brokers):
                raise _SettingRefused(f"cannot create the topic {name!r}: {describe(error)}") from None
            raise

    try:
        cluster.ask(question)
    except KafkaException as error:
        code = code_of(error)
        if code == KafkaError.TOPIC_ALREADY_EXISTS:
            return
        if not (code in _SETTING_REFUSED or code == KafkaError._UNSUPPORTED_FEATURE or is_lasting(error)):
            raise
        cause = "this Kafka user may not create it" if is_lasting(error) else describe(error).rstrip(".")
        spelled = f" and {spell_settings(settings)}" if settings else ""
        message = (
            f"cannot create the topic {name!r}: {cause}. "
            f"An administrator can create it with {partitions} partition(s){spelled}."
        )
        raise (_SettingRefused if code in _SETTING_REFUSED else BrokerError)(message) from None


def _await_leaders(cluster: Cluster, name: str) -> Topic:
    deadline_s = time.monotonic() + REQUEST_TIMEOUT_S
    while True:
        try:
            topic = cluster.topic(name)
        except MissingTopic:
            if time.monotonic() > deadline_s:
                raise
        else:
            cluster.end_offsets(topic)
            return topic
