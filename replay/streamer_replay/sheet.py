"""A user's file as a table in a scratch database.

Columns are called c0, c1 and so on there, so a user's names are never part of a query.
"""

import difflib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import duckdb
import pyarrow as pa

from streamer.errors import StreamerError

BATCH_ROWS = 16_384


class TableError(StreamerError):
    """A table cannot be read, or does not fit the options or the configuration."""


class Scratch:
    """A database in a temporary folder. Work that does not fit in memory spills there."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="streamer-", ignore_cleanup_errors=True)
        self.folder = Path(self._folder.name)
        self.db = duckdb.connect(
            self.folder / "scratch.duckdb",
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": "1GB",
                "threads": 2,
            },
        )
        self.db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")

    def row(self, query: str, *parameters: object) -> Any:
        return next(iter(self.db.execute(query, parameters).fetchall()), None)

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        try:
            with self.db.cursor() as cursor:
                cursor.execute("SET enable_progress_bar = false")
                yield from cursor.sql(query).to_arrow_reader(BATCH_ROWS)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise TableError(f"{first_line(error)}. Set TMPDIR to a folder with more room.") from None

    def close(self) -> None:
        self.db.close()
        self._folder.cleanup()


class Column(NamedTuple):
    sql: str
    #: "cell" is text of unknown type, "json" is JSON text, and "typed" has its type from the file.
    kind: Literal["cell", "json", "typed"]

    @property
    def text(self) -> str:
        """SQL for the value as text, which is NULL if it is empty."""
        if self.kind == "cell":
            return self.sql
        value = f"{self.sql}::JSON ->> '$'" if self.kind == "json" else f"{self.sql}::VARCHAR"
        return f"nullif({value}, '')"


@dataclass
class Sheet:
    path: Path
    scratch: Scratch
    table: str
    #: By name. Nested fields have dotted names.
    columns: dict[str, Column]
    #: Says where in the file a row is, such as "line 12".
    locate: Callable[[int], str]
    #: What separates the cells of a CSV or TSV file.
    delimiter: str | None = None
    has_header: bool = True
    is_json: bool = False
    digest: str = ""

    def count(self, condition: str = "true") -> int:
        return int(self.scratch.row(f"SELECT count(*) FROM {self.table} WHERE {condition}")[0])

    def first(self, condition: str) -> int | None:
        """The first row that meets a condition."""
        found = self.scratch.row(f"SELECT rowid FROM {self.table} WHERE {condition} LIMIT 1")
        return found[0] if found else None

    def value(self, sql: str, row: int) -> Any:
        return self.scratch.row(f"SELECT {sql} FROM {self.table} WHERE rowid = {row}")[0]

    def type_of(self, sql: str) -> str:
        return str(self.scratch.db.sql(f"SELECT {sql} FROM {self.table}").types[0])

    def error(self, row: int, name: str, problem: str) -> TableError:
        text = self.value(self.columns[name].text, row)
        found = "is empty" if text is None else f"has {text[:80]!r}"
        return TableError(f"{self.path}, {self.locate(row)}: column {name!r} {found}. {problem}")

    def find(self, name: str) -> str | None:
        """The column of this name or else the only one that differs in letter case or spacing."""
        if name in self.columns:
            return name
        alike = [known for known in self.columns if fold(known) == fold(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, purpose: str) -> str:
        if found := self.find(name):
            return found
        raise TableError(f"{self.path} has no column {name!r} for {purpose}. {self.suggest(name)}")

    def suggest(self, name: str) -> str:
        names = list(self.columns)
        if not self.has_header:
            return f"It has no header, so its columns are {names[0]} to {names[-1]}; --columns names them."
        if nearest := difflib.get_close_matches(name, names, 1, 0.75):
            return f"Did you mean {nearest[0]!r}?"
        listed = ", ".join(repr(known[:40]) for known in names[:30])
        return f"Its columns are {listed}{', ...' if len(names) > 30 else '.'}"


def fold(name: str) -> str:
    return "_".join(name.casefold().split())


def literal(text: str) -> str:
    """Text as an SQL constant, for where a query cannot take a parameter."""
    return "'" + text.replace("'", "''") + "'"


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
