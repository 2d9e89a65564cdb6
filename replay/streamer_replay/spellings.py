"""The ways in which tables write labels, times and numbers, as SQL over a column's text.

A column has one spelling throughout. It is read by the spelling that fits all its values; if none does, or
two do and disagree, the error names a line.
"""

import duckdb

from streamer_replay.sheet import Sheet, TableError, first_line, literal
from streamer_replay.table_options import TableOptions

LABELS = {
    **dict.fromkeys(["1", "+1", "1.0", "1,0", "true", "t", "yes", "y"], 1),
    **dict.fromkeys(["0", "0.0", "0,0", "-1", "-1.0", "-1,0", "false", "f", "no", "n"], 0),
}

#: Databases and spreadsheets write these for a missing value.
_NULLS = r"('\N', 'NULL', '#N/A')"
#: These are missing only among numbers and times. Elsewhere NA is Namibia.
_NO_NUMBER = r"('\n', 'null', '#n/a', 'na', 'n/a', 'nan', 'nat', 'none', '<na>', '-')"

_YEAR_1990_MS, _YEAR_2100_MS = 631_152_000_000, 4_102_444_800_000
_COMPACT_TIMES = {
    "%y%m%d%H": 8,
    "%Y%m%d": 8,
    "%Y%m%d%H": 10,
    "%Y%m%d%H%M": 12,
    "%Y%m%d%H%M%S": 14,
    "%Y%m%d%H%M%S%g": 17,
}
_DATES = [
    ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"],
    ["%m/%d/%Y", "%m-%d-%Y"],
    ["%d/%m/%y", "%d-%m-%y", "%d.%m.%y"],
    ["%m/%d/%y", "%m-%d-%y"],
    ["%y/%m/%d", "%y-%m-%d"],
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"],
    ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%a, %d %b %Y"],
]
_CLOCKS = [" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", ""]
_ZONES = ["", "%z", " %z", " UTC", " GMT"]
_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?([T ][\d:.,]+ ?(Z|UTC|GMT|[-+][\d:]+|\w+/\w+)?)?"

_EXPONENT = r"([eE][-+]?\d+)?"
_GROUP = r" '\x{a0}\x{202f}"
#: By decimal mark.
NUMBERS = {
    ".": rf"[-+]?((\d+|[1-9]\d{{0,2}}([,{_GROUP}]\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}|[-+]?(?i:inf|infinity)",
    ",": rf"[-+]?(\d+|[1-9]\d{{0,2}}([.{_GROUP}]\d{{3}})+)(,\d+)?{_EXPONENT}",
}


def label(sheet: Sheet, name: str) -> str:
    """SQL for 0 or 1."""
    text = f"lower(trim({sheet.columns[name].text}))"
    yes, no = (", ".join(literal(word) for word in LABELS if LABELS[word] == value) for value in (1, 0))
    sql = f"(CASE WHEN {text} IN ({no}) THEN 0 WHEN {text} IN ({yes}) THEN 1 END)::UTINYINT"
    if (row := sheet.first(f"{sql} IS NULL")) is not None:
        raise sheet.error(row, name, "A label is 0 or 1, true or false, yes or no, or -1 or 1.")
    row = sheet.first(f"{text} LIKE '-%'")
    if row is not None and sheet.first(f"{text} LIKE '0%'") is not None:
        raise sheet.error(row, name, "Other rows have 0. Labels are 0 and 1, or -1 and 1, but not all three.")
    return sql


def time_ms(sheet: Sheet, name: str, given: str | None, *, required: bool = True) -> str:
    """SQL for milliseconds since 1970. `given` is the user's --time-format.

    Where a time is not `required`, 0 stands for none.
    """
    text = _unless(f"trim({sheet.columns[name].text})", _NO_NUMBER)
    if not required:
        text = f"nullif({text}, '0')"
    elif (row := sheet.first(f"{text} IS NULL")) is not None:
        raise sheet.error(row, name, "Every row needs a time.")
    if (sample := sheet.first(f"{text} IS NOT NULL")) is None:
        return "NULL::BIGINT"
    found = _spellings_of(sheet, text, sample, given)
    misfits = {how: sheet.first(f"{text} IS NOT NULL AND {sql} IS NULL") for how, sql in found.items()}
    fitting = [how for how, row in misfits.items() if row is None]
    if not fitting:
        raise sheet.error(
            max(filter(None, misfits.values()), default=sample),
            name,
            f"That is not a time{' written like those above it' if found else ''}. "
            "Use ISO 8601 or epoch numbers, or give --time-format, such as '%d.%m.%Y %H:%M'.",
        )
    for other in fitting[1:]:
        if (row := sheet.first(f"{found[fitting[0]]} <> {found[other]}")) is not None:
            raise sheet.error(row, name, f"It is ambiguous: give --time-format {fitting[0]} or {other}.")
    return found[fitting[0]]


def starts_with_time(sheet: Sheet, name: str, given: str | None) -> bool:
    """Whether a column's first value can be read as a time since 1990."""
    text = _unless(f"trim({sheet.columns[name].text})", _NO_NUMBER)
    if (row := sheet.first(f"{text} IS NOT NULL")) is None:
        return False
    return any(
        sheet.value(sql, row) > _YEAR_1990_MS for sql in _spellings_of(sheet, text, row, given).values()
    )


def _spellings_of(sheet: Sheet, text: str, row: int, given: str | None) -> dict[str, str]:
    """The spellings that can read one row, from the first family that has any."""
    try:
        for family in _time_spellings(text, given):
            if found := {how: sql for how, sql in family.items() if sheet.value(sql, row) is not None}:
                return found
    except duckdb.Error as error:
        raise TableError(f"--time-format {given!r}: {first_line(error)}.") from None
    return {}


def _time_spellings(text: str, given: str | None) -> list[dict[str, str]]:
    def parsed(formats: list[str]) -> str:
        return _plausible(f"epoch_ms(try_strptime({text}, [{', '.join(map(literal, formats))}]))")

    def dated(dates: list[str]) -> str:
        return parsed([date + clock + zone for date in dates for zone in _ZONES for clock in _CLOCKS])

    whole = f"try_cast(split_part({text}, '.', 1) AS BIGINT)"
    epoch = f"""CASE WHEN {whole} < {10**11}
            THEN {whole} * 1000 + try_cast((split_part({text}, '.', 2) || '000')[:3] AS BIGINT)
        WHEN {whole} < {10**14} THEN {whole}
        WHEN {whole} < {10**17} THEN {whole} // 1000
        ELSE {whole} // 1000000 END"""
    zoned = rf"regexp_replace(replace({text}, ',', '.'), ' ([-+Z])', '\1')"
    iso = _when(text, _ISO, f"epoch_ms(try({zoned}::TIMESTAMPTZ))")
    # Eight digits are a date far more often than a moment in 1970. Five with a fraction are Excel's days.
    recent = _when(text, r"\d{9,19}(\.\d+)?", epoch)
    small = _when(text, r"\d{1,19}(\.\d+)?" if given == "epoch" else r"\d{1,7}", epoch)
    families = [
        {"standard": _plausible(f"coalesce({recent}, {iso})", 0)},
        {"epoch": _plausible(f"coalesce({small}, {recent})", 0)},
        {literal(dates[0]): dated(dates) for dates in _DATES},
    ]
    if given == "epoch":
        return [families[1], families[0]]
    if given:
        # A date alone says in which order day and month are; any clock may follow it.
        return [{given: parsed([given]) if "%H" in given or "%I" in given else dated([given])}, *families[:2]]
    compact = {
        literal(how): _when(text, rf"\d{{{size}}}", parsed([how])) for how, size in _COMPACT_TIMES.items()
    }
    return [compact, *families]


def value(sheet: Sheet, name: str, options: TableOptions, *, numeric: bool = False) -> str:
    """SQL for a column's values as a program would hold them.

    Cells become numbers only if a program would print them so: 007, 7.10 and 12e4567 stay text, unless
    the column is `numeric`.
    """
    column = sheet.columns[name]
    if column.kind != "cell":
        return column.sql
    text = _unless(column.sql, _NO_NUMBER)
    as_text = f"(CASE WHEN {column.sql} NOT IN {_NULLS} THEN {column.sql} END)"

    def fits(condition: str) -> bool:
        return sheet.first(f"{text} IS NOT NULL AND ({condition}) IS NOT TRUE") is None

    if fits("false"):
        return as_text
    if fits(f"try_cast({text} AS BIGINT)::VARCHAR = {text}"):
        return f"{text}::BIGINT"
    if fits(f"lower({text}) IN ('true', 'false')"):
        return f"{text}::BOOLEAN"
    if numeric and sheet.delimiter:
        return _number(sheet, name, text, options.decimal)
    has_commas = options.decimal == "," or (sheet.delimiter == ";" and not options.decimal)
    for spelled in (text, f"replace({text}, ',', '.')") if has_commas else (text,):
        real = f"try_cast({spelled} AS DOUBLE)"
        if fits(f"isfinite({real}) AND {real}::VARCHAR IN ({spelled}, {spelled} || '.0')"):
            return real
    return as_text


def _number(sheet: Sheet, name: str, text: str, decimal: str | None) -> str:
    found = {
        mark: _when(
            text, pattern, f"replace(regexp_replace({text}, {literal(groups)}, '', 'g'), ',', '.')::DOUBLE"
        )
        for (mark, pattern), groups in zip(NUMBERS.items(), (f"[,{_GROUP}]", f"[.{_GROUP}]"), strict=True)
        if decimal in (None, mark)
    }
    misfits = {mark: sheet.first(f"{text} IS NOT NULL AND {sql} IS NULL") for mark, sql in found.items()}
    fitting = [mark for mark, row in misfits.items() if row is None]
    if not fitting:
        raise sheet.error(
            max(row or 0 for row in misfits.values()),
            name,
            "[features] lists it as numeric, so write plain numbers there, or list it as categorical.",
        )
    if len(fitting) > 1:
        # 1,234 can always be read both ways; 1.234 only where semicolons make room for decimal commas.
        doubt = "true" if sheet.delimiter == ";" else f"{text} LIKE '%,%'"
        if (row := sheet.first(f"{doubt} AND {found['.']} <> {found[',']}")) is not None:
            raise sheet.error(row, name, "It is ambiguous: give --decimal . or --decimal , for its mark.")
    return found[fitting[0]]


def id_text(sheet: Sheet, name: str, options: TableOptions) -> str:
    """SQL for an id as text, in which 7, 7.0 and "7" are equal."""
    column = sheet.columns[name]
    sql = column.text if column.kind == "json" else value(sheet, name, options)
    if sheet.type_of(sql) == "DOUBLE":
        return rf"nullif(regexp_replace({sql}::VARCHAR, '\.0$', ''), 'nan')"
    return f"nullif({sql}::VARCHAR, '')"


def _unless(text: str, markers: str) -> str:
    return f"(CASE WHEN strlen({text}) > 4 OR lower({text}) NOT IN {markers} THEN {text} END)"


def _when(text: str, pattern: str, sql: str) -> str:
    return f"(CASE WHEN regexp_full_match({text}, {literal(pattern)}) THEN {sql} END)"


def _plausible(sql: str, earliest_ms: int = _YEAR_1990_MS) -> str:
    return f"list_filter([{sql}], lambda ms: ms BETWEEN {earliest_ms} AND {_YEAR_2100_MS})[1]"
