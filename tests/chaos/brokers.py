"""Three real brokers: which of them holds which office, and ways to take one down and bring it back."""

import ctypes
import json
import signal
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaException

from benchmarks.rig import open_rig, until
from streamer.kafka.cluster import Cluster

SETTINGS = {
    # Kafka's defaults: a crashed broker stays the leader of its partitions for 9 s.
    "broker.session.timeout.ms": 9000,
    "broker.heartbeat.interval.ms": 2000,
    # A broker that is back soon leads again, which is one more change of leaders.
    "leader.imbalance.check.interval.seconds": 5,
    "group.min.session.timeout.ms": 1000,
}
#: For what takes 10 s on an idle machine.
PATIENCE_S = 120


@contextmanager
def three_brokers(settings=None):
    with open_rig(SETTINGS | (settings or {}), nodes=3) as rig:
        yield Brokers(rig)


class Brokers:
    def __init__(self, rig):
        self.rig = rig
        self.nodes = rig.broker.nodes
        self._frozen = set()

    def leader(self, topic, partition=0):
        leader = until(lambda: self.rig.cluster.describe(topic).partitions[partition].leader, PATIENCE_S)
        return self.nodes[leader.id - 1]

    def group_coordinator(self, group):
        return self._coordinator("__consumer_offsets", group)

    def transaction_coordinator(self, transactional_id):
        return self._coordinator("__transaction_state", transactional_id)

    def controller(self):
        """The leader of the KRaft quorum. Clients are told of a random broker instead."""

        def elected():
            files = [node.folder / "data/__cluster_metadata-0/quorum-state" for node in self.nodes]
            states = [json.loads(file.read_text()) for file in files]
            return max(max((state["leaderEpoch"], state["leaderId"]) for state in states)[1], 0)

        return self.nodes[until(elected, PATIENCE_S) - 1]

    def kill(self, node):
        node.stop(abruptly=True)

    def freeze(self, node):
        node.process.send_signal(signal.SIGSTOP)
        self._frozen.add(node)

    def shut_down(self, node):
        node.stop()

    def revive(self):
        """Thaw or start every broker that is down."""
        while self._frozen:
            self._frozen.pop().process.send_signal(signal.SIGCONT)
        for node in self.nodes:
            if not node.is_running:
                node.launch()

    def has_replaced(self, node):
        """Whether other brokers lead all of its partitions."""
        partitions = self._partitions()
        return bool(partitions) and all(each.leader not in (node.id, -1) for each in partitions)

    def are_in_sync(self):
        partitions = self._partitions()
        return bool(partitions) and all(len(each.isrs) == len(self.nodes) for each in partitions)

    def _partitions(self):
        """As a broker that is up knows them. Empty if it does not answer."""
        up = [node.address for node in self.nodes if node.is_running and node not in self._frozen]
        with suppress(KafkaException):
            topics = Cluster({"bootstrap.servers": ",".join(up)}).admin.list_topics(timeout=1).topics
            return [partition for topic in topics.values() for partition in topic.partitions.values()]
        return []

    def _coordinator(self, internal_topic, key):
        """It leads the partition that Java's hash of the key picks."""
        java_hash = 0
        for character in key:
            java_hash = ctypes.c_int32(31 * java_hash + ord(character)).value
        partitions = len(self.rig.cluster.topic(internal_topic).partitions)
        return self.leader(internal_topic, abs(java_hash) % partitions)
