"""Finds the runs of one partition's impressions that next to no click matches, though clicks flow.

That is what changed ids look like, or a wrong clock that no record timestamp gives away. The search goes in
the partition's own order, so it needs no right times, and gives the same result for any number of joiners.
Waiting would not make such clicks match, so the run is skipped, with a window on either side.
"""

import math
from enum import IntEnum

import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import I64, U8, Mask
from streamer.config.schema import Join
from streamer.events.labels import LabelWindow, in_window
from streamer.faults.shortfall import EVIDENT, HIGHEST_RATE, SUSPECT, Limits, Search, Span
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.delays import count_delays
from streamer.formats.positions import NEVER, Matching
from streamer.join.shown import EXPLAINING_SHARE, LEAST_SHARE, Explained, WhatWasShown
from streamer.prepare.entries import Entries

#: A rate or a delay counts as observed after so many clicks.
ENOUGH_CLICKS = 20
#: One impression partition's own click rate swings more than the topic's, so it takes twice the evidence.
_EVIDENT_IN_ONE_PARTITION = 2 * EVIDENT
_SUSPECT_IN_ONE_PARTITION = 2 * SUSPECT
#: A flood of clicks must not become the usual rate, or its end would look like an outage. So a ceiling on
#: that rate takes this long to double or halve.
_CEILING_DOUBLES_MS = 6 * 3_600_000
#: The histogram of delays is halved when it holds more clicks, so that it follows a change.
_REMEMBERED_DELAYS = 2000


class Exclusion(IntEnum):
    """Why an impression gets no label, though its clicks have been read."""

    NONE = 0
    #: Within a window of a run, so some of its clicks may be among those that did not match.
    NEAR_A_RUN = 1
    IN_A_RUN = 2


class UnmatchedRuns:
    """Its state is `matching`, which is committed. It covers the impressions that have left."""

    def __init__(self, join: Join, partition: int, matching: Matching, shown: WhatWasShown) -> None:
        self._shown = shown
        self.matching = matching
        self.alarm: Alarm | None = None
        self._join = join
        self._partition = partition
        #: Whether the last look ahead found a run that had not ended.
        self._sees_open_run = False
        #: The run that it found, if what was shown accounts for that.
        self._explained: Explained | None = None

    @property
    def recent(self) -> tuple[float, float]:
        """The recent clicks and impressions, with the clicks cut down to the ceiling."""
        search = Search(self.matching.search)
        return min(search.recent_clicks, self._ceiling() * search.recent_exposure), search.recent_exposure

    @property
    def has_matched(self) -> bool:
        return Search(self.matching.search).recent_clicks > 0

    @property
    def is_short(self) -> bool:
        """Whether the last impressions to leave were in a run."""
        return Search(self.matching.search).is_short

    def exclusions(self, ahead: Entries, usable: Mask, clicked: Mask, delay_ms: I64, horizon_ms: int) -> U8:
        """The `Exclusion` of each of the next impressions, all of which have had most of their clicks.

        It leaves out the last ones if a run may be beginning, and clicks are known only up to the horizon.
        """
        search = Search(self.matching.search)
        was_short = search.is_short
        self._sees_open_run = False
        self._explained = None
        # The window after the last run is excluded too. If that run goes on, the search below marks it.
        margin_until_ms = 0 if was_short else self.matching.margin_until_ms
        exclusions = (ahead.trusted_ms < margin_until_ms).astype(np.uint8)
        if search.recent_clicks < ENOUGH_CLICKS and not was_short:
            # At a first start, only these impressions themselves can show what is usual.
            search = Search([float(np.count_nonzero(clicked & usable)), float(np.count_nonzero(usable))])
        for span in self._search(search, usable, clicked, _SUSPECT_IN_ONE_PARTITION):
            with_neighbours = slice(max(span.start - 1, 0), span.stop + 1)
            run_ms = ahead.trusted_ms[with_neighbours][usable[with_neighbours]]
            if not len(run_ms):
                continue
            goes_on = was_short and span.start == 0
            since_ms = min(int(run_ms.min()), self.matching.short_since_ms if goes_on else NEVER)
            share = self._shown.expected(since_ms, int(run_ms.max()) + 1, self._partition).share
            if share < EXPLAINING_SHARE:
                self._explained = Explained(since_ms, share)
                return exclusions  # The later runs were found by a rate that no longer holds.
            if not (span.has_ended or search.is_short):  # The run is only suspect so far.
                if horizon_ms >= run_ms[-1] + self._join.window:
                    return exclusions  # Its impressions have stopped, so no more evidence will come.
                near = np.flatnonzero(usable & (ahead.trusted_ms >= run_ms[0] - self._join.window))
                return exclusions[: near[0]]
            if int(run_ms.max()) - since_ms > self._join.grace:
                self._mark(exclusions, ahead.trusted_ms, span, run_ms)
                self.alarm = self._alarm(since_ms, span, run_ms, delay_ms)
                self._sees_open_run = not span.has_ended
            elif not span.has_ended:
                # So brief a run may be a crawler's. It costs no window unless it lasts.
                exclusions[span.start :] = np.maximum(exclusions[span.start :], Exclusion.NEAR_A_RUN)
        return exclusions

    def advance(self, left: Entries, usable: Mask, clicked: Mask, delay_ms: I64, exclusions: U8) -> None:
        """Take impressions that have left into the committed state: the search, its margin and the delays."""
        matching = self.matching
        time_ms = left.trusted_ms[usable]
        if not len(time_ms) or not (self.has_matched or (exclusions[usable] == 0).any()):
            return  # What is skipped before the first match says nothing about the usual rate.
        search = Search(matching.search)
        was_long_run = matching.margin_until_ms > matching.short_since_ms
        is_long_run = was_long_run or (exclusions == Exclusion.IN_A_RUN).any()
        spans = self._search(search, usable, clicked)
        matching.search = search.state.tolist()
        if self._explained and time_ms[-1] >= self._explained.start_ms:
            self.expect_share(self._explained.share)
            return
        if not search.is_short:
            matching.short_since_ms = NEVER
        elif spans[-1].start or matching.short_since_ms == NEVER:
            run = slice(spans[-1].start, None)
            matching.short_since_ms = int(left.trusted_ms[run][usable[run]].min(initial=NEVER))
        if is_long_run and spans:
            # The run's own times may be wrong, so its margin counts from the first impression after it.
            after_ms = left.trusted_ms[spans[-1].stop :][usable[spans[-1].stop :]]
            matching.margin_until_ms = int(after_ms[0] if len(after_ms) else time_ms[-1]) + self._join.window
        if not (search.is_short or self._sees_open_run):
            self._end_alarm(int(time_ms[-1]))
        self._move_ceiling(search, int(time_ms[-1]))
        delays = count_delays(delay_ms[clicked & usable]) + matching.delays
        while delays.sum() > _REMEMBERED_DELAYS:
            delays //= 2
        matching.delays = delays.tolist()

    def expect_share(self, share: float) -> None:
        """Other things are shown, which draw about this share of the clicks."""
        self.matching.search = Search(self.matching.search).scaled(max(share, LEAST_SHARE)).state.tolist()
        self.matching.short_since_ms = NEVER
        self._explained = None

    def forget(self) -> None:
        """Learn afresh what is usual."""
        self.matching.search = []
        self.matching.ceiling = 0.0
        self.matching.short_since_ms = NEVER
        self.alarm = None

    def _end_alarm(self, left_ms: int) -> None:
        """A run that was seen ahead may never come, if its clicks arrive after all."""
        if self.alarm and self.alarm.until_ms is None and left_ms >= self.alarm.since_ms:
            self.alarm = replace(self.alarm, until_ms=left_ms)

    def _search(self, search: Search, usable: Mask, clicked: Mask, suspect: float = math.inf) -> list[Span]:
        exposure = usable.astype(np.float64)
        limits = Limits(_EVIDENT_IN_ONE_PARTITION, suspect, self._ceiling(), HIGHEST_RATE)
        return search.run(exposure, exposure * clicked, limits)

    def _ceiling(self) -> float:
        return self.matching.ceiling or 1.0

    def _move_ceiling(self, search: Search, time_ms: int) -> None:
        """Bring the ceiling towards the recent rate, as far as the time since its last move allows."""
        matching = self.matching
        if search.recent_clicks < ENOUGH_CLICKS:
            return
        rate = search.recent_clicks / search.recent_exposure
        if matching.ceiling:
            factor = 2 ** min(max(time_ms - matching.ceiling_ms, 0) / _CEILING_DOUBLES_MS, 1)
            rate = min(max(rate, matching.ceiling / factor), matching.ceiling * factor)
        matching.ceiling = rate
        matching.ceiling_ms = max(time_ms, matching.ceiling_ms)

    def _mark(self, exclusions: U8, trusted_ms: I64, span: Span, run_ms: I64) -> None:
        """Exclude a run, and the window on either side of it."""
        near = np.zeros(len(exclusions), np.bool_)
        near[: span.start] = trusted_ms[: span.start] >= run_ms[0] - self._join.window
        near[span.stop :] = trusted_ms[span.stop :] < run_ms[-1] + self._join.window
        np.maximum(exclusions, near, out=exclusions)
        exclusions[span.start : span.stop] = Exclusion.IN_A_RUN

    def _alarm(self, since_ms: int, span: Span, run_ms: I64, delay_ms: I64) -> Alarm:
        """If clicks have the run's ids but lie outside their windows, the clocks are to blame."""
        delays_ms = delay_ms[span.start : span.stop]
        by_id_ms = delays_ms[(delays_ms != NEVER) & ~in_window(delays_ms, LabelWindow.of(self._join))]
        off_ms = int(abs(np.median(by_id_ms))) if len(by_id_ms) >= ENOUGH_CLICKS else 0
        if self.alarm and (self.alarm.until_ms is None or since_ms < self.alarm.until_ms):
            # It is the same run, and what is still in sight of it may be too little to name its cause.
            since_ms = min(since_ms, self.alarm.since_ms)
            off_ms = off_ms or self.alarm.span_ms
        until_ms = max(int(run_ms[-1]), since_ms) if span.has_ended else None
        cause = Cause.CLOCKS_DISAGREE if off_ms else Cause.CLICKS_UNMATCHED
        return Alarm(cause, since_ms, until_ms, (self._partition,), span_ms=off_ms)
