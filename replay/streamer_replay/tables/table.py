"""A labelled table as a log of impressions and clicks. Ids and times that the table lacks are made up."""

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from streamer.clock import now_ms
from streamer.config import Config
from streamer.events.labels import LabelWindow, in_window, in_window_sql
from streamer.faults.lateness import Delays
from streamer.logs import get_logger
from streamer_replay.database import TemporaryDatabase
from streamer_replay.log import LogRows
from streamer_replay.tables.delays import delays_in_sheet
from streamer_replay.tables.fields import find_id_columns, impression_fields, take_ids
from streamer_replay.tables.files import load
from streamer_replay.tables.learnable import check_clock, check_label_order, find_aliases
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.rules import apply_rules
from streamer_replay.tables.sheet import Sheet, TableError
from streamer_replay.tables.times import time_ms_sql
from streamer_replay.tables.unfinished import Unfinished, find_unfinished
from streamer_replay.tables.values import comparable_id, id_sql, label_sql

#: Made-up clicks follow their impressions within seconds, so that even a short window holds them all.
_MEAN_DELAY_MS = 3000
_MAX_DELAY_MS = 20_000
_log = get_logger(__name__)


def open_table(path: str | Path, options: TableOptions, config: Config) -> "Table":
    """Read and check a whole file, folder or pattern of files. Raises `TableError`."""
    if not options.label and not options.click_time:
        raise TableError("name the column that says whether an impression was clicked, with --label COL.")
    database = TemporaryDatabase()
    try:
        sheet = apply_rules(load(Path(path), database, "log", options), config.impressions, options)
        return Table(sheet, options, config)
    except BaseException:
        database.close()
        raise


def as_joined(rows: LogRows, config: Config) -> LogRows:
    """The labels that the service would give: a click outside the window does not count."""
    counts = in_window(rows.click_time_ms - rows.time_ms, LabelWindow.of(config.join))
    return dataclasses.replace(rows, labels=rows.labels * counts)


class Table(AbstractContextManager["Table"]):
    """Yields `LogRows` with the table's own labels, in bounded memory and the same on every pass."""

    #: The number of rows, and of positive ones.
    count: int
    positives: int
    #: The names in `LogRows.fields`.
    columns: tuple[str, ...]
    #: False where the times, or all the clicks' times, were made up.
    real_times: bool
    real_click_times: bool

    def __init__(self, sheet: Sheet, options: TableOptions, config: Config) -> None:
        self._sheet = sheet
        self._options = options
        self._config = config
        self._max_delay_ms = min(int(config.join.window), _MAX_DELAY_MS)
        self._opened_ms = now_ms()

        label_column = options.label and sheet.require(options.label, "--label")
        click_time_column = options.click_time and sheet.require(options.click_time, "--click-time")
        time_column = (
            sheet.require(options.time, "--time") if options.time else sheet.find(config.impressions.time)
        )
        id_columns = find_id_columns(sheet, options.id, config.impressions)
        roles = {click_time_column: "click time", label_column: "label"}
        outcomes = {column: role for column, role in roles.items() if column}
        for column, role in outcomes.items():
            if column in (time_column, *id_columns):
                raise TableError(f"{column!r} is the {role}, so it cannot be the impression's id or time.")
        self.count = sheet.count()
        if not self.count:
            raise TableError(f"{sheet.path} has no rows.")

        click_ms = "NULL::BIGINT"
        if click_time_column:
            click_ms = time_ms_sql(sheet, click_time_column, options.time_format, required=False)
        label = label_sql(sheet, label_column) if label_column else f"({click_ms} IS NOT NULL)::UTINYINT"
        if click_time_column and not time_column:
            raise TableError("--click-time needs the impressions' times too. Name their column with --time.")
        time_ms = self._time_sql(time_column)
        self._fields = impression_fields(sheet, options, config, outcomes, id_columns)
        self.columns = self._fields.names
        self.real_times = bool(time_column)
        self.real_click_times = bool(click_time_column)
        self.positives = sheet.count(f"{label} = 1")

        id_parts, has_repeats = self._unique_ids(id_columns, time_ms)
        selected = [
            *(f"{part} AS id{i}" for i, part in enumerate(id_parts)),
            f"{time_ms} AS time_ms",
            f"{label} AS label",
            f"coalesce({click_ms}, -1) AS click_ms",
            *self._fields.selected,
        ]
        # Most logs are in order already. Looking up repeated ids takes a join, which would mix the rows.
        needs_sort = has_repeats or (self.real_times and not sheet.is_rising(time_ms))
        rows = f"{sheet.table} ORDER BY {time_ms}, rowid" if needs_sort else sheet.table
        self._query = f"SELECT {', '.join(selected)} FROM {rows}"
        self._labels_query = f"SELECT {label} FROM {rows}"
        counted_ms = f"CASE WHEN {label} = 1 THEN {click_ms} END"
        self._outcomes_query = f"SELECT {time_ms} AS time_ms, {counted_ms} AS click_ms FROM {sheet.table}"
        self._delay_ms = f"({counted_ms}) - ({time_ms})"
        if time_column:
            check_clock(sheet, time_column, options, config)
        self.aliases = find_aliases(sheet, time_column, options, config)
        self._log_times(label, time_ms, click_ms)

    def check_label_order(self) -> None:
        """Call it before a model learns the rows."""
        check_label_order(self._sheet.database, self._labels_query, str(self._sheet.path))

    def find_unfinished(self) -> Unfinished | None:
        if not self.real_click_times:
            return None
        sheet = self._sheet
        return find_unfinished(sheet.database, self._outcomes_query, self._config.join, str(sheet.path))

    def delays(self) -> Delays | None:
        return delays_in_sheet(self._sheet, self._delay_ms, self._fields) if self.real_click_times else None

    def __iter__(self) -> Iterator[LogRows]:
        random = np.random.default_rng(self._options.seed)
        for batch in self._sheet.database.batches(self._query):
            time_ms = np.array(batch["time_ms"])
            click_ms = np.array(batch["click_ms"])
            delay_ms = random.exponential(_MEAN_DELAY_MS, len(batch)).astype(np.int64) % self._max_delay_ms
            # A made-up click is not put in the future, nor before its impression.
            made_up_ms = np.minimum(time_ms + delay_ms, np.maximum(time_ms, self._opened_ms))
            yield LogRows(
                self._fields.take(batch),
                take_ids(batch, len(self._config.impressions.id_paths)),
                time_ms,
                np.array(batch["label"]),
                np.where(click_ms < 0, made_up_ms, click_ms),
            )

    def close(self) -> None:
        self._sheet.database.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _time_sql(self, column: str | None) -> str:
        if column:
            return time_ms_sql(self._sheet, column, self._options.time_format)
        # A row each millisecond, and the last one early enough for its click to be in the past.
        return f"({self._opened_ms - self._max_delay_ms - self.count} + rowid)"

    def _unique_ids(self, columns: list[str | None], time_ms: str) -> tuple[list[str], bool]:
        """SQL for each part of an id that no other row has, and whether it looks up repeated ones.

        The service would drop a row whose id repeats, and give its click to the first one.
        """
        sheet = self._sheet
        paths = self._config.impressions.id_paths
        # The digest keeps these ids apart from those of any other file.
        made_up = f"'{sheet.digest}-' || (rowid + 1)"
        parts = [id_sql(sheet, column, self._options) if column else made_up for column in columns]
        filled_parts = [f"coalesce({part}, '-')" for part in parts]
        if None in columns:
            _log.info(
                f"The table has no column {paths[columns.index(None)]!r}, so ids are made up. See --id."
            )
            return filled_parts, False

        compared = ", ".join(map(comparable_id, parts))
        is_whole = " AND ".join(f"{part} IS NOT NULL" for part in parts)
        distinct = f"SELECT DISTINCT {compared} FROM {sheet.table} WHERE {is_whole}"
        if sheet.database.value(f"SELECT count(*) FROM ({distinct})") == self.count:
            return parts, False
        repeats = sheet.database.value(
            f"""CREATE TABLE repeats AS SELECT rowid AS position FROM {sheet.table}
                QUALIFY row_number() OVER (PARTITION BY {compared} ORDER BY {time_ms}, rowid) > 1
                    OR NOT ({is_whole})"""
        )
        first_repeat = sheet.database.value("SELECT min(position) FROM repeats")
        # A suffix on a part that is also a feature would make that value a new category.
        suffixed = next((i for i, path in enumerate(paths) if path not in self._config.features.fields), None)
        if suffixed is None:
            raise sheet.error(
                first_repeat,
                str(columns[0]),
                "That id is missing or repeated, and cannot be changed because [features] lists it. "
                "Set impressions.id to a name that the table does not have, and ids are made up.",
            )
        _log.warning(
            f"{repeats:,} rows have no id or repeat one, first at {sheet.locate(first_repeat)}. "
            "Each gets a made-up suffix, so that it stays an impression of its own."
        )
        part = parts[suffixed]
        filled_parts[suffixed] = (
            f"CASE WHEN rowid IN (FROM repeats) THEN concat({part}, '~', {made_up}) ELSE {part} END"
        )
        return filled_parts, True

    def _log_times(self, label: str, time_ms: str, click_ms: str) -> None:
        """Say which times were made up, and how many real clicks will not count. The arguments are SQL."""
        join = self._config.join
        if not self.real_times:
            _log.info(
                f"The table has no column {self._config.impressions.time!r}, so times are made up: "
                "a row each millisecond, in the file's order, ending now. See --time."
            )
        if untimed := self._sheet.count(f"{label} = 1 AND {click_ms} IS NULL"):
            _log.info(
                f"Click times are made up for {untimed:,} positive rows, inside the window "
                f"(seed {self._options.seed}). See --click-time."
            )
        counts = in_window_sql(f"{click_ms} - {time_ms}", LabelWindow.of(join))
        # CASE keeps the times of all the other rows from being worked out.
        is_outside = f"CASE WHEN {label} = 1 THEN NOT {counts} END"
        if self.real_click_times and (outside := self._sheet.count(is_outside)):
            _log.warning(
                f"{outside:,} of {self.positives:,} clicks lie outside the window of {join.window}. "
                "The service counts their impressions as not clicked."
            )
