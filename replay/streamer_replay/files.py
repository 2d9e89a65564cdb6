"""Loads a CSV, TSV, JSON Lines or Parquet file, told apart by content, into a scratch database."""

import gzip
import hashlib
import io
import itertools
import json
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from streamer.events.limits import MAX_EVENT_BYTES
from streamer_replay.delimited import load_delimited
from streamer_replay.sheet import Column, Scratch, Sheet, TableError, first_line, literal
from streamer_replay.table_options import TableOptions

#: An object with more keys than this is a map of data, not a group of columns.
_MAX_MEMBERS = 256
_PLAIN = {"boolean", "varchar", "double", "bigint", "ubigint", "integer", "smallint", "tinyint"}
_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a workbook", b"\xd0\xcf\x11\xe0": "an Excel workbook"}


def load(path: Path, scratch: Scratch, table: str, options: TableOptions) -> Sheet:
    """Load every row, in the file's order. Only the file's structure is checked here."""
    if not path.is_file():
        raise TableError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
    copy = scratch.folder / table
    try:
        sheet = _load(path, copy, scratch, table, options)
    except UnicodeDecodeError:
        raise TableError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TableError(f"{path}: the gzip data is damaged or cut short.") from None
    except duckdb.Error as error:
        raise TableError(f"{path}: {first_line(error).replace(str(copy), path.name)}.") from None
    sizes = ", ".join(f"strlen({column.sql}::VARCHAR)" for column in sheet.columns.values())
    if (row := sheet.first(f"list_sum([{sizes}]) > {MAX_EVENT_BYTES}")) is not None:
        raise TableError(
            f"{path}, {sheet.locate(row)}: an event may have {MAX_EVENT_BYTES >> 10} KiB at most."
        )
    with copy.open("rb") as content:
        sheet.digest = hashlib.file_digest(content, "sha256").hexdigest()[:12]
    return sheet


def _load(path: Path, copy: Path, scratch: Scratch, table: str, options: TableOptions) -> Sheet:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if zipped else path.open("rb") as source:
        magic = source.read(4)
        source.seek(0)
        if magic in _OTHER_FORMATS:
            raise TableError(f"{path} is {_OTHER_FORMATS[magic]}. Give CSV, TSV, JSON Lines or Parquet.")
        if magic == b"PAR1":
            if zipped:
                with copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
            else:
                copy.symlink_to(path.resolve())
            return _load_parquet(path, copy, scratch, table)
        # The copy has one kind of line end, which DuckDB needs, and a name that it cannot take for a pattern.
        with copy.open("w", encoding="utf-8", newline="\n") as text:
            shutil.copyfileobj(io.TextIOWrapper(source, "utf-8-sig"), text, 1 << 20)
    with copy.open(encoding="utf-8") as text:
        head = text.read(4096).lstrip()
    if not head:
        raise TableError(f"{path} is empty.")
    if "\0" in head:
        raise TableError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.")
    if head.lstrip("[ \t\n").startswith("{") or any(map(_is_object, head.splitlines()[:3])):
        return _load_json(path, copy, scratch, table)
    return load_delimited(path, copy, scratch, table, options)


def _load_json(path: Path, copy: Path, scratch: Scratch, table: str) -> Sheet:
    objects = f"read_json_objects({literal(str(copy))}, format = 'auto', hive_partitioning = false)"

    def lines() -> Iterator[tuple[int, str]]:
        with copy.open(encoding="utf-8") as text:
            yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())

    def locate(row: int) -> str:
        if not _is_object(next(lines())[1]):
            return f"record {row + 1}"
        return f"line {next(itertools.islice(lines(), row, None))[0]}"

    try:
        structure = json.loads(scratch.row(f"SELECT json_group_structure(json) FROM {objects}")[0])
    except duckdb.InvalidInputException:
        structure = None
    if not isinstance(structure, dict):
        number = next((number for number, line in lines() if not _is_object(line)), None)
        where = f", line {number}" if number else ""
        raise TableError(f"{path}{where}: expected JSON Lines, with one whole object on each line.")

    leaves = dict(_json_leaves(structure, ()))
    pointers = ["".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys) for keys in leaves]
    columns: dict[str, Column] = {}
    selected = []
    for i, (keys, kind) in enumerate(leaves.items()):
        if kind in ("VARCHAR", "NULL"):
            column, sql = Column(f"c{i}", "typed"), f"v[{i + 1}] ->> '$'"
        else:
            # Numbers are typed from their text, as DuckDB would round a long integer among floats.
            is_scalar = isinstance(kind, str) and kind != "JSON"
            column, sql = (
                Column(f"c{i}", "cell" if is_scalar else "json"),
                f"nullif(v[{i + 1}]::VARCHAR, 'null')",
            )
        if columns.setdefault(".".join(keys), column) != column:
            raise TableError(f"{path}: {'.'.join(keys)!r} is both a key and a nested field. Rename one.")
        selected.append(f"{sql} AS c{i}")
    scratch.db.execute(
        f"CREATE TABLE {table} AS SELECT {', '.join(selected)} "
        f"FROM (SELECT json_extract(json, $1) AS v FROM {objects})",
        [pointers],
    )
    return Sheet(path, scratch, table, columns, locate, is_json=True)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _json_leaves(structure: dict[str, Any], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, kind in structure.items():
        if isinstance(kind, dict) and len(kind) <= _MAX_MEMBERS:
            yield from _json_leaves(kind, (*above, key))
        else:
            yield (*above, key), kind


def _load_parquet(path: Path, copy: Path, scratch: Scratch, table: str) -> Sheet:
    source = f"read_parquet({literal(str(copy))}, hive_partitioning = false)"
    relation = scratch.db.sql(f"FROM {source}")
    columns: dict[str, Column] = {}
    selected: list[str] = []

    def add(name: str, sql: str, kind: Any) -> None:
        if kind.id == "struct":
            for member, member_kind in kind.children:
                add(f"{name}.{member}", f"struct_extract({sql}, {literal(member)})", member_kind)
            return
        column = Column(f"c{len(selected)}", "typed")
        if kind.id in ("list", "array", "map") and str(kind).lower().removesuffix("[]") not in _PLAIN:
            column, sql = Column(column.sql, "json"), f"to_json({sql})::VARCHAR"
        elif kind.id == "blob":
            sql = f"coalesce(try(decode({sql})), lower(hex({sql})))"
        elif kind.id == "float" or (kind.id == "decimal" and dict(kind.children)["scale"]):
            # Through text, so that a 32-bit 0.1 is the 0.1 that a scorer is given.
            sql = f"{sql}::VARCHAR::DOUBLE"
        elif kind.id not in (*_PLAIN, "list", "utinyint", "usmallint", "uinteger"):
            sql = f"{sql}::VARCHAR"
        columns[name] = column
        selected.append(f"{sql} AS {column.sql}")

    for position, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        add(name, f"#{position}", kind)
    scratch.db.execute(f"CREATE TABLE {table} AS SELECT {', '.join(selected)} FROM {source}")
    return Sheet(path, scratch, table, columns, lambda row: f"row {row + 1}")
