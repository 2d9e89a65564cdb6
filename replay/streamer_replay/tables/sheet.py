"""A user's file as a table in a temporary database.

Columns are called c0, c1 and so on there, so a user's names are never part of a query.
"""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamer.errors import StreamerError
from streamer_replay.database import Database
from streamer_replay.spellings import fold_name

#: How alike a column's name must be to a mistyped one to be suggested, from 0 to 1.
_MIN_LIKENESS = 0.75
#: Keeps an error about a wide table readable.
_MAX_LISTED_COLUMNS = 30


class TableError(StreamerError):
    """A table cannot be read, or does not fit the options or the configuration."""


class Content(Enum):
    #: Text whose type is still to be worked out, as in a CSV file.
    UNTYPED = auto()
    #: JSON text: lists, maps, or values whose types differ between rows.
    JSON = auto()
    #: Values that have their type from the file.
    TYPED = auto()


class Column(NamedTuple):
    sql: str
    content: Content

    @property
    def text(self) -> str:
        """SQL for the value as text, which is NULL if it is empty."""
        if self.content is Content.UNTYPED:
            return self.sql
        value = f"{self.sql}::JSON ->> '$'" if self.content is Content.JSON else f"{self.sql}::VARCHAR"
        return f"nullif({value}, '')"


class SheetFile(NamedTuple):
    """One of a table's files."""

    path: Path
    #: What the loaders read: uncompressed, with the one kind of line end that DuckDB needs, and under a name
    #: that it cannot take for a pattern.
    copy: Path


@dataclass
class Sheet:
    """Rows are numbered from 0 in the files' order, which is DuckDB's `rowid`.

    Beside the user's columns, the table has `part`: the index of each row's file in `parts`.
    """

    path: Path
    database: Database
    table: str
    #: By name. Nested fields have dotted names.
    columns: dict[str, Column]
    parts: Sequence[SheetFile]
    #: Says where a file's nth row is, such as "line 12".
    locate_in_part: Callable[[SheetFile, int], str]
    #: None unless the file is CSV or TSV.
    separator: str | None = None
    has_header: bool = True
    is_json: bool = False
    #: A short hash of the file's content.
    digest: str = ""
    #: The sheet that this was split or filtered from. Then the table has `origin`, its row, and no `part`.
    origin: "Sheet | None" = None

    def locate(self, row: int) -> str:
        """Where a row is, such as "line 12". The file is named too, unless it is `path`."""
        if self.origin:
            return self.origin.locate(self.value("origin", row))
        index = self.value("part", row)
        part = self.parts[index]
        place = self.locate_in_part(part, row - self.count(f"part < {index}"))
        return place if part.path == self.path else f"{place} of {part.path}"

    def count(self, condition: str = "true") -> int:
        return int(self.database.value(f"SELECT count(*) FROM {self.table} WHERE {condition}"))

    def first(self, condition: str) -> int | None:
        """The first row that meets a condition."""
        row: int | None = self.database.value(f"SELECT rowid FROM {self.table} WHERE {condition} LIMIT 1")
        return row

    def is_rising(self, integer_sql: str) -> bool:
        """Whether no row has a lower value than the row before."""
        last = np.empty(0, np.int64)
        # A window function would work the values out on one core only.
        for batch in self.database.batches(f"SELECT {integer_sql} FROM {self.table}"):
            values = np.concatenate([last, batch[0]])
            if (values[1:] < values[:-1]).any():
                return False
            last = values[-1:]
        return True

    def holds_throughout(self, text: str, condition: str) -> bool:
        """Whether a condition is true in every row in which the SQL `text` has a value."""
        return self.first(f"{text} IS NOT NULL AND ({condition}) IS NOT TRUE") is None

    def fitting(self, name: str, text: str, readings: Mapping[str, str], problem: str) -> list[str]:
        """The spellings that read all of a column's `text`. Each has SQL, which gives NULL for a misfit."""
        misfits = {key: self.first(f"{text} IS NOT NULL AND {sql} IS NULL") for key, sql in readings.items()}
        if fitting := [key for key, row in misfits.items() if row is None]:
            return fitting
        # The spelling that got furthest is the likeliest, so show the row that stopped it.
        first_row = self.first(f"{text} IS NOT NULL") or 0
        raise self.error(max(filter(None, misfits.values()), default=first_row), name, problem)

    def value(self, sql: str, row: int) -> Any:
        return self.database.value(f"SELECT {sql} FROM {self.table} WHERE rowid = {row}")

    def error(self, row: int, name: str, problem: str) -> TableError:
        """An error that shows one cell and says where it is."""
        text = self.value(self.columns[name].text, row)
        found = "is empty" if text is None else f"has {text[:80]!r}"
        return TableError(f"{self.path}, {self.locate(row)}: column {name!r} {found}. {problem}")

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that differs from it in letter case or spacing."""
        if name in self.columns:
            return name
        alike = [known for known in self.columns if fold_name(known) == fold_name(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, purpose: str) -> str:
        if found := self.find(name):
            return found
        raise TableError(f"{self.path} has no column {name!r} for {purpose}. {self.suggest(name)}")

    def suggest(self, name: str) -> str:
        """A sentence of help for someone who named a column that is not there."""
        names = list(self.columns)
        if not self.has_header:
            return f"It has no header, so its columns are {names[0]} to {names[-1]}; --columns names them."
        if nearest := difflib.get_close_matches(name, names, 1, _MIN_LIKENESS):
            return f"Did you mean {nearest[0]!r}?"
        listed = ", ".join(repr(known[:40]) for known in names[:_MAX_LISTED_COLUMNS])
        return f"Its columns are {listed}{', ...' if len(names) > _MAX_LISTED_COLUMNS else '.'}"
