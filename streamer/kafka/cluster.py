"""Asks the cluster about topics, offsets and groups, and returns only whole, current answers.

The admin client retries nothing, sends many requests to one broker that may be dead, and reports some
failures as ordinary values. So every question goes through `Cluster.ask`, which repeats it until the answer
is whole. A broker that was cut off may also answer from stale knowledge, so an answer that goes back on an
earlier one counts only once it has persisted.

Invariant: a method returns a fact, raises BrokerError for a refusal, or raises KafkaException.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType, TopicDescription

from streamer.formats.topic_ids import same_topic
from streamer.kafka import clients
from streamer.kafka.clients import REQUEST_TIMEOUT_S, ClientErrors, Properties
from streamer.kafka.errors import (
    BrokerError,
    MissingTopic,
    code_of,
    is_lasting,
    no_answer,
    suppress_codes,
    why_unreachable,
)

#: A command outlasts the failover of a crashed broker, and the timeout of a crashed writer's transaction.
COMMAND_PATIENCE_S = 40.0
#: A role's loop retries by itself, and must get round to noticing that it was told to stop.
ROLE_PATIENCE_S = 4.0

#: An attempt that hits a dead broker is cut short. Attempts get longer as failures go on, for slow links.
_SHORTEST_ATTEMPT_S = 1.0
_NEVER_S = 3600
_PAUSE_S = 0.05
_ATTEMPTS_PER_CLIENT = 4
#: Longer than the 9 s after which Kafka fences a broker that is cut off, and clients stop asking it.
_STALE_FOR_S = 10.0
#: A topic that was just created reaches the brokers one after the other.
_UNKNOWN_FOR_S = 0.15
#: A leader's answer when no record is as recent as the time asked for.
_NO_SUCH_RECORD = -1
#: Errors that are the cluster's answer, besides the lasting ones, and not a failure to get one.
_REFUSALS = {
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.GROUP_ID_NOT_FOUND,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_REQUEST,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_ALREADY_EXISTS,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_VERSION,
}

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Topic:
    name: str
    #: Differs after the topic is deleted and created again, when old offsets mean nothing.
    id: str
    partitions: range

    def at(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self.name, partition, offset) for partition, offset in offsets.items()]


class _Surprise(NamedTuple):
    """When a run of surprising answers began, and when the last one came."""

    first_s: float
    last_s: float


class Cluster:
    """A question is repeated for up to `patience_s`. One thread at a time may ask."""

    def __init__(self, properties: Properties, patience_s: float = COMMAND_PATIENCE_S) -> None:
        self._configured = properties
        #: The configured properties, with every broker known so far. Further clients are made with these.
        self.properties = properties
        self.patience_s = patience_s
        self._errors = ClientErrors(quiet=True)
        self.admin = clients.admin(properties, self._errors)
        self._failures = 0
        self._failing_since_s = 0.0
        self._topics: dict[str, Topic] = {}
        self._high_watermarks: dict[Topic, dict[int, int]] = {}
        self._surprises: dict[object, _Surprise] = {}

    @classmethod
    def connect(
        cls,
        properties: Properties,
        patience_s: float = COMMAND_PATIENCE_S,
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> Self:
        """Returns once a broker has answered. Otherwise it raises BrokerError, with the cause."""
        try:
            cluster = cls(properties, patience_s)
        except KafkaException as error:
            raise BrokerError(why_unreachable(properties, error.args[0])) from None
        began_s = time.monotonic()
        deadline_s = began_s + timeout_s
        while True:
            try:
                # Logging in over a slow link, and listing a large cluster, can take several seconds.
                cluster._refresh_metadata(max((time.monotonic() - began_s) / 2, _SHORTEST_ATTEMPT_S))
                return cluster
            except KafkaException as error:
                cluster.admin.poll(0)
                cause = cluster._errors.last or error.args[0]
            if cause.code() == KafkaError._AUTHENTICATION or time.monotonic() >= deadline_s:
                raise BrokerError(why_unreachable(properties, cause))

    def ask(self, question: Callable[[AdminClient, float], _Answer]) -> _Answer:
        """Repeat `question(client, timeout_s)` until it is answered or refused, or patience runs out."""
        deadline_s = time.monotonic() + self.patience_s
        while True:
            if not self._failures:
                self._failing_since_s = time.monotonic()
            failing_s = time.monotonic() - self._failing_since_s
            try:
                self.admin.poll(0)
                answer = question(self.admin, min(max(failing_s / 6, _SHORTEST_ATTEMPT_S), REQUEST_TIMEOUT_S))
            except KafkaException as error:
                if is_lasting(error) or code_of(error) in _REFUSALS:
                    raise
                self._look_elsewhere()
                if time.monotonic() >= deadline_s:
                    raise
            else:
                self._failures = 0
                return answer

    def describe(self, name: str, with_rights: bool = False) -> TopicDescription:
        """A topic's id, partitions and replicas. Raises MissingTopic."""

        def question(admin: AdminClient, timeout_s: float) -> TopicDescription | None:
            answers = admin.describe_topics(
                TopicCollection([name]), include_authorized_operations=with_rights, request_timeout=timeout_s
            )
            found = None
            with suppress_codes(KafkaError.UNKNOWN_TOPIC_OR_PART):
                found = cast(TopicDescription, _result(answers[name], timeout_s))
            self._remember_topic(name, _topic_of(found) if found else None)
            return found

        if (found := self.ask(question)) is None:
            raise MissingTopic(f"the topic {name!r} does not exist. Check its name, or create it.")
        return found

    def topic(self, name: str) -> Topic:
        with suppress_codes(KafkaError.TOPIC_AUTHORIZATION_FAILED):
            return _topic_of(self.describe(name))
        raise _lacks("Read", name)

    def exists(self, name: str) -> bool:
        try:
            self.topic(name)
        except MissingTopic:
            return False
        return True

    def topic_names(self) -> list[str]:
        return list(self.ask(lambda admin, timeout_s: admin.list_topics(timeout=timeout_s)).topics)

    def brokers(self) -> dict[int, str]:
        """The host of each broker that is up, by its id."""
        metadata = self.ask(lambda admin, timeout_s: admin.list_topics(timeout=timeout_s))
        return {number: str(broker.host) for number, broker in metadata.brokers.items()}

    def first_offsets(self, topic: Topic) -> dict[int, int]:
        return self.ask(partial(_list_offsets, topic=topic, spec=OffsetSpec.earliest()))

    def end_offsets(self, topic: Topic, at_least: Mapping[int, int] | None = None) -> dict[int, int]:
        """The high watermarks. `at_least` are offsets that the partitions are known to have reached."""

        def question(admin: AdminClient, timeout_s: float) -> dict[int, int]:
            ends = _list_offsets(admin, timeout_s, topic, OffsetSpec.latest())
            known = [*self._high_watermarks.get(topic, {}).items(), *(at_least or {}).items()]
            shrunk = any(ends.get(partition, 0) < offset for partition, offset in known)
            self._distrust(topic, f"{topic.name!r} seems to have lost its last records" if shrunk else None)
            self._high_watermarks[topic] = ends
            return ends

        return self.ask(question)

    def committed_end_offsets(self, topic: Topic) -> dict[int, int]:
        """The offsets before which no transaction is open."""
        return self.ask(partial(_list_offsets, topic=topic, spec=OffsetSpec.latest(), committed=True))

    def offsets_at(self, topic: Topic, arrival_ms: int) -> dict[int, int]:
        """Each partition's first record stamped at or after a time, or else its end."""
        ends = self.committed_end_offsets(topic)
        spec = OffsetSpec.for_timestamp(max(arrival_ms, 0))
        found = self.ask(
            partial(_list_offsets, topic=topic, spec=spec, committed=True, lowest=_NO_SUCH_RECORD)
        )
        return {number: ends[number] if at == _NO_SUCH_RECORD else at for number, at in found.items()}

    def delete_before(self, topic: Topic, offset: int) -> None:
        """Trim a topic that has one partition."""

        def question(admin: AdminClient, timeout_s: float) -> None:
            (answer,) = admin.delete_records(topic.at({0: offset}), request_timeout=timeout_s).values()
            if _result(answer, timeout_s).low_watermark < offset:
                raise no_answer(f"the leader of {topic.name!r} did not confirm a deletion")

        self.ask(question)

    def topic_settings(self, name: str) -> dict[str, str]:
        """A managed service may leave out any setting, or all of them."""
        with suppress_codes(KafkaError.TOPIC_AUTHORIZATION_FAILED):
            return self._settings(ConfigResource(ResourceType.TOPIC, name))
        raise _lacks("DescribeConfigs", name)

    def broker_settings(self, broker_id: int) -> dict[str, str]:
        """Empty unless this user may see them, which Streamer does not require."""
        try:
            return self._settings(ConfigResource(ResourceType.BROKER, str(broker_id)))
        except KafkaException:
            return {}

    def group_offsets(self, group: str, topic: Topic) -> dict[int, TopicPartition]:
        """The partitions of a topic for which a group has a commit. This waits for no open transaction."""
        asked = [TopicPartition(topic.name, partition) for partition in topic.partitions]

        # The admin client's own call for this crashes the process when the group's coordinator has moved.
        def question(_: AdminClient, timeout_s: float) -> dict[int, TopicPartition]:
            tuning = {"error_cb": self._errors}
            consumer = clients.consumer(self.properties, group, tuning, isolation_level="read_uncommitted")
            try:
                return whole_commits(consumer.committed(asked, 2 * timeout_s))
            finally:
                clients.close(consumer)

        return self.ask(question)

    def describe_group(self, group: str, with_rights: bool = False) -> Any:
        """Its members, coordinator and rights, or None if there is no such group."""

        # A client aborts the process if it finds the coordinator after this request has timed out. So the
        # request never does: each attempt has a client of its own, which ends with it.
        def question(_: AdminClient, timeout_s: float) -> Any:
            admin = clients.admin(self.properties, self._errors)
            try:
                answers = admin.describe_consumer_groups(
                    [group], include_authorized_operations=with_rights, request_timeout=_NEVER_S
                )
                return _result(answers[group], timeout_s)
            finally:
                clients.close(admin)

        with suppress_codes(KafkaError.GROUP_ID_NOT_FOUND):
            return self.ask(question)
        return None

    def _settings(self, resource: ConfigResource) -> dict[str, str]:
        def question(admin: AdminClient, timeout_s: float) -> dict[str, str]:
            (answer,) = admin.describe_configs([resource], request_timeout=timeout_s).values()
            entries = _result(answer, timeout_s)
            return {key: entry.value for key, entry in entries.items() if entry.value is not None}

        with suppress_codes(*_REFUSALS):
            return self.ask(question)
        return {}

    def _remember_topic(self, name: str, found: Topic | None) -> None:
        known = self._topics.get(name)
        if known is None:
            self._distrust(name, None if found else f"{name!r} seems not to exist", _UNKNOWN_FOR_S)
        elif found and same_topic(known.id, found.id) and len(found.partitions) >= len(known.partitions):
            self._distrust(name, None)
        else:
            self._distrust(name, f"{name!r} seems to have been deleted")
        if found:
            self._topics[name] = found
        else:
            self._topics.pop(name, None)

    def _distrust(self, subject: object, surprise: str | None, for_s: float = _STALE_FOR_S) -> None:
        """Raise for a surprising answer, unless the answers on this subject have been so for a while."""
        earlier = self._surprises.pop(subject, None)
        if not surprise:
            return
        now_s = time.monotonic()
        # Two stale answers with an outage between them do not show that the answer has lasted.
        first_s = earlier.first_s if earlier and now_s - earlier.last_s < _STALE_FOR_S else now_s
        if now_s - first_s < for_s:
            self._surprises[subject] = _Surprise(first_s, now_s)
            raise no_answer(surprise)

    def _look_elsewhere(self) -> None:
        """Make the next attempt go to a broker that is up.

        The client sends most requests to "the controller", which is whichever broker the last metadata named.
        While that broker is down the client waits for it, and does not fetch metadata again by itself.
        """
        self._failures += 1
        time.sleep(_PAUSE_S)
        with suppress(KafkaException):
            if self._failures % _ATTEMPTS_PER_CLIENT == 0:
                # A client may cling to a frozen broker, or to the leader of a topic's former self.
                replacement = clients.admin(self.properties, self._errors)
                clients.close(self.admin, wait_s=0)
                self.admin = replacement
            self._refresh_metadata()

    def _refresh_metadata(self, timeout_s: float = _SHORTEST_ATTEMPT_S) -> None:
        metadata = self.admin.list_topics(timeout=timeout_s)
        self.properties = clients.with_brokers(self._configured, metadata)


def whole_commits(answers: list[TopicPartition]) -> dict[int, TopicPartition]:
    """A partition that could not be looked up has the same offset as one without a commit."""
    for answer in answers:
        if answer.error:
            raise KafkaException(answer.error)
    return {answer.partition: answer for answer in answers if answer.offset >= 0}


def _list_offsets(
    admin: AdminClient,
    timeout_s: float,
    topic: Topic,
    spec: OffsetSpec,
    committed: bool = False,
    lowest: int = 0,
) -> dict[int, int]:
    answers = admin.list_offsets(
        {TopicPartition(topic.name, partition): spec for partition in topic.partitions},
        isolation_level=IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED,
        request_timeout=timeout_s,
    )
    found = {asked.partition: _result(answer, timeout_s).offset for asked, answer in answers.items()}
    for partition in topic.partitions:
        # For a partition whose leader is dead or slow, the client gives OFFSET_INVALID and no error.
        if found.get(partition, OFFSET_INVALID) < lowest:
            raise no_answer(f"the leader of partition {partition} of {topic.name!r} did not answer")
    return found


def _result(answer: Future[Any], timeout_s: float) -> Any:
    try:
        # The client's own timeout starts again with each step of a request.
        return answer.result(3 * timeout_s)
    except TimeoutError:
        raise no_answer("Kafka did not answer") from None
    except RuntimeError as error:  # The client's word for an answer with too few parts.
        raise no_answer(f"Kafka answered only in part: {error}") from None


def _topic_of(found: TopicDescription) -> Topic:
    if not found.partitions:
        raise no_answer(f"the partitions of {found.name!r} are not known yet")
    return Topic(found.name, str(found.topic_id), range(len(found.partitions)))


def _lacks(operation: str, name: str) -> BrokerError:
    return BrokerError(f"this Kafka user lacks {operation} on the topic {name!r}. Have it granted.")
