"""What the learner and operators' commands need from Kafka. The tests also implement it in memory.

Any call may raise KafkaException, which means "try again".
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from streamer.config.schema import OwnTopic


class Record(NamedTuple):
    offset: int
    key: bytes
    value: bytes
    #: Its record timestamp.
    arrival_ms: int


class Fetched(NamedTuple):
    records: list[Record]
    #: Where to read on. Transaction markers and aborted records take offsets too.
    next_offset: int
    #: Whether this read came upon the end of the topic.
    reached_end: bool


class Extent(NamedTuple):
    """What a topic with one partition holds."""

    topic_id: str
    first_offset: int
    #: The high watermark, which includes the records of open transactions.
    end_offset: int


class Outgoing(NamedTuple):
    topic: str
    #: Empty for a tombstone, which has compaction remove its key.
    value: bytes
    key: str | None = None


class Lease(NamedTuple):
    """One assignment of a group's partitions to a member. It ends at the next rebalance."""

    partitions: frozenset[int]
    #: The broker refuses a transaction that presents this after the lease has ended.
    token: object


class Commit(NamedTuple):
    """A group's offset in one partition."""

    topic: str
    partition: int
    offset: int
    metadata: str = ""


class Log(AbstractContextManager["Log"], Protocol):
    """One of Streamer's topics, each of which has one partition. Only committed records are read."""

    @property
    def name(self) -> str: ...

    def extent(self, known_end_offset: int = 0) -> Extent:
        """An end before `known_end_offset` is given only once it is sure not to be a stale answer."""

    def committed_end_offset(self) -> int:
        """The offset before which no transaction is open."""

    def offset_at(self, arrival_ms: int) -> int:
        """The first record written at or after a time, or else the end."""

    def read(self, offset: int, count: int, timeout_s: float) -> Fetched:
        """Up to `count` records from an offset. It waits only for the first."""

    def scan(self, start_offset: int, end_offset: int) -> Iterator[Record]:
        """Every record between two offsets. It waits for transactions that are open there."""

    def delete_before(self, offset: int) -> None: ...


class Writer(Protocol):
    """Writes transactions under a transactional id. A newer writer of that id fences it out.

    After any error the outcome is unknown. Drop the writer, create a new one, which ends the open
    transaction, and only then read what is committed.
    """

    def commit(
        self, messages: Iterable[Outgoing], lease: Lease | None = None, commits: Sequence[Commit] = ()
    ) -> None:
        """With a lease, which needs a commit, the transaction fails unless the lease still holds."""


class Pipeline(Protocol):
    """One pipeline's own topics."""

    def open(self, kind: OwnTopic) -> Log: ...

    def open_challenger(self, model: str, create: bool = False) -> Log | None:
        """The snapshots that a model publishes while it is not live. None if it has no such topic."""

    def delete_challenger(self, model: str) -> None: ...

    def writer(self, transactional_id: str) -> Writer: ...
