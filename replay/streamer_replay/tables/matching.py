"""Whether the clicks of one log find their impressions in another, and if not, why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from streamer.config.schema import Join
from streamer.durations import spell_duration
from streamer.events.labels import LabelWindow, in_window_sql
from streamer.events.times import to_iso
from streamer.faults.lateness import Delays
from streamer.logs import get_logger
from streamer_replay.tables.delays import sample_delays
from streamer_replay.tables.fields import Fields
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Sheet, TableError
from streamer_replay.tables.times import time_ms_sql
from streamer_replay.tables.values import comparable_id, id_sql

_ROUNDED = (
    "Long ids seem to have been rounded, as spreadsheets, pandas and JavaScript do to numbers of over 15 "
    "digits. Export them again as text."
)
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
#: SQL that undoes a common mishap to an id, and what to say if many more clicks match after it.
_MISHAPS = {
    "coalesce(try_cast(ltrim({id}, '0') AS HUGEINT)::VARCHAR, {id})": "Some ids lost their leading zeros.",
    "CASE WHEN regexp_full_match({id}, '[0-9]{{16,}}|[0-9.]+[eE][+][0-9]+') "
    "THEN try_cast({id} AS DOUBLE)::VARCHAR ELSE {id} END": _ROUNDED,
    "regexp_replace(lower({id}), '[[:punct:] ]', '', 'g')": "The ids differ in letter case or punctuation.",
}
#: With fewer clicks matching, the cause is looked for: a few ids survive any mishap by chance.
_SUSPECT_MATCHED_SHARE = 0.5
_log = get_logger(__name__)


@dataclass(frozen=True)
class KeyedLog:
    """The ids and times of a log."""

    sheet: Sheet
    id_columns: Sequence[str]
    #: SQL for each part of the id, as it is compared, and for the time.
    keys: Sequence[str]
    time_ms: str

    @classmethod
    def of(cls, sheet: Sheet, id_columns: Sequence[str], time_column: str, options: TableOptions) -> Self:
        return cls(sheet, (), (), time_ms_sql(sheet, time_column, options.time_format)).by(
            id_columns, options
        )

    def by(self, id_columns: Sequence[str], options: TableOptions) -> Self:
        """The same log with another id."""
        keys = [comparable_id(id_sql(self.sheet, column, options)) for column in id_columns]
        return replace(self, id_columns=id_columns, keys=keys)

    def rows(self, respelled: str = "{id}") -> str:
        """A subquery with the columns `id`, a list of its parts, and `time_ms`."""
        parts = ", ".join(respelled.format(id=key) for key in self.keys)
        is_whole = " AND ".join(f"{key} IS NOT NULL" for key in self.keys)
        return f"(SELECT [{parts}] AS id, {self.time_ms} AS time_ms FROM {self.sheet.table} WHERE {is_whole})"

    def count_ids(self) -> int:
        return int(self.sheet.database.value(f"SELECT count(*) FROM (SELECT DISTINCT id FROM {self.rows()})"))


def delays_sql(impressions: KeyedLog, clicks: KeyedLog, respelled: str = "{id}") -> str:
    """A subquery with the `id` and `delay_ms` of each click that has an impression, after the first one."""
    return f"""(
        SELECT id, clicked.time_ms - shown.time_ms AS delay_ms FROM {clicks.rows(respelled)} AS clicked
        JOIN (SELECT id, min(time_ms) AS time_ms FROM {impressions.rows(respelled)} GROUP BY id) AS shown
        USING (id))"""


def first_delays(impressions: KeyedLog, clicks: KeyedLog, fields: Fields) -> Delays:
    """Of each impression's first click, at any delay."""
    shown = [f"[{', '.join(impressions.keys)}] AS id", "rowid AS position", *fields.selected]
    clicked = f"""
        FROM (SELECT id, min(delay_ms) AS delay_ms FROM {delays_sql(impressions, clicks)} GROUP BY id)
        JOIN (SELECT {", ".join(shown)} FROM {impressions.sheet.table}) USING (id)"""
    return sample_delays(clicks.sheet.database, clicked, fields.names)


def check_matches(impressions: KeyedLog, clicks: KeyedLog, join: Join) -> None:
    """Refuse logs whose ids do not match, and say how many clicks will not count."""
    database = clicks.sheet.database
    total = clicks.sheet.count()
    if not total:
        _log.warning(f"{clicks.sheet.path} has no rows, so no impression is clicked.")
        return
    counts = in_window_sql("delay_ms", LabelWindow.of(join))
    delays = delays_sql(impressions, clicks)
    ((matched, timely, median_ms),) = database.rows(
        f"SELECT count(*), count(*) FILTER ({counts}), median(delay_ms) FROM {delays}"
    )
    if matched < _SUSPECT_MATCHED_SHARE * total:
        for respelled, cause in _MISHAPS.items():
            if (
                database.value(f"SELECT count(*) FROM {delays_sql(impressions, clicks, respelled)}")
                > 2 * matched
            ):
                raise _mismatch(impressions, clicks, matched, cause)
    if not matched:
        raise _mismatch(impressions, clicks, matched, _other_cause(impressions, clicks))
    if matched < total:
        _log.warning(f"{total - matched:,} of {total:,} clicks match no impression by id, and do not count.")
    if timely < matched:
        _log.warning(
            f"{matched - timely:,} of {total:,} clicks lie outside the window of {join.window}, and do not "
            f"count. The median delay is {spell_duration(int(median_ms))}."
        )


def _mismatch(impressions: KeyedLog, clicks: KeyedLog, matched: int, cause: str) -> TableError:
    share = f"only {matched:,} of {clicks.sheet.count():,} clicks match" if matched else "no click matches"
    examples = [
        f"{log.sheet.path} has {_first_id(log)!r} in {' and '.join(map(repr, log.id_columns))}"
        for log in (impressions, clicks)
    ]
    return TableError(f"{share} an impression by id: {', and '.join(examples)}. {cause}")


def _first_id(log: KeyedLog) -> str:
    sheet = log.sheet
    return ", ".join(str(sheet.value(sheet.columns[column].text, 0))[:80] for column in log.id_columns)


def _other_cause(impressions: KeyedLog, clicks: KeyedLog) -> str:
    if any(_SCIENTIFIC_NOTATION.fullmatch(_first_id(log)) for log in (impressions, clicks)):
        return _ROUNDED
    first_shown_ms, last_shown_ms = _period_ms(impressions)
    first_click_ms, last_click_ms = _period_ms(clicks)
    if first_click_ms > last_shown_ms or last_click_ms < first_shown_ms:
        return (
            f"The logs may cover different times: impressions start at {to_iso(first_shown_ms)}, "
            f"and clicks at {to_iso(first_click_ms)}."
        )
    return "A click may have an id of its own there: clicks.id must name the column with its impression's id."


def _period_ms(log: KeyedLog) -> tuple[int, int]:
    query = f"SELECT min({log.time_ms}), max({log.time_ms}) FROM {log.sheet.table}"
    ((first_ms, last_ms),) = log.sheet.database.rows(query)
    return first_ms, last_ms
