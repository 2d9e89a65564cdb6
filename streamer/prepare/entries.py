"""Prepared events, less their bytes: one column for each thing that a join needs to know."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import I64, U8, U16, U64, inline

#: Marks a repeated impression, among the `Problem` codes.
REPEAT = 255
#: An event this far ahead of its record's timestamp has a wrong clock. It is under the smallest offset of a
#: time zone, and far over any skew between hosts.
AHEAD_MS = 25 * 60_000


class Entries(NamedTuple):
    """Consecutive events of one partition."""

    ids: U64
    #: The time that the event states. It decides labels.
    time_ms: I64
    #: The same, unless that is ahead of the record's arrival or a stopped clock's: then it is the arrival.
    #: It decides everything else: watermarks, floors and the order of examples.
    trusted_ms: I64
    arrival_ms: I64
    offsets: I64
    #: Its place in its page. The items of a page share an offset.
    places: U16
    #: A `Problem`, LEFT_OUT, OTHER_KIND or REPEAT. Only an entry with none of those gets a label.
    problems: U8

    @classmethod
    def empty(cls) -> Self:
        no_times = np.empty(0, np.int64)
        ids = np.empty(0, np.uint64)
        return cls(ids, no_times, no_times, no_times, no_times, np.empty(0, np.uint16), np.empty(0, np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if part.size] or [cls.empty()]
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.ids)

    def rows(self, selection: Any) -> Self:
        """A slice, a mask or indexes, of every column."""
        columns: list[Any] = [column[selection] for column in self]
        return type(self)(*columns)

    def with_wrong_times_mended(self) -> Self:
        """Those from a wrong clock state their trusted times instead."""
        is_wrong = has_wrong_clock(self.time_ms, self.trusted_ms)
        return self._replace(time_ms=np.where(is_wrong, self.trusted_ms, self.time_ms))


@inline
def has_wrong_clock(time_ms: Any, trusted_ms: Any) -> Any:
    """For one entry, in a kernel too, or for arrays."""
    return (trusted_ms > time_ms) | (time_ms - trusted_ms > AHEAD_MS)
