"""Judges whether clicks are missing from the click topic, so that impressions are not learned as negatives.

Each gap in the clicks is held against the impressions of the same time, counted over the whole topic, and
against what they showed. So the verdict does not depend on which partitions a joiner owns.
"""

import math
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import I64
from streamer.config.schema import Join
from streamer.faults.shortfall import EVIDENT, HIGHEST_RATE, SUSPECT, evidence_of
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.delays import delay_quantile_ms
from streamer.join.bins import Bins
from streamer.join.gaps import Gap, Gaps
from streamer.join.shown import EXPLAINING_SHARE, LEAST_SHARE, Explained, ImpressionTopic, WhatWasShown
from streamer.join.unmatched import ENOUGH_CLICKS, UnmatchedRuns

#: An impression is expected to have drawn half of its clicks after the median delay, and later this share.
_NEARLY_ALL_CLICKS = 0.9
#: Until clicks have been seen, this rate is reason to wait, though never to skip.
_ASSUMED_RATE = 0.01
#: While a shortfall is only suspect, impressions wait for more evidence, for up to so many windows.
_SUSPECT_WINDOWS = 2
#: A silent click partition is judged by the topic's click rate, over up to so many clicks before and after.
#: That shows a loss of about 9%, and is short enough for the rate not to drift by itself.
_COMPARED_CLICKS = 4000
#: The log-likelihood ratio, of "its clicks are lost" against "they moved", that decides at once.
_DECISIVE = 7.0
#: Counting impressions in their topic is slow, so a count that may still grow is repeated only this often.
_RECOUNT_MS = 2000


class UsualClicks(NamedTuple):
    """How impressions are usually clicked."""

    #: A delay, about the median, and the clicks that an impression draws within it.
    delay_ms: int
    rate: float
    #: False while the rate is only assumed.
    is_observed: bool
    #: The same two for a delay by which nearly all clicks have come.
    long_delay_ms: int
    long_rate: float

    @classmethod
    def of(cls, partitions: list[UnmatchedRuns], window_ms: int) -> Self:
        """By the impressions that have lately left some partitions."""
        clicks, impressions = map(sum, zip(*(each.recent for each in partitions), strict=True))
        rate = (clicks + 1) / (impressions + 1 / _ASSUMED_RATE)
        delays = np.sum([each.matching.delays for each in partitions], axis=0)
        if delays.sum() < ENOUGH_CLICKS or not clicks:
            return cls(window_ms, rate, False, window_ms, rate)
        delay_ms, share = _delay_and_share(delays, 0.5)
        long_ms, long_share = _delay_and_share(delays, _NEARLY_ALL_CLICKS)
        return cls(min(delay_ms, window_ms), rate * share, True, min(long_ms, window_ms), rate * long_share)


class Verdict(Enum):
    FINE = auto()
    #: More clicks or more time will tell.
    UNSURE = auto()
    LOST = auto()
    #: The gap touches no due impression yet, so it has not been judged.
    NOT_YET = auto()


class JudgedGap(NamedTuple):
    gap: Gap
    verdict: Verdict
    alarm: Alarm | None = None


class _Count(NamedTuple):
    impressions: int
    asked_ms: int


class MissingClicks:
    def __init__(self, join: Join, topic: ImpressionTopic, shown: WhatWasShown) -> None:
        #: The first of the gaps last judged that had a harmless explanation.
        self.explained: Explained | None = None
        self._shown = shown
        self._window_ms = int(join.window)
        #: A pause of up to this is no gap: times may be given in whole seconds or minutes.
        self._pause_ms = max(int(join.grace), 1000)
        self._count_in_topic = topic.count_impressions
        self._counts: dict[tuple[int, int], _Count] = {}
        self._now_ms = 0

    def first_unexplained(
        self, gaps: Gaps, last_judged_ms: int, usual: UsualClicks, can_wait: bool, now_ms: int
    ) -> JudgedGap | None:
        """The first gap that is not known to be harmless.

        Gaps that start after `last_judged_ms` are not judged, since that means counting impressions.
        """
        self._now_ms = now_ms
        self.explained = None
        given = usual
        bins, horizon_ms, found = gaps
        for gap in found:
            if gap.start_ms > last_judged_ms:
                return JudgedGap(gap, Verdict.NOT_YET)
            patience_ms = _SUSPECT_WINDOWS * self._window_ms + self._pause_ms
            may_wait = can_wait and not gap.has_ended and horizon_ms - gap.start_ms < patience_ms
            if gap.partition is None:
                judged = self._judge_topic(bins, gap, usual, can_wait)
            else:
                judged = self._judge_partitions(bins, gap, found, usual, may_wait)
            if self.explained:
                # A few clicks may end a gap by chance, and what follows it is the same traffic.
                share = self.explained.share
                usual = given._replace(rate=given.rate * share, long_rate=given.long_rate * share)
            if judged.verdict is Verdict.LOST or (judged.verdict is Verdict.UNSURE and may_wait):
                return judged
        return None

    def _judge_topic(self, bins: Bins, gap: Gap, usual: UsualClicks, can_wait: bool) -> JudgedGap:
        """Did the gap's impressions draw far fewer clicks than usual?"""
        start_ms = gap.start_ms + self._pause_ms
        delay_ms = usual.delay_ms
        if not (usual.is_observed or gap.has_ended):
            # An assumed delay is a whole window, so only due impressions would count. They would leave a few
            # at a time, and never add up to a reason to wait.
            delay_ms //= 2
        impressions = self._count(start_ms, gap.end_ms - delay_ms, bins)
        rate = usual.rate
        if impressions and usual.long_rate > rate:
            # The older of them have had time to draw nearly all their clicks.
            older = self._count(start_ms, gap.end_ms - usual.long_delay_ms, bins)
            rate += (usual.long_rate - rate) * min(older / impressions, 1)
        if not (usual.is_observed or gap.has_ended or can_wait):
            return JudgedGap(gap, Verdict.FINE)
        if not usual.is_observed and gap.has_ended and impressions * rate >= EVIDENT:
            # An assumed rate is reason to wait, but not to skip. The clicks after the gap show the real one.
            end_ms = int(bins.start_ms[-1]) + bins.width_ms
            later_impressions = max(self._count(gap.end_ms, end_ms, bins), 1)
            rate = min(rate, bins.clicks_between(gap.end_ms, end_ms) / later_impressions)
        clicks = bins.clicks_between(start_ms, gap.end_ms)
        evidence = evidence_of(impressions, clicks, rate, HIGHEST_RATE)
        if evidence >= SUSPECT and usual.is_observed:
            # Other things may be shown now, which draw only a share of the usual clicks.
            before, share = self._shown.expected(gap.start_ms, gap.end_ms)
            if share < 1:
                # The usual rate may have followed that change already.
                share = min(max(share, LEAST_SHARE) * max(before / usual.long_rate, 1), 1)
            evidence = evidence_of(impressions, clicks, rate * share, HIGHEST_RATE)
            if evidence < SUSPECT and share < 1:
                self.explained = self.explained or Explained(gap.start_ms, share)
        if evidence < 0 and clicks >= ENOUGH_CLICKS and not gap.has_ended:
            # Its clicks come at the usual rate, so it is only a slower pace.
            self.explained = self.explained or Explained(gap.start_ms, 1.0)
        if evidence >= EVIDENT and gap.is_evident:
            return JudgedGap(gap, Verdict.LOST, Alarm(Cause.CLICKS_STOPPED, gap.start_ms))
        is_suspect = usual.is_observed and evidence >= SUSPECT
        return JudgedGap(gap, Verdict.UNSURE if is_suspect else Verdict.FINE)

    def _judge_partitions(
        self, bins: Bins, gap: Gap, gaps: list[Gap], usual: UsualClicks, may_wait: bool
    ) -> JudgedGap:
        """Did the topic's click rate fall by the share of the silent partitions, or did their clicks move?"""
        if not gap.is_evident:
            return JudgedGap(gap, Verdict.UNSURE)
        before, after = _compared_bins(bins, gap)
        before_ms = _span_ms(bins, before)
        after_ms = _span_ms(bins, after)
        middle_ms = (after_ms.start + after_ms.stop) // 2
        silent = sorted(
            {
                each.partition
                for each in gaps
                if each.partition is not None and each.start_ms <= middle_ms < each.end_ms
            }
        )
        in_before = (bins.cell_bins >= before.start) & (bins.cell_bins < before.stop)
        clicks_before = int(bins.clicks[before].sum())
        share = bins.cell_clicks[in_before & np.isin(bins.cell_partitions, silent)].sum() / clicks_before
        impressions_before = self._count(
            before_ms.start - usual.delay_ms, before_ms.stop - usual.delay_ms, bins
        )
        impressions_after = self._count(after_ms.start - usual.delay_ms, after_ms.stop - usual.delay_ms, bins)
        if not (impressions_before and impressions_after and 0 < share < 1):
            return JudgedGap(gap, Verdict.FINE)
        expected = clicks_before * impressions_after / impressions_before
        # Two Poisson hypotheses. The divisor allows for the chance in `expected` itself.
        log_ratio = int(bins.clicks[after].sum()) * math.log(1 - share) + share * expected
        log_ratio /= 1 + expected / clicks_before
        needed = _DECISIVE if may_wait else _DECISIVE / 2
        if gap.has_ended:
            needed = 0.0  # A partition that comes back has more likely failed than been unused.
        if log_ratio > needed:
            # The clicks are gone. That is no fault if what drew them is no longer shown.
            of_silent = self._shown.expected(gap.start_ms, gap.end_ms, None, tuple(silent)).share
            of_all = self._shown.expected(gap.start_ms, gap.end_ms).share
            if of_silent < EXPLAINING_SHARE or 1 - of_all > (1 - EXPLAINING_SHARE) * share:
                self.explained = self.explained or Explained(gap.start_ms, float(1 - share))
                return JudgedGap(gap, Verdict.FINE)
            alarm = Alarm(Cause.CLICK_PARTITION_SILENT, gap.start_ms, None, tuple(silent), float(share))
            return JudgedGap(gap, Verdict.LOST, alarm)
        has_all_evidence = bins.clicks[after].sum() >= _COMPARED_CLICKS
        return JudgedGap(gap, Verdict.FINE if log_ratio < -needed or has_all_evidence else Verdict.UNSURE)

    def _count(self, start_ms: int, end_ms: int, bins: Bins) -> int:
        """How many impressions the whole topic has between two times."""
        # A gap that lasts grows at every call. Rounding lets one answer serve for a while.
        end_ms -= (end_ms - start_ms) % bins.width_ms
        if end_ms <= start_ms:
            return 0
        known = self._counts.pop((start_ms, end_ms), None)
        if known is None or self._now_ms - known.asked_ms >= _RECOUNT_MS:
            known = _Count(self._count_in_topic(start_ms, end_ms), self._now_ms)
        self._counts = dict(list(self._counts.items())[-32:]) | {(start_ms, end_ms): known}
        return known.impressions


def _delay_and_share(delays: I64, least_share: float) -> tuple[int, float]:
    """A delay by which at least this share of the clicks have come, and their exact share."""
    shares = np.cumsum(delays) / delays.sum()
    return delay_quantile_ms(delays, least_share), float(shares[np.searchsorted(shares, least_share)])


def _compared_bins(bins: Bins, gap: Gap) -> tuple[slice, slice]:
    """The last bins before a gap, and its own first ones, each with up to _COMPARED_CLICKS."""
    start, stop = np.searchsorted(bins.start_ms, [gap.start_ms, gap.end_ms]).tolist()
    so_far = np.cumsum(bins.clicks)
    first = int(np.searchsorted(so_far, so_far[start - 1] - _COMPARED_CLICKS, "right"))
    last = int(np.searchsorted(so_far, so_far[start - 1] + _COMPARED_CLICKS))
    return slice(first, start), slice(start, min(last + 1, stop))


def _span_ms(bins: Bins, selection: slice) -> range:
    return range(int(bins.start_ms[selection.start]), int(bins.start_ms[selection.stop - 1]) + bins.width_ms)
