"""The content of a snapshot: the feature definition, the head and some rows. See schemas/snapshots.md.

To compress well, slots are stored as the gaps between them, which are small numbers, and arrays in `planes`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
import zstandard

from streamer.compiled.kernels import F32, I64
from streamer.config import FeatureSpec
from streamer.errors import FormatError, check_format
from streamer.features.rules import FEATURES_FORMAT, Rules, UtcOffset
from streamer.formats.head import Head
from streamer.formats.planes import from_planes, to_planes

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
            gaps=memoryview(to_planes(gaps)),
            rows=memoryview(to_planes(self.rows.astype(dtype))),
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
            if not 0 < content.width <= _MAX_WIDTH:
                raise ValueError("its width is out of range")
            gaps = from_planes(content.gaps, _GAP)[:, 0]
            rows = from_planes(content.rows, content.dtype, content.width).astype(np.float32)
            if len(rows) != len(gaps):
                raise ValueError("it has not one row for each slot")
            slots = np.cumsum(gaps, dtype=np.int64) - 1
            if len(gaps) and (not gaps.all() or slots[-1] >= 1 << features.bits):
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
