"""Keeps impressions from being labelled across an outage: a time whose clicks are missing from their topic.

`gaps` finds where the clicks nearly stopped, and `missing` judges whether that was a loss. This module says
which impressions a gap touches. Those wait for a backfill. If none comes they are skipped, the clicked ones
too, so that what is learned stays unbiased.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamer.config.schema import Join
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.positions import NEVER, Skip
from streamer.join.bins import ClickBins
from streamer.join.clicks import ClickStore, Watermark
from streamer.join.floors import Floors
from streamer.join.gaps import Gap, find_gaps
from streamer.join.missing import JudgedGap, MissingClicks, UsualClicks, Verdict
from streamer.join.waiting import JoinerQueue, Times
from streamer.join.watermarks import ALL_KNOWN, NOTHING_KNOWN

#: Clicks are counted in bins of time: so many to a grace, but no more than so many to a window.
_BINS_PER_GRACE = 8
_MOST_BINS_PER_WINDOW = 512
#: So many bins before the next impression show what is usual, if they are no older than this.
_REFERENCE_BINS = 1024
_REFERENCE_MS = 24 * 3_600_000


class Outlook(NamedTuple):
    """What the clicks show of the time from the next impression on."""

    usual: UsualClicks
    #: The event time up to which clicks are known.
    horizon_ms: int
    #: The first gap that is not known to be harmless, and the last time whose window does not touch it.
    first_gap: JudgedGap | None
    safe_until_ms: int
    #: An impression within any of these has had most of its clicks, at a time when clicks were flowing.
    mostly_clicked: list[Watermark]


class Outages:
    """`head` is always of the impressions that wait, in all partitions together."""

    def __init__(
        self,
        join: Join,
        clicks: ClickStore,
        queues: Collection[JoinerQueue],
        floors: Floors,
        missing: MissingClicks,
    ) -> None:
        self.bins = ClickBins(max(join.grace // _BINS_PER_GRACE, join.window // _MOST_BINS_PER_WINDOW, 1))
        #: The last outage for which impressions were skipped.
        self.last_loss: Alarm | None = None
        self._join = join
        self._clicks = clicks
        self._queues = queues
        self._floors = floors
        self._missing = missing
        #: The bins at either end of a gap have clicks, but may have lost some.
        self._margin_ms = 2 * self.bins.width_ms
        #: Up to this time, clicks may be a backfill that arrives among newer ones.
        self._backfill_until_ms = -NEVER
        self._inherited = _inherited_loss(queues)

    def watermark(self, head: Times) -> Watermark:
        """The clicks' watermark, held back while a backfill arrives: new clicks would push it past that."""
        watermark = self._clicks.watermark(head.next_ms + self._join.window)
        if head.next_ms < self._backfill_until_ms and self._clicks.can_wait:
            return watermark.until(self._clicks.oldest_arriving_ms(head.next_ms) - 1)
        return watermark

    def look_ahead(self, head: Times, newest_due_ms: int, alarm: Alarm | None, now_ms: int) -> Outlook:
        """`alarm` is the one under which impressions are held at present."""
        window_ms = self._join.window
        usual = UsualClicks.of([queue.unmatched for queue in self._queues], int(window_ms))
        # By event time the partitions may only just be past the next window. By arrival they see further.
        watermarks = [
            self._clicks.watermark(head.next_ms + window_ms),
            self._clicks.watermark(head.next_ms + window_ms, by_arrival=True),
        ]
        horizon_ms = max(newest_due_ms + window_ms, *(self._in_event_time(each, head) for each in watermarks))

        # A silent partition is compared with the time before its silence, however long that lasts.
        if alarm is None or alarm.cause is not Cause.CLICK_PARTITION_SILENT:
            self.bins.forget_before(head.oldest_ms - _REFERENCE_MS)
            self.bins.forget_before(head.oldest_ms, _REFERENCE_BINS)
        gaps = find_gaps(self.bins.until(horizon_ms), head.oldest_ms - self._join.early, horizon_ms)

        # An impression this long before a gap may have lost a click to it.
        reach_ms = window_ms + self._margin_ms
        # At a first start, the impressions before a gap leave first, and show the rate to judge it by.
        leaving_ms = newest_due_ms if usual.is_observed else head.next_ms
        first = self._inherited_gap(head, horizon_ms) or self._missing.first_unexplained(
            gaps, leaving_ms + reach_ms, usual, self._clicks.can_wait, now_ms
        )
        self._pass_explained_gap(head)
        safe_ms = first.gap.start_ms - reach_ms if first else NEVER
        flowing = [each.until(gaps.quiet_since_ms) for each in watermarks]
        mostly_clicked = [each.before(usual.delay_ms).until(safe_ms) for each in flowing]
        return Outlook(usual, horizon_ms, first, safe_ms, mostly_clicked)

    def may_be_backfilled(self, gap: Gap) -> bool:
        """It may until clicks have flowed again for a window, and none of its own is arriving any more."""
        clicks = self._clicks
        if not clicks.can_wait:
            return False
        if not gap.has_ended:
            return True
        flowed = clicks.watermark(gap.end_ms + self._join.window).before(self._join.window)
        if flowed.event_ms < gap.end_ms or flowed.arrival_ms < clicks.table.first_arrival_ms(gap.end_ms):
            return True
        return self._backfill_until_ms > gap.start_ms and clicks.oldest_arriving_ms(gap.start_ms) < gap.end_ms

    def expect_backfill(self, gap: Gap) -> None:
        self._backfill_until_ms = max(self._backfill_until_ms, gap.end_ms)

    def skip(self, gap: Gap, alarm: Alarm, now_ms: int) -> None:
        """Give up the impressions whose clicks may have fallen into a gap."""
        self._floors.raise_all(min(gap.end_ms + self._margin_ms + self._join.early, now_ms), Skip.OUTAGE)
        self.last_loss = replace(alarm, until_ms=gap.end_ms)

    def accept(self, is_holding: bool) -> None:
        """Skip what is held, since its clicks may be lost after all, and take what follows as usual."""
        self._inherited = None
        if is_holding and (newest_ms := self.bins.newest_ms) > -NEVER:
            self._floors.raise_all(newest_ms, Skip.OUTAGE)
            self.bins.forget_before(newest_ms)
        for queue in self._queues:
            queue.unmatched.forget()

    def _in_event_time(self, watermark: Watermark, head: Times) -> int:
        """The event time up to which a watermark says that clicks are known."""
        waited_ms = watermark.arrival_ms - head.next_arrival_ms
        if waited_ms < 0:
            return NOTHING_KNOWN
        known_ms = self.bins.newest_ms
        if watermark.arrival_ms != ALL_KNOWN:
            # Since the next impression arrived, event time is taken to have passed as fast as the clock's.
            known_ms = max(known_ms, head.next_ms + waited_ms)
        return min(watermark.event_ms, known_ms)

    def _pass_explained_gap(self, head: Times) -> None:
        """The pace of clicks before a harmless gap says nothing now, and would hide a later outage."""
        explained = self._missing.explained
        if explained is None or head.next_ms <= explained.start_ms + self._join.grace:
            return
        self._missing.explained = None
        self.bins.forget_before(explained.start_ms)
        if explained.share < 1:
            for queue in self._queues:
                queue.unmatched.expect_share(explained.share)

    def _inherited_gap(self, head: Times, horizon_ms: int) -> JudgedGap | None:
        """An inherited loss lasts until the first click of its partitions."""
        if (alarm := self._inherited) is None:
            return None
        bins = self.bins.until(horizon_ms)
        own_bins = bins.cell_bins[np.isin(bins.cell_partitions, alarm.partitions)]
        has_ended = len(own_bins) > 0
        end_ms = int(bins.start_ms[own_bins[0]]) if has_ended else horizon_ms
        if end_ms < head.oldest_ms:
            self._inherited = None
            return None
        return JudgedGap(Gap(alarm.since_ms, end_ms, has_ended, is_evident=True), Verdict.LOST, alarm)


def _inherited_loss(queues: Collection[JoinerQueue]) -> Alarm | None:
    """An earlier joiner's alarm of a click partition that is silent since before any click this one reads."""
    for position in (queue.position for queue in queues):
        for alarm in position.alarms:
            is_silent = alarm.cause is Cause.CLICK_PARTITION_SILENT and alarm.until_ms is None
            if is_silent and alarm.since_ms < position.floor_ms:
                return alarm
    return None
