"""The reference: a small model of which examples draw more clicks than others, but not of how many.

Each frequent value of a field has a weight, and an example's *appeal* is the product of its values' weights.
The *level* is clicks over appeal. A shift in the mix of traffic leaves the level alone, and lost clicks
do not.

Invariant: weights learn against the level of the tick, or of the last few. So they absorb no lasting change
of level, and can go on learning through a fault.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.features.batch import Features
from streamer.kernels import F64, I32, U32, Mask, inline, kernel

Records = NDArray[np.void]

VALUE = np.dtype(
    [
        ("weight", "f4"),
        # The clicks behind the weight, whose relative variance is about one over this.
        ("evidence", "f4"),
        # The clicks that its impressions would have drawn at the average rate.
        ("exposure", "f4"),
        ("tick_expected", "f4"),
        ("tick_clicks", "f4"),
        # The evidence that its clicks have stopped: about those that it should have drawn since its last one.
        ("overdue", "f4"),
        # These three are explained in `floods`.
        ("score", "f4"),
        ("excess", "f4"),
        ("held", "u2"),
        # Rises when the value is met, and falls when another wants its slot.
        ("usage", "u2"),
    ]
)
#: The slot of a value that every example has. Its weight stays 1.
ALL_TRAFFIC = 0
MAX_BITS = 16
#: A value may be in any of this many adjacent slots, so that frequent values seldom compete.
_WAYS = 4
_MAX_USAGE = 200
#: A new value's weight starts at 1, as if from this many clicks.
PRIOR_EVIDENCE = 2.0
#: A value with less evidence is young: its weight may still be far off.
YOUNG_EVIDENCE = 200.0
#: A weight follows about this many of its latest clicks.
_MAX_EVIDENCE = 1000.0
#: Of a long list, only so many items count. A product of more weights would be mostly their noise.
_MAX_ITEMS = 24
#: Where more of an example's values are about equally uncertain, they learn slower in proportion. Their
#: product would otherwise be so noisy that a few examples decide the level.
_MOST_UNCERTAIN = 12.0
#: Keeps products of weights finite.
_MAX_WEIGHT = 1000.0


class Reference(NamedTuple):
    #: For each slot, the high half of its value's hash, or 0 if it is free.
    tags: U32
    values: Records
    #: For each group, whether its values have weights.
    watched: Mask


def new_reference(bits: int, watched: Mask) -> Reference:
    slots = _WAYS + (1 << min(bits, MAX_BITS))
    values = np.zeros(slots, VALUE)
    values["weight"][ALL_TRAFFIC] = 1
    return Reference(np.zeros(slots, np.uint32), values, watched)


@inline
def is_watched(reference: Reference, features: Features, i: int, j: int) -> bool:
    """Whether feature `j`, which belongs to example `i`, has a weight."""
    group = features.groups[j]
    is_too_late = j - _MAX_ITEMS >= features.bounds[i] and features.groups[j - _MAX_ITEMS] == group
    return bool(reference.watched[group] and not is_too_late)


@inline
def _tag(feature: np.uint64) -> np.uint32:
    return np.uint32(feature >> np.uint64(32)) | np.uint32(1)


@inline
def _first_way(tags: U32, feature: np.uint64) -> int:
    return _WAYS + int(np.int64(feature) & (len(tags) - 2 * _WAYS))


@inline
def find(tags: U32, feature: np.uint64) -> int:
    """The value's slot, or 0 if it has none. It has no branches, as the way cannot be predicted."""
    first = _first_way(tags, feature)
    slot = 0
    for way in range(_WAYS):
        slot += (first + way) * (tags[np.uint64(first + way)] == _tag(feature))
    return slot


@inline
def has_value(reference: Reference, features: Features, i: int, slot: int) -> bool:
    """Whether example `i` has the value in this slot."""
    found = slot == ALL_TRAFFIC
    for j in range(features.bounds[i], features.bounds[i + 1]):
        found |= _tag(features.hashes[np.uint64(j)]) == reference.tags[slot]
    return found


@inline
def find_or_admit(reference: Reference, feature: np.uint64, turn: int) -> int:
    """Like `find`. A value without a slot wears down the holder of one, and takes it once that is unused."""
    slot = find(reference.tags, feature)
    if slot:
        value = reference.values[np.uint64(slot)]
        value["usage"] = min(value["usage"] + 1, _MAX_USAGE)
        return slot
    slot = _first_way(reference.tags, feature) + turn % _WAYS
    value = reference.values[slot]
    if value["usage"]:
        value["usage"] -= 1
        return 0
    if value["held"] or value["tick_expected"]:
        return 0
    reference.tags[slot] = _tag(feature)
    value["weight"] = 1
    value["evidence"] = PRIOR_EVIDENCE
    value["exposure"] = 0
    value["overdue"] = 0
    value["score"] = 0
    value["excess"] = 0
    value["usage"] = 1
    return slot


@inline
def evidence_of_silence(expected: float) -> float:
    """Minus the log of the chance that a negative comes before any click.

    It stands for impressions that should draw `expected` clicks. If it is a sample, they may have been few.
    """
    return math.log1p(expected)


@inline
def close_values(values: Records, slots: I32, clicked: bool, expected: float) -> None:
    """At a tick's end, for each of its examples in the order in which they came."""
    overdue = evidence_of_silence(expected)
    for k in range(len(slots)):
        value = values[np.uint32(slots[k])]
        value["tick_expected"] = 0
        value["tick_clicks"] = 0
        value["overdue"] = 0.0 if clicked else value["overdue"] + overdue


@inline
def learn_example(
    values: Records,
    slots: I32,
    clicked: bool,
    exposures: tuple[float, float],
    trust: float,
    earlier: float,
    frozen_score: float,
) -> None:
    """The update of a gamma prior by a Poisson count, shared among the values by their variances.

    `exposures` are the clicks that the example, and a sampled negative, would draw at an appeal of 1. A value
    whose score is above `frozen_score` may be flooded, and keeps its weight.

    `trust` is how much the example counted in the level. Values that are not young must learn from it by as
    much, or those that most examples have would drift, and the level with them.

    `earlier` is the level of the last few ticks over this one's. Young values learn against that, since a big
    new campaign moves the tick's own level, and would so confirm its own wrong weight.
    """
    appeal = 1.0
    variance = 0.0
    squares = 0.0
    for k in range(len(slots)):
        value = values[np.uint32(slots[k])]
        appeal *= value["weight"]
        own_variance = np.float32(1) / value["evidence"]
        variance += own_variance
        squares += own_variance * own_variance
    expected = appeal * exposures[0]
    # Many uncertain values would each explain the whole surprise, and together overshoot. The damping must
    # not depend on the label, or it would bias the weights.
    uncertain_values = variance * variance / squares
    crowding = max(1.0, uncertain_values / _MOST_UNCERTAIN)
    damping = 1 / max(1.0, variance * max(crowding, appeal * exposures[1]))
    for k in range(len(slots)):
        value = values[np.uint32(slots[k])]
        if value["score"] <= frozen_score:
            is_young = value["evidence"] < YOUNG_EVIDENCE
            worth = 1.0 if is_young else trust
            share = damping * worth
            own_expected = expected * earlier if is_young else expected
            evidence = value["evidence"]
            weight = value["weight"] * (evidence + share * clicked) / (evidence + share * own_expected)
            value["exposure"] += expected / value["weight"]
            value["weight"] = min(max(weight, 1 / _MAX_WEIGHT), _MAX_WEIGHT)
            # Crowding does not keep a value young, since young values would absorb a step in the level.
            value["evidence"] = min(evidence + min(share * crowding, worth) * clicked, _MAX_EVIDENCE)


def slots_of(reference: Reference, features: Features) -> I32:
    """Each feature's slot, or ALL_TRAFFIC if it has none."""
    slots = np.zeros(len(features.hashes), np.int32)
    _find_all(reference, features, slots)
    return slots


def appeals(reference: Reference, features: Features) -> F64:
    weights = reference.values["weight"][slots_of(reference, features)].astype(np.float64)
    return np.multiply.reduceat(weights, features.bounds[:-1])


@kernel
def _find_all(reference: Reference, features: Features, slots: I32) -> None:
    for i in range(len(features.bounds) - 1):
        for j in range(features.bounds[i], features.bounds[i + 1]):
            if is_watched(reference, features, i, j):
                slots[j] = find(reference.tags, features.hashes[j])
