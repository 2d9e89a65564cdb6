"""Decides which waiting impressions may leave.

The rule: an impression is ripe once the clicks' watermark has passed the end of its window. A ripe impression
is cleared to leave unless clicks are missing from that window. In a backlog it also waits until every
partition has been read a little past it.
"""

from collections.abc import Callable, Collection

import msgspec
import numpy as np

from streamer.compiled.kernels import I64
from streamer.config.schema import Join
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.delays import delay_quantile_ms
from streamer.formats.positions import NEVER, Skip, Wait
from streamer.join import thresholds
from streamer.join.clicks import Clicks, Watermark
from streamer.join.clock import State
from streamer.join.first_match import FirstMatch, Step
from streamer.join.floors import Floors
from streamer.join.lulls import Lull, find_lulls
from streamer.join.missing import Finding, MissingClicks, Usual, Verdict
from streamer.join.unmatched import Doubt
from streamer.join.waiting import Times, Waiting

_NOTHING = Watermark(-NEVER, -NEVER)


class Clearance:
    def __init__(
        self,
        join: Join,
        clicks: Clicks,
        waiting: dict[int, Waiting],
        floors: Floors,
        missing: MissingClicks,
        lookahead_bytes: Callable[[], int],
    ) -> None:
        self.waiting_for = Wait.NOTHING
        #: Why impressions are held, and the last loss for which some were skipped.
        self.alarm: Alarm | None = None
        self.last_loss: Alarm | None = None
        #: An operator has said that nothing is broken.
        self.resumed = False
        self.first_match = FirstMatch(join, waiting)
        self._join = join
        self._clicks = clicks
        self._waiting: Collection[Waiting] = waiting.values()
        self._floors = floors
        self._missing = missing
        self._lookahead_bytes = lookahead_bytes
        self._held_since_ms = NEVER
        #: Up to this time, clicks may be a backfill that arrives among newer ones.
        self._backfill_until_ms = -NEVER
        #: A loss whose start lies before the first click that this joiner has read.
        self._inherited = _inherited_loss(self._waiting)

    def decide(self, now_ms: int) -> None:
        """Clear as many impressions of each partition as may leave. If this raises, none is cleared."""
        if self._clicks.truncated:
            self._floors.pass_deleted_clicks(now_ms)
        if self._clicks.truncated:
            self.waiting_for = Wait.CLICKS
            return
        if self.resumed:
            self._accept()
        head = _combined([waiting.times() for waiting in self._waiting])
        read_ms = min(waiting.read_past_ms(self._lookahead_bytes()) for waiting in self._waiting)
        if head.next_ms > min(read_ms, NEVER - 1):
            self._wait(Wait.IMPRESSIONS, now_ms, self.alarm if head.next_ms != NEVER else None)
            return
        watermark = self._watermark(head)
        ripe = watermark.before(self._join.window).until(read_ms)
        newest_ripe_ms = max(waiting.times(waiting.count_within(ripe)).newest_ms for waiting in self._waiting)
        if newest_ripe_ms == -NEVER:
            self._wait_for_watermark(head, watermark, now_ms)
            return
        self._clear_unless_missing(head, ripe, newest_ripe_ms, now_ms)

    def _watermark(self, head: Times) -> Watermark:
        clicks = self._clicks
        watermark = clicks.watermark(head.next_ms + self._join.window)
        if head.next_ms < self._backfill_until_ms and not (clicks.half_full or clicks.complete):
            # New clicks push the partitions' own watermarks past a backfill that is still under way.
            return watermark.until(clicks.oldest_arriving_ms(head.next_ms) - 1)
        return watermark

    def _clear_unless_missing(self, head: Times, ripe: Watermark, newest_ripe_ms: int, now_ms: int) -> None:
        join = self._join
        clicks = self._clicks
        usual = self._usual()
        # By event time the partitions may only just be past the next window. By arrival they see further.
        watermarks = [
            clicks.watermark(head.next_ms + join.window),
            clicks.watermark(head.next_ms + join.window, by_arrival=True),
        ]
        horizon_ms = max(newest_ripe_ms + join.window, *(self._horizon_ms(each, head) for each in watermarks))
        if self.alarm is None or self.alarm.cause is not Cause.CLICK_PARTITION_SILENT:
            clicks.bins.forget_before(head.oldest_ms - thresholds.REFERENCE_MS)
            clicks.bins.forget_before(head.oldest_ms, thresholds.REFERENCE_BINS)
        can_wait = not (clicks.complete or clicks.half_full)
        # At a first start, the impressions before a lull leave first, and show the rate to judge it by.
        last_judged_ms = newest_ripe_ms if usual.is_observed else head.next_ms
        lulls = find_lulls(clicks.bins.until(horizon_ms), head.oldest_ms - join.early, horizon_ms)
        finding = self._inherited_finding(head, horizon_ms) or self._missing.first_finding(
            lulls, last_judged_ms + join.window + self._margin_ms(), usual, can_wait, now_ms
        )
        self._pass_explained_lull(head)
        untouched_ms = finding.lull.start_ms - self._margin_ms() - join.window if finding else NEVER
        if finding and finding.verdict is not Verdict.NOT_YET and head.next_ms > untouched_ms:
            self._hold_or_skip(finding, can_wait, now_ms)
            return
        for waiting in self._waiting:
            waiting.match(clicks.table, clicks.oldest_added_ms)
        clicks.oldest_added_ms = NEVER
        if self._awaits_first_match(ripe, usual, now_ms):
            return
        # Impressions can show that clicks fail to match only where clicks flow.
        flowing = [each.until(lulls.quiet_since_ms) for each in watermarks]
        in_sight = [each.before(usual.delay_ms).until(untouched_ms) for each in flowing]
        for waiting in self._waiting:
            count = waiting.count_within(ripe.until(untouched_ms))
            # Impressions that are still to be read are evidence too, as far as there is room for them.
            can_read = waiting.can_read_on(self._lookahead_bytes())
            known_ms = -NEVER if can_read else horizon_ms if can_wait else NEVER
            waiting.clear(count, max(map(waiting.count_within, in_sight)), known_ms)
        self.waiting_for = Wait.WINDOW
        # Impressions leave all through a lag, only late. It ends when the next ones are not overdue.
        lag = self.alarm if self.alarm and self.alarm.cause is Cause.CLICKS_LAG else None
        self.alarm = finding.alarm if finding and finding.alarm else lag
        self._held_since_ms = NEVER

    def _pass_explained_lull(self, head: Times) -> None:
        """The pace of clicks before a harmless lull says nothing now, and would hide a later outage."""
        explained = self._missing.explained
        if explained and head.next_ms > explained.start_ms + self._join.grace:
            self._missing.explained = None
            self._clicks.bins.forget_before(explained.start_ms)
            for waiting in self._waiting if explained.share < 1 else ():
                waiting.unmatched.expect_share(explained.share)

    def _horizon_ms(self, watermark: Watermark, head: Times) -> int:
        """The event time up to which a watermark says that clicks are known."""
        if watermark.arrival_ms < head.next_arrival_ms:
            return -NEVER
        # Where the watermark is one of arrival, event time is taken to pass as fast as the clock's.
        waited_ms = watermark.arrival_ms - head.next_arrival_ms
        by_arrival_ms = head.next_ms + waited_ms if watermark.arrival_ms < NEVER else -NEVER
        return min(watermark.event_ms, max(by_arrival_ms, self._clicks.bins.newest_ms))

    def _margin_ms(self) -> int:
        """The bins at either end of a lull have clicks, but may have lost some."""
        return 2 * self._clicks.bins.width_ms

    def _hold_or_skip(self, finding: Finding, can_wait: bool, now_ms: int) -> None:
        lull = finding.lull
        if finding.alarm is None:
            self._wait(Wait.WINDOW, now_ms, None)
        elif can_wait and not self._backfill_is_overdue(lull):
            self._wait(Wait.OUTAGE, now_ms, finding.alarm)
            # In a replay, clicks that are under a grace behind their impressions are simply on their way.
            if now_ms - self._held_since_ms >= self._join.grace:
                self._backfill_until_ms = max(self._backfill_until_ms, lull.end_ms)
        else:
            self._floors.raise_all(
                min(lull.end_ms + self._margin_ms() + self._join.early, now_ms), Skip.OUTAGE
            )
            self.last_loss = msgspec.structs.replace(finding.alarm, until_ms=lull.end_ms)
            self._wait(Wait.OUTAGE, now_ms, None if lull.has_ended else finding.alarm)

    def _backfill_is_overdue(self, lull: Lull) -> bool:
        """Clicks have flowed again for a window, and none for the lull is still arriving."""
        if not lull.has_ended:
            return False
        clicks = self._clicks
        watermark = clicks.watermark(lull.end_ms + self._join.window).before(self._join.window)
        resumed_ms = clicks.table.first_arrival_ms(lull.end_ms)
        has_flowed = watermark.event_ms >= lull.end_ms and watermark.arrival_ms >= resumed_ms
        was_held = self._backfill_until_ms > lull.start_ms
        return has_flowed and not (was_held and clicks.oldest_arriving_ms(lull.start_ms) < lull.end_ms)

    def _awaits_first_match(self, ripe: Watermark, usual: Usual, now_ms: int) -> bool:
        step = self.first_match.next_step(
            len(self._clicks.table) > 0, usual.rate, self._lookahead_bytes(), now_ms
        )
        if step is Step.LABEL:
            return False
        self._wait(Wait.IMPRESSIONS if step is Step.READ_ON else Wait.OUTAGE, now_ms, None)
        if step is Step.SKIP:
            for waiting in self._waiting:
                waiting.clear_with(waiting.count_within(ripe), Doubt.NEAR_A_RUN)
        return True

    def _wait_for_watermark(self, head: Times, watermark: Watermark, now_ms: int) -> None:
        behind = self._clicks.behind(head.next_ms + self._join.window)
        if any(clock.state is State.READING for clock in behind.values()):
            self._wait(Wait.CLICKS, now_ms, self.alarm)
            return
        overdue_ms = watermark.arrival_ms - head.next_arrival_ms - self._join.window
        active = {number: clock for number, clock in behind.items() if clock.state is State.ACTIVE}
        if overdue_ms <= 2 * self._join.grace or not active:
            self._wait(Wait.WINDOW, now_ms, self.alarm if overdue_ms > 0 else None)
            return
        slowest = min(active, key=lambda number: active[number].newest_recent_ms)
        since_ms = self.alarm.since_ms if self.alarm else head.next_ms + self._join.window
        self._wait(
            Wait.WINDOW, now_ms, Alarm(Cause.CLICKS_LAG, since_ms, None, (slowest,), span_ms=overdue_ms)
        )

    def _wait(self, what: Wait, now_ms: int, alarm: Alarm | None) -> None:
        """Clear only what needs no label."""
        for waiting in self._waiting:
            waiting.clear_with(waiting.count_within(_NOTHING), Doubt.NONE)
        holds = alarm is not None and alarm.cause is not Cause.CLICKS_LAG
        self.waiting_for = Wait.OUTAGE if holds else what
        self.alarm = alarm
        self._held_since_ms = min(self._held_since_ms, now_ms) if alarm else NEVER

    def _usual(self) -> Usual:
        recent = [waiting.unmatched.recent for waiting in self._waiting]
        clicks = sum(each_clicks for each_clicks, _ in recent)
        impressions = sum(each_impressions for _, each_impressions in recent)
        rate = (clicks + 1) / (impressions + 1 / thresholds.ASSUMED_RATE)
        delays = np.sum([waiting.position.matching.delays for waiting in self._waiting], axis=0)
        window_ms = int(self._join.window)
        if delays.sum() < thresholds.ENOUGH_CLICKS or not clicks:
            return Usual(window_ms, rate, is_observed=False, long_delay_ms=window_ms, long_rate=rate)
        delay_ms, share = _delay_and_share(delays, 0.5)
        long_delay_ms, long_share = _delay_and_share(delays, thresholds.NEARLY_ALL_CLICKS)
        return Usual(
            min(delay_ms, window_ms),
            rate * share,
            is_observed=True,
            long_delay_ms=min(long_delay_ms, window_ms),
            long_rate=rate * long_share,
        )

    def _inherited_finding(self, head: Times, horizon_ms: int) -> Finding | None:
        """A partition that has been silent since before the floor leaves nothing to compare with."""
        if (alarm := self._inherited) is None:
            return None
        bins = self._clicks.bins.until(horizon_ms)
        own_bins = bins.cell_bins[np.isin(bins.cell_partitions, alarm.partitions)]
        has_ended = len(own_bins) > 0
        end_ms = int(bins.start_ms[own_bins[0]]) if has_ended else horizon_ms
        if end_ms < head.oldest_ms:
            self._inherited = None
            return None
        return Finding(Lull(alarm.since_ms, end_ms, has_ended, is_evident=True), Verdict.LOST, alarm)

    def _accept(self) -> None:
        """Skip what is held, since its clicks may be lost after all, and take what follows as usual."""
        self.resumed = False
        self._inherited = None
        self.first_match.accept()
        if self.alarm and self._clicks.bins.newest_ms > -NEVER:
            newest_ms = self._clicks.bins.newest_ms
            self._floors.raise_all(newest_ms, Skip.OUTAGE)
            self._clicks.bins.forget_before(newest_ms)
        for waiting in self._waiting:
            waiting.unmatched.forget()
        self.alarm = None


def _combined(times: list[Times]) -> Times:
    first = min(times)
    oldest_ms = min(each.oldest_ms for each in times)
    return Times(first.next_ms, first.next_arrival_ms, oldest_ms, max(each.newest_ms for each in times))


def _inherited_loss(waiting: Collection[Waiting]) -> Alarm | None:
    for position in (each.position for each in waiting):
        for alarm in position.alarms:
            is_silent = alarm.cause is Cause.CLICK_PARTITION_SILENT and alarm.until_ms is None
            if is_silent and alarm.since_ms < position.floor_ms:
                return alarm
    return None


def _delay_and_share(delays: I64, least_share: float) -> tuple[int, float]:
    """A delay by which at least this share of the clicks have come, and their exact share."""
    shares = np.cumsum(delays) / delays.sum()
    return delay_quantile_ms(delays, least_share), float(shares[np.searchsorted(shares, least_share)])
