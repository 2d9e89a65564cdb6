"""The content of a snapshot: the feature definition, the head and some rows. See schemas/snapshots.md.

Two things make it compress well. Slots are stored as the gaps between them, which are small numbers. And
arrays are stored in *planes*: the first byte of every record, then the second, and so on, which puts
similar bytes side by side.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
import zstandard

from streamer.compiled.kernels import F32, I64, U8, Array, kernel
from streamer.config import FeatureSpec
from streamer.errors import FormatError, check_format
from streamer.features.rules import FEATURES_FORMAT, Rules, UtcOffset
from streamer.formats.head import Head

#: Limits that keep a damaged snapshot from asking for absurd memory. The largest real one has 5.4 GB.
MAX_CONTENT_BYTES = 1 << 33
_MAX_WIDTH = 16
#: Zstandard's fastest ordinary level, since a learner does not learn while it compresses.
_COMPRESSION_LEVEL = 1
_GAP = np.dtype("<u4")


class _Content(msgspec.Struct):
    features_format: int
    #: A `FeatureSpec`. Like the head, it is decoded only once its version is known.
    features: dict[str, Any]
    #: A `Head`. It has a format version of its own, which is checked before it is decoded.
    head: msgspec.Raw
    width: int
    dtype: Literal["float16", "float32"]
    gaps: memoryview
    rows: memoryview
    each: str | None = None
    dropped: tuple[str, ...] = ()
    utc_offsets: tuple[UtcOffset, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    absent: tuple[Annotated[float, msgspec.Meta(ge=0, le=1)], ...] = ()


@dataclass(frozen=True)
class Snapshot:
    """Serving rows for some slots, in rising order, and all else that a scorer needs."""

    features: FeatureSpec
    head: Head
    slots: I64
    rows: F32
    rules: Rules = field(default_factory=Rules)
    #: For each field, the share of recent examples that had no value for it. Empty if that is not known.
    absent: tuple[float, ...] = ()

    def encode(self, exact: bool) -> bytes:
        dtype: Literal["float16", "float32"] = "float32" if exact else "float16"
        gaps = np.diff(self.slots, prepend=-1).astype(_GAP)
        content = _Content(
            features_format=self.rules.format,
            features=msgspec.structs.asdict(self.features),
            each=self.rules.each,
            dropped=self.rules.dropped,
            utc_offsets=self.rules.utc_offsets,
            aliases=self.rules.aliases,
            absent=self.absent,
            head=msgspec.Raw(msgspec.msgpack.encode(self.head)),
            width=self.rows.shape[1],
            dtype=dtype,
            gaps=_to_planes(gaps),
            rows=_to_planes(self.rows.astype(dtype)),
        )
        return zstandard.compress(msgspec.msgpack.encode(content), _COMPRESSION_LEVEL)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            if not 0 <= zstandard.frame_content_size(data) <= MAX_CONTENT_BYTES:
                raise ValueError("its size is unstated or too large")
            content = msgspec.msgpack.decode(zstandard.decompress(data), type=_Content)
            check_format(
                "the snapshot's feature definition", content.features_format, FEATURES_FORMAT, oldest=1
            )
            features = msgspec.convert(content.features, FeatureSpec)
            count = len(content.gaps) // _GAP.itemsize
            dtype = np.dtype(content.dtype)
            if not 0 < content.width <= _MAX_WIDTH:
                raise ValueError("its width is out of range")
            gaps = _from_planes(content.gaps, count, _GAP.itemsize).view(_GAP)[:, 0]
            row_bytes = _from_planes(content.rows, count, content.width * dtype.itemsize)
            rows = row_bytes.view(dtype).astype(np.float32)
            slots = np.cumsum(gaps, dtype=np.int64) - 1
            if count and (not gaps.all() or slots[-1] >= 1 << features.bits):
                raise ValueError("its slots are out of range")
            if not np.isfinite(rows).all():
                raise ValueError("it holds numbers that are not finite")
        except (ValueError, RecursionError, MemoryError, zstandard.ZstdError) as error:
            raise FormatError(f"the snapshot is damaged: {error}") from None
        rules = Rules(
            format=content.features_format,
            each=content.each,
            dropped=content.dropped,
            utc_offsets=content.utc_offsets,
            aliases=content.aliases,
        )
        return cls(features, Head.decode(content.head), slots, rows, rules, content.absent)


def _to_planes(rows: Array) -> memoryview:
    """The first byte of every row, then the second byte of every row, and so on."""
    width = rows.itemsize * (rows.shape[1] if rows.ndim == 2 else 1)
    planes = np.empty((width, len(rows)), np.uint8)
    _transpose(rows.reshape(-1).view(np.uint8).reshape(len(rows), width), planes)
    return planes.reshape(-1).data


def _from_planes(planes: memoryview, count: int, width: int) -> U8:
    """The bytes of `count` rows, of `width` bytes each."""
    rows = np.empty((count, width), np.uint8)
    _transpose(np.frombuffer(planes, np.uint8).reshape(width, count).copy(), rows)
    return rows


@kernel
def _transpose(source: U8, target: U8) -> None:
    """One side is millions long and the other a few bytes. The long one is walked once, in the outer loop."""
    if source.shape[0] > source.shape[1]:
        for i in range(source.shape[0]):
            for j in range(source.shape[1]):
                target[j, i] = source[i, j]
    else:
        for j in range(source.shape[1]):
            for i in range(source.shape[0]):
                target[j, i] = source[i, j]
