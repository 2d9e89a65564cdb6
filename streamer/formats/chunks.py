"""Cuts a snapshot into Kafka messages (chunks), and puts it together again. See schemas/snapshots.md.

Every chunk carries the SHA-256 digest of the whole snapshot, which also serves as the snapshot's name: a
delta names its parent by that digest.

Invariant: the `Assembler` gives out a snapshot only if its digest matches, and a delta only directly after
its parent. So a scorer never holds a model that is damaged, or mixed from two lines of versions.
"""

import hashlib
from collections.abc import Iterator
from typing import Annotated, NamedTuple, Self

import msgspec
from msgspec import Meta

from streamer.errors import FormatError
from streamer.formats.versions import decode_versioned

SNAPSHOT_FORMAT = 1
#: Half of Kafka's default limit on a message.
CHUNK_BYTES = 512 * 1024
#: 8 GiB in all, which is more than the largest table gives.
_MAX_CHUNKS = 1 << 14
#: The digests that an assembler remembers, to ignore repeats. This bounds a long-lived scorer's memory.
_MAX_REMEMBERED = 100_000

Count = Annotated[int, Meta(ge=0)]


class SnapshotMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """What every chunk says about its snapshot."""

    model: str
    version: Count
    #: The highest version so far. It differs from `version` after a rollback.
    newest_version: Count
    #: The digest of the snapshot that this delta changes. A full model has none.
    parent: bytes | None = None
    #: Where in the snapshots topic a new scorer should start to read. The full model that this snapshot is,
    #: or builds on, begins there or soon after.
    full_offset: Count = 0
    created_ms: Count
    examples: Count
    #: The model has learned this examples topic up to this offset.
    examples_topic_id: str = ""
    examples_offset: Count = 0
    #: Whether it has evidence from first looks besides.
    provisional: bool = False
    #: The shares of the traffic that scorers give to other models, by name.
    split: dict[str, Annotated[float, Meta(gt=0, le=1)]] = {}


class Chunk(msgspec.Struct):
    format: int
    #: A `SnapshotMetadata` as msgpack. It stays encoded, so that a reader hashes the bytes that were hashed.
    metadata: bytes = msgspec.field(name="label")
    digest: bytes
    index: Count
    count: Annotated[int, Meta(ge=1, le=_MAX_CHUNKS)]
    data: bytes

    @classmethod
    def decode(cls, message: bytes) -> Self:
        try:
            return decode_versioned(message, cls, "the snapshot", SNAPSHOT_FORMAT)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"a message is not a snapshot chunk: {error}") from None

    def read_metadata(self) -> SnapshotMetadata:
        try:
            return msgspec.msgpack.decode(self.metadata, type=SnapshotMetadata)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"a snapshot's metadata is damaged: {error}") from None


class EncodedSnapshot(NamedTuple):
    """An encoded snapshot with its metadata."""

    metadata: SnapshotMetadata
    data: bytes
    digest: bytes

    @classmethod
    def wrap(cls, metadata: SnapshotMetadata, data: bytes) -> Self:
        return cls(metadata, data, _digest(msgspec.msgpack.encode(metadata), data))

    def chunks(self) -> Iterator[bytes]:
        metadata = msgspec.msgpack.encode(self.metadata)
        starts = range(0, len(self.data), CHUNK_BYTES)
        for index, start in enumerate(starts):
            data = self.data[start : start + CHUNK_BYTES]
            yield msgspec.msgpack.encode(
                Chunk(SNAPSHOT_FORMAT, metadata, self.digest, index, len(starts), data)
            )


def _digest(metadata: bytes, data: bytes) -> bytes:
    digest = hashlib.sha256(metadata)
    digest.update(data)
    return digest.digest()


class Assembler:
    """Takes the topic's messages in order, and gives out snapshots that are whole and follow each other."""

    def __init__(self) -> None:
        self._last_digest: bytes | None = None
        self._seen_digests: set[bytes] = set()
        #: A chunk of the snapshot whose pieces are being collected. Any other snapshot's chunk ends that.
        self._collecting: Chunk | None = None
        self._pieces: dict[int, bytes] = {}

    def add(self, message: bytes) -> EncodedSnapshot | None:
        """The snapshot that this message completes, if any.

        Raises FormatError for damage, or for a delta whose parent did not come. The assembler stays usable.
        """
        chunk = Chunk.decode(message)
        if chunk.digest in self._seen_digests:
            return None
        if self._collecting is None or (chunk.digest, chunk.count) != (
            self._collecting.digest,
            self._collecting.count,
        ):
            self._collecting = chunk
            self._pieces = {}
        if chunk.index < chunk.count:
            self._pieces[chunk.index] = chunk.data
        if len(self._pieces) < chunk.count:
            return None
        data = b"".join(self._pieces[index] for index in range(chunk.count))
        self._collecting = None
        self._pieces = {}
        if _digest(chunk.metadata, data) != chunk.digest:
            raise FormatError("a snapshot does not match its checksum")
        metadata = chunk.read_metadata()
        if metadata.parent not in (None, self._last_digest):
            raise FormatError(
                f"version {metadata.version} is a delta on a snapshot that did not arrive whole"
            )
        if len(self._seen_digests) > _MAX_REMEMBERED:
            self._seen_digests.clear()
        self._seen_digests.add(chunk.digest)
        self._last_digest = chunk.digest
        return EncodedSnapshot(metadata, data, chunk.digest)

    def disown(self) -> None:
        """Say that the last snapshot could not be used. Deltas are then refused until the next full model."""
        self._last_digest = None
