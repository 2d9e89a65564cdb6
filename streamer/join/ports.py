"""What the join loop needs from Kafka. The simulation in the tests is a second implementation.

Any call may raise KafkaException, which means "try again".
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from streamer.ingest.records import Records
from streamer.join.joiner import EndOffsets
from streamer.join.shown import ImpressionTopic
from streamer.join.start import Extent
from streamer.kafka.ports import Commit, Lease, Outgoing


class Fetched(NamedTuple):
    records: list[tuple[int, Records]]
    #: The offsets at which partitions were found to end.
    ends: dict[int, int]


class TopicReplaced(Exception):
    """One of the two topics was deleted and created again, so every offset into it is void."""


class Feed(Protocol):
    """One of the user's topics."""

    def extent(self) -> Extent: ...
    def read_from(self, offsets: dict[int, int]) -> None: ...
    def also_read(self, partition: int, offset: int) -> None: ...
    def pause_only(self, partitions: set[int]) -> None: ...
    def fetch(self, count: int, timeout_s: float) -> Fetched:
        """If this raises, records were dropped: call `read_from`."""


class JoinTopics(ImpressionTopic, Protocol):
    @property
    def impressions(self) -> Feed: ...
    @property
    def clicks(self) -> Feed: ...

    def lease(self, timeout_s: float) -> Lease | None: ...

    def take_over(self, lease: Lease) -> None:
        """Make a new writer, which ends the open transaction of the last one."""

    def committed(self) -> dict[int, Commit]:
        """The whole group's commits, by impression partition."""

    def commit(self, messages: Sequence[Outgoing], lease: Lease, commits: Sequence[Commit]) -> Future[None]:
        """Begin a transaction. No other may begin until this one has ended."""

    def end_offsets(self) -> EndOffsets:
        """Raises TopicReplaced if a topic is not the one whose `extent` was last taken."""

    def resumes(self) -> int:
        """How often `streamer models resume` has run."""
