"""Writes several messages, and a group's offsets, so that all or none of them count."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaException, TopicPartition

from streamer.kafka import clients
from streamer.kafka.clients import REQUEST_TIMEOUT_S, Properties
from streamer.kafka.membership import Lease

#: How long a crashed writer's open transaction can hold up readers, if no successor ends it sooner.
_TRANSACTION_TIMEOUT_MS = 20_000


class Outgoing(NamedTuple):
    topic: str
    value: bytes
    key: str | None = None


class Writer:
    """Creating one ends the open transaction of, and shuts out, every earlier writer of that identity.

    After any error the outcome is unknown. Drop the writer and everything that was not committed before,
    create a new one, and only then read what is committed.
    """

    def __init__(self, properties: Properties, identity: str, compress: bool = True) -> None:
        defaults = {
            "transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS,
            "linger.ms": 2,
            "retry.backoff.ms": 10,
            "queue.buffering.max.kbytes": 128 << 10,
            "compression.type": "lz4" if compress else "none",
        }
        self._producer = clients.producer(
            {**defaults, **properties}, transactional_id=identity, enable_idempotence=True, acks="all"
        )
        # Asked just after its first connection, the client would wait half a second to make the next.
        time.sleep(0.03)
        self._producer.init_transactions(REQUEST_TIMEOUT_S)
        self._known_topics: set[str] = set()

    def commit(
        self, messages: Iterable[Outgoing], lease: Lease | None = None, offsets: Sequence[TopicPartition] = ()
    ) -> None:
        """With a lease, the transaction fails unless the lease still holds."""
        # Without an offset the client would skip the lease's check and say nothing.
        assert lease is None or any(each.offset >= 0 for each in offsets)
        self._producer.begin_transaction()
        try:
            for message in messages:
                self._produce(message)
            if lease is not None:
                self._producer.send_offsets_to_transaction(list(offsets), lease.token, REQUEST_TIMEOUT_S)
            self._producer.commit_transaction(_TRANSACTION_TIMEOUT_MS / 1000)
        except KafkaException as error:
            if error.args[0].txn_requires_abort():
                with suppress(KafkaException):
                    self._producer.abort_transaction(2)
            raise

    def _produce(self, message: Outgoing) -> None:
        if message.topic not in self._known_topics:
            # Left alone, the client looks a new topic up at its next scan, up to a second later.
            self._producer.list_topics(message.topic, REQUEST_TIMEOUT_S)
            self._known_topics.add(message.topic)
        while True:
            try:
                return self._producer.produce(message.topic, message.value, message.key, partition=0)
            except BufferError:
                self._producer.poll(0.01)
