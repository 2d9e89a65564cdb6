"""A model file: the chunks of a full model and its deltas, one after the other, and any lookups."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamer.errors import FormatError
from streamer.formats.chunks import Assembler, EncodedSnapshot
from streamer.whole_files import draft_of


class _File(msgspec.Struct, omit_defaults=True):
    topic: str
    chunks: list[bytes]
    lookups: bytes = b""


class ModelFile(NamedTuple):
    #: The one that the model came from.
    topic: str
    snapshots: list[EncodedSnapshot]
    #: As `Lookups.encode` gives them.
    lookups: bytes


#: How each begins: as a map of two or three entries, with the first one's key.
MODEL_FILE_BEGINNINGS = tuple(start + msgspec.msgpack.encode("topic") for start in (b"\x82", b"\x83"))


def write_model_file(
    path: Path, topic: str, snapshots: Iterable[EncodedSnapshot], lookups: bytes = b""
) -> None:
    content = _File(topic, [chunk for encoded in snapshots for chunk in encoded.chunks()], lookups)
    with draft_of(path) as draft:
        draft.write_bytes(msgspec.msgpack.encode(content))


def read_model_file(path: Path) -> ModelFile:
    try:
        content = msgspec.msgpack.decode(path.read_bytes(), type=_File)
        added = list(map(Assembler().add, content.chunks))
        if not added or added[-1] is None:
            raise ValueError("it ends within a snapshot")
    except (ValueError, RecursionError, FormatError) as error:
        raise FormatError(f"{path} is not a whole model file: {error}") from None
    return ModelFile(content.topic, [encoded for encoded in added if encoded], content.lookups)
