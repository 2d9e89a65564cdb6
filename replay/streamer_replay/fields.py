"""Which columns of a sheet go into its events, under which names."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from streamer.config import Config, Source
from streamer.logs import get_logger
from streamer_replay import spellings
from streamer_replay.sheet import Sheet, TableError
from streamer_replay.table_options import TableOptions

_log = get_logger(__name__)


class Fields:
    """Every column but the `withheld` ones. Those that are `wanted` are named as the configuration has it."""

    def __init__(
        self,
        sheet: Sheet,
        options: TableOptions,
        withheld: Collection[str] = (),
        wanted: Collection[str] = (),
        numeric: Collection[str] = (),
    ) -> None:
        spelled = {sheet.find(name): name for name in wanted}
        kept = {spelled.get(name, name): name for name in sheet.columns if name not in withheld}
        self.names = tuple(kept)
        self._is_json = [sheet.columns[name].kind == "json" for name in kept.values()]
        #: Items for a SELECT list, called f0, f1 and so on.
        self.selected = [
            f"{spellings.value(sheet, column, options, numeric=name in numeric)} AS f{i}"
            for i, (name, column) in enumerate(kept.items())
        ]

    def take(self, batch: pa.RecordBatch) -> pa.RecordBatch:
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
    ids: Sequence[str | None],
) -> Fields:
    """Check the configured features against the sheet. `outcomes` says what each withheld column is."""
    source, features = config.impressions, config.features.fields
    missing = []
    for name in features:
        column = sheet.find(name)
        if column and column in outcomes:
            raise TableError(
                f"[features] lists {name!r}, which is the {outcomes[column]}. An impression cannot know "
                "whether it will be clicked: take it out of [features]."
            )
        if name == source.time or (name in source.id_paths and column and column not in ids):
            key = "time" if name == source.time else "id"
            raise TableError(
                f"[features] lists {name!r}, where replay must write the impression's {key}. "
                f"Give impressions.{key} another name, and name the column with --{key}."
            )
        if not column and not any(_provides(sheet, known, name) for known in sheet.columns):
            missing.append(name)
    if len(missing) == len(features):
        raise TableError(
            f"{sheet.path} has none of the fields that [features] lists, such as {missing[0]!r}. "
            + sheet.suggest(missing[0])
        )
    for name in missing:
        _log.warning(
            f"No column provides the feature {name!r}, so it is always missing. {sheet.suggest(name)}"
        )
    return Fields(
        sheet,
        options,
        {*outcomes, *replaced(sheet, source)} - set(map(sheet.find, features)),
        features,
        config.features.numeric,
    )


def replaced(sheet: Sheet, source: Source) -> set[str]:
    """The columns whose place in an event is taken by its id and time."""
    return {column for name in (*source.id_paths, source.time) if (column := sheet.find(name))}


def id_columns(sheet: Sheet, given: Sequence[str], source: Source) -> list[str | None]:
    """The column for each part of the id, where there is one."""
    if not given:
        return [sheet.find(name) for name in source.id_paths]
    if len(given) != len(source.id_paths):
        raise TableError(
            f"--id names {len(given)} columns, but the configured id has {len(source.id_paths)}: "
            f"{', '.join(source.id_paths)}."
        )
    return [sheet.require(name, "--id") for name in given]


def take_ids(batch: pa.RecordBatch, parts: int) -> pa.Array:
    """The columns id0, id1 and so on, as `Rows.ids`."""
    names = [f"id{i}" for i in range(parts)]
    return batch["id0"] if parts == 1 else batch.select(names).to_struct_array()


def _provides(sheet: Sheet, column: str, feature: str) -> bool:
    """Whether a feature is a map of such columns, or may lie inside this one."""
    is_json = sheet.columns[column].kind == "json"
    return column.startswith(feature + ".") or (is_json and feature.startswith(column + "."))
