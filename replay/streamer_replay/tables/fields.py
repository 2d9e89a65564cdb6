"""Which columns of a sheet go into its events, under which names."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from streamer.config import Config, Source
from streamer.config.expressions import WILDCARD, Expression
from streamer.logs import get_logger
from streamer_replay.tables.options import TableOptions
from streamer_replay.tables.sheet import Content, Sheet, TableError
from streamer_replay.tables.values import value_sql

_log = get_logger(__name__)


class Fields:
    """Every column but the `withheld` ones.

    A column that a `configured` name finds takes that name, so the column `AD` gives the feature `ad`.
    """

    def __init__(
        self,
        sheet: Sheet,
        options: TableOptions,
        withheld: Collection[str] = (),
        configured: Collection[str] = (),
        numeric: Collection[str] = (),
    ) -> None:
        renamed = {sheet.find(name): name for name in configured}
        columns = {renamed.get(column, column): column for column in sheet.columns if column not in withheld}
        self.names = tuple(columns)
        self._is_json = [sheet.columns[column].content is Content.JSON for column in columns.values()]
        #: Items for a SELECT list, called f0, f1 and so on.
        self.selected = [
            f"{value_sql(sheet, column, options, numeric=name in numeric)} AS f{i}"
            for i, (name, column) in enumerate(columns.items())
        ]

    def take(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The fields under their own names, from the result of a query that has `selected`."""
        columns = [batch[f"f{i}"] for i in range(len(self.names))]
        for i, is_json in enumerate(self._is_json):
            if is_json:
                columns[i] = pa.ExtensionArray.from_storage(pa.json_(), columns[i])
        return pa.record_batch(columns, names=self.names)


def impression_fields(
    sheet: Sheet,
    options: TableOptions,
    config: Config,
    outcomes: Mapping[str, str],
    id_columns: Sequence[str | None],
) -> Fields:
    """The fields of an impression, once the configured features are checked against the sheet.

    `outcomes` has the columns that tell of a click, each with a word for it, such as "label".
    """
    features = config.features.fields
    # The time is written into every event, where `hour` and `weekday` may read it.
    paths = [path for path in config.features.paths if path != config.impressions.time]
    for name in (*features, *paths):
        _check_feature(sheet, name, config.impressions, outcomes, id_columns)
    _report_missing_features(sheet, features, config.impressions.time)
    withheld = {*outcomes, *overwritten_columns(sheet, config.impressions)} - set(map(sheet.find, features))
    return Fields(sheet, options, withheld, (*features, *paths), config.features.numeric)


def overwritten_columns(sheet: Sheet, source: Source) -> set[str]:
    """The columns whose place in an event is taken by its id and time."""
    return {column for name in (*source.id_paths, source.time) if (column := sheet.find(name))}


def find_id_columns(sheet: Sheet, given: Sequence[str], source: Source) -> list[str | None]:
    """The column for each part of the id, where there is one. `given` is the user's --id."""
    if not given:
        return [sheet.find(name) for name in source.id_paths]
    if len(given) != len(source.id_paths):
        raise TableError(
            f"--id names {len(given)} columns, but the configured id has {len(source.id_paths)}: "
            f"{', '.join(source.id_paths)}."
        )
    return [sheet.require(name, "--id") for name in given]


def take_ids(batch: pa.RecordBatch, parts: int) -> pa.Array:
    """The columns id0, id1 and so on, as `LogRows.ids`."""
    names = [f"id{i}" for i in range(parts)]
    return batch["id0"] if parts == 1 else batch.select(names).to_struct_array()


def _check_feature(
    sheet: Sheet, name: str, source: Source, outcomes: Mapping[str, str], id_columns: Sequence[str | None]
) -> None:
    column = sheet.find(name)
    if column and column in outcomes:
        raise TableError(
            f"[features] lists {name!r}, which is the {outcomes[column]}. An impression cannot know "
            "whether it will be clicked: take it out of [features]."
        )
    if name == source.time or (name in source.id_paths and column and column not in id_columns):
        key = "time" if name == source.time else "id"
        raise TableError(
            f"[features] lists {name!r}, where replay must write the impression's {key}. "
            f"Give impressions.{key} another name, and name the column with --{key}."
        )


def _report_missing_features(sheet: Sheet, features: Sequence[str], time: str) -> None:
    def is_computable(name: str) -> bool:
        expression = Expression.parse(name)
        if expression.arguments[0].endswith(WILDCARD):
            return any(map(expression.reads, sheet.columns))
        return all(path == time or _provides(sheet, path) for path in expression.arguments)

    missing = [name for name in features if not _provides(sheet, name) and not is_computable(name)]
    if len(missing) == len(features):
        raise TableError(
            f"{sheet.path} has none of the fields that [features] lists, such as {missing[0]!r}. "
            + sheet.suggest(missing[0])
        )
    for name in missing:
        _log.warning(
            f"No column provides the feature {name!r}, so it is always missing. {sheet.suggest(name)}"
        )


def _provides(sheet: Sheet, feature: str) -> bool:
    """Whether a feature is a column, a map of columns, or a path that may lie inside a JSON column."""
    return bool(sheet.find(feature)) or any(
        name.startswith(feature + ".") or (column.content is Content.JSON and feature.startswith(name + "."))
        for name, column in sheet.columns.items()
    )
