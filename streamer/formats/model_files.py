"""A model file: the chunks of a full model and its deltas, one after the other."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from streamer.errors import FormatError
from streamer.formats.chunks import Assembler, EncodedSnapshot
from streamer.whole_files import draft_of


class _File(msgspec.Struct):
    topic: str
    chunks: list[bytes]


#: How each begins: as a map of two entries, with the first one's key.
MODEL_FILE_BEGINNING = b"\x82" + msgspec.msgpack.encode("topic")


def write_model_file(path: Path, topic: str, snapshots: Iterable[EncodedSnapshot]) -> None:
    content = _File(topic, [chunk for encoded in snapshots for chunk in encoded.chunks()])
    with draft_of(path) as draft:
        draft.write_bytes(msgspec.msgpack.encode(content))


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
