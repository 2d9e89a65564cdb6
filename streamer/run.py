"""`streamer run`: connects the joiner and the learner to Kafka, and runs their loops side by side."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import closing
from functools import partial
from typing import TypeVar

from confluent_kafka import KafkaException

from streamer.clock import now_ms
from streamer.config import Config
from streamer.config.schema import OwnTopic
from streamer.errors import StreamerError
from streamer.kafka import replication
from streamer.kafka.cluster import ROLE_PATIENCE_S, Cluster
from streamer.kafka.errors import describe, raise_if_lasting
from streamer.kafka.membership import Membership
from streamer.kafka.pipeline import KafkaPipeline
from streamer.kafka.topics import create_own_topics
from streamer.kafka.transactions import check_properties
from streamer.logs import get_logger
from streamer.monitoring.reading import Reading
from streamer.monitoring.reports import Heartbeat, Role
from streamer.monitoring.server import Monitor
from streamer.precompile import Compilation, not_yet_run, service_steps
from streamer.service.join_loop import JoinLoop
from streamer.service.join_topics import KafkaJoinTopics, KafkaUserTopics
from streamer.service.learn_loop import GROWING, LearnLoop
from streamer.service.store import Store
from streamer.threads import in_thread
from streamer.training.trainer import Trainer
from streamer.warm_up import warm_up_join, warm_up_learn, warm_up_looks

ROLES: tuple[Role, ...] = ("join", "learn")

_TOPICS: dict[Role, set[OwnTopic]] = {
    "join": {"examples", "rejects"},
    "learn": {"examples", "rejects", "snapshots", "checkpoints", "control"},
}
#: Under the 40 s that the Kubernetes manifests allow before they kill the process.
_STOP_TIMEOUT_S = 35.0
_RETRY_S = 0.5
_COMPLAIN_S = 30.0
#: A drain takes a topic as complete only if it does not grow for this long.
_STILL_S = 1.0
_START_PATIENCE_S = 60.0
#: The learner waits while its first look does, and looks matter less than final labels.
_LOOK_PATIENCE_S = 3.0
_Started = TypeVar("_Started")

log = get_logger(__name__)


class Service:
    """`run` blocks until `stop` is called, a role fails or, with `drain`, the topics are worked off."""

    def __init__(self, config: Config, roles: Collection[Role] = ROLES, drain: bool = False) -> None:
        self.config = config
        self.roles = tuple(roles)
        self.join: JoinLoop | None = None
        self.learn: LearnLoop | None = None
        #: The address of the live page and the metrics, once they are served.
        self.page: str | None = None
        self._drain = drain
        self._pulses: dict[Role, Heartbeat] = {}
        self._stopping = threading.Event()
        #: In a drain, set once no more examples will come.
        self._joined = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        with Monitor(self.config.monitoring, self.read) as monitor:
            self.page = monitor.address
            cluster = self._retried(self._prepare_topics)
            self._compile()
            if not self._stopping.is_set():
                self._run_roles(cluster)

    def read(self) -> Reading:
        join_report = self.join.report if self.join else None
        learn_report = self.learn.report if self.learn else None
        return Reading(now_ms(), self.config, self.roles, join_report, learn_report, self._pulses)

    def _retried(self, start: Callable[[], _Started]) -> _Started:
        """Kafka may restart under a process that is starting. If it stays away, `connect` says so."""
        deadline_s = time.monotonic() + _START_PATIENCE_S
        while True:
            try:
                return start()
            except KafkaException as error:
                raise_if_lasting(error)
                if self._stopping.wait(_RETRY_S) or time.monotonic() > deadline_s:
                    raise
                Cluster.connect(self.config.kafka)

    def _prepare_topics(self) -> Cluster:
        config = self.config
        cluster = Cluster.connect(config.kafka, ROLE_PATIENCE_S)
        check_properties(config.kafka)
        if "join" in self.roles:
            for source in (config.impressions, config.clicks):
                cluster.topic(source.topic)
        create_own_topics(cluster, config, {kind for role in self.roles for kind in _TOPICS[role]})
        self._name_weak_topics(cluster)
        if self._drain and "join" not in self.roles:
            examples = cluster.topic(config.topic("examples"))
            ends_before = cluster.end_offsets(examples)
            time.sleep(_STILL_S)
            if cluster.end_offsets(examples) != ends_before:
                raise StreamerError(GROWING)
            self._joined.set()
        return cluster

    def _name_weak_topics(self, cluster: Cluster) -> None:
        if replication.is_for_trying_out(cluster):
            return
        for found, names in replication.of_own_topics(cluster, self.config).items():
            if found.weakness:
                # In the message itself, since a detail's quotes would be escaped on a terminal.
                fix = replication.mending(cluster, self.config, names)
                log.warning(f"{', '.join(names)}: {found.weakness}. {fix}")

    def _compile(self) -> None:
        if steps := not_yet_run(service_steps(self.config, self.roles)):
            log.info("compiling the kernels, which later starts will load")
            with closing(Compilation(steps)) as compilation:
                # If it fails, the roles' warm-ups compile what is missing.
                compilation.wait(self._stopping)

    def _run_roles(self, cluster: Cluster) -> None:
        work = {"join": self._run_join, "learn": self._run_learn}
        roles = [
            in_thread(role, partial(work[role], Cluster(cluster.properties, ROLE_PATIENCE_S)))
            for role in self.roles
        ]
        try:
            while not self._stopping.is_set():
                done, running = wait(roles, 0.5, FIRST_EXCEPTION)
                if not running or any(role.exception() for role in done):
                    break
        finally:
            self.stop()
            done, running = wait(roles, _STOP_TIMEOUT_S)
        for role in done:
            role.result()
        if running:
            raise StreamerError("could not finish in time. Nothing is lost: the next start redoes the rest.")

    def _run_join(self, cluster: Cluster) -> None:
        with closing(self._retried(lambda: KafkaJoinTopics(self.config, cluster))) as topics:
            # A drain must see the topics still for a while, and the warm-up counts towards that.
            first_ends = self._retried(topics.end_offsets) if self._drain else None
            warm_up_join(self.config)
            self.join = JoinLoop(self.config, topics, now_ms, self._drain)
            if first_ends:
                self.join.check_ends(first_ends)
            self._drive("join", self.join)
            if self.join.finished:
                self._joined.set()

    def _run_learn(self, cluster: Cluster) -> None:
        config = self.config
        with Store(config) as store:
            trainer = Trainer(config)
            store.load(trainer)
            if not trainer.examples and (caveat := trainer.selection.caveat):
                log.info(caveat)
            warm_up_learn(config)
            if looks := config.join.has_first_look and not self._drain:
                warm_up_looks(config)
            pipeline = KafkaPipeline(config, cluster)
            complete = self._joined if self._drain else None
            membership = Membership(cluster.properties, config.learn_group, config.topic("examples"))
            open_topics = partial(self._open_user_topics, cluster) if looks else None
            self.learn = LearnLoop(store, trainer, pipeline, membership.poll, now_ms, complete, open_topics)
            del trainer  # A restored one may replace it, and tables are large.
            with closing(self.learn), closing(membership):
                self._drive("learn", self.learn)

    def _open_user_topics(self, cluster: Cluster) -> KafkaUserTopics:
        return KafkaUserTopics(self.config, Cluster(cluster.properties, _LOOK_PATIENCE_S))

    def _drive(self, role: Role, loop: JoinLoop | LearnLoop) -> None:
        """Turn a loop until it has finished or is stopped. Kafka's passing errors only pause it."""
        pulse = self._pulses[role] = Heartbeat(now_ms())
        complain_s = 0.0
        while True:
            stopping = self._stopping.is_set()
            pulse.turned_ms = now_ms()
            try:
                if stopping or loop.finished:
                    return loop.finish()
                loop.turn()
                pulse.failure = ""
            except KafkaException as error:
                raise_if_lasting(error)
                pulse.failure = describe(error)
                if time.monotonic() >= complain_s:
                    complain_s = time.monotonic() + _COMPLAIN_S
                    log.warning("a call to Kafka failed; trying again", role=role, cause=pulse.failure)
                if stopping:
                    return None
                loop.finished = False
                self._stopping.wait(_RETRY_S)
