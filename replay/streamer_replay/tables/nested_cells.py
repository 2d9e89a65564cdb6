"""Lists and maps in the cells of a CSV file, which programs print in their own notations."""

from streamer_replay.database import literal
from streamer_replay.tables.sheet import Column, Content, Sheet
from streamer_replay.tables.values import without_missing_numbers

#: A Python string, or what lies between two.
_PYTHON_PIECE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^'"]+|."""
_PYTHON_WORDS = {"None": "null", "nan": "null", "True": "true", "False": "false"}


def as_nested(sheet: Sheet, column: Column) -> Column | None:
    """The column as JSON, if one notation reads every cell as a list or a map."""
    text = without_missing_numbers(column.sql)
    is_bracketed = f"{text}[1] || {text}[-1] IN ('[]', '{{}}')"
    if sheet.first(f"NOT {is_bracketed}") is not None or sheet.first(is_bracketed) is None:
        return None
    notations = [text, _from_python(text)]
    # Spark's [a, b] and PostgreSQL's {a,b} have no quotes. With no comma anywhere, [deleted] is just a name.
    if sheet.first(f"{text} LIKE '%,%'") is not None:
        notations.append(f"to_json(try_cast('[' || {text}[2:-2] || ']' AS VARCHAR[]))")
    for notation in notations:
        if sheet.holds_throughout(text, f"json_valid({notation})"):
            return Column(f"json({notation})::VARCHAR", Content.JSON)
    return None


def _from_python(text: str) -> str:
    """SQL that respells what pandas writes: ['a', None] for a list, and ['a' 'b'] or [1 2] for an array."""
    # NumPy writes 1.0 as "1.", and only spaces between items.
    between = r"regexp_replace(piece, '(\d)\.(\D)', '\1.0\2', 'g')"
    between = rf"regexp_replace({between}, '(^|\d)\s+', '\1,', 'g')"
    for python, json in _PYTHON_WORDS.items():
        between = f"replace({between}, '{python}', '{json}')"
    string = "to_json(try_cast('[' || piece || ']' AS VARCHAR[])[1])::VARCHAR"
    respelled = f"CASE WHEN piece[1] IN ('''', '\"') THEN {string} ELSE {between} END"
    pieces = f"regexp_extract_all({text}, {literal(_PYTHON_PIECE)})"
    return f"array_to_string(list_transform({pieces}, lambda piece: {respelled}), '')"
