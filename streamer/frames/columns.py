"""A frame's columns as Arrow arrays, with None, NaN, NaT and NA all as null."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from streamer.errors import EventError
from streamer.events.binary import binary_as_text
from streamer.events.encoding import from_python, to_python

#: Polars gives its texts and categories as views, which Arrow can neither decode nor write within a list.
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def to_arrow(frame: Any, is_wanted: Callable[[str], bool] = lambda name: True) -> pa.Table:
    """The wanted columns. A pandas index counts as columns if it has names."""
    is_pandas = hasattr(frame, "iloc")
    if is_pandas:
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        named = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    else:
        table = pa.table(frame)
        named = list(zip(table.column_names, table.columns, strict=True))
    wanted = [(str(name), column) for name, column in named if is_wanted(str(name))]
    names = [name for name, _ in wanted]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise EventError(f"the frame has two columns called {repeated!r}", None, repeated)
    columns = [_from_pandas(name, column) if is_pandas else column for name, column in wanted]
    return pa.table(list(map(_plain, names, columns)), names=names)


def _from_pandas(name: str, column: Any) -> pa.Array:
    # The bins of `pandas.cut` are categories, named as they print.
    if column.dtype.name == "category" and column.dtype.categories.dtype.name.startswith("interval"):
        column = column.array.rename_categories(str)
    if column.dtype != object or _is_uniform(column.dropna().tolist()):
        with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):
            return pa.array(column, from_pandas=True)
    return _json_column(name, column)


def _is_uniform(cells: list[Any]) -> bool:
    """Whether Python values are of one type, at any depth. Arrow would make a 5 among times a time."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {list, tuple, np.ndarray} and kinds:
        return _is_uniform([item for cell in cells if cell is not None for item in cell])
    if kinds == {dict}:
        maps = [cell for cell in cells if cell]
        by_key = defaultdict(list)
        for key, value in chain.from_iterable(map(dict.items, maps)):
            by_key[key].append(value)
        return all(isinstance(key, str) and _is_uniform(values) for key, values in by_key.items())
    return len(kinds) <= 1 or kinds == {int, float}


def _plain(name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column in a type that can be packed and written to Parquet, with the same values either way."""
    if isinstance(column.type, pa.UuidType):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    if (kind := _plain_type(column.type)) is not None:
        with suppress(pa.ArrowException):
            return column if kind == column.type else column.cast(kind)
    return _json_column(name, column.to_pylist(maps_as_pydicts="lossy"))


def _plain_type(kind: pa.DataType) -> pa.DataType | None:
    """None if only JSON will do."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind if isinstance(kind, pa.JsonType) else None
    if kind in _WITHOUT_VIEWS:
        return _WITHOUT_VIEWS[kind]
    if pa.types.is_dictionary(kind) and kind.value_type in _WITHOUT_VIEWS:
        return pa.dictionary(kind.index_type, _WITHOUT_VIEWS[kind.value_type])
    members = [kind.field(i) for i in range(kind.num_fields)]
    plain = [_plain_type(member.type) for member in members]
    if None in plain or pa.types.is_union(kind) or (pa.types.is_struct(kind) and not members):
        return None
    if plain == [member.type for member in members]:
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(zip(kind.names, plain, strict=True))
    return None if pa.types.is_map(kind) else pa.large_list(*plain)


def _json_column(name: str, cells: Iterable[object]) -> pa.Array:
    texts = [_as_json(name, index, cell) for index, cell in enumerate(cells)]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _as_json(name: str, index: int, cell: object) -> str | None:
    try:
        value = to_python(from_python(cell))
        # Unlike msgspec, this keeps an infinity, and lets binary have the text that features give it.
        return None if value is None or value != value else json.dumps(value, default=_as_text)
    except (ValueError, TypeError) as error:
        raise EventError(f"the column {name!r}, row {index}: {error}", index, name) from None


def _as_text(value: object) -> str:
    if isinstance(value, msgpack.Timestamp):
        return str(value.to_datetime())
    if not isinstance(value, bytes):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return binary_as_text(value)
