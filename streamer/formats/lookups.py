"""An update of the tables and the history, as the lookups topic holds it. See schemas/lookups.md.

It travels in the chunks of a snapshot, whose metadata has its stamp as `created_ms`.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np
import zstandard
from msgspec import Meta

from streamer.compiled.kernels import I64, U64, Mask
from streamer.errors import FormatError
from streamer.formats.chunks import Count, EncodedSnapshot, SnapshotMetadata
from streamer.formats.versions import decode_versioned

LOOKUPS_FORMAT = 1
#: An update holds from so long after it is made, by when scorers have it and wait for its stamp.
LEAD_MS = 2000
#: The name of the history's part. A table has a part of its own name, with its index, and one with its heap.
HISTORY_PART = "$history"
#: The 64-bit words in a cell of each of those.
RECORD_WORDS, INDEX_WORDS, HEAP_WORDS = 4, 2, 4
_GAP = np.dtype("<u4")


def heap_part(table: str) -> str:
    return f"{table}.rows"


def _is_heap(name: str) -> bool:
    return "." in name


class ChangedCells(NamedTuple):
    name: str
    #: The part's number of cells.
    size: int
    #: If so, it is a new array, in which all other cells are empty.
    is_whole: bool
    #: In rising order: the cells that are given, and those that are now empty.
    indexes: I64
    cells: U64
    cleared: I64

    @classmethod
    def of(cls, name: str, array: U64, indexes: I64) -> Self:
        cells = array.take(indexes, axis=0)
        used = is_used(cells)
        return cls(name, len(array), False, indexes[used], cells.compress(used, axis=0), indexes[~used])

    @classmethod
    def whole(cls, name: str, array: U64) -> Self:
        indexes = np.flatnonzero(is_used(array))
        return cls(name, len(array), True, indexes, array.take(indexes, axis=0), indexes[:0])


def is_used(cells: U64) -> Mask:
    used: Mask = cells[:, 0] != 0
    for word in cells.T[1:]:
        used |= word != 0
    return used


class Reading(msgspec.Struct):
    """How far the writer has read one of the user's topics."""

    topic_id: str = ""
    #: `Config.reading_rules`.
    rules: int = 0
    #: By partition, the next offset. For the impressions, also the next place in the page there.
    offsets: dict[int, int] = {}
    places: dict[int, int] = {}


class TableReport(msgspec.Struct):
    rows: int = 0
    bytes: int = 0
    refused: int = 0
    #: Of recent impressions: how many had a key, and how many of those had no row.
    asked: float = 0.0
    lacking: float = 0.0


class WriterState(msgspec.Struct, kw_only=True):
    """What a successor needs besides the cells, and what `status` shows."""

    #: It is the same in all updates that build on each other.
    origin: int
    #: Whether stamps follow the wall clock. Until then they follow the events' times.
    is_live: bool = False
    #: By the wall clock: when it was written, and up to when all that had arrived was counted.
    written_ms: int = 0
    read_until_ms: int = 0
    #: By the names of the topics' sections.
    readings: dict[str, Reading] = {}
    #: For each segment of each part, an offset from which the log has all its cells.
    sent_offsets: dict[str, list[int]] = {}
    tables: dict[str, TableReport] = {}
    records: int = 0
    #: The history has no record from before the first, and has lost those that ended by the second.
    began_ms: int = 0
    dropped_until_ms: int = 0


class _Part(msgspec.Struct, array_like=True):
    name: str
    size: Annotated[int, Meta(ge=1, le=1 << 30)]
    is_whole: bool
    indexes: memoryview
    cells: memoryview
    cleared: memoryview


class _Parts(msgspec.Struct):
    format: Count
    parts: list[_Part]


class _Content(msgspec.Struct):
    format: Count
    writer: WriterState
    parts: memoryview


@dataclass(frozen=True)
class Update:
    #: The event time from which it holds.
    stamp_ms: int
    #: Whoever has read the log from this offset has all the cells, once this update is applied.
    full_offset: int
    parts: list[ChangedCells]
    writer: WriterState

    @property
    def bytes(self) -> int:
        return sum(part.cells.nbytes + part.indexes.nbytes + part.cleared.nbytes for part in self.parts)

    def encode(self, number: int) -> EncodedSnapshot:
        metadata = SnapshotMetadata(
            model="",
            version=number,
            newest_version=number,
            full_offset=self.full_offset,
            created_ms=self.stamp_ms,
            examples=0,
        )
        content = _Content(LOOKUPS_FORMAT, self.writer, memoryview(encode_parts(self.parts)))
        return EncodedSnapshot.wrap(metadata, msgspec.msgpack.encode(content))

    @classmethod
    def decode(cls, encoded: EncodedSnapshot) -> Self:
        try:
            content = decode_versioned(encoded.data, _Content, "an update of the lookups", LOOKUPS_FORMAT)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"an update of the lookups is damaged: {error}") from None
        metadata = encoded.metadata
        return cls(metadata.created_ms, metadata.full_offset, decode_parts(content.parts), content.writer)


def encode_parts(parts: list[ChangedCells]) -> bytes:
    return msgspec.msgpack.encode(_Parts(LOOKUPS_FORMAT, list(map(_encoded, parts))))


def decode_parts(data: bytes | memoryview) -> list[ChangedCells]:
    try:
        return list(map(_decoded, decode_versioned(data, _Parts, "the lookups", LOOKUPS_FORMAT).parts))
    except (ValueError, RecursionError, MemoryError, zstandard.ZstdError) as error:
        raise FormatError(f"the lookups are damaged: {error}") from None


def _encoded(part: ChangedCells) -> _Part:
    cells = part.cells.reshape(-1).view(np.uint8).data
    # Rows repeat their fields' names. Hashes and counts would hardly shrink.
    packed = memoryview(zstandard.compress(cells, 1)) if _is_heap(part.name) else cells
    return _Part(part.name, part.size, part.is_whole, _gaps(part.indexes), packed, _gaps(part.cleared))


def _decoded(part: _Part) -> ChangedCells:
    indexes = _indexes(part.indexes, part.size)
    is_heap = _is_heap(part.name)
    words = HEAP_WORDS if is_heap else RECORD_WORDS if part.name == HISTORY_PART else INDEX_WORDS
    data = _decompressed(part.cells, 8 * words * len(indexes)) if is_heap else part.cells
    cells = np.frombuffer(data, "<u8").reshape(len(indexes), words)
    return ChangedCells(
        part.name, part.size, part.is_whole, indexes, cells, _indexes(part.cleared, part.size)
    )


def _gaps(indexes: I64) -> memoryview:
    gaps = indexes.astype(_GAP)
    gaps[1:] -= indexes[:-1].astype(_GAP)
    return memoryview(zstandard.compress(gaps.data, 1) if len(gaps) else b"")


def _indexes(data: memoryview, size: int) -> I64:
    gaps = _decompressed(data, size * _GAP.itemsize) if len(data) else b""
    indexes = np.cumsum(np.frombuffer(gaps, _GAP), dtype=np.int64)
    if len(indexes) and indexes[-1] >= size:
        raise ValueError("a cell is out of range")
    return indexes


def _decompressed(data: memoryview, most_bytes: int) -> bytes:
    if not 0 <= zstandard.frame_content_size(data) <= most_bytes:
        raise ValueError("a size is unstated or too large")
    return zstandard.decompress(data)
