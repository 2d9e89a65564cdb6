"""librdkafka's clients, with Streamer's defaults under the user's properties and its needs over them."""

import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata

from streamer.errors import ConfigError
from streamer.kafka.errors import code_of, describe, no_token, without_secrets
from streamer.kafka.tokens import construct, with_token_source
from streamer.logs import get_logger
from streamer.system_threads import SystemThread

Properties = Mapping[str, Any]
REQUEST_TIMEOUT_S = 10.0
#: How long a crashed process keeps its partitions.
SESSION_TIMEOUT_MS = 10_000

_Client = TypeVar("_Client")
#: Closing takes milliseconds, or up to the wait of a fetch that is under way.
_CLOSE_S = 1.0
_LOG_EVERY_S = 30.0
_NOWHERE = logging.Logger("librdkafka", logging.CRITICAL + 1)
_DEFAULTS = {
    "client.id": "streamer",
    # Errors reach the log through error_cb. librdkafka's own lines would break a JSON log.
    "log_level": 0,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 2000,
    # A frozen broker keeps its connections open. With librdkafka's defaults, a client would wait a minute
    # for its answer, and up to five to learn who leads in its place.
    "socket.timeout.ms": round(REQUEST_TIMEOUT_S * 1000),
    "socket.connection.setup.timeout.ms": round(REQUEST_TIMEOUT_S * 1000),
    "topic.metadata.refresh.interval.ms": 5000,
    "metadata.max.age.ms": 300_000,
}
log = get_logger(__name__)


class ClientErrors:
    """librdkafka reports every failed reconnect. This logs now and then, and keeps the last cause."""

    def __init__(self, quiet: bool = False) -> None:
        self.last: KafkaError | None = None
        self._next_log_s = float("inf") if quiet else 0.0

    def __call__(self, error: KafkaError) -> None:
        # "All brokers are down" follows each real cause, and says less.
        if error.code() != KafkaError._ALL_BROKERS_DOWN or self.last is None:
            self.last = error
        if time.monotonic() >= self._next_log_s:
            self._next_log_s = time.monotonic() + _LOG_EVERY_S
            log.warning("trouble with Kafka; retrying", cause=error.str())


def producer(properties: Properties, **overrides: Any) -> Producer:
    """`overrides` are librdkafka properties, with `_` for `.`, that the user's cannot change."""
    defaults: dict[str, Any] = {"compression.type": "lz4", "enable.idempotence": True}
    if "debug" not in properties:
        # A fatal error is raised to the caller. librdkafka would also print it, whatever its log level.
        defaults["logger"] = _NOWHERE
    return _create(Producer, defaults, properties, _dotted(overrides))


def consumer(
    properties: Properties, group: str, tuning: Properties | None = None, **overrides: Any
) -> Consumer:
    """A consumer that reads committed records only, and never picks or commits an offset by itself.

    `tuning` holds defaults that the user's properties may change.
    """
    defaults = {
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        "session.timeout.ms": SESSION_TIMEOUT_MS,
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
    # Processes share a configuration, and members with one instance id would fence each other for good.
    shared = {key: value for key, value in properties.items() if key != "group.instance.id"}
    return _create(Consumer, defaults, shared, required)


def admin(properties: Properties, errors: ClientErrors) -> AdminClient:
    # Without this, asking about a missing topic would create it.
    required = {"allow.auto.create.topics": False}
    return _create(AdminClient, {"error_cb": errors}, properties, required)


def close(client: Consumer | AdminClient, wait_s: float = _CLOSE_S) -> None:
    """End a client in a thread of its own, and wait only a little for that.

    After a broker has frozen, librdkafka may never finish closing. The garbage collector must not do it
    either: it may run in one of the client's own threads, and then librdkafka aborts the process.
    """

    def end() -> None:
        with suppress(KafkaException, RuntimeError):  # It has failed for good, or is closed already.
            client.__exit__(None, None, None)

    SystemThread(end).join(wait_s)


def with_brokers(properties: Properties, metadata: ClusterMetadata) -> dict[str, Any]:
    """The properties, extended so that a later client can start while the configured brokers are down."""
    configured = str(properties.get("bootstrap.servers", "")).split(",")
    found = [
        f"[{broker.host}]:{broker.port}" if ":" in str(broker.host) else f"{broker.host}:{broker.port}"
        for broker in metadata.brokers.values()
    ]
    return {**properties, "bootstrap.servers": ",".join(dict.fromkeys(filter(None, configured + found)))}


def _create(
    kind: type[_Client],
    defaults: Properties,
    properties: Properties,
    required: Properties,
) -> _Client:
    settings = {
        **_DEFAULTS,
        "error_cb": ClientErrors(),
        **defaults,
        **with_token_source(properties),
        **required,
    }
    try:
        return construct(kind, settings)
    except KafkaException as error:
        if code_of(error) == KafkaError.SASL_AUTHENTICATION_FAILED:
            raise  # No token came in time, which may pass.
        # librdkafka quotes a value that it refuses, and that may be a password under the wrong key.
        problem = re.sub(r'(?s)value ".*" (?=for )', "value ", describe(error))
        raise ConfigError(f"[kafka]: {without_secrets(problem, properties)}") from None
    except SystemError:  # The client's word for a first token that it could not use.
        raise no_token("the client refuses its token") from None
    except (TypeError, ValueError) as error:
        raise ConfigError(f"[kafka]: {without_secrets(str(error), properties)}") from None


def _dotted(overrides: Properties) -> dict[str, Any]:
    return {key.replace("_", "."): value for key, value in overrides.items()}
