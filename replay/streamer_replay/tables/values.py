"""SQL that reads a column as labels, numbers, ids or plain values.

A column has one spelling throughout. It is read by the spelling that fits all its values; if none does, or
two do and disagree, the error names a line. DuckDB's own type detection decides from a sample and without
a word, so it would read `1.234` in a German file as a fraction.
"""

from functools import partial

from streamer_replay.database import literal
from streamer_replay.spellings import LABELS, LONG_IDS, NUMBERS, THOUSANDS_SEPARATORS
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Content, Sheet

#: Databases and spreadsheets write these for a missing value.
_MISSING_TEXT = r"('\N', 'NULL', '#N/A')"
#: In lower case. These are missing only among numbers and times: in a column of countries, NA is Namibia.
_MISSING_NUMBER = r"('\n', 'null', '#n/a', 'na', 'n/a', 'nan', 'nat', 'none', '<na>', '-')"
_LONGEST_MISSING_NUMBER = 4
_UUID = "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"


def label_sql(sheet: Sheet, name: str) -> str:
    """SQL for 0 or 1."""
    written = sheet.columns[name].text
    word = f"lower(trim({written}))"
    # The checks go by the column's few distinct values. Rows are searched only to name one in an error.
    distinct = f"SELECT DISTINCT {written} AS text FROM {sheet.table}"
    spellings = dict(
        sheet.database.rows(
            f"SELECT lower(trim(text)), list(text) FROM ({distinct}) GROUP BY 1 LIMIT {len(LABELS) + 1}"
        )
    )
    if not spellings.keys() <= LABELS.keys():
        row = sheet.first(f"({word} IN ({', '.join(map(literal, LABELS))})) IS NOT TRUE") or 0
        raise sheet.error(row, name, "A label is 0 or 1, true or false, yes or no, or -1 or 1.")
    # Beside 0, a -1 probably means "unknown", and not "no click".
    if {"-", "0"} <= {each[0] for each in spellings}:
        row = sheet.first(f"{word} LIKE '-%'") or 0
        raise sheet.error(row, name, "Other rows have 0. Labels are 0 and 1, or -1 and 1, but not all three.")
    positive = [literal(text) for each, texts in spellings.items() if LABELS[each] for text in texts]
    return f"({written} IN ({', '.join(positive)}))::UTINYINT" if positive else "0::UTINYINT"


def value_sql(sheet: Sheet, name: str, options: TableOptions, *, numeric: bool = False) -> str:
    """SQL for a column's values as a program would hold them.

    Cells become numbers only if a program would print them so: 007, 7.10 and 12e4567 stay text, unless
    the column is a `numeric` feature.
    """
    column = sheet.columns[name]
    if column.content is not Content.UNTYPED:
        return column.sql
    text = without_missing_numbers(column.sql)
    as_text = f"(CASE WHEN {column.sql} NOT IN {_MISSING_TEXT} THEN {column.sql} END)"
    holds_throughout = partial(sheet.holds_throughout, text)

    if sheet.first(f"{text} IS NOT NULL") is None:
        return as_text
    if holds_throughout(f"try_cast({text} AS BIGINT)::VARCHAR = {text}"):
        return f"{text}::BIGINT"
    if holds_throughout(f"lower({text}) IN ('true', 'false')"):
        return f"{text}::BOOLEAN"
    # JSON's numbers are numbers in any spelling. Only a long integer would change as a float.
    is_float = f"try_cast({text} AS DOUBLE) IS NOT NULL AND NOT regexp_full_match({text}, '-?[0-9]{{16,}}')"
    if sheet.is_json and holds_throughout(is_float):
        return f"{text}::DOUBLE"
    if numeric and sheet.separator:
        return _number_sql(sheet, name, text, options.decimal)
    spellings = [text]
    # Spreadsheets that separate cells with semicolons do so because they write a decimal comma.
    suggests_comma = sheet.separator == ";" and not options.decimal
    may_be_ids = f"regexp_full_match({text}, {literal(LONG_IDS)})"
    if options.decimal == "," or (suggests_comma and not holds_throughout(may_be_ids)):
        spellings.append(f"replace({text}, ',', '.')")
    for spelled in spellings:
        real = f"try_cast({spelled} AS DOUBLE)"
        if holds_throughout(f"isfinite({real}) AND {real}::VARCHAR IN ({spelled}, {spelled} || '.0')"):
            return real
    return as_text


def id_sql(sheet: Sheet, name: str, options: TableOptions) -> str:
    """SQL for an id as text, in which 7, 7.0 and "7" are equal."""
    column = sheet.columns[name]
    sql = column.text if column.content is Content.JSON else value_sql(sheet, name, options)
    if sheet.database.type_of(sql, sheet.table) == "DOUBLE":
        return rf"nullif(regexp_replace({sql}::VARCHAR, '\.0$', ''), 'nan')"
    return f"nullif({sql}::VARCHAR, '')"


def comparable_id(id_text: str) -> str:
    """SQL that is equal for the results of `id_sql` that the service takes for one id, as in `events.ids`.

    Events keep the id as it was written, since a part of it may be a feature too.
    """
    is_uuid = f"strlen({id_text}) = 36 AND regexp_full_match({id_text}, {literal(_UUID)})"
    return f"(CASE WHEN {is_uuid} THEN lower({id_text}) ELSE {id_text} END)"


def without_missing_numbers(text: str) -> str:
    """SQL for `text`, with NULL in place of NaN, N/A and the like."""
    # Testing the length first spares most cells the change of case.
    is_value = f"strlen({text}) > {_LONGEST_MISSING_NUMBER} OR lower({text}) NOT IN {_MISSING_NUMBER}"
    return f"(CASE WHEN {is_value} THEN {text} END)"


def if_matches(text: str, pattern: str, sql: str) -> str:
    """SQL for `sql` where all of `text` matches a pattern, and NULL elsewhere."""
    return f"(CASE WHEN regexp_full_match({text}, {literal(pattern)}) THEN {sql} END)"


def _number_sql(sheet: Sheet, name: str, text: str, decimal_mark: str | None) -> str:
    readings = {mark: _read_number(text, mark) for mark in NUMBERS if decimal_mark in (None, mark)}
    problem = "[features] lists it as numeric, so write plain numbers there, or list it as categorical."
    fitting = sheet.fitting(name, text, readings, problem)
    if len(fitting) > 1:
        # 1,234 is always ambiguous. 1.234 is a fraction, unless semicolons hint at a decimal comma.
        is_ambiguous = "true" if sheet.separator == ";" else f"{text} LIKE '%,%'"
        if (row := sheet.first(f"{is_ambiguous} AND {readings['.']} <> {readings[',']}")) is not None:
            raise sheet.error(row, name, "It is ambiguous: give --decimal . or --decimal , for its mark.")
    return readings[fitting[0]]


def _read_number(text: str, decimal_mark: str) -> str:
    ungrouped = f"regexp_replace({text}, {literal(THOUSANDS_SEPARATORS[decimal_mark])}, '', 'g')"
    return if_matches(text, NUMBERS[decimal_mark], f"replace({ungrouped}, ',', '.')::DOUBLE")
