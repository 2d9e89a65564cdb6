"""Finds gaps: stretches of event time in which the click topic, or one partition of it, nearly fell silent.

Only the clicks are looked at, and every joiner reads them all, so every joiner finds the same gaps. Whether
clicks are really missing from a gap, or the impressions paused too, is for `missing` to judge.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.faults.shortfall import (
    CLICK_WEIGHT,
    EVIDENT,
    RECENT_CLICKS,
    SUSPECT,
    Limits,
    Search,
    evidence_of,
)
from streamer.formats.positions import NEVER
from streamer.join.bins import Bins

_LIMITS = Limits(EVIDENT, SUSPECT)


class Gap(NamedTuple):
    start_ms: int
    end_ms: int
    #: Whether clicks have been seen to come back. If not, `end_ms` is as far as they are known.
    has_ended: bool
    #: Whether it is beyond chance. If not, it has only just begun.
    is_evident: bool
    #: None for the whole topic.
    partition: int | None = None


class Gaps(NamedTuple):
    """What the clicks up to a horizon show."""

    bins: Bins
    horizon_ms: int
    #: Earliest first.
    found: list[Gap]

    @property
    def quiet_since_ms(self) -> int:
        """Where the topic's last gap began, if it goes on. It may be too young to be judged a loss."""
        going_on = (gap.start_ms for gap in self.found if gap.partition is None and not gap.has_ended)
        return min(going_on, default=NEVER)


def find_gaps(bins: Bins, from_ms: int, horizon_ms: int) -> Gaps:
    """The gaps between two times. Earlier bins show what is usual."""
    gaps = _of_the_topic(bins, from_ms, horizon_ms)
    for partition in np.unique(bins.cell_partitions).tolist():
        gaps += _of_a_partition(bins, partition, horizon_ms)
    found = sorted((gap for gap in gaps if gap.end_ms > from_ms), key=lambda gap: gap.start_ms)
    return Gaps(bins, horizon_ms, found)


def _of_the_topic(bins: Bins, from_ms: int, horizon_ms: int) -> list[Gap]:
    """Clicks against time."""
    if not len(bins.start_ms):
        return [Gap(from_ms, horizon_ms, has_ended=False, is_evident=True)]
    # The series alternates between a bin that has clicks and the empty time after it.
    edges_ms = np.append(np.column_stack([bins.start_ms, bins.start_ms + bins.width_ms]), horizon_ms)
    clicks = np.zeros(len(edges_ms) - 1)
    clicks[::2] = bins.clicks
    search = Search()
    spans = search.run(np.diff(edges_ms).astype(np.float64), clicks, _LIMITS)
    gaps = [
        Gap(
            int(edges_ms[span.start]),
            int(edges_ms[span.stop]),
            span.has_ended,
            span.has_ended or search.is_short,
        )
        for span in spans
    ]
    # Before the first click there is nothing to compare with, so that time is always a gap.
    return [Gap(from_ms, int(edges_ms[0]), has_ended=True, is_evident=True), *gaps]


def _of_a_partition(bins: Bins, partition: int, horizon_ms: int) -> list[Gap]:
    """The bins in which a partition has clicks, against those in which the others have.

    Bins count, and not clicks, because a producer without keys stays with one partition for hundreds of
    records. Such a partition seldom shares a bin with another, so little is expected of it.
    """
    cells = bins.cell_partitions == partition
    own_clicks = np.zeros(len(bins.clicks))
    own_clicks[bins.cell_bins[cells]] = bins.cell_clicks[cells]
    others_active = bins.clicks > own_clicks
    search = Search()
    # Where bins are full, a trickle would put a click in each. The usual share must not follow it down.
    others = bins.clicks - own_clicks
    usual_clicks = others * np.maximum.accumulate(np.cumsum(own_clicks) / (np.cumsum(others) + RECENT_CLICKS))
    both_active = others_active & (own_clicks * CLICK_WEIGHT > usual_clicks)
    spans = search.run(others_active.astype(np.float64), both_active.astype(np.float64), _LIMITS)
    gaps = []
    for span in spans:
        # When all clicks become rarer, fewer bins are shared. Only a fall in the partition's share counts.
        before = slice(span.start)
        during = slice(span.start, span.stop)
        rate = own_clicks[before].sum() / max(others[before].sum(), 1)
        evidence = evidence_of(others[during].sum(), own_clicks[during].sum(), rate, math.inf)
        is_evident = evidence >= EVIDENT and (span.has_ended or search.is_short)
        if is_evident or (evidence >= SUSPECT and not span.has_ended):
            start_ms = int(bins.start_ms[max(span.start - 1, 0)]) + bins.width_ms
            end_ms = int(bins.start_ms[span.stop]) if span.has_ended else horizon_ms
            gaps.append(Gap(start_ms, end_ms, span.has_ended, is_evident, partition))
    return gaps
