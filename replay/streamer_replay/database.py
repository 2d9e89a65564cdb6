"""DuckDB as replay uses it: with bounded memory, spilling to one folder, and never downloading anything."""

import glob
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from streamer.errors import StreamerError

#: Large enough to hide the cost of a Python call, and small enough to be a few megabytes.
_BATCH_ROWS = 16_384
#: What DuckDB raises when the disk or its memory limit is exhausted.
OUT_OF_ROOM = (duckdb.IOException, duckdb.OutOfMemoryException)
#: For users' tables, whatever their size.
_TABLE_MEMORY_LIMIT = "1GB"


class Database(AbstractContextManager["Database"]):
    """Work that does not fit in `memory_limit` spills into `folder`."""

    def __init__(
        self,
        folder: Path,
        *,
        memory_limit: str,
        threads: int,
        file_name: str | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        """With a `file_name`, tables are kept compressed in that file of `folder`, and not in memory."""
        self.folder = folder
        self.connection = duckdb.connect(
            folder / file_name if file_name else ":memory:",
            config={
                "memory_limit": memory_limit,
                "threads": threads,
                "temp_directory": str(folder / "spill"),
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                # Otherwise a table's name could resolve to a Python variable of that name.
                "python_enable_replacements": False,
                **(settings or {}),
            },
        )
        self.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")

    def execute(self, statements: str, *parameters: object) -> None:
        self.connection.execute(statements, parameters)

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(query, parameters).fetchall()

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.rows(query, *parameters)
        return rows[0][0] if rows else None

    def type_of(self, expression: str, table: str) -> str:
        return str(self.connection.sql(f"SELECT {expression} FROM {table}").types[0])

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """Stream a result. Each has a cursor of its own, so that several can be read at once."""
        try:
            with self.connection.cursor() as cursor:
                cursor.execute("SET enable_progress_bar = false")
                yield from cursor.sql(query).to_arrow_reader(_BATCH_ROWS)
        except OUT_OF_ROOM as error:
            raise StreamerError(f"{first_line(error)}. Set TMPDIR to a folder with more room.") from None

    def write_parquet(self, query: str, path: Path, options: str = "COMPRESSION zstd") -> int:
        """Save a query's rows, and return their number."""
        return int(self.value(f"COPY ({query}) TO $1 (FORMAT parquet, {options})", str(path)))

    def view_parquet(self, name: str, *paths: Path) -> None:
        patterns = [as_pattern(path) for path in paths]
        self.connection.read_parquet(patterns, hive_partitioning=False).create_view(name)

    def close(self) -> None:
        self.connection.close()

    def __exit__(self, *exception: object) -> None:
        self.close()


class TemporaryDatabase(Database):
    """For users' tables. Its folder, which holds a copy of their data, is deleted when it closes."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="streamer-", ignore_cleanup_errors=True)
        # Each thread holds buffers of its own, so more threads would need more than this memory.
        super().__init__(
            Path(self._temporary.name),
            memory_limit=_TABLE_MEMORY_LIMIT,
            threads=2,
            file_name="log.duckdb",
            # It turns a long IN list into a join. A scan gives rows in their order, and a join does not.
            settings={"disabled_optimizers": "in_clause"},
        )

    def close(self) -> None:
        super().close()
        self._temporary.cleanup()


def literal(text: str) -> str:
    """Text as an SQL constant, for where a query cannot take a parameter."""
    return "'" + text.replace("'", "''") + "'"


def as_pattern(path: Path) -> str:
    """DuckDB expands `*` and `[]` in every path that it reads. This pattern matches only the path itself."""
    return glob.escape(str(path))


def file_list(paths: Iterable[Path]) -> str:
    """SQL for a reader's list of exactly these files. Its `file_index` counts them from 0."""
    return f"[{', '.join(literal(as_pattern(path)) for path in paths)}]"


def first_line(error: Exception) -> str:
    """DuckDB's message, without the query and the advice that follow it."""
    return str(error).partition("\n")[0].rstrip(".")
