"""Decides which cells an update has.

Besides the changed cells, it sends about as many unchanged ones again: the *segments* that were sent longest
ago. So the log never needs a pause for a full copy, and a new reader finds every cell in its latest part,
which is about twice the size of the cells themselves.
"""

import numpy as np

from streamer.formats.lookups import ChangedCells, is_used
from streamer.lookups.cells import Part

_SEGMENTS = 32
#: However little changes, every cell is sent again within this time, so that old updates can be deleted.
_ROUND_MS = 3_600_000


class Updates:
    """`sent_offsets` are as in `WriterState`."""

    def __init__(self, sent_offsets: dict[str, list[int]]) -> None:
        self.sent_offsets = sent_offsets
        #: How many unchanged cells may be sent.
        self._credit = 0.0

    @property
    def full_offset(self) -> int:
        return min(map(min, self.sent_offsets.values()))

    def take(self, parts: dict[str, Part], offset: int, elapsed_ms: int) -> list[ChangedCells]:
        """What has changed since the last call. The update will lie at this offset or a later one."""
        old = self.sent_offsets
        self.sent_offsets = {
            name: [offset] * _SEGMENTS if part.is_new else list(old[name]) for name, part in parts.items()
        }
        for part in parts.values():
            self._credit += np.count_nonzero(part.changed) + len(part.cells) * min(elapsed_ms / _ROUND_MS, 1)
        while self._credit > 0 and self.full_offset < offset:
            self._resend_oldest(parts, offset)
        self._credit = min(self._credit, 0)
        return [_take_changes(name, part) for name, part in parts.items()]

    def _resend_oldest(self, parts: dict[str, Part], offset: int) -> None:
        name = min(parts, key=lambda name: min(self.sent_offsets[name]))
        offsets = self.sent_offsets[name]
        segment = offsets.index(min(offsets))
        offsets[segment] = offset
        part = parts[name]
        own = slice(len(part.cells) * segment // _SEGMENTS, len(part.cells) * (segment + 1) // _SEGMENTS)
        used = is_used(part.cells[own])
        part.changed[own] |= used
        self._credit -= np.count_nonzero(used)


def _take_changes(name: str, part: Part) -> ChangedCells:
    indexes = np.flatnonzero(part.changed.view(np.bool_))
    part.changed[indexes] = 0
    is_new, part.is_new = part.is_new, False
    return ChangedCells.whole(name, part.cells) if is_new else ChangedCells.of(name, part.cells, indexes)
