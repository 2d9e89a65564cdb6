"""Loads Parquet files, with each value as an ad server would give it to a scorer."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from streamer_replay.database import Database, file_list, literal
from streamer_replay.tables.sheet import Column, Content, Part, Sheet, TableError

#: Types that msgpack has too, alone or as the items of a list.
_PLAIN_TYPES = {"boolean", "varchar", "double", "bigint", "ubigint", "integer", "smallint", "tinyint"}
_SMALL_UNSIGNED_TYPES = {"utinyint", "usmallint", "uinteger"}


def load_parquet(path: Path, parts: Sequence[Part], database: Database, table: str) -> Sheet:
    """A column that only some files have is missing in the rows of the others."""
    for part in parts:
        _check_names(part)
    files = file_list(part.copy for part in parts)
    source = f"read_parquet({files}, union_by_name = true, hive_partitioning = false)"
    relation = database.connection.sql(f"FROM {source}")
    columns: dict[str, Column] = {}
    selected: list[str] = []
    for position, (top_name, top_type) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        for name, leaf, sql_type in _leaves(top_name, f"#{position}", top_type):
            content, sql = _conversion(leaf, sql_type)
            columns[name] = Column(f"c{len(selected)}", content)
            selected.append(f"{sql} AS {columns[name].sql}")
    database.execute(
        f"CREATE TABLE {table} AS SELECT file_index AS part, {', '.join(selected)} FROM {source}"
    )
    return Sheet(path, database, table, columns, parts, lambda _, row: f"row {row + 1}")


def _check_names(part: Part) -> None:
    """DuckDB would rename one of two columns that differ only in case, and the other would be read for it."""
    with suppress(pa.ArrowException, OSError):  # DuckDB gives the better message.
        names = pyarrow.parquet.read_schema(part.copy).names
        folded = [name.lower() for name in names]
        if alike := [name for name in names if folded.count(name.lower()) > 1]:
            raise TableError(f"the columns {' and '.join(map(repr, alike))} differ only in case. Rename one.")


def _leaves(name: str, sql: str, sql_type: Any) -> Iterator[tuple[str, str, Any]]:
    """The dotted name, SQL and type of each member of a struct, or of the column itself if it is none."""
    if sql_type.id != "struct":
        yield name, sql, sql_type
        return
    for member, member_type in sql_type.children:
        yield from _leaves(f"{name}.{member}", f"struct_extract({sql}, {literal(member)})", member_type)


def _conversion(sql: str, sql_type: Any) -> tuple[Content, str]:
    """What a field's column holds, and the SQL that fills it."""
    kind = sql_type.id
    if kind in ("list", "array", "map") and str(sql_type).lower().removesuffix("[]") not in _PLAIN_TYPES:
        return Content.JSON, f"to_json({sql})::VARCHAR"
    if kind == "blob":
        # As in `events.ids`, 16 bytes are a UUID unless they are all plain text.
        is_uuid = f"octet_length({sql}) = 16 AND NOT regexp_full_match(hex({sql}), '([2-7].)*')"
        as_text = f"coalesce(try(decode({sql})), lower(hex({sql})))"
        return Content.TYPED, f"CASE WHEN {is_uuid} THEN hex({sql})::UUID::VARCHAR ELSE {as_text} END"
    if kind == "float" or (kind == "decimal" and dict(sql_type.children)["scale"]):
        # A direct cast would turn a 32-bit 0.1 into 0.10000000149, which is not the 0.1 that a scorer gets.
        return Content.TYPED, f"{sql}::VARCHAR::DOUBLE"
    if kind in (*_PLAIN_TYPES, *_SMALL_UNSIGNED_TYPES, "list"):
        return Content.TYPED, sql
    return Content.TYPED, f"{sql}::VARCHAR"
