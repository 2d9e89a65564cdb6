"""What the joining role needs from Kafka. The simulation in the tests is a second implementation.

Any call may raise KafkaException, which means "try again".
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Protocol

from streamer.formats.positions import Position
from streamer.join.feeds import TableFeed, UserTopics
from streamer.join.shown import ImpressionTopic
from streamer.kafka.ports import Commit, Lease, Log, Outgoing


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

    def lookups(self) -> Log:
        """Always the same object."""


class LookupTopics(UserTopics, Protocol):
    """What the writer of the tables and the history reads."""

    @property
    def tables(self) -> Mapping[str, TableFeed]: ...

    def joiners_positions(self) -> dict[int, Position]: ...
