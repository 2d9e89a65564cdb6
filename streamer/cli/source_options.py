"""The options of the commands that read recorded traffic: `init`, `replay`, `evaluate` and `train`."""

from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli.options import option_in

if TYPE_CHECKING:
    from streamer_replay.sources import SourceOptions
    from streamer_replay.tables.options import TableOptions


_table = partial(option_in, "Table")


@dataclass(frozen=True, kw_only=True)
class ColumnArguments:
    """What a table's columns are, and how they are spelled."""

    label: Annotated[
        str | None, _table("--label", "COL", "The column that says whether there was a click.")
    ] = None
    id: Annotated[
        list[str] | None,
        _table("--id", "COL", "The id column; repeat it for a compound id. Default: impressions.id."),
    ] = None
    time: Annotated[
        str | None, _table("--time", "COL", "The impression's time. Default: impressions.time.")
    ] = None
    columns: Annotated[
        str | None, _table("--columns", "NAMES", "Names for a CSV or TSV file's columns, like label,I1..I13.")
    ] = None
    time_format: Annotated[
        str | None,
        _table("--time-format", "FORMAT", "For ambiguous times: a format like %d/%m/%Y, or epoch."),
    ] = None
    decimal: Annotated[str | None, _table("--decimal", "MARK", "For ambiguous numbers: '.' or ','.")] = None

    def table_options(self) -> "TableOptions":
        from streamer_replay.tables.options import TableOptions

        if self.decimal not in (None, ".", ","):
            raise typer.BadParameter("it is '.' or ','", param_hint="--decimal")
        return TableOptions(
            label=self.label,
            id=tuple(self.id or ()),
            time=self.time,
            columns=tuple(name.strip() for name in self.columns.split(",")) if self.columns else (),
            time_format=self.time_format,
            decimal=self.decimal,
        )


@dataclass(frozen=True, kw_only=True)
class TableArguments(ColumnArguments):
    """Adds where a table's clicks and their times come from."""

    clicks: Annotated[
        Path | None, _table("--clicks", "FILE", "A separate log of clicks, for no --label.")
    ] = None
    click_time: Annotated[
        str | None, _table("--click-time", "COL", "The click's time. Default: made up.")
    ] = None
    seed: Annotated[int, typer.Option("--seed", min=0, help="Seeds whatever is made up.")] = 0

    def table_options(self) -> "TableOptions":
        return replace(super().table_options(), click_time=self.click_time, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class AvitoArguments:
    """Which rows of an Avito folder to take."""

    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help="Start here, like 2015-05-12 or 2015-05-12T18:30."),
    ] = None
    stop: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Stop just before this time.")] = (
        None
    )
    user_share: Annotated[
        float, typer.Option("--user-share", metavar="SHARE", help="Keep this share of the users, like 0.1.")
    ] = 1.0
    cache: Annotated[
        Path | None,
        typer.Option(
            "--cache", metavar="DIR", help="Where to keep the joined rows. Default: beside the files."
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SourceArguments(AvitoArguments, TableArguments):
    """For a command that takes either a table or an Avito folder."""

    def source_options(self) -> "SourceOptions":
        from streamer_replay.sources import SourceOptions

        of_avito = {each.name: getattr(self, each.name) for each in fields(AvitoArguments)}
        return SourceOptions(table=self.table_options(), clicks=self.clicks, **of_avito)
