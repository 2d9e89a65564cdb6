"""Histograms of the delay from an impression to its click."""

from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np

from streamer.compiled.kernels import I64

#: Bucket `i` counts delays up to `DELAY_EDGES_MS[i]`, and the last one all longer ones.
DELAY_EDGES_MS = np.array([250 * 2**i for i in range(24)])
#: A proposed window may miss this share of the clicks, so that a few stragglers do not set its length.
_MISSED_SHARE = 0.02


def no_delays() -> list[int]:
    return [0] * len(DELAY_EDGES_MS)


def count_delays(delay_ms: I64) -> I64:
    return np.bincount(np.searchsorted(DELAY_EDGES_MS[:-1], delay_ms), minlength=len(DELAY_EDGES_MS))


def delay_quantile_ms(counts: Iterable[int], share: float) -> int:
    """The end of the bucket by which this share of the clicks had come."""
    so_far = np.cumsum(list(counts))
    return int(DELAY_EDGES_MS[np.searchsorted(so_far, share * so_far[-1])])


class Lateness(msgspec.Struct, array_like=True):
    """Of a sample of recent impressions: how many were clicked in their window, and how late the others."""

    on_time: int = 0
    late: list[int] = msgspec.field(default_factory=no_delays)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for part in parts:
            total.on_time += part.on_time
            total.late = np.add(total.late, part.late).tolist()
        return total

    @property
    def clicks(self) -> int:
        return self.on_time + sum(self.late)

    @property
    def late_share(self) -> float | None:
        return sum(self.late) / self.clicks if self.clicks else None

    @property
    def window_ms(self) -> int | None:
        """A window that would hold nearly all clicks, or None if the present one does."""
        share = self.late_share
        if share is None or share <= _MISSED_SHARE:
            return None
        return delay_quantile_ms(self.late, 1 - _MISSED_SHARE / share)
