"""What the join loop needs from Kafka. The simulation in the tests is a second implementation.

Any call may raise KafkaException, which means "try again".
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from streamer.join.feeds import UserTopics
from streamer.join.shown import ImpressionTopic
from streamer.kafka.ports import Commit, Lease, Outgoing


class JoinTopics(UserTopics, ImpressionTopic, Protocol):
    def lease(self, timeout_s: float) -> Lease | None: ...

    def take_over(self, lease: Lease) -> None:
        """Make a new writer, which ends the open transaction of the last one."""

    def committed(self) -> dict[int, Commit]:
        """The whole group's commits, by impression partition."""

    def commit(self, messages: Sequence[Outgoing], lease: Lease, commits: Sequence[Commit]) -> Future[None]:
        """Begin a transaction. No other may begin until this one has ended."""

    def resumes(self) -> int:
        """How often `streamer models resume` has run."""
