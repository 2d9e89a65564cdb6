"""What is committed with each impression partition's offset. It is all the state that a joiner has.

See schemas/positions.md.
"""

import base64
import zlib
from enum import StrEnum
from typing import Any, Self, SupportsInt

import msgspec
import numpy as np

from streamer.compiled.kernels import I64
from streamer.errors import FormatError, check_format
from streamer.formats.alarms import Alarm
from streamer.formats.delays import Lateness, no_delays
from streamer.formats.planes import from_planes, to_planes
from streamer.formats.upgrade import position_of_format_1

POSITION_FORMAT = 2
#: What a broker allows by default.
MAX_METADATA_BYTES = 4096
#: The offsets of more would not fit.
MAX_CLICK_PARTITIONS = 256
#: Beyond every time, with room to add a duration.
NEVER = 2**62


class Wait(StrEnum):
    """What the next impression waits for, from the most to the least alarming."""

    OUTAGE = "outage"
    CLICKS = "clicks"
    WINDOW = "window"
    IMPRESSIONS = "impressions"
    NOTHING = ""


class Skip(StrEnum):
    """Why an impression gets no label."""

    LATE = "late"
    OUTAGE = "outage"
    UNMATCHED = "unmatched"
    CLICKS_EXPIRED = "clicks_expired"
    TOO_MANY_CLICKS = "too_many_clicks"
    BEFORE_START = "before_start"


class Matching(msgspec.Struct, array_like=True):
    """How often, and how soon, a partition's impressions have lately been clicked."""

    #: The state of the search for a shortfall, as `streamer.faults.shortfall` defines it. Empty at first.
    search: list[float] = []
    #: The most that the usual click rate is taken to be, and the event time at which that was set.
    ceiling: float = 0.0
    ceiling_ms: int = 0
    #: When the present shortfall began, and up to when impressions are skipped after the last one.
    short_since_ms: int = NEVER
    margin_until_ms: int = 0
    delays: list[int] = msgspec.field(default_factory=no_delays)


class Position(msgspec.Struct, kw_only=True):
    format: int = POSITION_FORMAT
    #: The first offset not yet dealt with. It is stored as the committed offset.
    next_offset: int = 0
    #: How many items of the page at that offset have been dealt with.
    next_place: int = 0
    #: Where a successor starts to read, to recognise the same repeats.
    reread_offset: int = 0
    #: The record timestamp from which the group's first run began to read.
    start_ms: int = 0
    #: How many impression partitions there were then. Any further one was added later.
    initial_partitions: int = 0
    #: Impressions with an earlier time are skipped, and their clicks are no longer held.
    floor_ms: int = 0
    floor_reason: Skip = Skip.LATE
    #: Impressions that arrived earlier are skipped, because all clicks up to then were deleted.
    arrival_floor_ms: int = 0
    #: The topic that the offsets above are in. Empty if that is not known.
    impressions_topic_id: str = ""
    clicks_topic_id: str = ""
    #: The click topic was created again, and the floors do not yet allow for the clicks lost with it.
    clicks_replaced: bool = False
    #: A checksum of the format, id and time that the clicks were read with.
    clicks_reading: int = 0
    #: For each click partition, the offset from which clicks may still be needed.
    click_offsets: list[int] = []
    #: Partition 0 speaks for the clicks. It has counted them up to these offsets.
    counted_click_offsets: list[int] = []
    #: How many of those still wait for their impressions to leave.
    waiting_clicks: int = 0
    matching: Matching = msgspec.field(default_factory=Matching)
    lateness: Lateness = msgspec.field(default_factory=Lateness)
    #: This partition's part of the ledger, by keys such as "read" and "rejected.malformed".
    counts: dict[str, int] = {}
    waiting_for: Wait = Wait.NOTHING
    #: The time of the next impression.
    waiting_ms: int = NEVER
    alarms: list[Alarm] = []

    def count(self, key: str, amount: SupportsInt) -> None:
        if int(amount):
            self.counts[key] = self.counts.get(key, 0) + int(amount)

    def raise_floor(self, floor_ms: int, reason: Skip) -> None:
        if floor_ms > self.floor_ms:
            self.floor_ms = floor_ms
            self.floor_reason = reason

    def encode(self) -> str:
        """If it does not fit, `click_offsets` are rounded down, which only makes a successor read more."""
        fields = msgspec.structs.asdict(self)
        counted = np.array(self.counted_click_offsets, np.int64)
        needed = np.array(self.click_offsets, np.int64)
        shared = min(len(counted), len(needed))
        distances = (counted[:shared] - needed[:shared]).clip(0)
        fields["counted_click_offsets"] = to_planes(counted)
        for bits in (63, 16, 8, 1):
            fields["click_offsets"] = to_planes(np.append(_round_up(distances, bits), needed[shared:]))
            if len(metadata := _pack(fields)) <= MAX_METADATA_BYTES:
                return metadata
        # Only what `status` shows is left to give up.
        return _pack({**fields, "alarms": [], "lateness": Lateness()})

    @classmethod
    def decode(cls, offset: int, metadata: str | None) -> Self:
        """An offset that was reset by hand has no metadata. Its clicks are read from the start."""
        if not metadata:
            return cls(next_offset=offset, reread_offset=offset)
        try:
            fields = msgspec.msgpack.decode(zlib.decompress(base64.b64decode(metadata)), type=dict)
            if fields.get("format") == 1:
                return msgspec.convert(position_of_format_1(fields, NEVER) | {"format": POSITION_FORMAT}, cls)
            check_format("the joiners' commit metadata", fields.get("format"), POSITION_FORMAT)
            counted = from_planes(fields["counted_click_offsets"], "<i8")[:, 0]
            needed = from_planes(fields["click_offsets"], "<i8")[:, 0]
            shared = min(len(counted), len(needed))
            needed[:shared] = (counted[:shared] - needed[:shared]).clip(0)
            offsets = {"counted_click_offsets": counted.tolist(), "click_offsets": needed.tolist()}
            return msgspec.convert(fields | offsets, cls)
        except (ValueError, KeyError, TypeError, zlib.error) as error:
            raise FormatError(
                f"the joiners' group has commit metadata that Streamer did not write ({error}). "
                "Choose another `name`."
            ) from None


def _pack(fields: dict[str, Any]) -> str:
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(fields))).decode()


def _round_up(numbers: I64, bits: int) -> I64:
    """To so many significant bits."""
    if not (numbers >> bits).any():
        return numbers
    shifts = np.array([max(number.bit_length() - bits, 0) for number in numbers.tolist()], np.int64)
    return -(-numbers >> shifts) << shifts
