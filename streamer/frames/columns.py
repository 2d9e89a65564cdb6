"""A frame's columns as Arrow arrays, with None, NaN, NaT and NA all as null."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from streamer.errors import EventError
from streamer.events.encoding import from_python, to_json, to_python


def to_arrow(frame: Any, is_wanted: Callable[[str], bool] = lambda name: True) -> pa.Table:
    """The wanted columns. A pandas index counts as columns if it has names."""
    if not hasattr(frame, "iloc"):
        table = pa.table(frame)
        return table.select([i for i, name in enumerate(table.column_names) if is_wanted(name)])
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    named = [*((name, frame.index.get_level_values(name)) for name in levels), *frame.items()]
    wanted = [(str(name), column) for name, column in named if is_wanted(str(name))]
    names = [name for name, _ in wanted]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise EventError(f"the frame has two columns called {repeated!r}", None, repeated)
    return pa.table([_from_pandas(name, column) for name, column in wanted], names=names)


def _from_pandas(name: str, column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        # Its cells are of several types, which JSON can hold.
        texts = [_as_json(name, index, cell) for index, cell in enumerate(column)]
        return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _as_json(name: str, index: int, cell: object) -> bytes | None:
    try:
        text = to_json(to_python(from_python(cell)))
    except (ValueError, TypeError) as error:
        raise EventError(f"the column {name!r}, row {index}: {error}", index, name) from None
    return None if text == b"null" else text
