"""Decides which waiting impressions are released, to be labelled.

An impression is *due* once the clicks' watermark has passed the end of its window. `decide` asks these
questions in turn. The first "no" leaves all impressions waiting, and `waiting_for` says for what:

1. Is it known which clicks were deleted from their topic, if any were?                 Wait.CLICKS
2. Has every partition been read a little past the next impression? That keeps a
   backlog's examples in order of time.                                                 Wait.IMPRESSIONS
3. Is any impression due?                                                               Wait.WINDOW or CLICKS
4. Is the next one's window free of outages (see `outages`)?                            Wait.OUTAGE
5. At a first start, does any click match (see `first_match`)?                          Wait.OUTAGE

Entries that need no label, such as repeats, never wait for their own sake.
"""

from collections.abc import Callable

from streamer.config.schema import Join
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.positions import Wait
from streamer.join.clicks import ClickStore, Watermark
from streamer.join.first_match import FirstMatch, FirstMatchAction
from streamer.join.floors import Floors
from streamer.join.missing import JudgedGap, Verdict
from streamer.join.outages import Outages, Outlook
from streamer.join.unmatched import Exclusion
from streamer.join.waiting import JoinerQueue, Times
from streamer.join.watermarks import ALL_KNOWN, NOTHING_KNOWN, PartitionState

_BEFORE_ALL = Watermark(NOTHING_KNOWN, NOTHING_KNOWN)


class ReleasePolicy:
    def __init__(
        self,
        join: Join,
        clicks: ClickStore,
        waiting: dict[int, JoinerQueue],
        floors: Floors,
        outages: Outages,
        lookahead_bytes: Callable[[], int],
    ) -> None:
        self.waiting_for = Wait.NOTHING
        #: Why impressions are held, or leave late.
        self.alarm: Alarm | None = None
        #: An operator has said that nothing is broken.
        self.resumed = False
        self.first_match = FirstMatch(join, waiting)
        self._join = join
        self._clicks = clicks
        self._queues = waiting.values()
        self._floors = floors
        self._outages = outages
        self._lookahead_bytes = lookahead_bytes
        #: Since when impressions have waited under an alarm.
        self._held_since_ms: int | None = None

    def decide(self, now_ms: int) -> None:
        """Release as many impressions of each partition as may leave. If this raises, none is released."""
        if self._clicks.truncated and not self._floors.pass_deleted_clicks(now_ms):
            self.waiting_for = Wait.CLICKS
            return
        if self.resumed:
            self._resume()

        head = Times.combined([queue.times() for queue in self._queues])
        read_past_ms = min(queue.read_past_ms(self._lookahead_bytes()) for queue in self._queues)
        if head.is_empty or head.next_ms > read_past_ms:
            self._wait(Wait.IMPRESSIONS, now_ms, None if head.is_empty else self.alarm)
            return

        watermark = self._outages.watermark(head)
        due = watermark.before(self._join.window).until(read_past_ms)
        due_times = Times.combined([queue.times(queue.count_within(due)) for queue in self._queues])
        if due_times.is_empty:
            self._wait_for_watermark(head, watermark, now_ms)
            return

        outlook = self._outages.look_ahead(head, due_times.newest_ms, self.alarm, now_ms)
        gap = outlook.first_gap
        if gap and gap.verdict is not Verdict.NOT_YET and head.next_ms > outlook.safe_until_ms:
            self._hold_or_skip(gap, now_ms)
            return

        oldest_added_ms = self._clicks.take_oldest_added_ms()
        for queue in self._queues:
            queue.match(self._clicks.table, oldest_added_ms)
        if not self._awaits_first_match(due, outlook, now_ms):
            self._release(due.until(outlook.safe_until_ms), outlook)

    def _release(self, limit: Watermark, outlook: Outlook) -> None:
        for queue in self._queues:
            in_sight = max(map(queue.count_within, outlook.mostly_clicked))
            queue.release(queue.count_within(limit), in_sight, self._evidence_until_ms(queue, outlook))
        self.waiting_for = Wait.WINDOW
        self._held_since_ms = None
        if outlook.first_gap and outlook.first_gap.alarm:
            self.alarm = outlook.first_gap.alarm
        elif not _is_lag(self.alarm):
            # Impressions leave all through a lag, only late. It ends when the next ones are not overdue.
            self.alarm = None

    def _evidence_until_ms(self, queue: JoinerQueue, outlook: Outlook) -> int:
        """Up to when all is known about whether a partition's impressions match clicks."""
        if queue.can_read_on(self._lookahead_bytes()):
            return NOTHING_KNOWN  # Its unread impressions are evidence too.
        if self._clicks.can_wait:
            return outlook.horizon_ms
        return ALL_KNOWN  # No more clicks will be read, so what is known must do.

    def _hold_or_skip(self, judged: JudgedGap, now_ms: int) -> None:
        """The next impression's window touches a gap in the clicks."""
        gap = judged.gap
        if judged.alarm is None:
            self._wait(Wait.WINDOW, now_ms, None)  # It may still prove harmless.
        elif self._outages.may_be_backfilled(gap):
            self._wait(Wait.OUTAGE, now_ms, judged.alarm)
            # In a replay, clicks that are under a grace behind their impressions are simply on their way.
            if self._held_since_ms is not None and now_ms - self._held_since_ms >= self._join.grace:
                self._outages.expect_backfill(gap)
        else:
            self._outages.skip(gap, judged.alarm, now_ms)
            self._wait(Wait.OUTAGE, now_ms, None if gap.has_ended else judged.alarm)

    def _awaits_first_match(self, due: Watermark, outlook: Outlook, now_ms: int) -> bool:
        has_clicks = len(self._clicks.table) > 0
        action = self.first_match.next_action(has_clicks, outlook.usual.rate, self._lookahead_bytes(), now_ms)
        if action is FirstMatchAction.LABEL:
            return False
        self._wait(Wait.IMPRESSIONS if action is FirstMatchAction.READ_ON else Wait.OUTAGE, now_ms, None)
        if action is FirstMatchAction.SKIP:
            for queue in self._queues:
                queue.release_as(queue.count_within(due), Exclusion.NEAR_A_RUN)
        return True

    def _wait_for_watermark(self, head: Times, watermark: Watermark, now_ms: int) -> None:
        """No impression is due. If the wall clock says that one should be, name the partition that lags."""
        window_end_ms = head.next_ms + self._join.window
        behind = self._clicks.behind(window_end_ms)
        if any(clock.state is PartitionState.READING for clock in behind.values()):
            # Unread clicks are our own backlog, and not a producer's lag.
            self._wait(Wait.CLICKS, now_ms, self.alarm)
            return
        # The arrival watermark is when the partition's end was last confirmed, less the grace.
        overdue_ms = watermark.arrival_ms - head.next_arrival_ms - self._join.window
        active = [number for number, clock in behind.items() if clock.state is PartitionState.ACTIVE]
        alarm = self.alarm if overdue_ms > 0 else None
        if active and overdue_ms > 2 * self._join.grace:
            # A partition has been read to its end, but still receives records with old times.
            slowest = min(active, key=lambda number: behind[number].newest_recent_ms)
            since_ms = alarm.since_ms if alarm else window_end_ms
            alarm = Alarm(Cause.CLICKS_LAG, since_ms, partitions=(slowest,), span_ms=overdue_ms)
        self._wait(Wait.WINDOW, now_ms, alarm)

    def _wait(self, what: Wait, now_ms: int, alarm: Alarm | None) -> None:
        """Release only the entries that need no label."""
        for queue in self._queues:
            queue.release_as(queue.count_within(_BEFORE_ALL), Exclusion.NONE)
        self.waiting_for = Wait.OUTAGE if alarm and not _is_lag(alarm) else what
        self.alarm = alarm
        if alarm is None:
            self._held_since_ms = None
        elif self._held_since_ms is None:
            self._held_since_ms = now_ms

    def _resume(self) -> None:
        self.resumed = False
        self.first_match.accept()
        self._outages.accept(is_holding=self.alarm is not None)
        self.alarm = None


def _is_lag(alarm: Alarm | None) -> bool:
    return alarm is not None and alarm.cause is Cause.CLICKS_LAG
