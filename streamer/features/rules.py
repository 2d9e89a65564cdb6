"""What decides an event's features, besides the `[features]` table. Every snapshot carries it."""

import functools
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Self
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta

from streamer.config import Config
from streamer.config.features import UTC

#: Rises whenever some event would get other features. A model keeps the format that it began with.
FEATURES_FORMAT = 3

_DAY_S = 86_400
#: The start of 2100. A zone's last offset before then holds ever after.
_ZONE_END_S = 4_102_444_800

#: From this second since 1970 on, local time is this many seconds ahead of UTC.
UtcOffset = tuple[Annotated[int, Meta(ge=0, le=_ZONE_END_S)], Annotated[int, Meta(ge=-_DAY_S, le=_DAY_S)]]


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FEATURES_FORMAT
    #: `impressions.each`.
    each: str | None = None
    #: `examples.drop`. A learner never sees these fields, so no wildcard may match them in a request.
    dropped: tuple[str, ...] = ()
    #: The time zone, spelled out, so that a scorer's own database of zones does not matter. Empty for UTC.
    utc_offsets: tuple[UtcOffset, ...] = ()
    #: For a model that has only learned a table: each field that the table called otherwise, and that name.
    aliases: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(
            each=config.impressions.each,
            dropped=config.examples.drop,
            utc_offsets=utc_offsets(config.features.timezone),
        )


@functools.cache
def utc_offsets(timezone: str) -> tuple[UtcOffset, ...]:
    """`zoneinfo` does not list a zone's changes, so each is found by bisecting the day on which it falls."""
    if timezone == UTC:
        return ()
    zone = ZoneInfo(timezone)

    def offset_s(time_s: int) -> int:
        offset = datetime.fromtimestamp(time_s, zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    offsets = [(0, offset_s(0))]
    for before_s, after_s in pairwise(range(0, _ZONE_END_S, _DAY_S)):
        old = offsets[-1][1]
        if offset_s(after_s) == old:
            continue
        while after_s - before_s > 1:
            middle_s = (before_s + after_s) // 2
            if offset_s(middle_s) == old:
                before_s = middle_s
            else:
                after_s = middle_s
        offsets.append((after_s, offset_s(after_s)))
    return tuple(offsets)
