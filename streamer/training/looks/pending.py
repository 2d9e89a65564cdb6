"""The impressions that await a look, as hashed features, in the order in which they came.

Work and memory are bounded by sampling. In heavy traffic the first look takes every click but only a share of
the negatives, and only a share of those is held for the later looks.

Invariant: whether an impression is sampled depends only on earlier traffic, and on its first look's label.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import F64, I64, U64, kernel
from streamer.features.batch import Features
from streamer.training.looks.schedule import Schedule

#: The first look takes negatives with about this many features a second: 2,000 typical impressions. The
#: later looks together take no more.
_FEATURES_PER_S = 50_000
#: Impressions with about this many features are held for later looks, at 14 bytes each.
_HELD_FEATURES = 2_000_000
#: The rate of the traffic is an average over about this long. So a burst, or a log whose times are rounded to
#: the minute, may use up that many seconds' sample at once.
_RATE_MEMORY_S = 10.0
#: Traffic counts as having begun this long before its first impression, so that a few are no torrent.
_FIRST_SPAN_S = 1.0

#: Impressions and the time over which they came. Both fade, so their ratio is the latest rate.
_TRAFFIC = np.dtype([("impressions", "f8"), ("span_s", "f8"), ("newest_ms", "i8")])

IMPRESSION = np.dtype(
    [
        ("time_ms", "i8"),
        # To its first click so far, or NO_DELAY.
        ("delay_ms", "i8"),
        # The share of negatives that its first look takes.
        ("negatives", "f8"),
        # The share of them that is held for later looks, or 0 if this one is not.
        ("held", "f8"),
        # The guard has found something about it, and it is the one that showed a fault.
        ("is_left_out", "?"),
        ("takes_all_out", "?"),
        # For finding its clicks again: the hash of its id, and the time that it states.
        ("id", "u8"),
        ("stated_ms", "i8"),
    ]
)
Impressions = NDArray[np.void]


class Queue(NamedTuple):
    impressions: Impressions
    features: Features


class Pending:
    """Each of the `looks` keeps its place in the queue."""

    def __init__(self, looks: Schedule, groups: int) -> None:
        self._looks = looks
        self._impressions = np.zeros(0, IMPRESSION)
        self._features = Features.empty(0, 0)
        self._count = 0
        self._features_per_event = float(groups)
        self._traffic = np.zeros(1, _TRAFFIC)
        self._random = np.random.default_rng(0)
        self.queue = Queue(self._impressions, self._features)

    def sample(
        self, time_ms: I64, delay_ms: I64, present: float | F64 = 1.0, share: float = 1.0
    ) -> tuple[I64, Impressions]:
        """Which of some impressions to `add`, and their records.

        If they are a sample already, `present` is each one's chance of being in it, and `share` the least.
        """
        per_s = np.empty(len(time_ms))
        _measure_rates(self._traffic, time_ms, np.ones(len(time_ms)) / present, per_s)
        features_per_s = per_s * self._features_per_event
        negatives = np.minimum(_FEATURES_PER_S / features_per_s, share)
        last_age_s = self._looks["age_ms"][-1] / 1000
        held_per_s = min(_HELD_FEATURES / last_age_s, _FEATURES_PER_S / max(len(self._looks) - 1, 1))
        held = np.minimum(held_per_s / features_per_s, negatives)
        draws = self._random.random(len(time_ms)) * present
        is_clicked = delay_ms <= self._looks["age_ms"][0]
        chosen = np.flatnonzero(is_clicked | (draws < negatives))
        records = np.zeros(len(chosen), IMPRESSION)
        records["time_ms"] = time_ms[chosen]
        records["delay_ms"] = delay_ms[chosen]
        records["negatives"] = negatives[chosen]
        records["held"] = (held * ((draws < held) & ~is_clicked))[chosen]
        return chosen, records

    def add(self, records: Impressions, features: Features) -> None:
        if not len(records):
            return
        size = int(features.bounds[-1] - features.bounds[0])
        self._features_per_event = max(size / len(records), 1.0)
        has_room = self._features.bounds[self._count] + size <= len(self._features.hashes)
        if not has_room or self._count + len(records) > len(self._impressions):
            self._make_room(len(records), size)
        self._append(records, features)

    @property
    def newest_ms(self) -> int:
        """The time of the newest impression that was offered, or 0."""
        return int(self._traffic[0]["newest_ms"])

    def clear(self) -> None:
        """Give up the looks that are still to come."""
        self._looks["next"] = self._count

    def renew_delays(self, now_ms: int, delays_of: Callable[[U64, I64, I64], I64]) -> None:
        """Ask again for the clicks of the impressions that a later look may come to by then."""
        impressions = self.queue.impressions
        for start, age_ms in self._looks[["next", "age_ms"]][1:].tolist():
            due = start + np.flatnonzero(impressions["time_ms"][start:] <= now_ms - age_ms)
            keys = (impressions[column][due] for column in ("id", "stated_ms", "time_ms"))
            impressions["delay_ms"][due] = delays_of(*keys)

    def _make_room(self, count: int, size: int) -> None:
        """Move what a look still needs into new arrays, with as much room again."""
        nexts = self._looks["next"]
        impressions, features = self.queue
        rows = np.arange(nexts.min(), self._count)
        kept = rows[(rows >= nexts[0]) | (impressions["held"][rows] > 0)]
        nexts[:] = np.searchsorted(kept, nexts)
        features = features.take(kept)
        self._impressions = np.zeros(2 * (len(kept) + count), IMPRESSION)
        self._features = Features.empty(len(self._impressions), 2 * (len(features.hashes) + size))
        self._count = 0
        self._append(impressions[kept], features)

    def _append(self, records: Impressions, features: Features) -> None:
        start = self._count
        self._count += len(records)
        self._impressions[start : self._count] = records
        bounds = self._features.bounds
        bounds[start : self._count + 1] = features.bounds - features.bounds[0] + bounds[start]
        target = slice(bounds[start], bounds[self._count])
        source = slice(features.bounds[0], features.bounds[-1])
        self._features.hashes[target] = features.hashes[source]
        self._features.groups[target] = features.groups[source]
        self._features.magnitudes[target] = features.magnitudes[source]
        self.queue = Queue(self._impressions[: self._count], self._features.slice(0, self._count))


@kernel
def _measure_rates(state: NDArray[np.void], time_ms: I64, weights: F64, per_s: F64) -> None:
    """The traffic's rate as each impression comes. A weight is how many impressions one stands for."""
    traffic = state[0]
    for i in range(len(time_ms)):
        if traffic["span_s"] == 0:
            traffic["span_s"] = _FIRST_SPAN_S
            traffic["newest_ms"] = time_ms[i]
        if time_ms[i] > traffic["newest_ms"]:
            kept = math.exp((traffic["newest_ms"] - time_ms[i]) / 1000 / _RATE_MEMORY_S)
            traffic["impressions"] *= kept
            traffic["span_s"] = traffic["span_s"] * kept + _RATE_MEMORY_S * (1 - kept)
            traffic["newest_ms"] = time_ms[i]
        # Its own weight would tell its final label.
        per_s[i] = (traffic["impressions"] + 1) / traffic["span_s"]
        traffic["impressions"] += weights[i]
