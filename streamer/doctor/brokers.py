"""Would Streamer's topics survive a broker, and do the brokers accept its timeouts?"""

from collections.abc import Iterator, Mapping

from streamer.config import Config
from streamer.doctor.findings import Finding, fault, ok, warning
from streamer.kafka import replication
from streamer.kafka.clients import SESSION_TIMEOUT_MS
from streamer.kafka.cluster import Cluster
from streamer.kafka.transactions import TRANSACTION_TIMEOUT_MS


def check_brokers(config: Config, cluster: Cluster) -> Iterator[Finding]:
    yield from _check_timeouts(config, cluster.broker_settings(min(cluster.brokers())))
    yield from _check_replication(config, cluster)


def _check_timeouts(config: Config, broker: Mapping[str, str]) -> Iterator[Finding]:
    limits = {
        "session.timeout.ms": (SESSION_TIMEOUT_MS, "group.{}.session.timeout.ms"),
        "transaction.timeout.ms": (TRANSACTION_TIMEOUT_MS, "transaction.{}.timeout.ms"),
    }
    for key, (default_ms, brokers_key) in limits.items():
        value_ms = int(config.kafka.get(key, default_ms))
        least_ms = int(broker.get(brokers_key.format("min"), 0))
        most_ms = int(broker.get(brokers_key.format("max"), value_ms))
        if not least_ms <= value_ms <= most_ms:
            message = f"the brokers refuse a {key} of {value_ms}"
            yield fault("timeouts", message, f"Under [kafka], set it to between {least_ms} and {most_ms}.")


def _check_replication(config: Config, cluster: Cluster) -> Iterator[Finding]:
    existing = replication.of_own_topics(cluster, config)
    partitions = [cluster.describe(name).partitions[0] for names in existing.values() for name in names]
    out_of_sync: set[int] = set()
    for partition in partitions:
        out_of_sync |= {node.id for node in partition.replicas} - {node.id for node in partition.isr}
    if out_of_sync:
        listed = ", ".join(map(str, sorted(out_of_sync)))
        yield warning(
            "replication", f"broker {listed} is down or behind", "Bring it back before another fails."
        )
    groups = existing or {replication.for_new_topics(cluster, config): []}
    for found, names in groups.items():
        subject = f"{config.name}.*" if len(groups) == 1 else ", ".join(names)
        if found.weakness is None:
            in_sync = f"{found.min_in_sync} of them in sync"
            yield ok("replication", f"{subject}: {found.replicas} replicas, at least {in_sync}")
        elif replication.is_for_trying_out(cluster):
            yield ok(
                "replication", f"{subject}: 1 replica on a local broker, which is enough only for trying out"
            )
        else:
            yield warning(
                "replication", f"{subject}: {found.weakness}", replication.mending(cluster, config, names)
            )
