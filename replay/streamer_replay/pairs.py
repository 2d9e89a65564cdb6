"""Separate logs of impressions and of clicks, joined offline by the service's rule."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

import numpy as np

from streamer.config import Config, Source
from streamer.events.labels import LabelWindow, in_window_sql
from streamer.faults.lateness import Delays
from streamer_replay.database import TemporaryDatabase
from streamer_replay.log import Events, LogRows
from streamer_replay.tables.fields import (
    Fields,
    find_id_columns,
    impression_fields,
    overwritten_columns,
    take_ids,
)
from streamer_replay.tables.files import load
from streamer_replay.tables.learnable import check_clock, check_label_order, find_aliases
from streamer_replay.tables.matching import KeyedLog, check_matches, first_delays
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.rules import apply_rules
from streamer_replay.tables.sheet import Sheet, TableError
from streamer_replay.tables.times import time_ms_sql
from streamer_replay.tables.unfinished import Unfinished, find_unfinished
from streamer_replay.tables.values import comparable_id, id_sql


def open_pair(impressions: str | Path, clicks: str | Path, options: TableOptions, config: Config) -> "Pair":
    """Read and check both logs. `options.click_time` names the time column of the clicks."""
    if options.label:
        raise TableError("give --label or --clicks, not both: with --clicks, the join decides the labels.")
    database = TemporaryDatabase()
    try:
        impression_sheet = load(Path(impressions), database, "impressions", options)
        click_sheet = load(Path(clicks), database, "clicks", TableOptions())
        impression_sheet = apply_rules(impression_sheet, config.impressions, options)
        return Pair(impression_sheet, apply_rules(click_sheet, config.clicks, options), options, config)
    except BaseException:
        database.close()
        raise


class Pair(AbstractContextManager["Pair"]):
    """Yields `LogRows`: the first impression of each id, positive if a click with that id is in its window.

    `impressions()` and `clicks()` yield the two logs as they are.
    """

    real_times = True
    real_click_times = True
    #: The number of `LogRows`, which is the number of different ids.
    count: int
    #: The number of impressions in the log, repeats included.
    logged: int
    #: The names in `LogRows.fields`.
    columns: tuple[str, ...]

    def __init__(self, impressions: Sheet, clicks: Sheet, options: TableOptions, config: Config) -> None:
        self._database = impressions.database
        self._name = str(impressions.path)
        self._join = config.join
        self.logged = impressions.count()
        if not self.logged:
            raise TableError(f"{impressions.path} has no rows.")
        source = config.impressions
        found_ids = find_id_columns(impressions, options.id, source)
        id_columns = [
            column or impressions.require(path, "impressions.id (or give --id)")
            for column, path in zip(found_ids, source.id_paths, strict=True)
        ]
        time_column = impressions.require(options.time or source.time, "impressions.time (or give --time)")
        click_id_columns = _click_id_columns(clicks, id_columns, options, config.clicks)
        click_time_column = _click_time_column(clicks, time_column, options, config.clicks)

        self._fields = impression_fields(impressions, options, config, {}, id_columns)
        self._click_fields = Fields(clicks, options, overwritten_columns(clicks, config.clicks))
        self.columns = self._fields.names
        self._id_names = [f"id{i}" for i in range(len(id_columns))]
        self._impressions_sql = _select(impressions, id_columns, time_column, self._fields, options)
        self._clicks_sql = _select(clicks, click_id_columns, click_time_column, self._click_fields, options)
        shown = KeyedLog.of(impressions, id_columns, time_column, options)
        self._keyed = shown, KeyedLog.of(clicks, click_id_columns, click_time_column, options)
        check_matches(*self._keyed, config.join)
        self.count = shown.count_ids()
        check_clock(impressions, time_column, options, config)
        self.aliases = find_aliases(impressions, time_column, options, config)

    def check_label_order(self) -> None:
        """Call it before a model learns the rows."""
        labels = f"SELECT (click_ms IS NOT NULL)::UTINYINT FROM {self._outcomes} ORDER BY time_ms, position"
        check_label_order(self._database, labels, self._name)

    def find_unfinished(self) -> Unfinished | None:
        return find_unfinished(self._database, f"FROM {self._outcomes}", self._join, self._name)

    def delays(self) -> Delays:
        return first_delays(*self._keyed, self._fields)

    @cached_property
    def _outcomes(self) -> str:
        """A table with the `position`, `time_ms` and `click_ms` of each id's first impression."""
        ids = ", ".join(f"key{i}" for i in range(len(self._id_names)))
        counts = in_window_sql("clicked.time_ms - firsts.time_ms", LabelWindow.of(self._join))
        self._database.execute(f"""
            CREATE TABLE outcomes AS WITH firsts AS (
                SELECT {ids}, time_ms, position FROM ({self._impressions_sql})
                QUALIFY row_number() OVER (PARTITION BY {ids} ORDER BY time_ms, position) = 1
            )
            SELECT firsts.position, firsts.time_ms, min(clicked.time_ms) FILTER ({counts}) AS click_ms
            FROM firsts LEFT JOIN ({self._clicks_sql}) AS clicked USING ({ids}) GROUP BY ALL""")
        return "outcomes"

    def __iter__(self) -> Iterator[LogRows]:
        query = f"""
            SELECT * REPLACE (coalesce(click_ms, -1) AS click_ms)
            FROM ({self._impressions_sql}) JOIN {self._outcomes} USING (position, time_ms)
            ORDER BY time_ms, position"""
        for batch in self._database.batches(query):
            click_ms = np.array(batch["click_ms"])
            yield LogRows(
                self._fields.take(batch),
                take_ids(batch, len(self._id_names)),
                np.array(batch["time_ms"]),
                (click_ms >= 0).astype(np.uint8),
                click_ms,
            )

    def impressions(self) -> Iterator[Events]:
        return self._events(self._impressions_sql, self._fields)

    def clicks(self) -> Iterator[Events]:
        return self._events(self._clicks_sql, self._click_fields)

    def close(self) -> None:
        self._database.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _events(self, query: str, fields: Fields) -> Iterator[Events]:
        for batch in self._database.batches(f"{query} ORDER BY time_ms, position"):
            yield Events(fields.take(batch), take_ids(batch, len(self._id_names)), np.array(batch["time_ms"]))


def _click_id_columns(
    clicks: Sheet, impression_columns: Sequence[str], options: TableOptions, source: Source
) -> list[str]:
    """Those that [clicks] names, or else the same as the impressions'. With --id, the latter come first."""
    columns = []
    for impression_column, path in zip(impression_columns, source.id_paths, strict=True):
        configured = None if options.id else clicks.find(path)
        columns.append(configured or clicks.find(impression_column) or clicks.require(path, "clicks.id"))
    return columns


def _click_time_column(clicks: Sheet, impression_column: str, options: TableOptions, source: Source) -> str:
    purpose = "clicks.time (or give --click-time)"
    if options.click_time:
        return clicks.require(options.click_time, purpose)
    return clicks.find(source.time) or clicks.find(impression_column) or clicks.require(source.time, purpose)


def _select(
    sheet: Sheet, id_columns: Sequence[str], time_column: str, fields: Fields, options: TableOptions
) -> str:
    """A query for each row's time, position in the file, id as written and as compared, and fields."""
    selected = [f"{time_ms_sql(sheet, time_column, options.time_format)} AS time_ms", "rowid AS position"]
    for i, column in enumerate(id_columns):
        sql = id_sql(sheet, column, options)
        if (row := sheet.first(f"{sql} IS NULL")) is not None:
            raise sheet.error(row, column, "Every impression and click needs an id, to be joined by.")
        selected.append(f"{sql} AS id{i}, {comparable_id(sql)} AS key{i}")
    return f"SELECT {', '.join(selected + fields.selected)} FROM {sheet.table}"
