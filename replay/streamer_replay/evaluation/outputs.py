"""Writes a report, predictions or a submission whole, and never over a file of another kind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from streamer.errors import StreamerError

#: How each kind of file begins.
REPORT = "<!doctype html>\n<!-- Streamer evaluation -->\n"
PREDICTIONS = "id,time,label,blend\n"
SUBMISSION = "ID,IsClick\n"


def check_target(path: Path, beginning: str) -> None:
    """Refuse a path that cannot be written, or holds a file that does not start with `beginning`."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise StreamerError(f"cannot write {path}: {path.parent} is not a folder that you may write to.")
    if path.exists() and not (path.is_file() and _begins(path, beginning.encode())):
        raise StreamerError(f"{path} exists and is no earlier result of this kind. Choose another name.")


@contextmanager
def replacing(path: Path, beginning: str) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is written whole."""
    check_target(path, beginning)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with unfinished.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _begins(path: Path, beginning: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(beginning)) in (b"", beginning)
