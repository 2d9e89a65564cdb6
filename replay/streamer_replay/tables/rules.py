"""Applies a source's `each`, `where` and `unless` to a sheet, so that a row is an event that counts."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamer.config import Source
from streamer.frames.events import to_maps
from streamer.logs import get_logger
from streamer.prepare.keys import KeyReader, is_left_out
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.json_files import item_columns
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Column, Content, Sheet, TableError

_log = get_logger(__name__)


def apply_rules(sheet: Sheet, source: Source, options: TableOptions) -> Sheet:
    if source.list_path:
        sheet = split_pages(sheet, source.list_path)
    if source.where or source.unless:
        sheet = _without_left_out(sheet, source, options)
    return sheet


def split_pages(sheet: Sheet, each: str) -> Sheet:
    """A row for each item of the list `each`. A table that has the items' own columns is split already."""
    name = sheet.find(each)
    if name is None and any(known.startswith(f"{each}.") for known in sheet.columns):
        return sheet
    column = sheet.columns[sheet.require(each, "impressions.each")]
    listed = f"{column.sql}::JSON" if column.content is Content.JSON else f"to_json({column.sql})"
    others = {known: other for known, other in sheet.columns.items() if known != name}
    items = f"""(
        SELECT *, unnest(items) AS item, generate_subscripts(items, 1) AS place FROM (
            SELECT *, rowid AS page,
                CASE json_type({listed}) WHEN 'ARRAY' THEN {listed} -> '$[*]' ELSE [{listed}] END AS items
            FROM {sheet.table} WHERE nullif({listed}::VARCHAR, 'null') IS NOT NULL))"""
    columns = others | item_columns(sheet.database, items, each)
    split = _derive(sheet, columns, f"{sheet.table}_items", "page", f"{items} ORDER BY page, place")
    if sheet.count() and not split.count():
        raise TableError(f"{sheet.path}: the list {each!r} is empty in every row.")
    return split


def _without_left_out(sheet: Sheet, source: Source, options: TableOptions) -> Sheet:
    """The joiner's own kernel decides, so that values compare as they do on a topic."""
    paths = [*source.required, *source.excluded]
    needed = {sheet.find(path) for path in paths}
    needed |= {name for name in sheet.columns if any(path.startswith(f"{name}.") for path in paths)}
    fields = Fields(sheet, options, withheld=sheet.columns.keys() - needed, configured=paths)
    reader = KeyReader(source, ids=False)
    database = sheet.database
    database.execute(f"CREATE TABLE {sheet.table}_kept (position BIGINT)")
    writer = database.connection.cursor()
    for batch in database.batches(f"SELECT {', '.join(['rowid', *fields.selected])} FROM {sheet.table}"):
        events = to_maps(fields.take(batch) if fields.names else None, len(batch))
        kept = np.array(batch["rowid"])[~is_left_out(reader.read(events).problems)]
        writer.from_arrow(pa.table({"position": kept})).insert_into(f"{sheet.table}_kept")
    rows = f"{sheet.table} WHERE rowid IN (FROM {sheet.table}_kept) ORDER BY rowid"
    counted = _derive(sheet, sheet.columns, f"{sheet.table}_counted", "rowid", rows)
    left_out = sheet.count() - counted.count()
    if left_out and not counted.count():
        lacking = [path for path in source.required if not sheet.find(path)]
        cause = f"It has no column {lacking[0]!r}." if lacking else "Check their values."
        raise TableError(f"`where` and `unless` leave out every row of {sheet.path}. {cause}")
    _log.info(f"`where` and `unless` leave out {left_out:,} of the {sheet.count():,} rows of {sheet.path}.")
    return counted


def _derive(sheet: Sheet, columns: dict[str, Column], table: str, origin: str, rows: str) -> Sheet:
    """A new sheet of these columns. `rows` follows FROM, and `origin` is the SQL of each one's old number."""
    selected = [f"{column.sql} AS c{i}" for i, column in enumerate(columns.values())]
    sheet.database.execute(
        f"CREATE TABLE {table} AS SELECT {origin} AS origin, {', '.join(selected)} FROM {rows}"
    )
    renamed = {name: Column(f"c{i}", column.content) for i, (name, column) in enumerate(columns.items())}
    return replace(sheet, table=table, columns=renamed, origin=sheet)
