"""The one place where cells change. Its caller says which events come before which update."""

from collections.abc import Mapping

from streamer.compiled.kernels import I64, U64
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.features.rules import Rules
from streamer.formats.lookups import HISTORY_PART, TableReport, Update, WriterState, heap_part
from streamer.lookups.cells import Part
from streamer.lookups.counting import HistoryCounter
from streamer.lookups.enriching import ASKED, LACKING, Enricher
from streamer.lookups.replica import Lookups
from streamer.lookups.rows import TableRows
from streamer.lookups.updates import Updates

_SHORTEST_PERIOD_MS = 1000
#: The share of keys that a table lacks is that among about so many impressions.
_RECENT_IMPRESSIONS = 100_000


def update_period_ms(config: Config) -> int:
    return max(int(config.snapshots.every), _SHORTEST_PERIOD_MS)


class Tables(dict[str, TableRows]):
    """Every configured table. `stored` are the parts that replicas have."""

    def __init__(self, config: Config, stored: Mapping[str, U64] = {}) -> None:
        super().__init__(
            (name, TableRows(name, table, stored.get(name), stored.get(heap_part(name))))
            for name, table in config.tables.items()
        )

    @property
    def parts(self) -> dict[str, Part]:
        """A heap comes before its index, so that no reader is led to a row that is not there yet."""
        parts: dict[str, Part] = {}
        for name, table in self.items():
            parts |= {heap_part(name): table.heap, name: table.index}
        return parts

    @property
    def lookups(self) -> Lookups:
        return Lookups({name: part.cells for name, part in self.parts.items()})


class CellWriter:
    """It goes on from `last`, the update that left these cells."""

    def __init__(self, config: Config, stored: Mapping[str, U64], last: Update) -> None:
        #: Whoever drives the writer keeps its own notes there too.
        self.state: WriterState = last.writer
        self.stamp_ms = last.stamp_ms
        self.tables = Tables(config, stored)
        self._history = HistoryCounter(config, stored.get(HISTORY_PART)) if config.history.paths else None
        self._enricher = Enricher(Rules.of(config))
        self._updates = Updates(self.state.sent_offsets)
        self.state.tables = {name: self.state.tables.get(name, TableReport()) for name in config.tables}
        if HISTORY_PART not in stored:
            self.state.began_ms = self.state.dropped_until_ms = 0

    def add_impressions(self, examples: Examples, ids: U64, time_ms: I64) -> None:
        enriched = self._enricher.enrich(examples, self.tables.lookups)
        kept = 0.5 ** (len(ids) / _RECENT_IMPRESSIONS)
        for report, counts in zip(self.state.tables.values(), enriched.counts.tolist(), strict=True):
            report.asked = report.asked * kept + counts[ASKED]
            report.lacking = report.lacking * kept + counts[LACKING]
        if self._history:
            self.state.began_ms = self.state.began_ms or int(time_ms[0])
            self._history.add_impressions(ids, time_ms, enriched.keys)

    def add_clicks(self, ids: U64, time_ms: I64) -> None:
        if self._history:
            self._history.add_clicks(ids, time_ms)

    def update(self, stamp_ms: int, offset: int, now_ms: int) -> Update:
        """All that has changed since the last one. It will lie at this offset of the log, or a later one."""
        state = self.state
        parts = self.tables.parts
        if self._history:
            self._history.advance(stamp_ms)
            records = self._history.records
            parts[HISTORY_PART] = records.table
            state.records = records.count
            state.dropped_until_ms = max(state.dropped_until_ms, records.dropped_until_ms)
        for name, table in self.tables.items():
            state.tables[name].rows = len(table)
            state.tables[name].bytes = table.bytes
        # Old updates are deleted by their stamps. In a backlog those run far faster than there is need for.
        elapsed_ms = max(min(stamp_ms - self.stamp_ms, now_ms - state.written_ms), 0)
        changed = self._updates.take(parts, offset, elapsed_ms)
        self.stamp_ms = stamp_ms
        state.written_ms = now_ms
        state.sent_offsets = self._updates.sent_offsets
        return Update(stamp_ms, self._updates.full_offset, changed, state)
