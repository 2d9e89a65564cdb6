"""Finds models in the snapshots topic, and holds the right to write there.

A large snapshot takes several transactions, so the topic may end in the first chunks of one whose writer
crashed. One fenced writer sends chunks in order, so a snapshot is whole exactly when its last chunk is there.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from streamer.errors import FormatError, NewerFormatError
from streamer.formats.chunks import Assembler, Chunk, EncodedSnapshot, SnapshotMetadata
from streamer.formats.control import Live, Pin
from streamer.kafka.control import Control
from streamer.kafka.ports import Log, Outgoing, Pipeline, Record

#: `scan(start_offset, end_offset)`
Scan = Callable[[int, int], Iterator[Record]]


class Published(NamedTuple):
    """A whole snapshot in the topic."""

    metadata: SnapshotMetadata
    digest: bytes


def last_published(scan: Scan, first_offset: int, end_offset: int) -> Published | None:
    """The topic may end in markers, aborted chunks or damage, so this steps back until it finds one."""
    step = 2
    while end_offset > first_offset:
        start_offset = max(end_offset - step, first_offset)
        if found := list(_published(scan(start_offset, end_offset))):
            return found[-1]
        end_offset = start_offset
        step *= 4
    return None


def whole_snapshots(log: Log, start_offset: int, end_offset: int) -> Iterator[EncodedSnapshot]:
    assembler = Assembler()
    for record in log.scan(start_offset, end_offset):
        with suppress(FormatError):
            if encoded := assembler.add(record.value):
                yield encoded


def newest_in(log: Log) -> Published | None:
    return last_published(log.scan, log.extent().first_offset, log.committed_end_offset())


def newest_chain(log: Log, until_ms: int | None = None) -> list[EncodedSnapshot]:
    """A full model and the deltas up to the last snapshot written by a time. Empty if there is none."""
    first_offset = log.extent().first_offset
    end_offset = log.committed_end_offset()
    if until_ms is not None:
        end_offset = min(log.offset_at(until_ms + 1), end_offset)
    if last := last_published(log.scan, first_offset, end_offset):
        first_offset = max(first_offset, last.metadata.full_offset)
    chains = deque(_chains(log, first_offset, end_offset), maxlen=1)
    return chains[0] if chains else []


def chain_of_version(log: Log, version: int, model: str | None = None) -> list[EncodedSnapshot]:
    """Like `newest_chain`, for a version of this model or of any."""
    for chain in _chains(log, log.extent().first_offset, log.committed_end_offset()):
        if chain[-1].metadata.version == version and model in (None, chain[-1].metadata.model):
            return chain
    return []


def _chains(log: Log, start_offset: int, end_offset: int) -> Iterator[list[EncodedSnapshot]]:
    chain: list[EncodedSnapshot] = []
    for encoded in whole_snapshots(log, start_offset, end_offset):
        chain = [*chain, encoded] if encoded.metadata.parent else [encoded]
        yield chain


def open_snapshots(pipeline: Pipeline, challenger: str | None) -> Log:
    """The live model's topic, or that of a model which is not live. The latter is created if need be."""
    log = pipeline.open_challenger(challenger, create=True) if challenger else pipeline.open("snapshots")
    assert log is not None
    return log


class SnapshotWriter:
    """The one fenced writer of a topic of snapshots, with what was true when it was made.

    Learners and operators' commands all write under the topic's name as their transactional id. So does
    whatever keeps a learner out of the topic: `Live` for the live model's, and `Pin` for a challenger's.
    That entry and `last` can therefore be relied on for as long as this writer's transactions succeed.
    """

    def __init__(self, pipeline: Pipeline, control: Control, challenger: str | None = None) -> None:
        with open_snapshots(pipeline, challenger) as log:
            self._topic = log.name
            self.commit = pipeline.writer(self._topic).commit
            control.sync()
            self.live = control.get(Live)
            self.pin = control.get(Pin, challenger) if challenger else None
            extent = log.extent()
            self.topic_id = extent.topic_id
            self.end_offset = extent.end_offset
            self.last = last_published(log.scan, extent.first_offset, extent.end_offset)

    def messages(self, encoded: EncodedSnapshot) -> Iterator[Outgoing]:
        return (Outgoing(self._topic, chunk) for chunk in encoded.chunks())


def _published(records: Iterator[Record]) -> Iterator[Published]:
    for record in records:
        try:
            chunk = Chunk.decode(record.value)
            if chunk.index == chunk.count - 1:
                yield Published(chunk.read_metadata(), chunk.digest)
        except NewerFormatError:
            raise
        except FormatError:
            continue
