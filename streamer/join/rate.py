"""How often, and how soon, impressions have lately been clicked."""

import msgspec
import numpy as np

from streamer.kernels import I64

#: Bucket `i` counts delays up to `DELAY_EDGES_MS[i]`.
DELAY_EDGES_MS = np.array([250 * 2**i for i in range(24)])
ASSUMED_RATE = 0.01
ENOUGH_CLICKS = 20
_REMEMBERED_CLICKS = 2000


def count_delays(delay_ms: I64) -> I64:
    return np.bincount(np.searchsorted(DELAY_EDGES_MS[:-1], delay_ms), minlength=len(DELAY_EDGES_MS))


class ClickRate(msgspec.Struct, array_like=True):
    impressions: int = 0
    delays: list[int] = msgspec.field(default_factory=lambda: [0] * len(DELAY_EDGES_MS))

    @property
    def observed(self) -> bool:
        return sum(self.delays) >= ENOUGH_CLICKS

    def add(self, impressions: int, delays: I64) -> None:
        counts = np.add(self.delays, delays)
        self.impressions += impressions
        while counts.sum() > _REMEMBERED_CLICKS:
            counts, self.impressions = counts // 2, self.impressions // 2
        self.delays = counts.tolist()

    def within(self, window_ms: int) -> tuple[float, int]:
        """A delay, about the median one, and the clicks that an impression draws within it."""
        if not self.observed:
            return (sum(self.delays) + 1) / (self.impressions + 1 / ASSUMED_RATE), window_ms
        so_far = np.cumsum(self.delays)
        bucket = np.searchsorted(so_far, so_far[-1] / 2)
        return so_far[bucket] / self.impressions, min(int(DELAY_EDGES_MS[bucket]), window_ms)
