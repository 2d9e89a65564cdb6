"""How well Streamer's topics survive a broker: what new ones get, and what is weak in those that exist."""

import ipaddress
import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self, get_args

from streamer.config import Config
from streamer.config.schema import OwnTopic
from streamer.kafka.cluster import Cluster
from streamer.kafka.errors import BrokerError

#: With fewer replicas in sync, a record is acknowledged while a single broker has it.
_SAFE_IN_SYNC = 2
#: One more, so that writing goes on while a broker is down.
_SAFE_REPLICAS = 3


class Replication(NamedTuple):
    replicas: int
    min_in_sync: int
    elects_unclean_leaders: bool = False

    @classmethod
    def of(cls, replicas: int, settings: Mapping[str, str]) -> Self:
        """A managed service that hides `min.insync.replicas` keeps it safe itself."""
        unclean = settings.get("unclean.leader.election.enable") == "true"
        return cls(replicas, int(settings.get("min.insync.replicas", _SAFE_IN_SYNC)), unclean)

    @property
    def weakness(self) -> str | None:
        if self.replicas == 1:
            return "1 replica, so one broker's failure stops the service and a lost disk loses data"
        if self.min_in_sync < _SAFE_IN_SYNC:
            return (
                f"{self.replicas} replicas but min.insync.replicas=1, so a crash can lose committed records"
            )
        if self.replicas <= self.min_in_sync:
            return f"{self.replicas} replicas that must all be in sync, so one failure stops all writing"
        if self.elects_unclean_leaders:
            return "unclean.leader.election.enable=true, so a failover can lose committed records"
        return None


def for_new_topics(cluster: Cluster, config: Config) -> Replication:
    """The most that the user's topics have, the cluster's default asks for, or safety needs.

    None of these will do alone. Apache Kafka's default is one replica, a user may be allowed to see neither
    that nor the topics, and the cluster's list of brokers leaves out those that are down.
    """
    brokers = cluster.brokers()
    defaults = cluster.broker_settings(min(brokers))
    wishes = [
        Replication(min(len(brokers), _SAFE_REPLICAS), _SAFE_IN_SYNC),
        Replication.of(int(defaults.get("default.replication.factor", 1)), defaults),
    ]
    for name in {config.impressions.topic, config.clicks.topic} & set(cluster.topic_names()):
        wishes.append(_of_topic(cluster, name))
    replicas = max(wish.replicas for wish in wishes)
    min_in_sync = max(wish.min_in_sync for wish in wishes)
    return Replication(replicas, min(min_in_sync, max(replicas - 1, 1)))


def of_own_topics(cluster: Cluster, config: Config) -> dict[Replication, list[str]]:
    """The names of those that exist, the challengers' too, by their replication."""
    own = {config.topic(kind) for kind in get_args(OwnTopic)}
    by_replication: dict[Replication, list[str]] = {}
    for name in sorted(cluster.topic_names()):
        if name in own or name.startswith(f"{config.topic('snapshots')}."):
            by_replication.setdefault(_of_topic(cluster, name), []).append(name)
    return by_replication


def is_for_trying_out(cluster: Cluster) -> bool:
    """Whether it is one broker on this machine, of which nobody expects replicas."""
    host, *others = cluster.brokers().values()
    try:
        return not others and ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def mending(cluster: Cluster, config: Config, names: Sequence[str]) -> str:
    """What to do about these weak topics, with Kafka's own tools. Those yet to be created have no names."""
    brokers = sorted(cluster.brokers())
    replicas = {name: [node.id for node in cluster.describe(name).partitions[0].replicas] for name in names}
    scarce = [name for name in names if len(replicas[name]) < _SAFE_REPLICAS]
    if (scarce or not names) and len(brokers) < _SAFE_REPLICAS:
        return f"Safe replication takes {_SAFE_REPLICAS} brokers, and this cluster has {len(brokers)} up."
    server = f"--bootstrap-server {shlex.quote(str(config.kafka['bootstrap.servers']))}"
    commands = []
    if scarce:
        # The present replicas come first, so that no data moves away and the leader stays.
        partitions = [
            {
                "topic": name,
                "partition": 0,
                "replicas": [*dict.fromkeys(replicas[name] + brokers)][:_SAFE_REPLICAS],
            }
            for name in scarce
        ]
        plan = json.dumps({"version": 1, "partitions": partitions}, separators=(",", ":"))
        reassign = f"kafka-reassign-partitions.sh {server} --execute --reassignment-json-file /dev/stdin"
        commands.append(f"echo '{plan}' | {reassign}")
    settings = f"min.insync.replicas={_SAFE_IN_SYNC},unclean.leader.election.enable=false"
    commands.append(
        f"for topic in {' '.join(names)}; do kafka-configs.sh {server} --alter --topic $topic "
        f"--add-config {settings}; done"
    )
    return f"Mend it with: {' && '.join(commands)}"


def _of_topic(cluster: Cluster, name: str) -> Replication:
    settings = {}
    with suppress(BrokerError):  # This user may lack the right to see them.
        settings = cluster.topic_settings(name)
    # A partition that is being moved lists its old replicas and its new ones.
    replicas = min(len(partition.replicas) for partition in cluster.describe(name).partitions)
    return Replication.of(replicas, settings)
