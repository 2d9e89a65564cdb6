"""A model file: the chunks of a full model and its deltas, one after the other."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from streamer.errors import FormatError
from streamer.formats.chunks import Assembler, EncodedSnapshot


class _File(msgspec.Struct):
    topic: str
    chunks: list[bytes]


def write_model_file(path: Path, topic: str, snapshots: Iterable[EncodedSnapshot]) -> None:
    """The file is written beside its place and then renamed, so a reader never sees a part of it."""
    content = _File(topic, [chunk for encoded in snapshots for chunk in encoded.chunks()])
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(msgspec.msgpack.encode(content))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def is_model_file(path: Path) -> bool:
    """By its first bytes."""
    start = msgspec.msgpack.encode(_File("", []))[: 1 + len(msgspec.msgpack.encode("topic"))]
    with path.open("rb") as file:
        return file.read(len(start)) == start


def read_model_file(path: Path) -> tuple[str, list[EncodedSnapshot]]:
    """The topic that the model came from, and its snapshots."""
    try:
        content = msgspec.msgpack.decode(path.read_bytes(), type=_File)
        added = list(map(Assembler().add, content.chunks))
        if not added or added[-1] is None:
            raise ValueError("it ends within a snapshot")
    except (ValueError, RecursionError, FormatError) as error:
        raise FormatError(f"{path} is not a whole model file: {error}") from None
    return content.topic, [encoded for encoded in added if encoded]
