"""Gives a log's impressions the rows and the history that scorers would have had.

It does in one pass what the service's writer and joiner do together on a backlog: an impression sees all that
came before the stamp of its period's update, less the lead.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I64, U8, U64, Mask, kernel
from streamer.config import Config
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.hashing import combine
from streamer.features.rules import Rules
from streamer.formats.lookups import HISTORY_PART, LEAD_MS
from streamer.formats.positions import NEVER
from streamer.lookups.changes import Changes
from streamer.lookups.counting import HistoryRecords
from streamer.lookups.enriching import Enricher
from streamer.lookups.history import CLICK, IMPRESSION, advance, count, read_present, seconds, write_fields
from streamer.lookups.replica import Lookups
from streamer.lookups.writer import Tables, update_period_ms


class _Uncounted(NamedTuple):
    """Impressions and clicks, in the order in which they happened."""

    time_ms: I64
    #: Of the impression itself, or of the click's.
    shown_ms: I64
    keys: U64
    is_click: Mask

    def rows(self, selection: slice | I64) -> "_Uncounted":
        return _Uncounted._make(column[selection] for column in self)


class ReplayedLookups:
    """For one pass over a log. `changes` are each table's, in order of time."""

    def __init__(self, config: Config, changes: Mapping[str, Changes]) -> None:
        self._tables = Tables(config)
        self._changes = dict(changes)
        self._enricher = Enricher(Rules.of(config))
        self._records = HistoryRecords(config.history) if config.history.paths else None
        self._period_ms = update_period_ms(config)
        self._stamp_ms = 0
        no_times = np.zeros(0, np.int64)
        no_keys = np.zeros((0, len(self._enricher.plan.history_nodes)), np.uint64)
        self._uncounted = _Uncounted(no_times, no_times, no_keys, np.zeros(0, np.bool_))
        #: For each table, as in `Enriched`.
        self.counts = np.zeros((len(config.tables), 2), np.int64)

    def enrich(self, examples: Examples, click_ms: I64) -> Examples:
        """They must not have been sampled. `click_ms` is when each positive's click became known."""
        stamps_ms = np.maximum.accumulate(np.maximum(examples.time_ms, self._stamp_ms))
        stamps_ms -= stamps_ms % self._period_ms
        self._stamp_ms = int(stamps_ms[-1])
        data, bounds, keys = self._with_rows(examples, stamps_ms - LEAD_MS - 1)
        if self._records:
            self._add_uncounted(examples, click_ms, keys)
            self._replay(self._records, keys, stamps_ms, data, bounds[1:])
        return replace(examples, events=Batch(data, bounds))

    def finish(self) -> Lookups:
        """As they stand after the whole log, with every change to the tables."""
        self._change_tables(NEVER)
        if self._records is None:
            return self._tables.lookups
        if len(self._uncounted.time_ms):
            end_ms = self._uncounted.time_ms[-1:] + LEAD_MS + 1
            no_keys = np.zeros_like(self._uncounted.keys[:1])
            self._replay(self._records, no_keys, end_ms, np.zeros(0, np.uint8), end_ms)
        return Lookups(self._tables.lookups.parts | {HISTORY_PART: self._records.table.cells})

    def _with_rows(self, examples: Examples, until_ms: I64) -> tuple[U8, I64, U64]:
        """The events' bytes and bounds, with no numbers in their history yet; and its keys."""
        due = sum(changes.time_ms.searchsorted(until_ms, "right") for changes in self._changes.values())
        starts = np.flatnonzero(np.diff(due + np.zeros_like(until_ms), prepend=-1, append=-1))
        parts = []
        for start, stop in pairwise(starts.tolist()):
            self._change_tables(int(until_ms[start]))
            parts.append(self._enricher.enrich(examples.slice(start, stop), self._tables.lookups))
            self.counts += parts[-1].counts
        events = Batch.concatenate(part.examples.events for part in parts)
        return events.data.copy(), events.bounds, np.concatenate([part.keys for part in parts])

    def _change_tables(self, until_ms: int) -> None:
        for name, changes in self._changes.items():
            due, self._changes[name] = changes.split(until_ms)
            self._tables[name].put(due.keys, due.rows)

    def _add_uncounted(self, examples: Examples, click_ms: I64, keys: U64) -> None:
        shown_ms = examples.time_ms
        clicked = examples.labels != 0
        impressions = _Uncounted(shown_ms, shown_ms, keys, np.zeros(len(keys), np.bool_))
        clicks = _Uncounted(
            np.maximum(click_ms, shown_ms)[clicked], shown_ms[clicked], keys[clicked], clicked[clicked]
        )
        events = _Uncounted._make(map(np.concatenate, zip(self._uncounted, impressions, clicks, strict=True)))
        self._uncounted = events.rows(np.argsort(events.time_ms, kind="stable"))

    def _replay(self, records: HistoryRecords, keys: U64, stamps_ms: I64, out: U8, ends: I64) -> None:
        for run in records.runs(len(keys)):
            events = self._uncounted
            counted_before = events.time_ms.searchsorted(stamps_ms[run] - LEAD_MS)
            records.expire(int(stamps_ms[run.start]))
            records.make_room(int(counted_before[-1]))
            table = records.table
            shown = keys[run], stamps_ms[run], counted_before, ends[run]
            arrays = table.cells, table.changed, np.empty((2, 2))
            table.used += _replay(*arrays, events, shown, self._enricher.plan.fields, out)
            self._uncounted = events.rows(slice(counted_before[-1], None))


@kernel
def _replay(
    cells: U64,
    changed: U8,
    rates: F64,
    events: _Uncounted,
    shown: tuple[U64, I64, I64, I64],
    fields: I64,
    out: U8,
) -> int:
    """Count events, and write the numbers of impressions in between. Returns the new records."""
    keys, stamps_ms, counted_before, ends = shown
    new = counted = 0
    present = read_present(cells, rates)
    for i in range(len(keys)):
        if i == 0 or stamps_ms[i] != stamps_ms[i - 1]:
            for k in range(counted, counted_before[i]):
                amounts = CLICK if events.is_click[k] else IMPRESSION
                draw = combine(np.uint64(events.time_ms[k]), np.uint64(k))
                new += count(cells, changed, events.keys[k], seconds(events.shown_ms[k]), amounts, draw)
            counted = counted_before[i]
            new += advance(cells, changed, stamps_ms[i])
            present = read_present(cells, rates)
        write_fields(cells, present, keys[i], fields, out, ends[i])
    return new
