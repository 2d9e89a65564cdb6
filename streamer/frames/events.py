"""Columns as msgpack maps, one for each row. Dotted names are nested."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from streamer.config import FeatureSpec
from streamer.errors import EventError
from streamer.events.batch import Batch
from streamer.features.rules import FEATURES_FORMAT, Rules
from streamer.frames.columns import to_arrow
from streamer.frames.packing import pack, pack_maps

#: Columns by name. A value is an Arrow array, or such a dictionary for a nested map.
Tree = dict[str, Any]
#: Enough to hide the cost of the calls for each column, and few enough to stay in the processor's cache.
_BATCH_ROWS = 16_384


def frame_events(frame: Any, spec: FeatureSpec, rules: Rules, must_have_a_field: bool) -> Iterator[Batch]:
    """The rows of a frame, with only the columns that a model reads."""
    # A nested field lies within its column.
    aliases = [f"{alias}." for _, alias in rules.aliases]
    table = to_arrow(frame, lambda name: spec.reads(name) or any(a.startswith(f"{name}.") for a in aliases))
    if not table.num_columns and must_have_a_field:
        raise EventError(f"the frame has none of the model's fields: {', '.join(spec.fields):.200}", None)
    for start in range(0, len(frame), _BATCH_ROWS):
        rows = min(_BATCH_ROWS, len(frame) - start)
        columns = [column[start : start + rows].combine_chunks() for column in table.columns]
        fields = pa.record_batch(columns, names=table.column_names) if columns else None
        yield to_maps(fields, rows, rules.format)


def to_maps(fields: pa.RecordBatch | None, rows: int, features_format: int = FEATURES_FORMAT) -> Batch:
    """A msgpack map for each row, with no id or time. Its one other key keeps it from being null."""
    return pack_tree({"": pa.repeat(0, rows)} | tree_of(fields), rows, features_format)


def tree_of(fields: pa.RecordBatch | None) -> Tree:
    tree: Tree = {}
    if fields is not None:
        # Shallow names first, so that "a.b" is added to a struct column "a" and not replaced by it.
        for name, column in sorted(zip(fields.schema.names, fields.columns, strict=True), key=_depth):
            place(tree, name, column)
    return tree


def _depth(named: tuple[str, pa.Array]) -> int:
    return named[0].count(".")


def place(tree: Tree, path: str, column: pa.Array) -> None:
    """Put a column at a dotted path. If a value that is no map is in the way, the key keeps its dots."""
    head, dot, rest = path.partition(".")
    branch = tree.get(head, {})
    if dot and isinstance(branch, pa.StructArray):
        branch = dict(zip(branch.type.names, branch.flatten(), strict=True))
    if dot and isinstance(branch, dict):
        tree[head] = branch
        place(branch, rest, column)
    else:
        tree[path] = column


def pack_tree(tree: Tree, rows: int, features_format: int = FEATURES_FORMAT) -> Batch:
    columns = {}
    for name, branch in tree.items():
        try:
            if isinstance(branch, dict):
                columns[name] = pack_tree(branch, rows, features_format)
            else:
                columns[name] = pack(branch, features_format)
        except pa.ArrowException as error:
            raise EventError(f"the column {name!r} cannot be read: {error}", None, name) from None
    return pack_maps(columns, rows)
