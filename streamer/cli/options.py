"""Options that several commands take."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from streamer.config import Config

_Report = TypeVar("_Report")

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The configuration.")]
DEFAULT_CONFIG = Path("streamer.toml")
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--name", metavar="MODEL", help="Default: the configuration's `model`, or else the live one."
    ),
]


def load_config(path: Path) -> "Config":
    from streamer import config

    return config.load_config(path)


def option_in(panel: str, name: str, metavar: str | None, text: str) -> object:
    """An option that `--help` lists under a heading."""
    return typer.Option(name, metavar=metavar, help=text, show_default=False, rich_help_panel=panel)


def show(report: _Report, as_json: bool, for_people: Callable[[_Report], None]) -> None:
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        for_people(report)


def chosen_model(name: str | None, config: "Config") -> str | None:
    """The model that a command is about. None stands for whichever is live."""
    from streamer.config.schema import DEFAULT_MODEL

    return name or (None if config.model == DEFAULT_MODEL else config.model)


def time_ms(option: str, text: str | None) -> int | None:
    """A time as events spell it, in UTC unless it names a zone."""
    from streamer.config.sources import Impressions
    from streamer.events.batch import Batch
    from streamer.events.encoding import from_python
    from streamer.prepare.keys import KeyReader

    if text is None:
        return None
    keys = KeyReader(Impressions()).read(Batch.of([from_python({"id": 0, "time": text})]))
    if keys.problems[0]:
        raise typer.BadParameter(f"{text!r} is not a time, such as 2027-01-31T14:30:00Z", param_hint=option)
    return int(keys.time_ms[0])
