"""Streamer as it is installed: its version, and the command that adds an extra to it."""

import shlex
import sys
from importlib import metadata

#: Not `streamer`: an installer would fetch an unrelated program of that name, and remove this one.
NAME = "streamer-ctr"

#: The extra that brings each optional module.
_EXTRAS = {
    **dict.fromkeys(("duckdb", "pyarrow", "py7zr"), "replay"),
    **dict.fromkeys(("jgo", "rattler"), "broker"),
    **dict.fromkeys(("uvicorn", "uvloop", "httptools"), "serve"),
    **dict.fromkeys(("jinja2", "plotly"), "report"),
    **dict.fromkeys(("sklearn", "xgboost"), "baselines"),
    "chartkick": "charts",
    "fastavro": "avro",
    "google": "protobuf",
    # The schema registry's client needs these, and either extra brings it.
    **dict.fromkeys(("attrs", "authlib", "cachetools", "httpx2"), "avro,protobuf"),
}


def version() -> str:
    return metadata.version(NAME)


def how_to_install(module: str | None) -> str | None:
    """The command that brings an optional module into this very environment. None for any other module."""
    extra = _EXTRAS.get((module or "").partition(".")[0])
    if extra is None:
        return None
    # An environment that uv has made has no pip.
    is_from_uv = (metadata.distribution(NAME).read_text("INSTALLER") or "").strip() == "uv"
    python = shlex.quote(sys.executable)
    installer = f"uv pip install --python {python}" if is_from_uv else f"{python} -m pip install"
    return f"{installer} '{NAME}[{extra}]'"
