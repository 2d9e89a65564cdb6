"""SQL that reads a column as milliseconds since 1970.

A reading is SQL that parses one spelling, and gives NULL for other text. Readings come in families, which
are tried in order on the column's first value. The first family that can read it is then checked against
every row. Its readings that fit all rows must agree, so that 01/02/2024 is never guessed at.
"""

import duckdb

from streamer.events.times import MICROSECONDS_BELOW, MILLISECONDS_BELOW, SECONDS_BELOW
from streamer_replay.database import first_line, literal
from streamer_replay.spellings import (
    COMPACT_TIMES,
    DATE_ORDERS,
    LOG_TIMES,
    TIMES_OF_DAY,
    YEAR_1990_MS,
    YEAR_2100_MS,
    ZONES,
)
from streamer_replay.tables.sheet import Sheet, TableError
from streamer_replay.tables.values import if_matches, without_missing_numbers

#: Readings, by the --time-format that would select each.
_Family = dict[str, str]

_ISO_8601 = r"\d{4}[-/]\d\d?[-/]\d\d?([T ][\d:.,]+ ?(Z|UTC|GMT|[-+][\d:]+|\w+/\w+)?)?"
#: After an offset, Java's [Europe/Berlin] and Go's CET add nothing.
_NAMED_OFFSET = r"(:[\d.,]+ ?(?:Z|[-+][\d:]+))(?:\[.*\]| [A-Za-z]{3,})$"


def time_ms_sql(sheet: Sheet, name: str, time_format: str | None, *, required: bool = True) -> str:
    """Where a time is not `required`, an empty cell or 0 gives NULL."""
    text = _time_text(sheet, name)
    if not required:
        text = f"nullif({text}, '0')"
    elif (row := sheet.first(f"{text} IS NULL")) is not None:
        raise sheet.error(row, name, "Every row needs a time.")
    if (first_row := sheet.first(f"{text} IS NOT NULL")) is None:
        return "NULL::BIGINT"
    if not time_format and (plain_ms := _plain_milliseconds(sheet, sheet.columns[name].text)):
        return plain_ms
    readings = _readings_of_row(sheet, text, first_row, time_format)
    problem = (
        f"That is not a time{' written like those above it' if readings else ''}. "
        "Use ISO 8601 or epoch numbers, or give --time-format, such as '%d.%m.%Y %H:%M'."
    )
    chosen, *rivals = sheet.fitting(name, text, readings, problem)
    for rival in rivals:
        if (row := sheet.first(f"{readings[chosen]} <> {readings[rival]}")) is not None:
            raise sheet.error(row, name, f"It is ambiguous: give --time-format {chosen} or {rival}.")
    return readings[chosen]


def _plain_milliseconds(sheet: Sheet, text: str) -> str | None:
    """SQL for a column of nothing but 13-digit times. That is common, and needs none of the slow patterns."""
    number = f"try_cast({text} AS BIGINT)"
    is_plain = f"{number} BETWEEN {10**12} AND {YEAR_2100_MS} AND {number}::VARCHAR = {text}"
    return number if sheet.holds_throughout(text, is_plain) else None


def starts_with_time(sheet: Sheet, name: str, time_format: str | None) -> bool:
    """Whether a column's first value can be read as a time since 1990."""
    text = _time_text(sheet, name)
    if (row := sheet.first(f"{text} IS NOT NULL")) is None:
        return False
    readings = _readings_of_row(sheet, text, row, time_format)
    return any(sheet.value(sql, row) > YEAR_1990_MS for sql in readings.values())


def _time_text(sheet: Sheet, name: str) -> str:
    return without_missing_numbers(f"trim({sheet.columns[name].text})")


def _readings_of_row(sheet: Sheet, text: str, row: int, time_format: str | None) -> _Family:
    """The readings that can read one row, from the first family that has any."""
    try:
        for family in _families(text, time_format):
            if found := {name: sql for name, sql in family.items() if sheet.value(sql, row) is not None}:
                return found
    except duckdb.Error as error:
        raise TableError(f"--time-format {time_format!r}: {first_line(error)}.") from None
    return {}


def _families(text: str, time_format: str | None) -> list[_Family]:
    long_epoch = _epoch(text, r"\d{9,19}(\.\d+)?")
    # Unless the user says "epoch", a short number must be whole and have up to seven digits: eight digits
    # are a date far more often than a moment in 1970, and five with a fraction are Excel's days.
    short_epoch = _epoch(text, r"\d{1,19}(\.\d+)?" if time_format == "epoch" else r"\d{1,7}")
    standard = {"standard": _plausible(f"coalesce({long_epoch}, {_iso_8601(text)})", earliest_ms=0)}
    epoch = {"epoch": _plausible(f"coalesce({short_epoch}, {long_epoch})", earliest_ms=0)}
    if time_format == "epoch":
        return [epoch, standard]
    if time_format:
        # A format without hours only says in which order day and month are. Any time of day may follow it.
        has_hours = "%H" in time_format or "%I" in time_format
        given = _strptime(text, [time_format] if has_hours else _with_times_of_day([time_format]))
        return [{time_format: given}, standard, epoch]
    compact = {
        literal(form): if_matches(text, rf"\d{{{digits}}}", _strptime(text, [form]))
        for form, digits in COMPACT_TIMES.items()
    }
    dates = {literal(forms[0]): _strptime(text, _with_times_of_day(forms)) for forms in DATE_ORDERS}
    return [compact, standard, epoch, dates, {"log": _strptime(text, LOG_TIMES)}]


def _epoch(text: str, pattern: str) -> str:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by size as in `events.times`."""
    whole = f"try_cast(split_part({text}, '.', 1) AS BIGINT)"
    thousandths = f"try_cast((split_part({text}, '.', 2) || '000')[:3] AS BIGINT)"
    time_ms = f"""CASE
        WHEN {whole} < {SECONDS_BELOW} THEN {whole} * 1000 + {thousandths}
        WHEN {whole} < {MILLISECONDS_BELOW} THEN {whole}
        WHEN {whole} < {MICROSECONDS_BELOW} THEN {whole} // 1000
        ELSE {whole} // 1000000 END"""
    return if_matches(text, pattern, time_ms)


def _iso_8601(text: str) -> str:
    text = rf"regexp_replace({text}, {literal(_NAMED_OFFSET)}, '\1')"
    # DuckDB takes neither a comma before the fraction of a second, nor a space before the offset.
    tidied = rf"regexp_replace(replace({text}, ',', '.'), ' ([-+Z])', '\1')"
    return if_matches(text, _ISO_8601, f"epoch_ms(try({tidied}::TIMESTAMPTZ))")


def _with_times_of_day(dates: list[str]) -> list[str]:
    return [date + time_of_day + zone for date in dates for zone in ZONES for time_of_day in TIMES_OF_DAY]


def _strptime(text: str, formats: list[str]) -> str:
    return _plausible(f"epoch_ms(try_strptime({text}, [{', '.join(map(literal, formats))}]))")


def _plausible(time_ms: str, earliest_ms: int = YEAR_1990_MS) -> str:
    # A list of one item names the value, where CASE would have to repeat its long SQL.
    return f"list_filter([{time_ms}], lambda ms: ms BETWEEN {earliest_ms} AND {YEAR_2100_MS})[1]"
