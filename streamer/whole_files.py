"""Writes a file whole or not at all, and never over a user's file of another kind."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamer.errors import StreamerError


def check_target(path: Path, beginning: bytes, kind: str) -> None:
    """Refuse a path that cannot be written, or holds a file that does not start with `beginning`."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise StreamerError(f"cannot write {path}: {path.parent} is not a folder that you may write to.")
    if path.exists() and not (path.is_file() and _begins(path, beginning)):
        raise StreamerError(f"{path} exists and is no {kind}. Choose another name.")


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Where to write the file. It is renamed at the end, so a reader never sees a part of it."""
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        draft = Path(folder, "draft").absolute()
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def _begins(path: Path, beginning: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(beginning)) in (b"", beginning)
