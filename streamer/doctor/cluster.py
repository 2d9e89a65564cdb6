"""Are the topics there and fit for use, and may this user do what the service does?"""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import get_args

from confluent_kafka import KafkaError

from streamer.clock import now_ms
from streamer.config import Config, Duration, Source
from streamer.config.schema import OwnTopic
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.durations import spell_duration
from streamer.formats.positions import MAX_CLICK_PARTITIONS
from streamer.ingest.shapes import nearest
from streamer.kafka import clients, topics
from streamer.kafka.clients import REQUEST_TIMEOUT_S
from streamer.kafka.cluster import Cluster, Topic
from streamer.kafka.errors import BrokerError, MissingTopic, suppress_codes
from streamer.kafka.transactions import transactional_producer

#: No broker allows a transaction this long. librdkafka adds to it, in 32 bits.
_REFUSED_TIMEOUT_MS = 2_000_000_000


def check_source(config: Config, cluster: Cluster, source: Source, table: str) -> Iterator[Finding]:
    """`table` is the source's name in the configuration."""
    name = source.topic
    try:
        lacking = _lacking_on_topic(cluster, name, "Read", "DescribeConfigs")
    except MissingTopic:
        near = nearest(name, cluster.topic_names())
        fix = f"Did you mean {near!r}?" if near else f"Correct {table}.topic, or create it."
        yield fault("topics", f"the topic {name!r} does not exist", fix)
        return
    if "Read" in lacking:
        yield _no_right(["Read"], f"the topic {name!r}")
        return
    topic = cluster.topic(name)
    if source is config.clicks and len(topic.partitions) > MAX_CLICK_PARTITIONS:
        message = f"{name!r} has over {MAX_CLICK_PARTITIONS} partitions"
        yield fault("topics", message, "Copy the clicks to a topic with fewer.")
    if lacking:
        yield warning(
            "retention", f"this user may not see how long {name!r} is kept", "Grant DescribeConfigs."
        )
    else:
        yield _check_retention(config, cluster, topic, config.join.early if source is config.clicks else 0)


def _check_retention(config: Config, cluster: Cluster, topic: Topic, early_ms: int) -> Finding:
    join = config.join
    name = topic.name
    settings = cluster.topic_settings(name)
    needed_ms = join.window + join.grace + early_ms
    wanted_ms = needed_ms + join.late
    fix = f"Set its retention.ms to at least {wanted_ms}, plus the longest stop to be survived."
    if "retention.ms" not in settings:
        return warning("retention", f"the cluster does not say how long {name!r} is kept", fix)
    if "compact" in settings.get("cleanup.policy", ""):
        message = f"{name!r} is compacted, so events that share a key can vanish before they are joined"
        return warning("retention", message, "Set its cleanup.policy to delete, unless the key is the id.")
    kept_ms = int(settings["retention.ms"])
    too_short = f"{name!r} keeps events for {Duration(kept_ms)}, but the join needs them for"
    if 0 <= kept_ms <= needed_ms:
        return fault("retention", f"{too_short} {Duration(needed_ms)}", fix)
    if 0 <= kept_ms < wanted_ms:
        return warning(
            "retention", f"{too_short} {Duration(wanted_ms)} if an impression is join.late late", fix
        )
    if int(settings.get("retention.bytes", -1)) >= 0:
        firsts = cluster.first_offsets(topic)
        oldest_wanted = cluster.offsets_at(topic, now_ms() - wanted_ms)
        ends = cluster.end_offsets(topic)
        if any(0 < firsts[number] == oldest_wanted[number] < ends[number] for number in firsts):
            message = f"{name!r} is trimmed by size, and holds less than the last {spell_duration(wanted_ms)}"
            return warning("retention", message, "Raise its retention.bytes.")
    how_long = "for good" if kept_ms < 0 else f"for {Duration(kept_ms)}"
    return ok("retention", f"{name!r} keeps events {how_long}")


def check_own_topics(config: Config, cluster: Cluster) -> Iterator[Finding]:
    found = [each for kind in get_args(OwnTopic) for each in _check_own_topic(config, cluster, kind)]
    yield from found
    if all(finding.level == "ok" for finding in found):
        yield ok("topics", f"{config.name}.* are fit for use, or the service may create them")


def _check_own_topic(config: Config, cluster: Cluster, kind: OwnTopic) -> Iterator[Finding]:
    name = config.topic(kind)
    plan = topics.plan_of(config, kind)
    operations = ["Read", "Write", "DescribeConfigs"] + (["Delete"] if kind == "snapshots" else [])
    try:
        lacking = _lacking_on_topic(cluster, name, *operations)
    except MissingTopic:
        yield from _try_to_create(config, cluster, name, plan)
        return
    if lacking:
        yield _no_right(lacking, f"the topic {name!r}")
    elif faults := topics.faults_of_own_topic(cluster, cluster.topic(name), plan):
        yield fault(
            "topics", f"{name!r} needs {' and '.join(faults)}", "Change it, or choose another `name`."
        )
    elif kind == "examples":
        kept_ms = int(cluster.topic_settings(name).get("retention.ms", -1))
        retention = config.examples.retention
        if 0 <= kept_ms < retention:
            yield (fault if kept_ms <= config.checkpoint_every_ms else warning)(
                "retention",
                f"{name!r} keeps examples for {Duration(kept_ms)}, but examples.retention is {retention}",
                "Make them agree: a learner with a new disk needs every example since its last checkpoint.",
            )


def _try_to_create(config: Config, cluster: Cluster, name: str, plan: topics.TopicPlan) -> Iterator[Finding]:
    """The broker validates the very request that the service would make, and creates nothing."""
    try:
        refused = topics.negotiate(cluster, config, name, plan).refused
    except BrokerError as error:
        message, _, fix = str(error).rpartition(". An ")
        yield fault("topics", message, f"An {fix}")
        return
    if refused:
        yield ok(
            "topics", f"{name!r} will do without {topics.spell_settings(refused)}, which is refused here"
        )


def check_groups(config: Config, cluster: Cluster) -> Iterator[Finding]:
    for name in (config.join_group, config.learn_group):
        lacking = ["Read"]
        with suppress_codes(KafkaError.GROUP_AUTHORIZATION_FAILED):
            group = cluster.describe_group(name, with_rights=True)
            lacking = _lacking(group.authorized_operations, "Read") if group else []
        if lacking:
            yield _no_right(lacking, f"the group {name!r}")


def check_transactions(config: Config, cluster: Cluster) -> Iterator[Finding]:
    if _may_transact(cluster, f"{config.name}.doctor"):
        return
    finding = _no_right(["Write"], f"the transactional ids that start with '{config.name}.'")
    # They may have been granted one by one, which cannot be tried without fencing a running service out.
    is_partly_granted = _may_transact(cluster, f"{config.join_group}.doctor")
    yield finding._replace(level="warning") if is_partly_granted else finding


def _may_transact(cluster: Cluster, transactional_id: str) -> bool:
    """The broker checks the right first, and then refuses the timeout, so it stores nothing."""
    settings = {"error_cb": clients.ClientErrors(quiet=True), "transaction.timeout.ms": _REFUSED_TIMEOUT_MS}

    def question(*_: object) -> bool:
        with suppress_codes(KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED):
            with suppress_codes(KafkaError.INVALID_TRANSACTION_TIMEOUT):
                producer = transactional_producer({**cluster.properties, **settings}, transactional_id)
                producer.init_transactions(REQUEST_TIMEOUT_S)
            return True
        return False

    return cluster.ask(question)


def _lacking_on_topic(cluster: Cluster, name: str, *operations: str) -> list[str]:
    with suppress_codes(KafkaError.TOPIC_AUTHORIZATION_FAILED):
        return _lacking(cluster.describe(name, with_rights=True).authorized_operations, *operations)
    return list(operations)


def _lacking(allowed: Sequence[Enum] | None, *operations: str) -> list[str]:
    """A broker that does not say what is allowed is given the benefit of the doubt."""
    names = {each.name.replace("_", "") for each in allowed or ()}
    return [each for each in operations if names and not names & {each.upper(), "ALL"}]


def _no_right(operations: list[str], resource: str) -> Finding:
    return fault("rights", f"this Kafka user lacks {', '.join(operations)} on {resource}", "Have it granted.")
