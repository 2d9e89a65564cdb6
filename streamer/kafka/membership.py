"""A place in a consumer group. It says which partitions are this process's, and reads none of them."""

import time
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamer.kafka import clients
from streamer.kafka.clients import Properties
from streamer.kafka.cluster import ROLE_PATIENCE_S, whole_commits
from streamer.kafka.errors import BrokerError, raise_if_lasting
from streamer.kafka.ports import Lease
from streamer.logs import get_logger

#: A client may wait five minutes for a coordinator's answer, and says nothing meanwhile. After this long
#: outside its group, which is more than a failover and a rebalance take, it is replaced.
_OUTSIDE_S = 30.0

log = get_logger(__name__)


class Membership:
    def __init__(self, properties: Properties, group: str, topic: str) -> None:
        self._lease: Lease | None = None
        self._properties = properties
        self._group = group
        self._topic = topic
        self._consumer = self._new_consumer()
        self._subscribed = False
        self._outside_since_s = 0.0

    def poll(self, timeout_s: float = 0) -> Lease | None:
        """The current lease, or None while outside the group. The first call joins the group."""
        if not self._subscribed:
            self._consumer.subscribe(
                [self._topic], on_assign=self._assigned, on_revoke=self._ended, on_lost=self._ended
            )
            self._subscribed = True
            self._outside_since_s = time.monotonic()
        event = self._consumer.poll(timeout_s)
        if event is not None and (error := event.error()):
            # The client says this once, and then keeps its lease for ever. It cannot even be closed.
            if error.code() == KafkaError._FATAL:
                raise BrokerError(
                    f"this process can no longer be in the group {self._group!r}: {error.str()}"
                )
            raise_if_lasting(KafkaException(error))
        if event is None and self._lease is None and time.monotonic() - self._outside_since_s > _OUTSIDE_S:
            self._start_afresh()
        return self._lease

    def committed(self, partitions: Iterable[int]) -> dict[int, TopicPartition]:
        """The partitions that have a commit. This waits for any transaction that is about to change them."""
        asked = [TopicPartition(self._topic, partition) for partition in partitions]
        return whole_commits(self._consumer.committed(asked, ROLE_PATIENCE_S))

    def close(self) -> None:
        # Leaving the group spares the others a wait for the session to time out.
        clients.close(self._consumer, ROLE_PATIENCE_S)

    def _new_consumer(self) -> Consumer:
        # An eager assignor ends every lease at a rebalance, so there is only one case to get right.
        return clients.consumer(self._properties, self._group, partition_assignment_strategy="range")

    def _start_afresh(self) -> None:
        log.warning("not yet in the group; joining it afresh", group=self._group)
        replaced = self._consumer
        self._consumer = self._new_consumer()
        self._subscribed = False
        clients.close(replaced, wait_s=0)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        if consumer is self._consumer:
            numbers = frozenset(each.partition for each in partitions)
            self._lease = Lease(numbers, consumer.consumer_group_metadata())

    def _ended(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is self._consumer:
            self._lease = None
            self._outside_since_s = time.monotonic()
