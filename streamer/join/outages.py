"""Notices when clicks are missing, so that their impressions are not learned as negatives.

A gap is a stretch of event time without any click. It is an outage if its impressions should have drawn
over 20. Impressions whose windows touch an outage wait for a backfill. If none comes, they are skipped,
the clicked ones too, so that what is learned stays unbiased.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from streamer.config.schema import Join
from streamer.join.clicks import Clicks
from streamer.join.rate import ASSUMED_RATE, ENOUGH_CLICKS, ClickRate
from streamer.join.records import NEVER
from streamer.join.waiting import Waiting
from streamer.kernels import I64, Mask

#: `count(after_ms, before_ms, enough)`: about how many of the joiner's impressions, read or not, lie in
#: a stretch of event time. It may stop counting at `enough`.
CountImpressions = Callable[[int, int, int], int]

_IMPRESSIONS_BEYOND = 64
_DENSITY_MARGIN = 4
_RECOUNT_MS = 2000


class Gap(NamedTuple):
    """Between the times of two clicks. The first gap starts at the floor, and the last never ends."""

    after_ms: int
    before_ms: int


class OutageGuard:
    def __init__(
        self,
        join: Join,
        clicks: Clicks,
        waiting: Collection[Waiting],
        rate: ClickRate,
        count: CountImpressions,
        share: float,
    ) -> None:
        """`share` is this joiner's part of the impression partitions."""
        self.holding: Gap | None = None
        self.given_up: list[Gap] = []
        self._join, self._clicks, self._waiting, self._rate = join, clicks, waiting, rate
        self._count_in_topic, self._share = count, share
        self._left_ms = np.empty(0, np.int64)
        self._recovering_until_ms = -NEVER
        self._counts: dict[tuple[int, int], tuple[int, int]] = {}

    def limit_ms(self, floor_ms: int, oldest_ms: int, ripe_ms: int, now_ms: int) -> int:
        """How far impressions that are otherwise ripe may go."""
        self.holding = None
        window_ms = self._join.window
        if oldest_ms < self._recovering_until_ms and not self._clicks.half_full:
            # A backfill among new clicks breaks the order that ripeness relies on. Stay behind it.
            ripe_ms = min(ripe_ms, self._clicks.oldest_fresh_ms(self._join.grace) - window_ms - 1)
        for gap in self._suspicious_gaps(floor_ms, oldest_ms, ripe_ms):
            if self._is_given_up(gap):
                continue
            # Until its turn, more of a gap's impressions are read, which may settle it for nothing.
            if gap.after_ms - window_ms >= max(oldest_ms, self._next_ms(oldest_ms)):
                return gap.after_ms - window_ms
            verdict = self._is_outage(gap, now_ms)
            if verdict is None:
                self.holding = gap
                # In a replay, clicks that are under a grace behind their impressions are simply on their way.
                if any(w.next_arrival_ms < now_ms - self._join.grace for w in self._waiting):
                    self._recovering_until_ms = max(
                        self._recovering_until_ms, min(gap.before_ms, self._newest_ms(now_ms))
                    )
                return gap.after_ms - window_ms
            if verdict:
                self.given_up.append(gap)
        return ripe_ms

    def unknown(self, time_ms: I64) -> Mask:
        """Which impressions touch an outage that was not backfilled."""
        touched = np.zeros(len(time_ms), np.bool_)
        for gap in self.given_up:
            touched |= (time_ms + self._join.window > gap.after_ms) & (
                time_ms - self._join.early < gap.before_ms
            )
        return touched

    def left(self, time_ms: I64, floor_ms: int) -> None:
        """Remember impressions that have left, while they are evidence about the gap that they lie in."""
        beats_ms = self._clicks.table.beats_ms
        passed = np.searchsorted(beats_ms, time_ms.max() - self._join.early)
        self._left_ms = np.concatenate([self._left_ms, time_ms])
        self._left_ms = self._left_ms[self._left_ms > (beats_ms[passed - 1] if passed else -NEVER)][-250_000:]
        self.given_up = [gap for gap in self.given_up if gap.before_ms + self._join.early > floor_ms]

    def _suspicious_gaps(self, floor_ms: int, oldest_ms: int, ripe_ms: int) -> list[Gap]:
        """The gaps that these impressions touch, less those that plainly hold too few impressions."""
        # Below the floor there are no clicks because they were evicted, which is no evidence.
        beats_ms, evicted_ms = self._clicks.table.beats_ms, floor_ms - self._join.early - 1
        edges_ms = np.concatenate([[evicted_ms], beats_ms[beats_ms > evicted_ms], [NEVER - 1]])
        first = np.searchsorted(edges_ms, oldest_ms - self._join.early, "right") - 1
        edges_ms = edges_ms[first : np.searchsorted(edges_ms, ripe_ms + self._join.window) + 1]
        (long,) = np.nonzero(np.diff(edges_ms) > self._clicks.gap_ms)
        if ripe_ms < oldest_ms or not len(long):
            return []
        after_ms, before_ms = edges_ms[long], edges_ms[long + 1]
        rate, delay_ms = self._rate.within(self._join.window)
        known_ms, read_ms = self._known_ms(), self._read_ms()
        start_ms, stop_ms = after_ms + self._clicks.gap_ms, before_ms - delay_ms
        count = (np.searchsorted(known_ms, stop_ms) - np.searchsorted(known_ms, start_ms, "right")).clip(0)
        density = len(known_ms) / (known_ms[-1] - known_ms[0] + 1)
        unread = (stop_ms - np.maximum(start_ms, read_ms)).clip(0) * density * _DENSITY_MARGIN
        suspicious = (count + unread) * rate > ENOUGH_CLICKS
        return list(map(Gap, after_ms[suspicious].tolist(), before_ms[suspicious].tolist()))

    def _is_outage(self, gap: Gap, now_ms: int) -> bool | None:
        """None while it looks like one, and a backfill may still come."""
        rate, delay_ms = self._rate.within(self._join.window)
        stretch = gap.after_ms + self._clicks.gap_ms, gap.before_ms - delay_ms
        needed = int(ENOUGH_CLICKS / rate) + 1
        if self._count(*stretch, needed, now_ms) < needed:
            return False
        complete = self._clicks.confirmed_ms == NEVER
        if not complete and not self._is_over(gap, now_ms):
            return None
        if self._rate.observed:
            return True
        # An assumed rate is reason to wait, but only an observed one is reason to skip. Look behind the gap.
        later_ms = self._clicks.table.time_ms[self._clicks.table.time_ms >= gap.before_ms]
        if len(later_ms) < ENOUGH_CLICKS:
            return False if complete or self._count(gap.before_ms, NEVER, needed, now_ms) >= needed else None
        impressions = self._count(gap.before_ms, int(later_ms.max()), NEVER, now_ms)
        needed = int(ENOUGH_CLICKS / min(ASSUMED_RATE, len(later_ms) * self._share / max(impressions, 1))) + 1
        return self._count(*stretch, needed, now_ms) >= needed

    def _is_over(self, gap: Gap, now_ms: int) -> bool:
        """Clicks flow again, and none has come for the gap while the impressions behind it ripened."""
        clicks, join = self._clicks, self._join
        if (
            gap.before_ms >= NEVER - 1
            or self._count(gap.before_ms, NEVER, _IMPRESSIONS_BEYOND, now_ms) < _IMPRESSIONS_BEYOND
        ):
            return False
        moved_on = (
            max(p.frontier_ms for p in clicks.partitions.values()) > gap.before_ms + join.window + join.grace
        )
        quiet_ms = join.grace if moved_on else join.window + join.grace
        return clicks.half_full or clicks.oldest_fresh_ms(quiet_ms) > gap.before_ms

    def _is_given_up(self, gap: Gap) -> bool:
        return any(old.after_ms <= gap.after_ms and gap.before_ms <= old.before_ms for old in self.given_up)

    def _count(self, after_ms: int, before_ms: int, enough: int, now_ms: int) -> int:
        known_ms = self._known_ms()
        count = int(np.count_nonzero((known_ms > after_ms) & (known_ms < before_ms)))
        if count >= enough or before_ms <= self._read_ms():
            return count
        # Asking the topic is slow, and an answer that was enough stays so.
        count, asked_ms = self._counts.get((after_ms, before_ms), (0, -NEVER))
        if count < enough and now_ms - asked_ms >= _RECOUNT_MS:
            count = self._count_in_topic(after_ms, before_ms, enough)
            self._counts = dict(list(self._counts.items())[-8:]) | {(after_ms, before_ms): (count, now_ms)}
        return count

    def _known_ms(self) -> I64:
        return np.sort(np.concatenate([self._left_ms, *(waiting.times_ms() for waiting in self._waiting)]))

    def _read_ms(self) -> int:
        """Every impression in the topic up to this time has been read."""
        return min(NEVER if w.progress.at_end else int(w.times_ms().max(initial=0)) for w in self._waiting)

    def _next_ms(self, oldest_ms: int) -> int:
        return min(waiting.span(oldest_ms)[1] for waiting in self._waiting)

    def _newest_ms(self, now_ms: int) -> int:
        return max(now_ms, *(waiting.span(0)[2] for waiting in self._waiting))
