"""Reads a file that stands in for a table's topic. Each of its rows is a record."""

from pathlib import Path

import numpy as np
from msgspec.structs import replace

from streamer.config import Config
from streamer.config.lookups import Table, is_within
from streamer.config.sources import KEY, TIMESTAMP
from streamer.logs import get_logger
from streamer.lookups.changes import ChangeReader, Changes
from streamer.lookups.rows import MAX_ROW_BYTES
from streamer_replay.database import TemporaryDatabase
from streamer_replay.encode import to_events
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.files import load
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Sheet, TableError
from streamer_replay.tables.times import time_ms_sql
from streamer_replay.tables.values import comparable_id, id_sql

_log = get_logger(__name__)


def read_changes(path: Path, name: str, config: Config, options: TableOptions) -> Changes:
    """In order of time. Without times, the rows hold from the beginning."""
    table = config.tables[name]
    options = TableOptions(time_format=options.time_format, decimal=options.decimal)
    # The file's ids and times take the place of the records' keys and timestamps.
    as_topic = replace(table, id=KEY, time=TIMESTAMP)
    reader = ChangeReader(replace(config, tables=config.tables | {name: as_topic}), name)
    with TemporaryDatabase() as database:
        sheet = load(path, database, "records", options)
        ids = _id_sql(sheet, name, table, options)
        time_column = (
            sheet.find(TIMESTAMP)
            if table.time == TIMESTAMP
            else sheet.require(table.time, f"tables.{name}.time")
        )
        if not time_column:
            _check_ids_differ(sheet, ids, name)
        time_ms = time_ms_sql(sheet, time_column, options.time_format, required=False) if time_column else "0"
        wanted = _in_record((*config.features.paths, *config.lookup_paths), name, table)
        fields = Fields(sheet, options, (), wanted, _in_record(config.features.numeric, name, table))
        _report_missing(sheet, wanted, name)
        selected = ", ".join([f"{ids} AS id", f"coalesce({time_ms}, 0)::BIGINT AS time_ms", *fields.selected])
        parts = [Changes.none()]
        refused = 0
        for batch in database.batches(f"SELECT {selected} FROM {sheet.table} ORDER BY time_ms, rowid"):
            changes, bad = reader.read(
                to_events(fields.take(batch), batch["id"], np.array(batch["time_ms"]), as_topic)
            )
            parts.append(changes)
            refused += bad
    if refused:
        _log.warning(
            f"{refused:,} rows of {path} have no id, or are over {MAX_ROW_BYTES >> 10} KiB, and are left out."
        )
    return Changes.in_order_of_time(parts)


def find_id_column(sheet: Sheet, name: str, table: Table) -> str:
    """A file has no keys. Its ids are in the column that has the name of the impression's field, or `id`."""
    last_part = table.key.rpartition(".")[2]
    names = [table.id] if table.id != KEY else [table.key, last_part, f"{name}_id", "id"]
    inside = [f"{table.value}.{each}" for each in names] if table.value else []
    found = next(filter(None, map(sheet.find, [*names, *inside, KEY])), None)
    return found or sheet.require(table.id if table.id != KEY else last_part, f"tables.{name}.id")


def _id_sql(sheet: Sheet, name: str, table: Table, options: TableOptions) -> str:
    """Debezium's deletion has its id only in the row as it was `before`."""
    column = find_id_column(sheet, name, table)
    before = sheet.find(column.replace("after.", "before.")) if table.value else None
    columns = dict.fromkeys(filter(None, [column, before]))
    return f"coalesce({', '.join(f'({id_sql(sheet, each, options)})::VARCHAR' for each in columns)})"


def _check_ids_differ(sheet: Sheet, ids: str, name: str) -> None:
    """Which of two rows came first could be guessed, but not which impressions each is for."""
    repeat = sheet.database.value(
        f"""SELECT min(position) FROM (SELECT rowid AS position FROM {sheet.table} WHERE {ids} IS NOT NULL
            QUALIFY row_number() OVER (PARTITION BY {comparable_id(ids)} ORDER BY rowid) > 1)"""
    )
    if repeat is not None:
        raise TableError(
            f"{sheet.path}, {sheet.locate(repeat)}: an earlier row has the same id. "
            f"Set tables.{name}.time to the column that says from when each holds, "
            f"or tables.{name}.id to the one that tells them apart."
        )


def _in_record(paths: tuple[str, ...], name: str, table: Table) -> list[str]:
    """What the records call those of these fields that are the table's."""
    start = f"{table.value}." if table.value else ""
    return [start + path.removeprefix(f"{name}.") for path in paths if is_within(path, name)]


def _report_missing(sheet: Sheet, wanted: list[str], name: str) -> None:
    for path in wanted:
        if not sheet.provides(path):
            _log.warning(f"The table {name!r} has no column {path!r}. {sheet.suggest(path)}")
