"""Raises each partition's floor: the time below which its impressions are skipped, as their clicks are gone.

Floors only rise, and the lowest of a join's floors says which clicks it still holds. They follow trusted
times, which are never ahead of a record's arrival, so no input can put a floor into the future.
"""

from collections.abc import Collection

import numpy as np

from streamer.compiled.kernels import I64
from streamer.config.schema import Join
from streamer.formats.positions import NEVER, Skip
from streamer.join.clicks import ClickStore
from streamer.join.waiting import ImpressionQueue
from streamer.join.watermarks import WATERMARK_EVENTS, PartitionState


class Floors:
    def __init__(self, join: Join, clicks: ClickStore, waiting: Collection[ImpressionQueue]) -> None:
        self._join = join
        self._clicks = clicks
        self._waiting = waiting
        self._last_labelled_ms = np.empty(0, np.int64)
        self._tell_clicks()

    def raise_all(self, floor_ms: int, reason: Skip) -> None:
        for waiting in self._waiting:
            waiting.position.raise_floor(floor_ms, reason)
        self._tell_clicks()

    def follow(self, labelled_ms: I64) -> None:
        """Stay `join.late` behind the examples, and behind what a partition that lags is still to bring."""
        older = max(len(labelled_ms) - WATERMARK_EVENTS, 0)
        newest_ms = np.sort(np.partition(labelled_ms, older)[older:]) if len(labelled_ms) else labelled_ms
        last_ms = self._last_labelled_ms = np.append(self._last_labelled_ms, newest_ms)[-WATERMARK_EVENTS:]
        # As with a watermark, a few outliers must not move the time that the examples have reached.
        examples_ms = int(last_ms.min()) if len(last_ms) == WATERMARK_EVENTS else -NEVER
        for waiting in self._waiting:
            is_live = waiting.clock.state in (PartitionState.READING, PartitionState.ACTIVE)
            coming_ms = waiting.clock.oldest_recent_ms if is_live else NEVER
            reached_ms = min(examples_ms, waiting.times().oldest_ms, coming_ms)
            waiting.position.raise_floor(reached_ms - self._join.late, Skip.LATE)
        self._tell_clicks()

    def pass_deleted_clicks(self, now_ms: int) -> bool:
        """Skip the impressions whose clicks were deleted. False if it is not known yet which those are."""
        whole_ms = self._clicks.take_whole_from_ms()
        if whole_ms == NEVER:
            # No click is left to give a time. In a replay the present is no event time, so go by arrival.
            for waiting in self._waiting:
                waiting.position.arrival_floor_ms = now_ms + self._join.early
        elif whole_ms is not None:
            self.raise_all(whole_ms + self._join.early, Skip.CLICKS_EXPIRED)
        return whole_ms is not None

    def make_room(self, needed_from_ms: int) -> None:
        """A full table first gives up the clicks kept for late impressions, and then those needed now."""
        table = self._clicks.table
        while self._clicks.is_full:
            # At least a sixth goes, so that this is seldom needed, and at most a half.
            least_ms, most_ms = (
                np.quantile(table.trusted_ms, [1 / 6, 1 / 2], method="higher") + 1 + self._join.early
            )
            self.raise_all(int(max(least_ms, min(most_ms, needed_from_ms))), Skip.TOO_MANY_CLICKS)
            table.evict(self._clicks.floor_ms)

    def _tell_clicks(self) -> None:
        lowest_ms = min((waiting.position.floor_ms for waiting in self._waiting), default=0)
        self._clicks.floor_ms = lowest_ms - self._join.early
