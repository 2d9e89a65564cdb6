"""Finds and reads updates in the lookups topic."""

from collections import deque
from collections.abc import Callable

from streamer.errors import FormatError, NewerFormatError
from streamer.formats.chunks import Assembler
from streamer.formats.lookups import Update
from streamer.kafka.ports import Fetched, Log
from streamer.kafka.snapshots import Scan, last_published, whole_snapshots
from streamer.logs import get_logger
from streamer.lookups.replica import Replica

#: At most 32 MB.
FETCH_CHUNKS = 64

log = get_logger(__name__)


class LogReplaced(Exception):
    """The topic was deleted and created again, so its updates build on other cells. Read it afresh."""


def start_offset(scan: Scan, first_offset: int, end_offset: int, time_ms: int | None = None) -> int:
    """Where to read from to have all the cells as of a time, by default the newest."""
    last = last_published(scan, first_offset, end_offset)
    if last and time_ms is not None and last.metadata.created_ms > time_ms:
        # Stamps never fall, so the last one that is early enough is found by bisection.
        last = None
        low = first_offset
        while end_offset - low > FETCH_CHUNKS:
            middle = (low + end_offset) // 2
            found = last_published(scan, first_offset, middle)
            if found and found.metadata.created_ms > time_ms:
                end_offset = middle
            else:
                low = middle
                last = found
    return max(last.metadata.full_offset, first_offset) if last else first_offset


class UpdateReader:
    """A damaged update is passed over. The cells that it had come again within a round."""

    def __init__(self, offset: int) -> None:
        self.next_offset = offset
        self._assembler = Assembler()
        self._origin: int | None = None

    def take(self, fetched: Fetched) -> list[Update]:
        """Of the records from `next_offset` on. Raises LogReplaced, or NewerFormatError."""
        updates = []
        for record in fetched.records:
            try:
                if encoded := self._assembler.add(record.value):
                    updates.append(Update.decode(encoded))
            except NewerFormatError:
                raise
            except FormatError as error:
                log.warning("an update of the lookups is passed over", cause=str(error))
        for update in updates:
            if self._origin not in (None, update.writer.origin):
                raise LogReplaced
            self._origin = update.writer.origin
        self.next_offset = fetched.next_offset
        return updates


def read_replica(
    topic: Log, time_ms: int | None = None, meanwhile: Callable[[], object] = lambda: None
) -> tuple[Replica, Update | None]:
    """The cells as of a time, by default the newest; and the last update that they have."""
    first_offset = topic.extent().first_offset
    end_offset = topic.committed_end_offset()
    offset = start_offset(topic.scan, first_offset, end_offset, time_ms)
    replica = Replica(offset)
    reader = UpdateReader(offset)
    last = None
    for record in topic.scan(offset, end_offset):
        for update in reader.take(Fetched([record], record.offset + 1, reached_end=False)):
            if time_ms is not None and update.stamp_ms > time_ms:
                return replica, last
            replica.apply(update)
            last = update
            meanwhile()
    return replica, last


def newest_update(topic: Log) -> Update | None:
    first_offset = topic.extent().first_offset
    start = end_offset = topic.committed_end_offset()
    while start > first_offset:
        start = max(end_offset - 4 * (end_offset - start + 1), first_offset)
        if found := deque(whole_snapshots(topic, start, end_offset), maxlen=1):
            return Update.decode(found[0])
    return None
