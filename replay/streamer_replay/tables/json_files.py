"""Loads JSON Lines or a JSON array of objects, with a column for each nested field."""

import itertools
import json
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from streamer.ingest.detection import MAX_MEMBERS
from streamer_replay.database import Database, file_list, literal
from streamer_replay.tables.sheet import Column, Content, Sheet, SheetFile, TableError

#: The keys that lead to a nested field.
_Keys = tuple[str, ...]
#: DuckDB needs several times this much memory to work out the shape of this much JSON.
_STRUCTURE_BYTES = 8 << 20
_NUMBER_TYPES = ("UBIGINT", "BIGINT", "HUGEINT", "DOUBLE")


def looks_like_json(start: str) -> bool:
    """`start` is the beginning of a file. An object under a title counts, so that the error names JSON."""
    return start.lstrip("[ \t\n").startswith("{") or any(map(_is_object, start.splitlines()[:3]))


def load_json(path: Path, parts: Sequence[SheetFile], database: Database, table: str) -> Sheet:
    structure: dict[str, Any] = {}
    for part in parts:
        structure = _merge_members(structure, _structure(part, database))
    if not structure:
        raise TableError(f"{path} has no rows.")

    columns: dict[str, Column] = {}
    selected = []
    pointers = []
    for i, (keys, json_type) in enumerate(_leaves(structure, ())):
        name = ".".join(keys)
        if name in columns:
            raise TableError(f"{path}: {name!r} is both a key and a nested field. Rename one.")
        content, sql = _conversion(f"leaves[{i + 1}]", json_type)
        columns[name] = Column(f"c{i}", content)
        selected.append(f"{sql} AS c{i}")
        pointers.append(_json_pointer(keys))
    database.execute(
        f"CREATE TABLE {table} AS SELECT part, {', '.join(selected)} "
        f"FROM (SELECT file_index AS part, json_extract(json, $1) AS leaves FROM {_objects(parts)})",
        pointers,
    )
    return Sheet(path, database, table, columns, parts, _locate, is_json=True)


def item_columns(database: Database, items: str, name: str) -> dict[str, Column]:
    """The fields of a list's items, as columns of the query `items`, which has each as the JSON `item`."""
    structure = reduce(_merge, _shapes(database, f"SELECT item::VARCHAR AS text FROM {items}"), "NULL")
    leaves = _leaves(structure, ()) if isinstance(structure, dict) else [((), structure)]
    columns = {}
    for keys, json_type in leaves:
        content, sql = _conversion(f"(item -> {literal(_json_pointer(keys) or '$')})", json_type)
        columns[".".join((name, *keys))] = Column(sql, content)
    return columns


def _objects(parts: Sequence[SheetFile]) -> str:
    files = file_list(part.copy for part in parts)
    return f"read_json_objects({files}, format = 'auto', hive_partitioning = false)"


def _structure(part: SheetFile, database: Database) -> dict[str, Any]:
    """The shape of all the objects together, such as {"ad": {"id": "UBIGINT"}, "tags": ["VARCHAR"]}."""
    structure: dict[str, Any] = {}
    try:
        for members in _shapes(database, f"SELECT json::VARCHAR AS text FROM {_objects([part])}"):
            if not isinstance(members, dict):
                raise _not_objects(part)
            structure = _merge_members(structure, members)
    # An error after the first batch comes through Arrow, as an OSError.
    except (duckdb.InvalidInputException, OSError):
        raise _not_objects(part) from None
    return structure


def _shapes(database: Database, query: str) -> Iterator[Any]:
    """The shape of each batch of the query's `text`. DuckDB would keep all of them in memory at once."""
    for batch in database.batches(query):
        rows = max(len(batch) * _STRUCTURE_BYTES // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), rows):
            relation = database.connection.from_arrow(pa.table(batch.slice(start, rows)))
            # `json_group_structure` does the same, but parses every row several times.
            listed = "'[' || string_agg(coalesce(text, 'null')) || ']'"
            ((shape,),) = relation.aggregate(f"json_structure({listed}) -> 0").fetchall()
            yield json.loads(shape)


def _merge_members(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {key: _merge(first.get(key, "NULL"), second.get(key, "NULL")) for key in first | second}


def _merge(first: Any, second: Any) -> Any:
    """The type of a field that has each of these types in some rows. "JSON" stands for any value."""
    if isinstance(first, dict) and isinstance(second, dict):
        members = _merge_members(first, second)
        return members if len(members) <= MAX_MEMBERS else "JSON"
    if second in (first, "NULL"):
        return first
    if first == "NULL":
        return second
    return "DOUBLE" if first in _NUMBER_TYPES and second in _NUMBER_TYPES else "JSON"


def _not_objects(part: SheetFile) -> TableError:
    number = next((number for number, line in _filled_lines(part.copy) if not _is_object(line)), None)
    where = f", line {number}" if number else ""
    return TableError(f"{part.path}{where}: expected JSON Lines, with one whole object on each line.")


def _leaves(structure: dict[str, Any], above: _Keys) -> Iterator[tuple[_Keys, Any]]:
    for key, json_type in structure.items():
        if isinstance(json_type, dict) and len(json_type) <= MAX_MEMBERS:
            yield from _leaves(json_type, (*above, key))
        else:
            yield (*above, key), json_type


def _conversion(leaf: str, json_type: Any) -> tuple[Content, str]:
    """What a field's column holds, and the SQL that fills it."""
    if json_type in ("VARCHAR", "NULL"):
        return Content.TYPED, f"{leaf} ->> '$'"
    # Numbers are typed later from their text, since DuckDB would round a long integer among floats.
    is_scalar = isinstance(json_type, str) and json_type != "JSON"
    return Content.UNTYPED if is_scalar else Content.JSON, f"nullif({leaf}::VARCHAR, 'null')"


def _json_pointer(keys: _Keys) -> str:
    """As RFC 6901 spells it."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _filled_lines(copy: Path) -> Iterator[tuple[int, str]]:
    with copy.open(encoding="utf-8") as text:
        yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())


def _locate(part: SheetFile, row: int) -> str:
    _, first_line = next(_filled_lines(part.copy))
    if not _is_object(first_line):
        return f"record {row + 1}"
    number, _ = next(itertools.islice(_filled_lines(part.copy), row, None))
    return f"line {number}"
