"""Judges a fall that a detector has signalled, and keeps track of the levels that are usual.

A fall is a fault if it is abrupt and deep, goes below what is usual for the hour, and the traffic has not
changed. Next to no clicks are a fault whatever the amount of traffic, unless other things are being shown.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64
from streamer.faults.change_point import ChangePoint
from streamer.faults.cusum import evidence_of_step
from streamer.faults.detectors import Detectors
from streamer.faults.mix import expected_share, tag_of
from streamer.faults.shortfall import NEXT_TO_NONE
from streamer.faults.values import ALL_TRAFFIC, FALL, HOURS, NOWHERE, State, Values, odds_of

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
#: The level before a change is taken over up to so many clicks of all traffic. One value has only a part of
#: them, and gets more. Shorter spans are tried too, since they allow less drift.
_CLICKS_BEFORE = 1000
_CLICKS_BEFORE_A_VALUE = 3000
_SPANS = (_CLICKS_BEFORE_A_VALUE, _CLICKS_BEFORE, 300, 100)
#: So many must have come since the last step, or the second number if next to none come now.
_ENOUGH_CLICKS_BEFORE = 100
_LEAST_CLICKS_BEFORE = 20
#: What must be left of the level at most. One value's rate swings more than that of all traffic.
_DEEP = 0.8
_DEEP_FOR_A_VALUE = 0.5
#: A fall is gradual at up to this log of a ratio an hour, which is a third. It is abrupt if it is so many
#: standard errors beyond that, and may yet turn out so from the second number on.
_DRIFT_PER_HOUR = 0.4
_ABRUPT_SIGMAS = 4.0
_UNSURE_SIGMAS = 2.0
#: The sampling of negatives adds a quarter to the variance of a count of clicks.
_DISPERSION = 1.25
#: A value with a smaller share of the clicks is followed wherever it goes.
_LARGE_SHARE = 0.04
#: The traffic has changed if its mix or its amount has moved by this share of the fall, on a log scale.
_EXPLAINING_MIX = 1 / 3
_EXPLAINING_AMOUNT = 1 / 2
#: As the place of a fall, a value must beat all traffic, or lose to it, by this log of a likelihood ratio.
#: One that covers nearly all of it never does, and loses once the evidence has reached the second number.
_CLEAR_LEAD = 5.0
_OVERWHELMING = 100.0

#: A low is measured on at least so many clicks. It is forgotten by this factor a day, so that a sale of two
#: weeks may end.
_CLICKS_FOR_A_LOW = 25
_LOW_RISES_PER_DAY = 1.02
#: Usual are the lows of these hours, counted from the present one: on earlier days, and today.
_USUAL_HOURS = np.arange(-5, 2)
#: With more evidence, a fall may have begun, and its first minutes must not become a low.
_FALLING = 4.0


class Fall(NamedTuple):
    slot: int
    earlier_odds: float
    #: The clicks and negatives since.
    clicks: float
    negatives: float


class NoFault(Enum):
    FOLLOW = auto()
    #: More clicks will tell.
    WAIT = auto()


def judge_fall(detectors: Detectors, slot: int, change: ChangePoint) -> Fall | NoFault:
    """The fall of this value, or of all traffic if that fits better, if it is a fault."""
    usual = float(detectors.values.tests[slot, FALL]["usual"])
    if change.clicks_before < _LEAST_CLICKS_BEFORE:
        # The usual odds came from elsewhere, or from long ago.
        _, after = change.sides(slot, 0)
        is_silent = slot == ALL_TRAFFIC and after.clicks < NEXT_TO_NONE * usual * after.negatives
        return Fall(slot, usual, after.clicks, after.negatives) if is_silent else NoFault.FOLLOW
    if slot != ALL_TRAFFIC and not _is_established(detectors, change, slot):
        return NoFault.FOLLOW
    place, is_clear = _place_of_fall(detectors, change, slot)
    if place == NOWHERE:
        # It may have a fault of its own too, which shows once the other value's is held.
        _, after = change.sides(slot, 0)
        return NoFault.WAIT if after.clicks < _DEEP_FOR_A_VALUE * usual * after.negatives else NoFault.FOLLOW
    record = detectors.values.records[place]
    span = _CLICKS_BEFORE if place == ALL_TRAFFIC else _CLICKS_BEFORE_A_VALUE
    before, after = change.sides(place, span)
    if before.clicks < _LEAST_CLICKS_BEFORE or not (before.negatives and after.negatives):
        return NoFault.FOLLOW
    earlier = before.clicks / before.negatives
    odds = (after.clicks + 0.5) / after.negatives
    is_silent = odds < NEXT_TO_NONE * earlier
    depth = math.log(earlier / odds)
    could_be_a_fault = (
        record["state"] == State.FOLLOWED
        and (is_silent or before.clicks >= _ENOUGH_CLICKS_BEFORE)
        and odds < (_DEEP if place == ALL_TRAFFIC else _DEEP_FOR_A_VALUE) * earlier
        and odds < _DEEP * record["low"]
        and (is_silent or abs(change.change_in_traffic(place, span)) < _EXPLAINING_AMOUNT * depth)
        and expected_share(before, after) > math.exp(-_EXPLAINING_MIX * depth)
    )
    sigmas = max(_abruptness(change, place, clicks) for clicks in _SPANS) if could_be_a_fault else 0
    if sigmas >= _ABRUPT_SIGMAS and is_clear:
        return Fall(place, earlier, after.clicks, after.negatives)
    return NoFault.WAIT if sigmas >= _UNSURE_SIGMAS else NoFault.FOLLOW


def _place_of_fall(detectors: Detectors, change: ChangePoint, slot: int) -> tuple[int, bool]:
    """Whether this value's fall or that of all traffic explains the missing clicks, and whether clearly so.

    NOWHERE if another value's does. That one's own test will tell.
    """
    before, after = change.all_traffic(slot, _CLICKS_BEFORE)
    overall = _fits(*(np.array([[each.clicks], [each.negatives]]) for each in (before, after)))[0]
    best = 0.0
    own = 0.0
    for column in range(before.tags.shape[1]):
        fits = _fits(before.counts(column), after.counts(column))
        best = max(best, fits.max())
        if column == detectors.values.records[slot]["column"]:
            own = fits[tag_of(detectors.values.hashes[slot])]
    if best < overall + _CLEAR_LEAD:
        return ALL_TRAFFIC, overall >= min(best + _CLEAR_LEAD, _OVERWHELMING)
    # Of values that go together, such as a phone and its system, the first to tell is taken.
    return (slot if own > best - _CLEAR_LEAD else NOWHERE), True


def _fits(before: F64, after: F64) -> F64:
    """The evidence of each value's fall. A row of clicks and a row of negatives are given for each side."""
    fits = np.zeros(before.shape[1])
    known = np.flatnonzero(before[0] * before[1] * after[1])
    expected = after[1, known] * before[0, known] / before[1, known]
    clicks = np.minimum(after[0, known], expected)
    # The divisor allows for the chance in `expected` itself.
    fits[known] = evidence_of_step(clicks, expected) / (1 + expected / before[0, known])
    return fits


def _is_established(detectors: Detectors, change: ChangePoint, slot: int) -> bool:
    """Whether a value is large, and old enough to have a usual level. A new story is bound to fade."""
    now_ms = int(detectors.progress[0]["now_ms"])
    age_ms, observed_ms = now_ms - detectors.values.records["first_ms"][[slot, ALL_TRAFFIC]]
    return bool(age_ms >= min(DAY_MS, 0.9 * observed_ms) and change.share_of_clicks(slot) >= _LARGE_SHARE)


def _abruptness(change: ChangePoint, slot: int, clicks_before: int) -> float:
    """The clicks' shortfall from a gradual fall, in standard errors. Roots vary alike at any level."""
    before, after = change.sides(slot, clicks_before)
    drift = math.exp(-_DRIFT_PER_HOUR * change.hours_between(slot, clicks_before))
    scale = drift * after.negatives / max(before.negatives, 1)
    return (
        2
        * (math.sqrt(before.clicks * scale) - math.sqrt(after.clicks))
        / math.sqrt(_DISPERSION * (1 + scale))
    )


def take_as_usual(values: Values, slot: int) -> None:
    """Lower a fallen value's lows of all hours by its fall, or that would be found again."""
    record = values.records[slot]
    values.lows[slot] *= min(odds_of(record) / record["earlier"], 1)
    record["low"] = min(record["low"], odds_of(record))


def update_lows(values: Values, now_ms: int, passed_ms: int) -> None:
    """Enter the odds since the last call, for the values that have had clicks enough."""
    records = values.records
    hour = now_ms // HOUR_MS % HOURS
    known = np.flatnonzero((records["new_clicks"] >= _CLICKS_FOR_A_LOW) | np.isfinite(records["low"]))
    own = records[known]
    lows = values.lows[known] * _LOW_RISES_PER_DAY ** min(passed_ms / DAY_MS, 365)
    is_steady = (values.tests["evidence"][known, FALL] < _FALLING) & (own["state"] != State.FALLEN)
    measured = is_steady & (own["new_clicks"] >= _CLICKS_FOR_A_LOW)
    # A standard deviation is added, or the lowest of many measurements would be mostly their noise.
    odds = (own["new_clicks"] + np.sqrt(own["new_clicks"])) / (own["new_negatives"] + 1)
    lows[measured, hour] = np.minimum(lows[measured, hour], odds[measured])
    values.lows[known] = lows
    records["new_clicks"][known[measured]] = 0
    records["new_negatives"][known[measured]] = 0
    nearby = lows[:, (hour + _USUAL_HOURS) % HOURS]
    # On its first day, any level that it has had may be the usual one for this hour.
    records["low"][known] = np.where(np.isfinite(nearby[:, -1]), nearby.min(axis=1), lows.min(axis=1))
