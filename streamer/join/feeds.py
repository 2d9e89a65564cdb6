"""What a join needs of the user's two topics. The service reads them from Kafka, and the tests from memory.

Any call may raise KafkaException, which means "try again".
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from streamer.prepare.records import Records


class TopicExtent(NamedTuple):
    """What a topic holds."""

    topic_id: str
    first_offsets: dict[int, int]
    #: Each partition's first offset that arrived at or after a time.
    offsets_at: Callable[[int], dict[int, int]]


class FeedBatch(NamedTuple):
    records: list[tuple[int, Records]]
    #: The offsets at which partitions were found to end.
    ends: dict[int, int]


class EndOffsets(NamedTuple):
    """Every partition's end, as the broker gave it in answer to a question put at `asked_ms`."""

    asked_ms: int
    impressions: dict[int, int]
    clicks: dict[int, int]


class TopicReplaced(Exception):
    """One of the two topics was deleted and created again, so every offset into it is void."""


class TopicFeed(Protocol):
    """One of the two topics."""

    def extent(self) -> TopicExtent: ...
    def read_from(self, offsets: dict[int, int]) -> None: ...
    def also_read(self, partition: int, offset: int) -> None: ...
    def pause_only(self, partitions: set[int]) -> None: ...
    def fetch(self, count: int, timeout_s: float) -> FeedBatch:
        """If this raises, records were dropped: call `read_from`."""


class UserTopics(Protocol):
    @property
    def impressions(self) -> TopicFeed: ...
    @property
    def clicks(self) -> TopicFeed: ...
    def close(self) -> None: ...
    def end_offsets(self) -> EndOffsets:
        """Raises TopicReplaced if a topic is not the one whose `extent` was last taken."""
