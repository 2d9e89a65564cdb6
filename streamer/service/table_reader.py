"""Follows a table's topic for the writer, and holds its changes until they are due."""

from streamer.config import Config
from streamer.formats.lookups import Reading, TableReport
from streamer.join.feeder import FETCH_RECORDS
from streamer.join.feeds import TableFeed
from streamer.lookups.changes import ChangeReader, Changes
from streamer.lookups.rows import TableRows

#: An impression that arrives this long after its time is not live.
_REPLAY_MS = 60_000


class TableReader:
    """If a method raises, drop the reader. It keeps `reading` at where a successor is to go on."""

    def __init__(
        self,
        config: Config,
        name: str,
        feed: TableFeed,
        rows: TableRows,
        reading: Reading,
        report: TableReport,
    ) -> None:
        self._feed = feed
        self._rows = rows
        self._reading = reading
        self._report = report
        self._changes = ChangeReader(config, name)
        self._most_bytes = config.tables[name].max_megabytes << 20
        self._sorted = Changes.none()
        self._unsorted: list[Changes] = []
        extent = feed.extent()
        reading.topic_id = extent.topic_id
        self._offsets = {
            number: max(reading.offsets.get(number, 0), first)
            for number, first in extent.first_offsets.items()
        }
        reading.offsets = dict(self._offsets)
        feed.read_from(self._offsets)
        self._ends = feed.end_offsets()

    @property
    def is_read(self) -> bool:
        """Up to the ends that were last noted."""
        return all(self._offsets[number] >= end for number, end in self._ends.items())

    def note_ends(self) -> None:
        self._ends = self._feed.end_offsets()
        for number in sorted(self._ends.keys() - self._offsets.keys()):
            self._feed.also_read(number, 0)
            self._offsets[number] = 0

    def fetch(self, timeout_s: float) -> None:
        fetched = self._feed.fetch(FETCH_RECORDS, timeout_s)
        for number, records in fetched.records:
            changes, refused = self._changes.read(records.events)
            self._unsorted.append(changes)
            self._report.refused += refused
            self._offsets[number] = int(records.offsets[-1]) + 1
        for number, end_offset in fetched.ends.items():
            self._offsets[number] = max(self._offsets[number], end_offset)
        # A topic that was never compacted may hold far more than its table. Its early rows then come early.
        if sum(len(each.rows.used) for each in (self._sorted, *self._unsorted)) > self._most_bytes:
            self.apply_all()

    def apply_all(self) -> None:
        for changes in (self._sorted, *self._unsorted):
            self._rows.put(changes.keys, changes.rows)
        self._sorted = Changes.none()
        self._unsorted = []
        self._reading.offsets = dict(self._offsets)

    def apply_until(self, until_ms: int) -> None:
        due, self._sorted = self._in_order().split(until_ms)
        self._rows.put(due.keys, due.rows)
        if not len(self._sorted):
            self._reading.offsets = dict(self._offsets)

    def apply_if_loaded_for(self, time_ms: int, arrival_ms: int) -> None:
        """A table that was filled just before an old impression arrived is meant for a replay of old ones."""
        waiting = self._in_order()
        is_replay = time_ms < arrival_ms - _REPLAY_MS
        if (
            is_replay
            and len(waiting)
            and not len(self._rows)
            and waiting.time_ms[0] > (time_ms + arrival_ms) // 2
        ):
            self.apply_until(arrival_ms)

    def _in_order(self) -> Changes:
        if self._unsorted:
            self._sorted = Changes.in_order_of_time([self._sorted, *self._unsorted])
            self._unsorted = []
        return self._sorted
