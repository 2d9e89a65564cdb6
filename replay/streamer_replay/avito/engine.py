"""DuckDB with a memory limit, and Parquet files in a scratch folder as its tables."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

MEMORY_LIMIT = "1500MB"
# Each thread holds buffers of its own, so a large machine would otherwise run into the limit.
MAX_THREADS = 4


class Engine:
    def __init__(self, sql: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self.sql = sql
        self.scratch = scratch

    def value(self, query: str) -> Any:
        return self.sql.execute(query).fetchall()[0][0]

    def write(self, query: str, path: Path, options: str = "COMPRESSION zstd", **values: Any) -> int:
        """Save a query's rows as Parquet, and return their number."""
        statement = f"COPY ({query}) TO $target (FORMAT parquet, {options})"
        return int(self.sql.execute(statement, {"target": str(path), **values}).fetchall()[0][0])

    def view(self, name: str, *paths: Path) -> None:
        patterns = [exactly(path) for path in paths]
        self.sql.read_parquet(patterns, hive_partitioning=False).create_view(name)

    def scatter(self, name: str, query: str) -> None:
        """Add a query's rows to the pile `name`, apart by their `part` column."""
        self.write(query, self.scratch / name, "COMPRESSION lz4, PARTITION_BY (part), APPEND")
        self.write(f"SELECT * EXCLUDE part FROM ({query}) LIMIT 0", self.scratch / f"{name}.parquet")

    @contextmanager
    def gather(self, name: str, part: int) -> Iterator[None]:
        """Make one part of a pile a view, and delete it after use."""
        folder = self.scratch / name / f"part={part}"
        # The file of no rows gives an empty part its columns.
        self.view(name, *(list(folder.glob("*.parquet")) or [self.scratch / f"{name}.parquet"]))
        yield
        if folder.exists():
            shutil.rmtree(folder)


@contextmanager
def open_engine(scratch: Path) -> Iterator[Engine]:
    settings: dict[str, Any] = {
        "memory_limit": MEMORY_LIMIT,
        "threads": min(MAX_THREADS, os.cpu_count() or 1),
        "temp_directory": str(scratch / "spill"),
        # Our joins have their small side on the right. DuckDB's guess from Parquet files is often worse.
        "disabled_optimizers": "join_order,build_side_probe_side",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    with duckdb.connect(config=settings) as sql:
        sql.execute("SET enable_progress_bar = false")
        # The full set has 113 parts. With fewer files open, each would be written in thousands of pieces.
        sql.execute("SET partitioned_write_max_open_files = 160")
        yield Engine(sql, scratch)


def exactly(path: Path) -> str:
    """DuckDB takes every path that it reads for a pattern."""
    return glob.escape(str(path))
