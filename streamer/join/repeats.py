"""Recognises an impression id that came shortly before in the same partition."""

import numpy as np

from streamer.kernels import I64, U8, U64, kernel

REMEMBERED = 10_000
#: Marks a repeat, among the `Problem` codes.
REPEAT = 255

_RING = 1 << 14
_BUCKETS = 1 << 16


class RecentIds:
    """A ring of the last ids, numbered from 1 and chained by bucket. Old links expire by their number."""

    def __init__(self) -> None:
        self._ids = np.zeros(_RING, np.uint64)
        self._earlier = np.zeros(_RING, np.int64)
        self._latest = np.zeros(_BUCKETS, np.int64)
        self._count = 0

    def mark_repeats(self, ids: U64, problems: U8) -> None:
        _mark(ids, problems, self._count + 1, self._ids, self._earlier, self._latest)
        self._count += len(ids)


@kernel
def _mark(ids: U64, problems: U8, first_number: int, ring: U64, earlier: I64, latest: I64) -> None:
    for i in range(len(ids)):
        if problems[i]:
            continue
        number, bucket = first_number + i, ids[i] % np.uint64(_BUCKETS)
        other = latest[bucket]
        while other >= max(number - REMEMBERED, 1):
            if ring[other & (_RING - 1)] == ids[i]:
                problems[i] = REPEAT
                break
            other = earlier[other & (_RING - 1)]
        ring[number & (_RING - 1)], earlier[number & (_RING - 1)] = ids[i], latest[bucket]
        latest[bucket] = number
