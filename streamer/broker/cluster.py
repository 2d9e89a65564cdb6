"""Starts a local cluster of one or more nodes, each of them both a broker and a controller."""

import base64
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Self

from streamer.broker.node import HOST, Node, free_port
from streamer.broker.runtime import java_command
from streamer.errors import StreamerError
from streamer.formats.topic_ids import NO_ID
from streamer.kafka.cluster import Cluster, Topic
from streamer.kafka.transactions import KafkaWriter
from streamer.logs import get_logger

_MOST_REPLICAS = 3
_WATCH_S = 0.5

log = get_logger(__name__)


class LocalCluster:
    """Keeps its data in `folder`. With a `port`, the nodes listen on it and on the ones that follow.

    So do their controllers with a `controller_port`. Without either, they take free ports.

    `settings` are further broker properties, `scram` are users to add, and `plugins` extend the class path.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        nodes: int = 1,
        settings: Mapping[str, object] = {},
        scram: Sequence[str] = (),
        plugins: Sequence[Path] = (),
        controller_port: int | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self._scram = scram
        self._plugins = plugins
        ports = _ports(port, nodes)
        controller_ports = _ports(controller_port, nodes, taken=ports)
        if set(ports) & set(controller_ports):
            raise StreamerError(f"--port and --controller-port must be at least {nodes} apart.")
        shared = _shared_settings(controller_ports) | dict(settings)
        self.nodes = [
            Node(self._node_folder(number, nodes), number, own_port, controller_ports[number - 1], shared)
            for number, own_port in enumerate(ports, 1)
        ]
        #: For `bootstrap.servers`.
        self.address = ",".join(node.address for node in self.nodes)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._check_folder()
        java = java_command(self._plugins)
        if len(self.nodes) > 1:
            # Several JVMs on one machine would spend most of its cores on optimising their code.
            java.append("-XX:TieredStopAtLevel=1")
        known_ids = filter(None, (node.cluster_id() for node in self.nodes))
        cluster_id = next(known_ids, base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("="))
        try:
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda node: node.prepare(java, cluster_id, self._scram), self.nodes))
            # No node answers before a majority of them run.
            for node in self.nodes:
                node.launch()
            for node in self.nodes:
                node.await_answer()
            if len(self.nodes) > 1:
                self._create_internal_topics()
        except BaseException:
            self.stop(abruptly=True)
            raise

    def wait(self) -> None:
        """Block while any node runs. One that is killed stays down, so that failures can be tried out."""
        running = list(self.nodes)
        while True:
            time.sleep(_WATCH_S)
            for node in [node for node in running if not node.is_running]:
                running.remove(node)
                if not running:
                    raise node.failure("stopped")
                log.warning("a node has stopped; the others go on", address=node.address)

    def stop(self, abruptly: bool = False) -> None:
        # In an orderly stop a node hands its partitions over, and the last ones would wait for a majority.
        for node in self.nodes:
            node.stop(abruptly or len(self.nodes) > 1)

    def _node_folder(self, number: int, nodes: int) -> Path:
        return self.folder if nodes == 1 else self.folder / f"node-{number}"

    def _check_folder(self) -> None:
        found = len([*self.folder.glob("data"), *self.folder.glob("node-*/data")])
        if found not in (0, len(self.nodes)):
            raise StreamerError(
                f"{self.folder} holds a cluster of {found} node(s). Give --nodes {found}, or another --dir."
            )

    def _create_internal_topics(self) -> None:
        """Kafka creates its topics for groups and transactions at first use, and needs every replica."""
        cluster = Cluster.connect({"bootstrap.servers": self.address})
        cluster.group_offsets("streamer-broker", Topic("streamer-broker", NO_ID, range(1)))
        cluster.ask(lambda *_: KafkaWriter(cluster.properties, "streamer-broker"))


def _ports(first: int | None, count: int, taken: Sequence[int] = ()) -> list[int]:
    """From `first` on, or else free ones that are not `taken`."""
    if first:
        return list(range(first, first + count))
    return list(islice((port for port in iter(free_port, None) if port not in taken), count))


def _shared_settings(controllers: Sequence[int]) -> dict[str, object]:
    replicas = min(len(controllers), _MOST_REPLICAS)
    in_sync = max(replicas - 1, 1)
    voters = [f"{number}@{HOST}:{port}" for number, port in enumerate(controllers, 1)]
    return {
        "process.roles": "broker,controller",
        "controller.quorum.voters": ",".join(voters),
        "controller.listener.names": "CONTROLLER",
        "listeners": "PLAINTEXT://{address},CONTROLLER://{controller}",
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": len(controllers),
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.num.partitions": len(controllers),
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": in_sync,
        # The controller's empty records only feed a metric, and cost an idle cluster half of its CPU.
        "metadata.max.idle.interval.ms": 0,
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 6000,
    }
