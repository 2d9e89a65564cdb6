"""Gives the items of a sheet's pages the results of the functions that need a whole page."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamer.config.expressions import Expression
from streamer.frames.events import to_maps
from streamer.prepare.page_functions import apply_to_pages
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Column, Content, Sheet


def with_page_columns(items: Sheet, names: tuple[str, ...], each: str, options: TableOptions) -> Sheet:
    """A column for each function, worked out by the joiner's own kernel. `items` has just been split."""
    paths = [Expression.parse(name).arguments[0] for name in names]
    withheld = [name for name in items.columns if not f"{name}.".startswith(f"{each}.")]
    fields = Fields(items, options, withheld, configured=paths)
    database = items.database
    results = f"{items.table}_results"
    database.execute(f"CREATE TABLE {results} ({', '.join(f'p{i} DOUBLE' for i in range(len(names)))})")
    writer = database.connection.cursor()
    query = f"SELECT {', '.join(['origin', *fields.selected])} FROM {items.table}"
    for batch in _in_whole_pages(database.batches(query)):
        events = to_maps(fields.take(batch), len(batch))
        columns = apply_to_pages(names, events, np.array(batch["origin"], np.int32)).results
        rows = pa.table({f"p{i}": pa.array(column, from_pandas=True) for i, column in enumerate(columns)})
        writer.from_arrow(rows).insert_into(results)
    table = f"{items.table}_paged"
    database.execute(f"CREATE TABLE {table} AS FROM {items.table} POSITIONAL JOIN {results}")
    added = {name: Column(f"p{i}", Content.TYPED) for i, name in enumerate(names)}
    return replace(items, table=table, columns=items.columns | added)


def _in_whole_pages(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rest: list[pa.RecordBatch] = []
    for batch in batches:
        batch = pa.concat_batches([*rest, batch])
        pages = np.array(batch["origin"])
        last_start = int(pages.searchsorted(pages[-1]))
        rest = [batch[last_start:]]
        if last_start:
            yield batch[:last_start]
    yield from rest
