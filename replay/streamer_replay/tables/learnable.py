"""Checks that a model which learns a table will serve what the table shows."""

import numpy as np

from streamer.compiled.kernels import U8
from streamer.config import Config, Source
from streamer.config.expressions import Expression
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.logs import get_logger
from streamer.prepare.keys import KeyReader
from streamer_replay.database import Database
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Sheet, TableError
from streamer_replay.tables.times import time_ms_sql
from streamer_replay.tables.values import value_sql

#: With this many rows of each label, it is no accident if they come in long runs.
_MIN_SORTED_ROWS = 100
#: The label must change at least this share of the times that it would in a random order. Pages whose ads
#: are all clicked together stay well above it.
_LEAST_CHANGES = 0.05
_log = get_logger(__name__)


class LabelOrder:
    """Finds a log that is sorted by its label, as a whole or within each day or hour."""

    def __init__(self) -> None:
        self._count = 0
        self._clicks = 0
        self._changes = 0
        self._last = np.empty(0, np.uint8)

    def add(self, labels: U8) -> None:
        self._count += len(labels)
        self._clicks += int(np.count_nonzero(labels))
        self._changes += int(np.count_nonzero(np.diff(np.concatenate([self._last, labels]))))
        self._last = labels[-1:]

    def check(self, name: str) -> None:
        negatives = self._count - self._clicks
        if min(self._clicks, negatives) < _MIN_SORTED_ROWS:
            return
        by_chance = 2 * self._clicks * negatives / self._count
        if self._changes < _LEAST_CHANGES * by_chance:
            raise TableError(
                f"{name} is sorted by its label, as a whole or in stretches: the label changes "
                f"{self._changes:,} times, where about {by_chance:,.0f} are expected. Each row would give "
                "the next one's away. Shuffle the rows, or give exact times with --time."
            )


def check_label_order(database: Database, labels_query: str, name: str) -> None:
    order = LabelOrder()
    for batch in database.batches(labels_query):
        order.add(np.array(batch[0]))
    order.check(name)


def find_aliases(
    sheet: Sheet, time_column: str | None, options: TableOptions, config: Config
) -> dict[str, str]:
    """For each field that the features read and the table calls otherwise, that column."""
    columns = {name: sheet.find(name) for name in (*config.features.fields, *config.features.paths)}
    time_field = config.impressions.time
    if time_field in columns:
        columns[time_field] = (
            time_column if time_column and _is_event_time(sheet, time_column, options) else None
        )
    return {name: column for name, column in columns.items() if column and column != name}


def check_clock(sheet: Sheet, column: str, options: TableOptions, config: Config) -> None:
    """`hour` and `weekday` read a time as events spell it, and tables have more spellings."""
    expressions = map(Expression.parse, config.features.fields)
    clock_fields = {expression.arguments[0] for expression in expressions if expression.reads_clock}
    time_field = config.impressions.time
    reads_time_field = time_field in clock_fields
    reads_column = column in map(sheet.find, clock_fields - {time_field})
    if not (reads_time_field or reads_column):
        return
    is_readable = _is_event_time(sheet, column, options)
    if reads_column and not is_readable:
        raise sheet.error(
            0, column, f"`hour` and `weekday` cannot read that spelling. Give them {time_field!r}."
        )
    is_hidden = column != time_field and time_field in sheet.columns
    if reads_time_field and (is_hidden or not is_readable):
        _log.warning(
            f"`hour` and `weekday` are learned from the column {column!r}. To score rows of this table, give "
            f"each its time as {time_field!r}, in ISO 8601 or as an epoch number."
        )


def _is_event_time(sheet: Sheet, column: str, options: TableOptions) -> bool:
    """Whether an event would read the column's first cell as the table does. The two round differently."""
    cell = sheet.value(value_sql(sheet, column, options), 0)
    time_ms = sheet.value(time_ms_sql(sheet, column, options.time_format), 0)
    keys = KeyReader(Source(topic="table"), ids=False).read(Batch.of([from_python({"time": cell})]))
    return bool(abs(keys.time_ms[0] - time_ms) <= 1)
