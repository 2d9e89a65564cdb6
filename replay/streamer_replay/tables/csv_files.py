"""Loads a CSV or TSV file as people save it: perhaps with a title, without a header, or with empty rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamer_replay.database import Database
from streamer_replay.delimited import SPLIT_CHARACTERS, FileHead, Layout, read_head, scan_sql
from streamer_replay.spellings import LABELS, fold_name
from streamer_replay.tables.nested_cells import as_nested
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Column, Content, Sheet, SheetFile, TableError

#: Bounds the memory for malformed lines. Most are blank lines, which are harmless.
_MAX_REJECTS = 100_000
#: A header is looked for among this many rows, so that data far down is never taken for one.
_MAX_HEADER_CANDIDATES = 10
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-+\d.,:/ TZeE]*")


class _Loaded(NamedTuple):
    names: list[str]
    layout: Layout
    has_names: bool


def load_csv(
    path: Path, parts: Sequence[SheetFile], database: Database, table: str, options: TableOptions
) -> Sheet:
    """All the files must have the same columns, in any order."""
    first = _load_part(parts[0], 0, database, table, options)
    layouts = {parts[0]: first.layout}
    for index, part in enumerate(parts[1:], 1):
        loaded = _load_part(part, index, database, "next_part", options)
        if odd := set(loaded.names) ^ set(first.names):
            raise TableError(
                f"{parts[0].path} and {part.path} are not one table: only one has the column {min(odd)!r}."
            )
        cells = ", ".join(f"c{loaded.names.index(name)}" for name in first.names)
        database.execute(f"INSERT INTO {table} SELECT part, {cells} FROM next_part; DROP TABLE next_part")
        layouts[part] = loaded.layout

    def locate(part: SheetFile, row: int) -> str:
        return _locate(part.copy, layouts[part], row)

    columns = {name: Column(f"c{i}", Content.UNTYPED) for i, name in enumerate(first.names)}
    sheet = Sheet(path, database, table, columns, parts, locate, first.layout.separator, first.has_names)
    sheet.columns = {name: as_nested(sheet, column) or column for name, column in columns.items()}
    return sheet


def _load_part(part: SheetFile, index: int, database: Database, table: str, options: TableOptions) -> _Loaded:
    path = part.path
    head = read_head(part.copy)
    if head.width < 2:
        raise TableError(f"{path}: found no columns separated by commas, semicolons, tabs or '|'.")
    header_index = _find_header(head, options)
    if header_index is None:
        header = None
        lines_before_data = _find_first_data(head, options)
    else:
        header = head.rows[header_index]
        lines_before_data = header_index + 1
    names = _column_names(path, header, head.width, options.columns)

    # Most TSV files have no quoting, and a quotation mark in a search query must not swallow the next rows.
    # So a TSV file is read as quoted only if it is malformed otherwise.
    for is_quoted in (False, True) if head.separator == "\t" else (True,):
        layout = Layout(head.separator, lines_before_data, is_quoted)
        _load_cells(part.copy, index, database, table, layout, len(names))
        if (problem := _first_malformed_line(database, head.separator, len(names))) is None:
            break
    else:
        raise TableError(f"{path}, {problem}")
    return _Loaded(names, layout, bool(header or options.columns))


def _find_header(head: FileHead, options: TableOptions) -> int | None:
    """Which of the first rows is the header, if any."""
    # A title has one filled cell, even where a spreadsheet pads it with separators to the table's width.
    candidates = [i for i, row in enumerate(head.rows) if _filled(row) > 1 and len(row) > head.width / 2]
    if not candidates:
        return None
    if options.label and not options.columns and not _is_data([options.label], options):
        for i in candidates[:_MAX_HEADER_CANDIDATES]:
            if fold_name(options.label) in map(fold_name, head.rows[i]):
                return i
    first = next((i for i in candidates if _filled(head.rows[i]) > head.width / 2), candidates[0])
    # pandas names the columns of a frame 0, 1, 2 and so on if they have no names.
    is_numbered = head.width > 2 and head.rows[first] == [str(i) for i in range(head.width)]
    return first if is_numbered or not _is_data(head.rows[first], options) else None


def _find_first_data(head: FileHead, options: TableOptions) -> int:
    return next((i for i, row in enumerate(head.rows) if len(row) > 1 and _is_data(row, options)), 0)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_data(row: list[str], options: TableOptions) -> bool:
    """Whether a row has a number, a date or a label, none of which a header has."""
    for cell in row:
        # A lone "y" or "t" is more often a column's name than a label, unless the user had to give the names.
        is_label = cell.lower() in LABELS and (len(cell) > 1 or options.columns)
        if is_label or _NUMBER_OR_DATE.fullmatch(cell):
            return True
    return False


def _column_names(path: Path, header: list[str] | None, width: int, given: tuple[str, ...]) -> list[str]:
    names = header or [""] * width
    # A header may end in separators that the rows of data lack.
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if given:
        expanded = [name for item in given for name in _expand_range(item)]
        if len(expanded) != len(names):
            raise TableError(f"--columns gives {len(expanded)} names, but {path} has {len(names)} columns.")
        names = expanded
    names = [name or f"column{position}" for position, name in enumerate(names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise TableError(f"{path} has {count} columns called {name!r}. Rename them, or use --columns.")
    return names


def _expand_range(item: str) -> list[str]:
    """Turns C1..C3 into C1, C2 and C3. Anything else is one name."""
    if found := re.fullmatch(r"(\D*)(\d{1,4})\.\.\1(\d{1,4})", item):
        prefix, first, last = found.groups()
        return [f"{prefix}{number}" for number in range(int(first), int(last) + 1)]
    return [item]


def _load_cells(
    copy: Path, part_index: int, database: Database, table: str, layout: Layout, width: int
) -> None:
    """Empty cells become NULL, and rows with no other cell are left out."""
    names = [f"c{i}" for i in range(width)]
    cells = ", ".join(f"{_cleaned(name, layout)} AS {name}" for name in names)
    scan = scan_sql(copy, layout, names, max_rejects=_MAX_REJECTS)
    database.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    database.execute(
        f"""CREATE OR REPLACE TABLE {table} AS
            FROM (SELECT {part_index}::INTEGER AS part, {cells} FROM {scan})
            WHERE coalesce({", ".join(names)}) IS NOT NULL"""
    )


def _cleaned(cell: str, layout: Layout) -> str:
    """SQL for a cell without the spaces around it, or the quotation marks that enclose all of it."""
    # Few cells need trimming, and looking first is cheaper than trimming all.
    cases = f"WHEN {cell} LIKE ' %' OR {cell} LIKE '% ' THEN trim({cell})"
    if not layout.is_quoted:
        cases = f"""WHEN {cell} LIKE '"%"' THEN trim(replace({cell}[2:-2], '""', '"')) {cases}"""
    return f"nullif(CASE {cases} ELSE {cell} END, '')"


def _first_malformed_line(database: Database, separator: str, width: int) -> str | None:
    """What was wrong in the last `_load_cells`, in words.

    A line of only spaces and separators is no fault, unless such lines filled the list of rejects, which
    could then hide a real one.
    """
    rejects = database.rows(
        """SELECT line, error_type, csv_line FROM reject_errors
           WHERE trim(csv_line, $1) <> '' OR (SELECT count(*) FROM reject_errors) >= $2
           ORDER BY trim(csv_line, $1) = '', line LIMIT 1""",
        f" \t\n{separator}",
        _MAX_REJECTS,
    )
    if not rejects:
        return None
    line, kind, text = rejects[0]
    problem = {
        "MISSING COLUMNS": f"has fewer than the table's {width} columns",
        "TOO MANY COLUMNS": f"has more than the table's {width} columns; quote cells that hold {separator!r}",
        "UNQUOTED VALUE": 'has a quote that is not closed; a quote inside a quoted cell is written ""',
    }.get(kind, f"cannot be read ({kind.lower()})")
    return f"line {line}: {text.strip()[:60]!r} {problem}."


def _locate(copy: Path, layout: Layout, row: int) -> str:
    """Read the file again to find a row's line, since empty rows and cells of several lines shift it."""
    with copy.open(encoding="utf-8") as text:
        lines = (line[:SPLIT_CHARACTERS] for line in itertools.islice(text, layout.lines_before_data, None))
        reader = csv.reader(lines, delimiter=layout.separator, quotechar='"' if layout.is_quoted else None)
        line_numbers = (reader.line_num for cells in reader if "".join(cells).strip())
        try:
            return f"line {layout.lines_before_data + next(itertools.islice(line_numbers, row, None))}"
        except (csv.Error, StopIteration):
            return f"row {row + 1}"
