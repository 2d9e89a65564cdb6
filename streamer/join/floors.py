"""Raises each partition's floor: the time below which its impressions are skipped, as their clicks are gone.

Floors only rise, and the lowest of a joiner's floors says which clicks it still holds. They follow trusted
times, which are never ahead of a record's arrival, so no input can put a floor into the future.
"""

from collections.abc import Collection

import numpy as np

from streamer.compiled.kernels import I64
from streamer.config.schema import Join
from streamer.formats.positions import NEVER, Skip
from streamer.join.clicks import Clicks
from streamer.join.clock import State
from streamer.join.thresholds import WATERMARK_EVENTS
from streamer.join.waiting import Waiting


class Floors:
    def __init__(self, join: Join, clicks: Clicks, waiting: Collection[Waiting]) -> None:
        self._join = join
        self._clicks = clicks
        self._waiting = waiting
        self._last_labelled_ms = np.empty(0, np.int64)
        self._tell_clicks()

    @property
    def labelled_ms(self) -> int:
        """The time that the examples have reached, or -NEVER. A few outliers do not move it."""
        return (
            int(self._last_labelled_ms.min()) if len(self._last_labelled_ms) == WATERMARK_EVENTS else -NEVER
        )

    def raise_all(self, floor_ms: int, reason: Skip) -> None:
        for waiting in self._waiting:
            waiting.position.raise_floor(floor_ms, reason)
        self._tell_clicks()

    def follow(self, labelled_ms: I64) -> None:
        """Stay `join.late` behind the examples, and behind what a partition that lags is still to bring."""
        older = max(len(labelled_ms) - WATERMARK_EVENTS, 0)
        newest_ms = np.sort(np.partition(labelled_ms, older)[older:]) if len(labelled_ms) else labelled_ms
        self._last_labelled_ms = np.concatenate([self._last_labelled_ms, newest_ms])[-WATERMARK_EVENTS:]
        for waiting in self._waiting:
            is_live = waiting.clock.state in (State.READING, State.ACTIVE)
            coming_ms = waiting.clock.oldest_recent_ms if is_live else NEVER
            reached_ms = min(self.labelled_ms, waiting.times().oldest_ms, coming_ms)
            waiting.position.raise_floor(reached_ms - self._join.late, Skip.LATE)
        self._tell_clicks()

    def pass_deleted_clicks(self, now_ms: int) -> None:
        """Skip the impressions whose clicks were deleted, once it is known which those are."""
        whole_ms = self._clicks.take_whole_from_ms()
        if whole_ms == NEVER:
            # No click is left to give a time. In a replay the present is no event time, so go by arrival.
            for waiting in self._waiting:
                waiting.position.arrival_floor_ms = now_ms + self._join.early
        elif whole_ms is not None:
            self.raise_all(whole_ms + self._join.early, Skip.CLICKS_EXPIRED)

    def make_room(self, needed_from_ms: int) -> None:
        """A full table first gives up the clicks kept for late impressions, and then those needed now."""
        table = self._clicks.table
        while len(table) >= self._join.max_clicks:
            # At least a sixth goes, so that this is seldom needed, and at most a half.
            least_ms, most_ms = (
                np.quantile(table.trusted_ms, [1 / 6, 1 / 2], method="higher") + 1 + self._join.early
            )
            self.raise_all(int(max(least_ms, min(most_ms, needed_from_ms))), Skip.TOO_MANY_CLICKS)
            table.evict(self._clicks.floor_ms)

    def _tell_clicks(self) -> None:
        self._clicks.floor_ms = min(waiting.position.floor_ms for waiting in self._waiting) - self._join.early
