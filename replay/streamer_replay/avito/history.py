"""What was known of a user at the moment of a search: only what happened in an earlier second."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import F64, I64, Mask
from streamer_replay.avito.files import HOLD_OUT_FROM_S, SESSION_GAP_S

Integers = NDArray[np.integer[Any]]
_LOW_HALF = 0xFFFF_FFFF
# Simulated click delays. With this shape, about 6% of clicks take over a minute.
_MEDIAN_DELAY_MS = 10_000
_DELAY_SHAPE = 1.5


def pair(high: Integers, low: Integers) -> I64:
    """One sortable key from two 32-bit numbers."""
    return (high.astype(np.int64) << 32) | (low.astype(np.int64) & _LOW_HALF)


class Tally:
    """Counts earlier events, such as a user's visits, by binary search in keys sorted by owner and time.

    An owner is a user, or a `pair` of a user and an ad. Look-ups are fastest in order of owner.
    """

    def __init__(self, owners: Integers, time_s: Integers) -> None:
        self._owners, ranks = np.unique(owners, return_inverse=True)
        self._keys = np.sort(pair(ranks, time_s))
        self._starts = np.searchsorted(self._keys, np.arange(len(self._owners)) << 32)

    def before(self, owners: Integers, time_s: Integers) -> I64:
        """How many events each owner had strictly before each time."""
        return self._find(owners, time_s)[0]

    def latest_before(self, owners: Integers, time_s: Integers) -> I64:
        """The time of each owner's last event strictly before each time, or -1."""
        counts, ends = self._find(owners, time_s)
        latest_s = np.full(len(owners), -1)
        latest_s[counts > 0] = self._keys[ends[counts > 0] - 1] & _LOW_HALF
        return latest_s

    def _find(self, owners: Integers, time_s: Integers) -> tuple[I64, I64]:
        """The number of earlier events, and where they end in the sorted keys."""
        counts, ends = np.zeros((2, len(owners)), np.int64)
        if len(self._owners):
            ranks = np.minimum(np.searchsorted(self._owners, owners), len(self._owners) - 1)
            known = self._owners[ranks] == owners
            ends[known] = np.searchsorted(self._keys, pair(ranks[known], time_s[known]))
            counts[known] = ends[known] - self._starts[ranks[known]]
        return counts, ends


def in_held_out_session(users: Integers, time_s: Integers) -> Mask:
    """Which searches, ordered by user and time, are in a last session that began on 12 May or later."""
    starts_session = np.ones(len(users), np.bool_)
    starts_session[1:] = (users[1:] != users[:-1]) | (np.diff(time_s) > SESSION_GAP_S)
    session_start = np.maximum.accumulate(np.where(starts_session, np.arange(len(users)), 0))
    users_last_search = np.searchsorted(users, users, side="right") - 1
    held_out: Mask = (session_start == session_start[users_last_search]) & (
        time_s[session_start] >= HOLD_OUT_FROM_S
    )
    return held_out


def click_delays_ms(ids: Integers, seed: int, window_ms: int) -> I64:
    """Simulated delays: log-logistic, cut off at the window. Each depends on its own id alone."""
    share_in_window = 1 / (1 + (_MEDIAN_DELAY_MS / window_ms) ** _DELAY_SHAPE)
    quantiles = uniform(ids, seed) * share_in_window
    delays_ms = _MEDIAN_DELAY_MS * (quantiles / (1 - quantiles)) ** (1 / _DELAY_SHAPE)
    return np.asarray(np.minimum(delays_ms, window_ms), np.int64)


def uniform(ids: Integers, seed: int) -> F64:
    """A number in [0, 1) for each id, by SplitMix64's finaliser."""
    mixed = ids.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    shares: F64 = ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
    return shares
