"""Loads Parquet files, with each value as an ad server would give it to a scorer."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from streamer_replay.database import Database, file_list, literal
from streamer_replay.tables.sheet import Column, Content, Sheet, SheetFile, TableError

#: Types that msgpack has too.
_PLAIN_TYPES = {"boolean", "varchar", "double", "bigint", "integer", "smallint", "tinyint"}
_PLAIN_TYPES |= {"ubigint", "uinteger", "usmallint", "utinyint"}
#: SQL that turns a count of each unit of duration into microseconds.
_TO_MICROSECONDS = {"s": "* 1000000", "ms": "* 1000", "us": "", "ns": "// 1000"}


class _Value(NamedTuple):
    """A column, or a value within one."""

    sql: str
    sql_type: Any
    #: Its type as Arrow has it, or null. Only that tells a duration from a number.
    arrow_type: pa.DataType

    def within(self, sql: str, sql_type: Any, member: str | int) -> "_Value":
        """`member` is a struct's name, or the place of a list's or a map's child."""
        kind = self.arrow_type
        if pa.types.is_map(kind):
            return _Value(sql, sql_type, kind.item_type if member else kind.key_type)
        is_known = kind.num_fields and (isinstance(member, int) or member in kind.names)
        return _Value(sql, sql_type, kind.field(member).type if is_known else pa.null())

    def members(self) -> Iterator[tuple[str, "_Value"]]:
        for name, sql_type in self.sql_type.children:
            yield name, self.within(f"struct_extract({self.sql}, {literal(name)})", sql_type, name)


def load_parquet(path: Path, parts: Sequence[SheetFile], database: Database, table: str) -> Sheet:
    """A column that only some files have is missing in the rows of the others."""
    arrow_types = _arrow_types(parts)
    files = file_list(part.copy for part in parts)
    source = f"read_parquet({files}, union_by_name = true, hive_partitioning = false)"
    relation = database.connection.sql(f"FROM {source}")
    columns: dict[str, Column] = {}
    selected: list[str] = []
    for position, (top_name, top_type) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        top = _Value(f"#{position}", top_type, arrow_types.get(top_name, pa.null()))
        for name, value in _leaves(top_name, top):
            content, sql = _conversion(value)
            columns[name] = Column(f"c{len(selected)}", content)
            selected.append(f"{sql} AS {columns[name].sql}")
    database.execute(
        f"CREATE TABLE {table} AS SELECT file_index AS part, {', '.join(selected)} FROM {source}"
    )
    return Sheet(path, database, table, columns, parts, lambda _, row: f"row {row + 1}")


def _arrow_types(parts: Sequence[SheetFile]) -> dict[str, pa.DataType]:
    """The types of the columns that hold durations, by name."""
    types: dict[str, pa.DataType] = {}
    for part in parts:
        try:
            schema = pyarrow.parquet.read_schema(part.copy)
        except (pa.ArrowException, OSError):
            continue  # DuckDB gives the better message.
        _check_names(schema.names)
        for field in schema:
            if _has_duration(field.type) and types.setdefault(field.name, field.type) != field.type:
                raise TableError(
                    f"the column {field.name!r} is a {field.type} in {part.path}, and a {types[field.name]} "
                    "in an earlier file. Write its durations in one unit."
                )
    return types


def _has_duration(kind: pa.DataType) -> bool:
    return pa.types.is_duration(kind) or any(
        _has_duration(kind.field(i).type) for i in range(kind.num_fields)
    )


def _check_names(names: list[str]) -> None:
    """DuckDB would rename one of two columns that differ only in case, and the other would be read for it."""
    folded = [name.lower() for name in names]
    if alike := [name for name in names if folded.count(name.lower()) > 1]:
        raise TableError(f"the columns {' and '.join(map(repr, alike))} differ only in case. Rename one.")


def _leaves(name: str, value: _Value) -> Iterator[tuple[str, _Value]]:
    """Each member of a struct with its dotted name, or the column itself if it is none."""
    if value.sql_type.id != "struct":
        yield name, value
        return
    for member_name, member in value.members():
        yield from _leaves(f"{name}.{member_name}", member)


def _conversion(value: _Value) -> tuple[Content, str]:
    """What a field's column holds, and the SQL that fills it."""
    sql_type = str(value.sql_type).lower()
    is_nested = value.sql_type.id in ("list", "array", "map")
    if sql_type == "json" or (is_nested and sql_type.removesuffix("[]") not in _PLAIN_TYPES):
        return Content.JSON, f"nullif(to_json({_plain_sql(value, 0)})::VARCHAR, 'null')"
    return Content.TYPED, _plain_sql(value, 0)


def _plain_sql(value: _Value, depth: int) -> str:
    """SQL for the value in types that JSON has too. `depth` keeps the variables of nested lists apart."""
    sql = value.sql
    kind = value.sql_type.id

    def each(listed: str, child: int) -> str:
        item = value.within(f"item{depth}", value.sql_type.children[child][1], child)
        return f"list_transform({listed}, lambda item{depth}: {_plain_sql(item, depth + 1)})"

    if kind in ("list", "array"):
        return each(sql, 0)
    if kind == "map":
        return f"map({each(f'map_keys({sql})', 0)}, {each(f'map_values({sql})', 1)})"
    if kind == "struct":
        members = ", ".join(
            f"{literal(name)}: {_plain_sql(member, depth)}" for name, member in value.members()
        )
        return f"CASE WHEN {sql} IS NOT NULL THEN {{{members}}} END"
    if pa.types.is_duration(value.arrow_type):
        return f"({sql}::HUGEINT {_TO_MICROSECONDS[value.arrow_type.unit]})::DOUBLE / 1e6"
    if kind == "interval":
        return f"epoch({sql})"
    if kind == "blob":
        # As `binary_as_text` has it.
        is_uuid = f"octet_length({sql}) = 16 AND NOT regexp_full_match(hex({sql}), '([2-7].)*')"
        as_text = f"coalesce(try(decode({sql})), lower(hex({sql})))"
        return f"CASE WHEN {is_uuid} THEN hex({sql})::UUID::VARCHAR ELSE {as_text} END"
    if kind == "float":
        # So that a replayed event has 0.1, and not 0.10000000149. Only in this range are they one feature.
        return f"CASE WHEN abs({sql}) BETWEEN 1e-3 AND 1e6 THEN {sql}::VARCHAR::DOUBLE ELSE {sql}::DOUBLE END"
    if kind == "decimal" and dict(value.sql_type.children)["scale"]:
        return f"{sql}::VARCHAR::DOUBLE"
    return sql if kind in _PLAIN_TYPES else f"{sql}::VARCHAR"
