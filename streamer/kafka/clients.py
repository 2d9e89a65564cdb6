"""Kafka clients with Streamer's defaults, and their errors in words."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient as AdminClient

from streamer.errors import ConfigError, StreamerError
from streamer.logs import get_logger

Properties = Mapping[str, Any]
REQUEST_TIMEOUT_S = 10.0

_Client = TypeVar("_Client")
_COMPLAINT_INTERVAL_S = 30.0
_RIGHTS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "a right on the cluster",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "Read on one of Streamer's groups",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "Read or Write on a topic",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "Write on one of Streamer's transactional ids",
}
_LASTING = {
    *_RIGHTS,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.OFFSET_METADATA_TOO_LARGE,
}
_SECRET_KEY = re.compile(r"password|passphrase|secret|token$|\.pem$|\.config$|user\.info|^proxy$")
_NOWHERE = logging.Logger("librdkafka", logging.CRITICAL + 1)
log = get_logger(__name__)


class BrokerError(StreamerError):
    """The cluster cannot be reached, or refuses a request."""


class Complaints:
    """librdkafka reports every failed reconnect. This logs now and then, and keeps the last cause."""

    def __init__(self, quiet: bool = False) -> None:
        self.last: KafkaError | None = None
        self._next_log_s = float("inf") if quiet else 0.0

    def __call__(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN or self.last is None:
            self.last = error
        if time.monotonic() >= self._next_log_s:
            self._next_log_s = time.monotonic() + _COMPLAINT_INTERVAL_S
            log.warning("trouble with Kafka; retrying", cause=error.str())


def _create(
    kind: Callable[[dict[str, Any]], _Client],
    defaults: Properties,
    properties: Properties,
    required: Properties,
) -> _Client:
    # Errors reach the log through error_cb; librdkafka's own lines would break a JSON log.
    shared = {
        "client.id": "streamer",
        "log_level": 0,
        "error_cb": Complaints(),
        "reconnect.backoff.ms": 20,
        "reconnect.backoff.max.ms": 2000,
    }
    try:
        return kind({**shared, **defaults, **properties, **required})
    except KafkaException as error:
        # librdkafka quotes a value that it refuses, and that may be a password under the wrong key.
        problem = re.sub(r'(?s)value ".*" (?=for )', "value ", describe(error))
        raise ConfigError(f"[kafka]: {without_secrets(problem, properties)}") from None
    except (TypeError, ValueError) as error:
        raise ConfigError(f"[kafka]: {without_secrets(str(error), properties)}") from None


def without_secrets(text: str, properties: Properties) -> str:
    """A library's message, with every secret among the properties hidden, and every part of one."""
    secrets = [str(value) for key, value in properties.items() if _SECRET_KEY.search(key)]
    parts = [part for secret in secrets for part in re.split(r"""[\s=:@"']""", secret) if len(part) > 3]
    for secret in sorted(filter(None, [*secrets, *parts]), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _dotted(overrides: Properties) -> dict[str, Any]:
    return {key.replace("_", "."): value for key, value in overrides.items()}


def producer(properties: Properties, **overrides: Any) -> Producer:
    """`overrides` are librdkafka properties, with `_` for `.`, that the user's cannot change."""
    defaults = {"compression.type": "lz4", "enable.idempotence": True}
    # A fatal error is raised to the caller. librdkafka would also print it, whatever its log level.
    quiet = {} if "debug" in properties else {"logger": _NOWHERE}
    return _create(Producer, {**defaults, **quiet}, properties, _dotted(overrides))


def consumer(
    properties: Properties, group: str, tuning: Properties | None = None, **overrides: Any
) -> Consumer:
    """A consumer that reads committed records only, and never picks or commits an offset by itself.

    `tuning` holds defaults that the user's properties may change.
    """
    defaults = {
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        "session.timeout.ms": 10_000,
        "heartbeat.interval.ms": 1000,
        "check.crcs": True,
        **(tuning or {}),
    }
    required = {
        "group.id": group,
        "group.protocol": "classic",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "allow.auto.create.topics": False,
        **_dotted(overrides),
    }
    return _create(Consumer, defaults, properties, required)


def admin(properties: Properties, complaints: Callable[[KafkaError], None] | None = None) -> AdminClient:
    # Without this, asking about a missing topic would create it.
    required = {"allow.auto.create.topics": False, "error_cb": complaints or Complaints()}
    return _create(AdminClient, {}, properties, required)


def connect(properties: Properties, timeout_s: float = REQUEST_TIMEOUT_S) -> AdminClient:
    """An admin client, once the cluster has answered."""
    complaints = Complaints(quiet=True)
    client = admin(properties, complaints)
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            client.list_topics(timeout=min(1.0, timeout_s))
            return client
        except KafkaException as error:
            client.poll(0)
            cause = complaints.last or error.args[0]
        if cause.code() == KafkaError._AUTHENTICATION or time.monotonic() >= deadline_s:
            raise BrokerError(why_unreachable(properties, cause))


def why_unreachable(properties: Properties, cause: KafkaError) -> str:
    servers = properties.get("bootstrap.servers")
    words = re.sub(
        r"^\S+/(bootstrap|\d+): (SASL authentication error: )?| \(after \d+ms in state .*", "", cause.str()
    )
    if cause.code() == KafkaError._AUTHENTICATION:
        words = words.replace("Authentication failed during authentication due to ", "")
        return f"Kafka at {servers} refused the login: {words}. Check sasl.username and sasl.password."
    return (
        f"cannot reach Kafka at {servers}: {words}. "
        "Check bootstrap.servers and security.protocol, or start `streamer broker`."
    )


def raise_if_lasting(error: KafkaException) -> None:
    """Most errors pass, and the caller tries again. These need a person."""
    cause = error.args[0]
    if isinstance(cause, KafkaError) and cause.code() in _LASTING:
        raise BrokerError(
            f"Kafka refuses: {describe(error)}. `streamer doctor` says what is needed."
        ) from None


def describe(error: KafkaException) -> str:
    cause = error.args[0]
    if not isinstance(cause, KafkaError):
        return str(cause)
    return f"this Kafka user lacks {_RIGHTS[cause.code()]}" if cause.code() in _RIGHTS else cause.str()
