"""A labelled table as a log of impressions and clicks. What the table lacks is made up."""

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from streamer.config import Config
from streamer.logs import get_logger
from streamer_replay import spellings
from streamer_replay.fields import id_columns, impression_fields, take_ids
from streamer_replay.files import load
from streamer_replay.log import Rows
from streamer_replay.sheet import Scratch, Sheet, TableError
from streamer_replay.table_options import TableOptions

__all__ = ["Table", "TableOptions", "as_joined", "open_table"]

_MEAN_DELAY_MS, _MAX_DELAY_MS = 3000, 20_000
_log = get_logger(__name__)


def open_table(path: str | Path, options: TableOptions, config: Config) -> "Table":
    """Read and check a whole CSV, TSV, JSON Lines or Parquet file. Raises `TableError`."""
    if not options.label and not options.click_time:
        raise TableError("name the column that says whether an impression was clicked, with --label COL.")
    scratch = Scratch()
    try:
        return Table(load(Path(path), scratch, "log", options), options, config)
    except BaseException:
        scratch.close()
        raise


def as_joined(rows: Rows, config: Config) -> Rows:
    """The labels that the service would give: a click outside the window does not count."""
    delay_ms = rows.click_time_ms - rows.time_ms
    inside = (delay_ms >= -config.join.early) & (delay_ms <= config.join.window)
    return dataclasses.replace(rows, labels=rows.labels * inside)


class Table:
    """Yields `Rows` with the table's own labels, in bounded memory and the same on every pass."""

    #: The number of rows, and of positive ones.
    count: int
    positives: int
    #: The names in `Rows.fields`.
    columns: tuple[str, ...]
    #: False where the times, or all the clicks' times, were made up.
    real_times: bool
    real_click_times: bool

    def __init__(self, sheet: Sheet, options: TableOptions, config: Config) -> None:
        self._sheet, self._options, self._config = sheet, options, config
        self._max_delay_ms = min(int(config.join.window), _MAX_DELAY_MS)
        self._opened_ms = time.time_ns() // 1_000_000
        label = options.label and sheet.require(options.label, "--label")
        click_time = options.click_time and sheet.require(options.click_time, "--click-time")
        shown = sheet.require(options.time, "--time") if options.time else sheet.find(config.impressions.time)
        ids = id_columns(sheet, options.id, config.impressions)
        outcomes = {name: what for name, what in ((click_time, "click time"), (label, "label")) if name}
        for name in filter([shown, *ids].count, outcomes):
            raise TableError(
                f"{name!r} is the {outcomes[name]}, so it cannot be the impression's id or time."
            )
        self.count = sheet.count()
        if not self.count:
            raise TableError(f"{sheet.path} has no rows.")

        click_sql = "NULL::BIGINT"
        if click_time:
            click_sql = spellings.time_ms(sheet, click_time, options.time_format, required=False)
        label_sql = spellings.label(sheet, label) if label else f"({click_sql} IS NOT NULL)::UTINYINT"
        if click_time and not shown:
            raise TableError("--click-time needs the impressions' times too. Name their column with --time.")
        # A row each millisecond, and the last one early enough for its click to be in the past.
        time_sql = f"({self._opened_ms - self._max_delay_ms - self.count} + rowid)"
        if shown:
            time_sql = spellings.time_ms(sheet, shown, options.time_format)
        self._fields = impression_fields(sheet, options, config, outcomes, ids)
        self.columns = self._fields.names
        self.real_times, self.real_click_times = bool(shown), bool(click_time)
        self.positives = sheet.count(f"{label_sql} = 1")

        id_sql, renamed = self._unique_ids(ids, time_sql)
        selected = [f"{sql} AS id{i}" for i, sql in enumerate(id_sql)]
        selected += [f"{time_sql} AS time_ms, {label_sql} AS label, coalesce({click_sql}, -1) AS click_ms"]
        order = "ORDER BY time_ms, rowid" if shown or renamed else ""
        self._query = f"SELECT {', '.join(selected + self._fields.selected)} FROM {sheet.table} {order}"
        self._explain(f"{label_sql} = 1", time_sql, click_sql)

    def __iter__(self) -> Iterator[Rows]:
        random = np.random.default_rng(self._options.seed)
        for batch in self._sheet.scratch.batches(self._query):
            time_ms, click_ms = np.array(batch["time_ms"]), np.array(batch["click_ms"])
            delay_ms = random.exponential(_MEAN_DELAY_MS, len(batch)).astype(np.int64) % self._max_delay_ms
            made_up_ms = np.minimum(time_ms + delay_ms, np.maximum(time_ms, self._opened_ms))
            yield Rows(
                self._fields.take(batch),
                take_ids(batch, len(self._config.impressions.id_paths)),
                time_ms,
                np.array(batch["label"]),
                np.where(click_ms < 0, made_up_ms, click_ms),
            )

    def close(self) -> None:
        self._sheet.scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _unique_ids(self, columns: list[str | None], time_sql: str) -> tuple[list[str], int]:
        """SQL for each part of an id that no other row has, and how many of the table's own were changed.

        The service would drop a row whose id repeats, and give its click to the first one.
        """
        sheet, paths = self._sheet, self._config.impressions.id_paths
        # The digest keeps these ids apart from those of any other file.
        made_up = f"'{sheet.digest}-' || (rowid + 1)"
        parts = [spellings.id_text(sheet, name, self._options) if name else made_up for name in columns]
        if None in columns:
            _log.info(
                f"The table has no column {paths[columns.index(None)]!r}, so ids are made up. See --id."
            )
            return [f"coalesce({part}, '-')" for part in parts], 0
        (renamed,) = sheet.scratch.row(
            f"""CREATE TABLE repeats AS SELECT rowid AS position FROM {sheet.table}
                QUALIFY row_number() OVER (PARTITION BY {", ".join(parts)} ORDER BY {time_sql}, rowid) > 1
                    OR {" OR ".join(f"{part} IS NULL" for part in parts)}"""
        )
        if not renamed:
            return parts, 0
        free = [i for i, path in enumerate(paths) if path not in self._config.features.fields]
        row = sheet.scratch.row("SELECT min(position) FROM repeats")[0]
        if not free:
            raise sheet.error(
                row,
                str(columns[0]),
                "That id is missing or repeated, and cannot be changed because [features] lists it. "
                "Set impressions.id to a name that the table does not have, and ids are made up.",
            )
        _log.warning(
            f"{renamed:,} rows have no id or repeat one, first at {sheet.locate(row)}. "
            "Each gets a made-up suffix, so that it stays an impression of its own."
        )
        parts = [
            f"CASE WHEN rowid IN (FROM repeats) THEN concat({part}, '~', {made_up}) ELSE {part} END"
            if i == free[0]
            else f"coalesce({part}, '-')"
            for i, part in enumerate(parts)
        ]
        return parts, renamed

    def _explain(self, is_positive: str, time_sql: str, click_sql: str) -> None:
        sheet, join = self._sheet, self._config.join
        if not self.real_times:
            _log.info(
                f"The table has no column {self._config.impressions.time!r}, so times are made up: "
                "a row each millisecond, in the file's order, ending now. See --time."
            )
        if untimed := sheet.count(f"{is_positive} AND {click_sql} IS NULL"):
            _log.info(
                f"Click times are made up for {untimed:,} positive rows, inside the window "
                f"(seed {self._options.seed}). See --click-time."
            )
        outside = f"{click_sql} - {time_sql} NOT BETWEEN {-int(join.early)} AND {int(join.window)}"
        if self.real_click_times and (late := sheet.count(f"{is_positive} AND {outside}")):
            _log.warning(
                f"{late:,} of {self.positives:,} clicks lie outside the window of {join.window}. "
                "The service counts their impressions as not clicked."
            )
