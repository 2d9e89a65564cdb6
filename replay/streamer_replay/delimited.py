"""CSV and TSV files as people save them: finds the separator and the header, and loads the cells as text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from streamer_replay.sheet import Column, Scratch, Sheet, TableError, fold
from streamer_replay.spellings import LABELS
from streamer_replay.table_options import TableOptions

DELIMITERS = "\t;|,"
_HEAD_LINES = 200
_MAX_REJECTS = 100_000
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-+\d.,:/ TZeE]*")


def load_delimited(path: Path, copy: Path, scratch: Scratch, table: str, options: TableOptions) -> Sheet:
    """`copy` holds the text of `path`."""
    with copy.open(encoding="utf-8") as text:
        head = [line[:100_000] for line in itertools.islice(text, _HEAD_LINES)]
    delimiter = max(DELIMITERS, key=lambda delimiter: _shape(_split(head, delimiter)))
    rows = _split(head, delimiter)
    width = _shape(rows)[1]
    if width < 2:
        raise TableError(f"{path}: found no columns separated by commas, semicolons, tabs or '|'.")
    start, header = _find_header(rows, width, options)
    names = _names(path, header, width, options.columns)

    # Most TSV files have no quoting, and a quote in a search query there must not swallow the next rows.
    for quoted in (False, True) if delimiter == "\t" else (True,):
        if (problem := _load_cells(copy, scratch, table, delimiter, start, len(names), quoted)) is None:
            break
    else:
        raise TableError(f"{path}, {problem}")

    def lines() -> Iterator[int]:
        with copy.open(encoding="utf-8") as text:
            bounded = (line[:100_000] for line in itertools.islice(text, start, None))
            reader = csv.reader(bounded, delimiter=delimiter, quotechar='"' if quoted else None)
            yield from (start + reader.line_num for cells in reader if "".join(cells).strip())

    def locate(row: int) -> str:
        try:
            return f"line {next(itertools.islice(lines(), row, None))}"
        except (csv.Error, StopIteration):
            return f"row {row + 1}"

    columns = {name: Column(f"c{i}", "cell") for i, name in enumerate(names)}
    return Sheet(path, scratch, table, columns, locate, delimiter, bool(header or options.columns))


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _shape(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(row))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _find_header(rows: list[list[str]], width: int, options: TableOptions) -> tuple[int, list[str] | None]:
    """The number of lines before the data, and the header among them."""

    def is_data(row: list[str]) -> bool:
        # A lone "y" or "t" is more often a name than a label, unless the user had to give the names.
        return any(
            _NUMBER_OR_DATE.fullmatch(cell) or (cell.lower() in LABELS and (len(cell) > 1 or options.columns))
            for cell in row
        )

    # Spreadsheets pad a title with separators to the table's width.
    wide = [(at, row) for at, row in enumerate(rows) if sum(map(bool, row)) > 1 and 2 * len(row) > width]
    if options.label and not options.columns and not is_data([options.label]):
        for at, row in wide[:10]:
            if fold(options.label) in map(fold, row):
                return at + 1, row
    for at, row in [(at, row) for at, row in wide if 2 * sum(map(bool, row)) > width][:1] or wide[:1]:
        is_numbered = width > 2 and row == [str(position) for position in range(width)]
        if is_numbered or not is_data(row):
            return at + 1, row
    return next((at for at, row in enumerate(rows) if len(row) > 1 and is_data(row)), 0), None


def _names(path: Path, header: list[str] | None, width: int, given: tuple[str, ...]) -> list[str]:
    names = header or [""] * width
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if given:
        expanded = [name for item in given for name in _expand(item)]
        if len(expanded) != len(names):
            raise TableError(f"--columns gives {len(expanded)} names, but {path} has {len(names)} columns.")
        names = expanded
    names = [name or f"column{position}" for position, name in enumerate(names, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise TableError(f"{path} has {count} columns called {name!r}. Rename them, or use --columns.")
    return names


def _expand(item: str) -> list[str]:
    if span := re.fullmatch(r"(\D*)(\d{1,4})\.\.\1(\d{1,4})", item):
        return [f"{span[1]}{number}" for number in range(int(span[2]), int(span[3]) + 1)]
    return [item]


def _load_cells(
    copy: Path, scratch: Scratch, table: str, delimiter: str, start: int, width: int, quoted: bool
) -> str | None:
    """Returns the first fault in the file's structure."""
    names = [f"c{i}" for i in range(width)]
    cell = "CASE WHEN {0} LIKE ' %' OR {0} LIKE '% ' THEN trim({0}) ELSE {0} END"
    if not quoted:
        cell = cell.replace("CASE", """CASE WHEN {0} LIKE '"%"' THEN trim(replace({0}[2:-2], '""', '"'))""")
    cells = ", ".join(f"nullif({cell.format(name)}, '') AS {name}" for name in names)
    scratch.db.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    scratch.db.execute(
        f"""CREATE OR REPLACE TABLE {table} AS FROM (
            SELECT {cells} FROM read_csv($1, auto_detect = false, header = false, delim = $2, skip = $3,
                quote = $4, escape = $4, columns = $5, hive_partitioning = false,
                store_rejects = true, rejects_limit = {_MAX_REJECTS})
        ) WHERE coalesce({", ".join(names)}) IS NOT NULL""",
        [str(copy), delimiter, start, '"' if quoted else "", dict.fromkeys(names, "VARCHAR")],
    )
    reject = scratch.row(
        """SELECT line, error_type, csv_line FROM reject_errors
           WHERE trim(csv_line, $1) <> '' OR (SELECT count(*) FROM reject_errors) >= $2
           ORDER BY trim(csv_line, $1) = '', line LIMIT 1""",
        f" \t\n{delimiter}",
        _MAX_REJECTS,
    )
    if reject is None:
        return None
    line, kind, text = reject
    problem = {
        "MISSING COLUMNS": f"has fewer than the table's {width} columns",
        "TOO MANY COLUMNS": f"has more than the table's {width} columns; quote cells that hold {delimiter!r}",
        "UNQUOTED VALUE": 'has a quote that is not closed; a quote inside a quoted cell is written ""',
    }.get(kind, f"cannot be read ({kind.lower()})")
    return f"line {line}: {text.strip()[:60]!r} {problem}."
