"""Asks what was shown around a shortfall of clicks, before it is taken for a fault.

A campaign that ends silences the click partition that it was keyed to, and house ads silence the whole topic.
The joiner keeps no features for this, since it is seldom needed. It reads two samples from the impression
topic instead, and so gets the same answer with any number of joiners.
"""

from typing import NamedTuple, Protocol

import numpy as np

from streamer.config import Config
from streamer.faults.mix import SAMPLED_IMPRESSIONS, Shown, expected_share
from streamer.features.extractor import Extractor
from streamer.join.clicks import ClickStore
from streamer.join.table import ClickTable
from streamer.prepare.keys import Items

#: What was usual is taken from a window, or from the time of so many clicks if that is longer.
_CLICKS_BEFORE = 300
#: Where clicks are rare, the sample before is larger, up to this.
_MOST_SAMPLED = 200_000
_REMEMBERED_ANSWERS = 32
#: With under this share of the clicks to be expected, a shortfall is explained.
EXPLAINING_SHARE = 0.3
#: Whatever is shown draws this share of the usual clicks, so that none at all is still an outage.
LEAST_SHARE = 0.04


class Explained(NamedTuple):
    """A shortfall that what was shown accounts for."""

    start_ms: int
    #: Of the usual click rate.
    share: float


class Expected(NamedTuple):
    #: The click rate before, and the share of it that the impressions since should draw.
    rate: float
    share: float


class ImpressionTopic(Protocol):
    """Both are about a stretch of event time."""

    def count_impressions(self, start_ms: int, end_ms: int) -> int:
        """About how many the whole topic has."""

    def sample_impressions(self, start_ms: int, end_ms: int, count: int, partition: int | None) -> Items:
        """About so many at most, from all over the stretch."""


class WhatWasShown:
    def __init__(self, config: Config, topic: ImpressionTopic, clicks: ClickStore) -> None:
        self._config = config
        self._topic = topic
        self._clicks = clicks
        self._answers: dict[object, Expected] = {}

    def expected(
        self, start_ms: int, end_ms: int, partition: int | None = None, click_partitions: tuple[int, ...] = ()
    ) -> Expected:
        """What the impressions from `start_ms` on should draw.

        It is about one partition of the impressions, or some of the clicks, if those are given.
        """
        key = start_ms, partition, click_partitions
        if key not in self._answers:
            table = (
                self._clicks.table.of_partitions(click_partitions) if click_partitions else self._clicks.table
            )
            answer = self._compare(start_ms, end_ms, partition, table)
            self._answers = dict(list(self._answers.items())[-_REMEMBERED_ANSWERS:]) | {key: answer}
        return self._answers[key]

    def _compare(self, start_ms: int, end_ms: int, partition: int | None, table: ClickTable) -> Expected:
        """Learn what drew clicks from a sample before `start_ms`, and apply that to a sample after it."""
        join = self._config.join
        # Clicks go on for a while after what drew them has gone.
        stop_ms = start_ms - min(join.grace, join.window)
        earlier_ms = np.sort(table.trusted_ms[table.trusted_ms < stop_ms])
        if not len(earlier_ms):
            return Expected(0.0, 1.0)
        from_ms = int(max(min(earlier_ms[-_CLICKS_BEFORE:][0], stop_ms - join.window), earlier_ms[0]))
        rate = np.count_nonzero(earlier_ms >= from_ms) / max(
            self._topic.count_impressions(from_ms, stop_ms), 1
        )
        count = int(np.clip(_CLICKS_BEFORE / rate, SAMPLED_IMPRESSIONS, _MOST_SAMPLED))
        before = self._topic.sample_impressions(from_ms, stop_ms, count, partition)
        after = self._topic.sample_impressions(
            start_ms, min(end_ms, start_ms + join.window), SAMPLED_IMPRESSIONS, partition
        )
        extractor = Extractor.of(self._config)
        clicked = table.match(before.keys.ids, before.keys.time_ms, before.keys.time_ms).clicked
        return Expected(
            rate, expected_share(Shown.of(extractor, before, clicked), Shown.of(extractor, after))
        )
