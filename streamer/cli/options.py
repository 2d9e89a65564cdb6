"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The configuration.")]
DEFAULT_CONFIG = Path("streamer.toml")
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
