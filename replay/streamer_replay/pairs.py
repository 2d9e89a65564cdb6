"""Separate logs of impressions and of clicks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from streamer.config import Config
from streamer_replay import spellings
from streamer_replay.fields import Fields, id_columns, impression_fields, replaced, take_ids
from streamer_replay.files import load
from streamer_replay.log import Events, Rows
from streamer_replay.sheet import Scratch, Sheet, TableError
from streamer_replay.table_options import TableOptions


def open_pair(impressions: str | Path, clicks: str | Path, options: TableOptions, config: Config) -> "Pair":
    """Read and check both logs. `options.click_time` names the time column of the clicks."""
    if options.label:
        raise TableError("give --label or --clicks, not both: with --clicks, the join decides the labels.")
    scratch = Scratch()
    try:
        shown = load(Path(impressions), scratch, "impressions", options)
        return Pair(shown, load(Path(clicks), scratch, "clicks", TableOptions()), options, config)
    except BaseException:
        scratch.close()
        raise


class Pair:
    """Yields `Rows` by an offline join: the first impression of each id, labelled by the service's rule.

    `impressions()` and `clicks()` yield the two logs as they are.
    """

    real_times = real_click_times = True
    #: The number of `Rows`, which is that of different ids, and the number of impressions in the log.
    count: int
    logged: int
    columns: tuple[str, ...]

    def __init__(self, shown: Sheet, clicked: Sheet, options: TableOptions, config: Config) -> None:
        self._scratch, self._join = shown.scratch, config.join
        self.logged = shown.count()
        if not self.logged:
            raise TableError(f"{shown.path} has no rows.")
        source = config.impressions
        ids = [
            column or shown.require(path, "impressions.id (or give --id)")
            for column, path in zip(id_columns(shown, options.id, source), source.id_paths, strict=True)
        ]
        time = shown.require(options.time or source.time, "impressions.time (or give --time)")
        # Unless the clicks have the configured names, they are taken to share the impressions' names.
        click_ids = [
            (not options.id and clicked.find(path))
            or clicked.find(column)
            or clicked.require(path, "clicks.id")
            for column, path in zip(ids, config.clicks.id_paths, strict=True)
        ]
        click_time = None if options.click_time else clicked.find(config.clicks.time) or clicked.find(time)
        click_time = click_time or clicked.require(
            options.click_time or config.clicks.time, "clicks.time (or give --click-time)"
        )

        self._fields = impression_fields(shown, options, config, {}, ids)
        self._click_fields = Fields(clicked, options, replaced(clicked, config.clicks))
        self.columns = self._fields.names
        self._ids = [f"id{i}" for i in range(len(ids))]
        self._shown = _select(shown, ids, time, self._fields, options)
        self._clicked = _select(clicked, click_ids, click_time, self._click_fields, options)
        distinct = f"SELECT DISTINCT {', '.join(self._ids)} FROM ({self._shown})"
        self.count = self._scratch.row(f"SELECT count(*) FROM ({distinct})")[0]

    def __iter__(self) -> Iterator[Rows]:
        ids = ", ".join(self._ids)
        earliest_ms, latest_ms = -int(self._join.early), int(self._join.window)
        query = f"""
            WITH firsts AS (
                SELECT {ids}, time_ms, position FROM ({self._shown})
                QUALIFY row_number() OVER (PARTITION BY {ids} ORDER BY time_ms, position) = 1
            ), labelled AS (
                SELECT firsts.position, min(clicked.time_ms) FILTER (
                    clicked.time_ms - firsts.time_ms BETWEEN {earliest_ms} AND {latest_ms}
                ) AS click_ms
                FROM firsts LEFT JOIN ({self._clicked}) AS clicked USING ({ids}) GROUP BY ALL
            )
            SELECT * REPLACE (coalesce(click_ms, -1) AS click_ms)
            FROM ({self._shown}) JOIN labelled USING (position) ORDER BY time_ms, position"""
        for batch in self._scratch.batches(query):
            click_ms = np.array(batch["click_ms"])
            yield Rows(
                self._fields.take(batch),
                take_ids(batch, len(self._ids)),
                np.array(batch["time_ms"]),
                (click_ms >= 0).astype(np.uint8),
                click_ms,
            )

    def impressions(self) -> Iterator[Events]:
        return self._events(self._shown, self._fields)

    def clicks(self) -> Iterator[Events]:
        return self._events(self._clicked, self._click_fields)

    def close(self) -> None:
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _events(self, query: str, fields: Fields) -> Iterator[Events]:
        for batch in self._scratch.batches(f"{query} ORDER BY time_ms, position"):
            yield Events(fields.take(batch), take_ids(batch, len(self._ids)), np.array(batch["time_ms"]))


def _select(sheet: Sheet, ids: Sequence[str], time: str, fields: Fields, options: TableOptions) -> str:
    selected = [f"{spellings.time_ms(sheet, time, options.time_format)} AS time_ms", "rowid AS position"]
    for i, name in enumerate(ids):
        sql = spellings.id_text(sheet, name, options)
        if (row := sheet.first(f"{sql} IS NULL")) is not None:
            raise sheet.error(row, name, "Every impression and click needs an id, to be joined by.")
        selected.append(f"{sql} AS id{i}")
    return f"SELECT {', '.join(selected + fields.selected)} FROM {sheet.table}"
