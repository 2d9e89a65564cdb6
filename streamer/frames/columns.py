"""A frame's columns as Arrow arrays, with None, NaN, NaT and NA all as null."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from streamer.errors import EventError
from streamer.events.encoding import from_python, to_json, to_python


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
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        # Its cells are of several types, which JSON can hold.
        return _json_column(name, column)


def _plain(name: str, column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The column in a type that can be packed and written to Parquet, with the same values either way."""
    kind = column.type
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        # Polars gives its categories so, and Arrow cannot decode them.
        return column.cast(pa.dictionary(kind.index_type, pa.large_string()))
    if isinstance(kind, pa.UuidType):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    if _has_empty_struct(kind):
        return _json_column(name, column.to_pylist())
    return column


def _has_empty_struct(kind: pa.DataType) -> bool:
    children = [kind.field(i).type for i in range(kind.num_fields)]
    return any(map(_has_empty_struct, children)) if children else pa.types.is_struct(kind)


def _json_column(name: str, cells: Iterable[object]) -> pa.Array:
    texts = [_as_json(name, index, cell) for index, cell in enumerate(cells)]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _as_json(name: str, index: int, cell: object) -> bytes | None:
    try:
        text = to_json(to_python(from_python(cell)))
    except (ValueError, TypeError) as error:
        raise EventError(f"the column {name!r}, row {index}: {error}", index, name) from None
    return None if text == b"null" else text
