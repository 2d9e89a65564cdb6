"""Synthetic traffic with known click probabilities, a minute at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgpack
import numpy as np

from streamer.compiled.kernels import F64, I64
from streamer.events.batch import Batch
from streamer.events.examples import NO_DELAY, Examples

FEATURES = {"categorical": ["ad", "site", "device", "format", "user"], "numeric": ["price"], "bits": 18}
#: At midnight.
START_MS = 1_700_006_400_000
MINUTE_MS = 60_000
ADS = 1000
KNOWN_ADS = 50
SITES = 8
USERS = 60_000
_DEVICE_SHARES = np.array([0.55, 0.3, 0.15])
_DEVICE_APPEALS = np.array([1.1, 0.9, 0.8])
_SITE_APPEALS = np.geomspace(0.4, 2, SITES)
_FORMAT_APPEALS = np.array([0.9, 1.1])
#: The usual delay of a click is log-normal with this median and deviation. All lie within the window.
_MEDIAN_DELAY_MS = 21_000
_DELAY_SIGMA = 1.2
_LONGEST_DELAY_MS = 14 * MINUTE_MS

Columns = dict[str, I64]


class Script(NamedTuple):
    """It clicks this share of an ad's impressions, or of all."""

    ad: int | None
    share: float
    #: Always after about this delay. Otherwise at people's delays.
    delay_ms: int | None = None
    #: As one of so many users. Otherwise as anybody.
    users: int | None = None


@dataclass
class Minute:
    """What a story may alter, before the minute's impressions are drawn."""

    number: int
    ad_shares: F64
    ad_appeals: F64
    site_shares: F64 = field(default_factory=lambda: np.ones(SITES))
    site_appeals: F64 = field(default_factory=_SITE_APPEALS.copy)
    #: Factors of the impressions, and of the true click rate.
    traffic: float = 1.0
    level: float = 1.0
    #: The median delay of some ads' clicks.
    delays_ms: dict[int, int] = field(default_factory=dict)
    #: The share of the clicks that arrive, of all and of some values.
    arriving: float = 1.0
    arriving_of: dict[tuple[str, int], float] = field(default_factory=dict)
    script: Script | None = None
    #: Fields that the impressions lack.
    dropped: tuple[str, ...] = ()

    def launch(self, ad: int, share: float, appeal: float) -> None:
        self.ad_shares[ad] = 0
        self.ad_shares[ad] = self.ad_shares.sum() * share / (1 - share)
        self.ad_appeals[ad] = appeal


Story = Callable[[Minute], None]


class Drawn(NamedTuple):
    examples: Examples
    columns: Columns
    #: The chance that a person clicks.
    truth: F64


class Market:
    """`rate` is about the mean click rate."""

    def __init__(self, per_minute: int, rate: float, seed: int = 0) -> None:
        self.minutes = 0
        self._per_minute = per_minute
        self._rate = rate
        self._random = random = np.random.default_rng(seed)
        self._ad_appeals = random.lognormal(-0.18, 0.6, ADS)
        self._ad_shares = np.append(random.uniform(0.2, 1.8, KNOWN_ADS), np.zeros(ADS - KNOWN_ADS))
        self._user_appeals = random.lognormal(-0.125, 0.5, USERS)

    def draw(self, story: Story, minutes: int = 1) -> Drawn:
        parts = [self._draw_minute(story) for _ in range(minutes)]
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        truth = np.concatenate([part.truth for part in parts])
        return Drawn(Examples.concatenate([part.examples for part in parts]), columns, truth)

    def _draw_minute(self, story: Story) -> Drawn:
        random = self._random
        minute = Minute(self.minutes, self._ad_shares.copy(), self._ad_appeals.copy())
        story(minute)
        self.minutes += 1
        count = max(random.poisson(self._per_minute * minute.traffic), 1)
        columns = {
            "ad": self._choose(minute.ad_shares, count),
            "site": self._choose(minute.site_shares, count),
            "device": self._choose(_DEVICE_SHARES, count),
            "format": random.integers(2, size=count),
            "user": random.integers(USERS, size=count),
            "price": random.integers(5, 200, count),
        }
        truth = self._rate * minute.level * minute.ad_appeals[columns["ad"]] * (columns["price"] / 80) ** -0.2
        truth *= minute.site_appeals[columns["site"]] * _DEVICE_APPEALS[columns["device"]]
        truth *= _FORMAT_APPEALS[columns["format"]] * self._user_appeals[columns["user"]]
        truth = np.minimum(truth, 0.9)
        arriving = np.full(count, minute.arriving)
        for (name, value), share in minute.arriving_of.items():
            arriving[columns[name] == value] *= share
        medians_ms = np.full(count, _MEDIAN_DELAY_MS)
        for ad, median_ms in minute.delays_ms.items():
            medians_ms[columns["ad"] == ad] = median_ms
        delay_ms = np.minimum(
            medians_ms * random.lognormal(0, _DELAY_SIGMA, count), _LONGEST_DELAY_MS
        ).astype(np.int64)
        clicked = random.random(count) < truth * arriving
        if script := minute.script:
            scripted = (random.random(count) < script.share) & (
                script.ad is None or columns["ad"] == script.ad
            )
            clicked |= scripted
            if script.delay_ms:
                delay_ms[scripted] = script.delay_ms * random.uniform(0.98, 1.02, scripted.sum())
            if script.users:
                columns["user"][scripted] = USERS + random.integers(script.users, size=scripted.sum())
        time_ms = START_MS + MINUTE_MS * minute.number + np.arange(count) * MINUTE_MS // count
        labels = clicked.astype(np.uint8)
        events = _pack(columns, minute.dropped)
        return Drawn(
            Examples(events, time_ms, labels, delay_ms=np.where(clicked, delay_ms, NO_DELAY)), columns, truth
        )

    def _choose(self, shares: F64, count: int) -> I64:
        ends = np.cumsum(shares)
        return ends.searchsorted(self._random.random(count) * ends[-1], "right")


def _pack(columns: Columns, dropped: tuple[str, ...]) -> Batch:
    """Events of one length, so that their values can be filled in as columns."""
    kept = {name: column for name, column in columns.items() if name not in dropped}
    template = msgpack.packb(dict.fromkeys(kept, 0xFFFF))
    data = np.tile(np.frombuffer(template, np.uint8), (len(columns["ad"]), 1))
    for name, column in kept.items():
        at = template.index(msgpack.packb(name)) + len(name) + 2
        data[:, at] = column >> 8
        data[:, at + 1] = column & 0xFF
    return Batch.from_sizes(data.reshape(-1), np.full(len(data), len(template)))
