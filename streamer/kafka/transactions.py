"""Writes several messages, and a group's offsets, so that all or none of them count."""

import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaException, Producer, TopicPartition

from streamer.batching import in_runs
from streamer.errors import ConfigError
from streamer.kafka import clients
from streamer.kafka.clients import REQUEST_TIMEOUT_S, Properties
from streamer.kafka.errors import no_answer
from streamer.kafka.ports import Commit, Lease, Outgoing
from streamer.threads import in_thread

#: How long a crashed writer's open transaction can hold up readers, if no successor ends it sooner.
TRANSACTION_TIMEOUT_MS = 20_000
#: Under a produce quota of 1 MB/s, shared with the joiners, this much still goes well within the timeout.
TRANSACTION_BYTES = 2 << 20
#: An abort only spares readers a wait, since the next writer ends the transaction too.
_ABORT_S = 2.0
#: How long past its own timeout a call is waited for.
_OVERTIME_S = 1.0

#: librdkafka refuses these unless they are shorter than the transaction timeout. Nothing outlasts its
#: transaction anyway, so longer ones, which are usual in a site's shared settings, are cut down to it.
_BOUNDED_TIMEOUTS = ("socket.timeout.ms", "message.timeout.ms", "delivery.timeout.ms")


def transactional_producer(properties: Properties, transactional_id: str, compress: bool = True) -> Producer:
    settings = {
        "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS,
        "socket.timeout.ms": round(REQUEST_TIMEOUT_S * 1000),
        "linger.ms": 2,
        "retry.backoff.ms": 10,
        "queue.buffering.max.kbytes": 128 << 10,
        "compression.type": "lz4" if compress else "none",
        **properties,
    }
    longest_ms = _milliseconds(settings, "transaction.timeout.ms") - 100
    for key in settings.keys() & _BOUNDED_TIMEOUTS:
        # 0 stands for no limit.
        settings[key] = min(_milliseconds(settings, key) or longest_ms, longest_ms)
    return clients.producer(settings, transactional_id=transactional_id, enable_idempotence=True, acks="all")


def _milliseconds(properties: Properties, key: str) -> int:
    try:
        return int(properties[key])
    except ValueError:
        # librdkafka would read "2m" as 2 ms.
        raise ConfigError(f"[kafka]: {key} must be a whole number of milliseconds") from None


def check_properties(properties: Properties) -> None:
    """Raise ConfigError now for a property that only a consumer or only a producer refuses."""
    transactional_producer(properties, "unused")
    clients.close(clients.consumer(properties, "unused"))


def in_transactions(messages: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    """The messages, in runs that are small enough for one transaction each."""
    return in_runs(messages, lambda message: len(message.value), TRANSACTION_BYTES)


def _within(timeout_s: float, call: Callable[..., None], *arguments: object) -> None:
    """Make a call that takes a timeout last, and give it up if it does not keep to that.

    While a group's coordinator is down, librdkafka ignores the timeout of `send_offsets_to_transaction`, and
    may not return even when there is a new one (its issues 5456 and 5511).
    """
    try:
        in_thread("transaction", partial(call, *arguments, timeout_s)).result(timeout_s + _OVERTIME_S)
    except TimeoutError:
        raise no_answer("a transaction's coordinator did not answer") from None


class KafkaWriter:
    """A `Writer`. Creating one ends the open transaction of, and fences out, every earlier one of its id.

    After a failure, make a new one: a call that was given up may still be under way.
    """

    def __init__(self, properties: Properties, transactional_id: str, compress: bool = True) -> None:
        self._held = [transactional_producer(properties, transactional_id, compress)]
        # The producer ends with its last reference, in a thread of its own, for the reasons that
        # `clients.close` gives. Its own `close` would first try to end the transaction, and print warnings.
        weakref.finalize(self, in_thread, "close", self._held.clear).atexit = False
        self._timeout_s = int(properties.get("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS)) / 1000
        # Asked just after its first connection, the client would wait half a second to make the next.
        time.sleep(0.03)
        _within(REQUEST_TIMEOUT_S, self._producer.init_transactions)
        self._known_topics: set[str] = set()

    @property
    def _producer(self) -> Producer:
        return self._held[0]

    def commit(
        self, messages: Iterable[Outgoing], lease: Lease | None = None, commits: Sequence[Commit] = ()
    ) -> None:
        # Without an offset the client would skip the lease's check and say nothing.
        assert lease is None or any(commit.offset >= 0 for commit in commits)
        self._producer.begin_transaction()
        try:
            for message in messages:
                self._produce(message)
            if lease is not None:
                offsets = [TopicPartition(*commit) for commit in commits]
                _within(REQUEST_TIMEOUT_S, self._producer.send_offsets_to_transaction, offsets, lease.token)
            _within(self._timeout_s, self._producer.commit_transaction)
        except KafkaException as error:
            if error.args[0].txn_requires_abort():
                with suppress(KafkaException):
                    _within(_ABORT_S, self._producer.abort_transaction)
            raise

    def _produce(self, message: Outgoing) -> None:
        if message.topic not in self._known_topics:
            self._known_topics.add(message.topic)
            # Left alone, the client looks a new topic up at its next scan, up to a second later.
            with suppress(KafkaException):
                self._producer.list_topics(message.topic, 1)
        while True:
            try:
                return self._producer.produce(message.topic, message.value or None, message.key, partition=0)
            except BufferError:
                self._producer.poll(0.01)
