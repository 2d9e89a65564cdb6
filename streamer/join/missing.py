"""Judges whether clicks are missing from the click topic, so that impressions are not learned as negatives.

Each lull in the clicks is held against the impressions of the same time, counted over the whole topic, and
against what they showed. So the verdict does not depend on which partitions a joiner owns. Impressions whose
windows touch a loss wait for a backfill. If none comes they are skipped, the clicked ones too, so that what
is learned stays unbiased.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamer.config.schema import Join
from streamer.faults.shortfall import EVIDENT, HIGHEST_RATE, SUSPECT, evidence_of
from streamer.formats.alarms import Alarm, Cause
from streamer.join import thresholds
from streamer.join.bins import Bins
from streamer.join.lulls import Lull, Lulls
from streamer.join.shown import EXPLAINING_SHARE, LEAST_SHARE, Explained, ImpressionTopic, WhatWasShown


class Usual(NamedTuple):
    """How impressions are usually clicked."""

    #: A delay, about the median, and the clicks that an impression draws within it.
    delay_ms: int
    rate: float
    #: False while the rate is only assumed.
    is_observed: bool
    #: The same two for a delay by which nearly all clicks have come.
    long_delay_ms: int
    long_rate: float


class Verdict(Enum):
    FINE = auto()
    #: More clicks or more time will tell.
    UNSURE = auto()
    LOST = auto()
    #: The lull touches no ripe impression yet, so it has not been judged.
    NOT_YET = auto()


class Finding(NamedTuple):
    lull: Lull
    verdict: Verdict
    alarm: Alarm | None = None


class _Count(NamedTuple):
    impressions: int
    asked_ms: int


class MissingClicks:
    def __init__(self, join: Join, topic: ImpressionTopic, shown: WhatWasShown) -> None:
        #: The first of the lulls that were last judged.
        self.explained: Explained | None = None
        self._shown = shown
        self._window_ms = int(join.window)
        #: A pause of up to this is no lull: times may be given in whole seconds or minutes.
        self._pause_ms = max(int(join.grace), 1000)
        self._count_in_topic = topic.count_impressions
        self._counts: dict[tuple[int, int], _Count] = {}
        self._now_ms = 0

    def first_finding(
        self, lulls: Lulls, last_judged_ms: int, usual: Usual, can_wait: bool, now_ms: int
    ) -> Finding | None:
        """The first lull that is not known to be harmless.

        Lulls that start after `last_judged_ms` are not judged, since that means counting impressions.
        """
        self._now_ms = now_ms
        self.explained = None
        given = usual
        bins, horizon_ms, found = lulls
        for lull in found:
            if lull.start_ms > last_judged_ms:
                return Finding(lull, Verdict.NOT_YET)
            patience_ms = thresholds.SUSPECT_WINDOWS * self._window_ms + self._pause_ms
            may_wait = can_wait and not lull.has_ended and horizon_ms - lull.start_ms < patience_ms
            if lull.partition is None:
                finding = self._judge_topic(bins, lull, usual, can_wait)
            else:
                finding = self._judge_partitions(bins, lull, found, usual, may_wait)
            if self.explained:
                # A few clicks may end a lull by chance, and what follows it is the same traffic.
                share = self.explained.share
                usual = given._replace(rate=given.rate * share, long_rate=given.long_rate * share)
            if finding.verdict is Verdict.LOST or (finding.verdict is Verdict.UNSURE and may_wait):
                return finding
        return None

    def _judge_topic(self, bins: Bins, lull: Lull, usual: Usual, can_wait: bool) -> Finding:
        """Did the lull's impressions draw far fewer clicks than usual?"""
        start_ms = lull.start_ms + self._pause_ms
        delay_ms = usual.delay_ms
        if not (usual.is_observed or lull.has_ended):
            # An assumed delay is a whole window, so only ripe impressions would count. They would leave a few
            # at a time, and never add up to a reason to wait.
            delay_ms //= 2
        impressions = self._count(start_ms, lull.end_ms - delay_ms, bins)
        rate = usual.rate
        if impressions and usual.long_rate > rate:
            older = self._count(start_ms, lull.end_ms - usual.long_delay_ms, bins)
            rate += (usual.long_rate - rate) * min(older / impressions, 1)
        if not (usual.is_observed or lull.has_ended or can_wait):
            return Finding(lull, Verdict.FINE)
        if not usual.is_observed and lull.has_ended and impressions * rate >= EVIDENT:
            # An assumed rate is reason to wait, but not to skip. The clicks after the lull show the real one.
            end_ms = int(bins.start_ms[-1]) + bins.width_ms
            later_impressions = max(self._count(lull.end_ms, end_ms, bins), 1)
            rate = min(rate, bins.clicks_between(lull.end_ms, end_ms) / later_impressions)
        clicks = bins.clicks_between(start_ms, lull.end_ms)
        evidence = evidence_of(impressions, clicks, rate, HIGHEST_RATE)
        if evidence >= SUSPECT and usual.is_observed:
            before, share = self._shown.expected(lull.start_ms, lull.end_ms)
            if share < 1:
                # The usual rate may have followed that change already.
                share = min(max(share, LEAST_SHARE) * max(before / usual.long_rate, 1), 1)
            evidence = evidence_of(impressions, clicks, rate * share, HIGHEST_RATE)
            if evidence < SUSPECT and share < 1:
                self.explained = self.explained or Explained(lull.start_ms, share)
        if evidence < 0 and clicks >= thresholds.ENOUGH_CLICKS and not lull.has_ended:
            # Its clicks come at the usual rate, so it is only a slower pace.
            self.explained = self.explained or Explained(lull.start_ms, 1.0)
        if evidence >= EVIDENT and lull.is_evident:
            return Finding(lull, Verdict.LOST, Alarm(Cause.CLICKS_STOPPED, lull.start_ms))
        is_suspect = usual.is_observed and evidence >= SUSPECT
        return Finding(lull, Verdict.UNSURE if is_suspect else Verdict.FINE)

    def _judge_partitions(
        self, bins: Bins, lull: Lull, lulls: list[Lull], usual: Usual, may_wait: bool
    ) -> Finding:
        """Did the topic's click rate fall by the share of the silent partitions, or did their clicks move?"""
        if not lull.is_evident:
            return Finding(lull, Verdict.UNSURE)
        before, after = _compared_bins(bins, lull)
        before_ms = _span_ms(bins, before)
        after_ms = _span_ms(bins, after)
        middle_ms = (after_ms.start + after_ms.stop) // 2
        silent = sorted(
            {
                each.partition
                for each in lulls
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
            return Finding(lull, Verdict.FINE)
        expected = clicks_before * impressions_after / impressions_before
        # Two Poisson hypotheses. The divisor allows for the chance in `expected` itself.
        log_ratio = int(bins.clicks[after].sum()) * math.log(1 - share) + share * expected
        log_ratio /= 1 + expected / clicks_before
        needed = thresholds.DECISIVE if may_wait else thresholds.DECISIVE / 2
        if lull.has_ended:
            needed = 0.0  # A partition that comes back has more likely failed than been unused.
        if log_ratio > needed:
            of_silent = self._shown.expected(lull.start_ms, lull.end_ms, None, tuple(silent)).share
            of_all = self._shown.expected(lull.start_ms, lull.end_ms).share
            if of_silent < EXPLAINING_SHARE or 1 - of_all > (1 - EXPLAINING_SHARE) * share:
                self.explained = self.explained or Explained(lull.start_ms, float(1 - share))
                return Finding(lull, Verdict.FINE)
            alarm = Alarm(Cause.CLICK_PARTITION_SILENT, lull.start_ms, None, tuple(silent), float(share))
            return Finding(lull, Verdict.LOST, alarm)
        has_all_evidence = bins.clicks[after].sum() >= thresholds.COMPARED_CLICKS
        return Finding(lull, Verdict.FINE if log_ratio < -needed or has_all_evidence else Verdict.UNSURE)

    def _count(self, start_ms: int, end_ms: int, bins: Bins) -> int:
        # A lull that lasts grows at every look. Rounding lets one answer serve for a while.
        end_ms -= (end_ms - start_ms) % bins.width_ms
        if end_ms <= start_ms:
            return 0
        known = self._counts.pop((start_ms, end_ms), None)
        if known is None or self._now_ms - known.asked_ms >= thresholds.RECOUNT_MS:
            known = _Count(self._count_in_topic(start_ms, end_ms), self._now_ms)
        self._counts = dict(list(self._counts.items())[-32:]) | {(start_ms, end_ms): known}
        return known.impressions


def _compared_bins(bins: Bins, lull: Lull) -> tuple[slice, slice]:
    """The last bins before a lull, and its own first ones, each with up to COMPARED_CLICKS."""
    start, stop = np.searchsorted(bins.start_ms, [lull.start_ms, lull.end_ms]).tolist()
    so_far = np.cumsum(bins.clicks)
    first = int(np.searchsorted(so_far, so_far[start - 1] - thresholds.COMPARED_CLICKS, "right"))
    last = int(np.searchsorted(so_far, so_far[start - 1] + thresholds.COMPARED_CLICKS))
    return slice(first, start), slice(start, min(last + 1, stop))


def _span_ms(bins: Bins, selection: slice) -> range:
    return range(int(bins.start_ms[selection.start]), int(bins.start_ms[selection.stop - 1]) + bins.width_ms)
