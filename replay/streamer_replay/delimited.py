"""Reads CSV and TSV files, for users' tables and for the Avito files.

`read_head` finds the separator from a file's first lines. The caller picks the header among them, and
`scan_sql` has DuckDB read the rest as text.

The separator is the one that cuts the most lines into equally many cells. Library sniffers fail on ordinary
files: Python's on a short table under a title and on a TSV file with lists in its cells, and DuckDB's on a
line of spaces.
"""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamer_replay.database import as_pattern, literal

#: In a tie the first wins, so the characters that are least likely to be part of a value come first.
_SEPARATORS = "\t;|,"
#: Enough for the rows of data to outnumber any title.
_HEAD_LINES = 200
#: No valid row is this long. Reading stops at such a line, since a damaged file may have no line end at all.
_MAX_LINE_CHARACTERS = 1 << 20
#: Python's csv module refuses a cell of over 131,072 characters, so it is shown only this much of a line.
SPLIT_CHARACTERS = 100_000


class FileHead(NamedTuple):
    """The first lines of a file, cut at a separator."""

    separator: str
    #: One for each line. Cells are stripped of the spaces around them.
    rows: list[list[str]]
    #: The commonest number of cells, or 0 if no line has the separator.
    width: int
    rows_of_that_width: int


class Layout(NamedTuple):
    separator: str
    #: The title and the header.
    lines_before_data: int
    #: False if a quotation mark is an ordinary character.
    is_quoted: bool


def read_head(path: Path) -> FileHead:
    lines = []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for _ in range(_HEAD_LINES):
            line = file.readline(_MAX_LINE_CHARACTERS)
            lines.append(line[:SPLIT_CHARACTERS])
            if not line.endswith("\n"):
                break
    heads = [_split(lines, separator) for separator in _SEPARATORS]
    return max(heads, key=lambda head: (head.rows_of_that_width, head.width))


def scan_sql(path: Path, layout: Layout, names: Sequence[str], *, max_rejects: int = 0) -> str:
    """A table expression for the rows of data, with a column of text for each of `names`.

    A malformed line fails the query. With `max_rejects`, it is left out instead, and up to that many are
    listed in DuckDB's table `reject_errors`.
    """
    columns = ", ".join(f"{literal(name)}: 'VARCHAR'" for name in names)
    quote = literal('"' if layout.is_quoted else "")
    rejects = f", store_rejects = true, rejects_limit = {max_rejects}" if max_rejects else ""
    return f"""read_csv(
        {literal(as_pattern(path))}, columns = {{{columns}}}, skip = {layout.lines_before_data},
        delim = {literal(layout.separator)}, quote = {quote}, escape = {quote},
        header = false, auto_detect = false, hive_partitioning = false{rejects}
    )"""


def _split(lines: list[str], separator: str) -> FileHead:
    rows = []
    for line in lines:
        # Each line by itself, so that a stray quotation mark cannot swallow the lines after it.
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        rows.append([cell.strip() for cell in cells])
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(row))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return FileHead(separator, rows, width, widths[width])
