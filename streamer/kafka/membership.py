"""A place in a consumer group. It says which partitions are this process's, and reads none of them."""

from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException, TopicPartition

from streamer.kafka import clients
from streamer.kafka.clients import REQUEST_TIMEOUT_S, Properties


class Lease(NamedTuple):
    """One assignment. The broker refuses a transaction that presents its token after it has ended."""

    partitions: frozenset[int]
    token: object


class Membership:
    def __init__(self, properties: Properties, group: str, topic: str) -> None:
        self.lease: Lease | None = None
        self._topic = topic
        # An eager assignor ends every lease at a rebalance, so there is only one case to get right.
        tuning = {"topic.metadata.refresh.interval.ms": 5000}
        self._consumer = clients.consumer(properties, group, tuning, partition_assignment_strategy="range")
        self._subscribed = False

    def poll(self, timeout_s: float = 0) -> Lease | None:
        """The first call joins the group."""
        if not self._subscribed:
            self._consumer.subscribe(
                [self._topic], on_assign=self._assigned, on_revoke=self._ended, on_lost=self._ended
            )
            self._subscribed = True
        event = self._consumer.poll(timeout_s)
        if event is not None and event.error():
            clients.raise_if_lasting(KafkaException(event.error()))
        return self.lease

    def committed(self, partitions: Iterable[int]) -> dict[int, TopicPartition]:
        """The partitions that have a commit. This waits for any transaction that is about to change them."""
        asked = [TopicPartition(self._topic, partition) for partition in partitions]
        answers = self._consumer.committed(asked, REQUEST_TIMEOUT_S)
        for answer in answers:
            if answer.error:
                raise KafkaException(answer.error)
        return {answer.partition: answer for answer in answers if answer.offset >= 0}

    def close(self) -> None:
        self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.assign([])
        self.lease = Lease(
            frozenset(each.partition for each in partitions), consumer.consumer_group_metadata()
        )

    def _ended(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.lease = None
