"""The configuration that ships for the Avito events."""

import tomllib
from importlib import resources
from pathlib import Path

from streamer.config import Config, load_config, parse_config
from streamer.logs import get_logger

_log = get_logger(__name__)


def _ready_text() -> str:
    return resources.files("streamer_replay.avito").joinpath("ready.toml").read_text("utf-8")


def ready_config() -> Config:
    return parse_config(tomllib.loads(_ready_text()))


def load_or_write_config(path: Path) -> Config:
    """Read a configuration file. If there is none, write the ready one there first."""
    if not path.exists():
        with path.open("x", encoding="utf-8") as file:
            file.write(_ready_text())
        _log.info("There was no configuration, so the ready one for Avito was written", file=str(path))
    return load_config(path)
