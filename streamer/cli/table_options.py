"""The options of every command that reads a user's table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from streamer_replay.table_options import TableOptions


def _option(name: str, metavar: str, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, rich_help_panel="Table")


Label = Annotated[str | None, _option("--label", "COL", "The column that says whether there was a click.")]
ClicksFile = Annotated[Path | None, _option("--clicks", "FILE", "A separate log of clicks, for no --label.")]
Id = Annotated[
    list[str] | None,
    _option("--id", "COL", "The id column; repeat it for a compound id. Default: impressions.id."),
]
Time = Annotated[str | None, _option("--time", "COL", "The impression's time. Default: impressions.time.")]
ClickTime = Annotated[str | None, _option("--click-time", "COL", "The click's time. Default: made up.")]
Columns = Annotated[
    str | None, _option("--columns", "NAMES", "Names for a CSV or TSV file's columns, like label,I1..I13.")
]
TimeFormat = Annotated[
    str | None, _option("--time-format", "FORMAT", "For ambiguous times: a format like %d/%m/%Y, or epoch.")
]
Decimal = Annotated[str | None, _option("--decimal", "MARK", "For ambiguous numbers: '.' or ','.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Seeds whatever is made up.")]


def table_options(
    *,
    label: str | None = None,
    id: list[str] | None = None,
    time: str | None = None,
    click_time: str | None = None,
    columns: str | None = None,
    time_format: str | None = None,
    decimal: str | None = None,
    seed: int = 0,
) -> "TableOptions":
    from streamer_replay.table_options import TableOptions

    if decimal not in (None, ".", ","):
        raise typer.BadParameter("it is '.' or ','", param_hint="--decimal")
    return TableOptions(
        label=label,
        id=tuple(id or ()),
        time=time,
        click_time=click_time,
        columns=tuple(name.strip() for name in columns.split(",")) if columns else (),
        time_format=time_format,
        decimal=decimal,
        seed=seed,
    )
