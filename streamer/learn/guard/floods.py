"""Finds a many-fold jump in the clicks of a well-known value, or of all traffic, and finds its end.

Each value has a CUSUM `score`: the log of the likelihood ratio, since it was last zero, of a jump against no
jump. `excess` is the clicks beyond those expected since then. Once the value is `held`, the score
gathers the evidence that its rate is back.

Where negatives are sampled, a chance gap among them looks like a jump. They are sampled twice:

- Before the watch, by `examples.negatives` or by the first look. Those that are gone cannot be counted, so
  the likelihood is that of the labels of the examples that remain (`_evidence`).
- By the watch. A value that has become suspect is listed, and all its examples are looked at. That makes the
  rest of its evidence exact.

A value whose clicks have all stopped is held in the same way, if the level has fallen with it. Otherwise the
model would learn that it draws none, and the correction of the level would overprice all other traffic.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.features.batch import Features
from streamer.kernels import I32, inline
from streamer.learn.guard.reference import ALL_TRAFFIC, PRIOR_EVIDENCE, Records, Reference, has_value

#: The jump that is tested for. The score rises from (6 - 1) / ln 6 = 2.8 times the usual rate on.
_JUMP = 6.0
#: In these tests, an example is expected to draw at least this share of the plain click rate.
PLAIN_SHARE = 0.5
#: Evident takes at least 14 clicks. Chance would give it once in e^24 times, but real clicks come in bursts.
_EVIDENT = 24.0
#: From here on, which takes six clicks, the value's weight is frozen and snapshots wait for the outcome.
SUSPECT = 9.0
#: The end is tested against this jump, so the rate must fall below 1.8 times the usual one.
_LASTING_JUMP = 3.0
_EVIDENTLY_OVER = 10.0
#: A value is well known once its impressions would have drawn this many clicks at the average rate.
_WELL_KNOWN_EXPOSURE = 3.0
#: A value that is not well known and has this many clicks may be a good new ad, and explains them itself.
_PROMISING_CLICKS = 3.0
#: Items with about this few clicks really do jump from poor to good, as when news moves up a page. So they
#: are allowed the average rate on top of their own.
_UNSETTLED_CLICKS = 12.0
#: A value is silent once so many of its clicks are overdue. Weights that rest on few clicks are too unsure.
_SILENT_CLICKS = 20.0
_SILENT_EVIDENCE = 50.0
#: Its return is tested against this share of its usual rate, so it must rise above 0.39 of that.
_SILENT_SHARE = 0.1

#: So many suspects are listed at most: those with the highest scores.
LISTED_SUSPECTS = 8

NONE = -1
#: Why a value is `held`.
FLOODED = 1
SILENT = 2


class Sampled(NamedTuple):
    """An example's label, and the chances by which the watch has come to look at it."""

    clicked: bool
    #: The share of negatives that reach the watch. It is above 1 where a negative may yet be clicked.
    negatives: float
    #: The share of examples like this one that the watch looks at.
    share: float


@inline
def impressions_of(example: Sampled) -> float:
    """How many it stands for."""
    return 1.0 if example.clicked else 1 / (example.share * example.negatives)


def most_silent(values: Records) -> int:
    """The slot of the value that has most evidently stopped drawing clicks, or NONE."""
    overdue = values["overdue"] * (values["evidence"] >= _SILENT_EVIDENCE)
    slot = int(np.argmax(overdue))
    return slot if overdue[slot] >= _SILENT_CLICKS else NONE


@inline
def _evidence(example: Sampled, rate: float, factor: float) -> float:
    """The log of the likelihood ratio of `factor` times this click rate against the rate itself."""
    own_rate = rate if example.clicked else rate / max(example.negatives, 1.0)
    evidence = example.clicked * math.log(factor) - (factor - 1) * own_rate
    if example.negatives < 1:
        # The number of negatives that were dropped before this example is unknown, and geometric.
        dropped = rate * (1 / example.negatives - 1)
        evidence -= math.log((1 + factor * dropped) / (1 + dropped))
    return evidence / example.share


@inline
def _add_evidence(values: Records, slot: int, example: Sampled, rate: float) -> float:
    value = values[slot]
    score = value["score"] + _evidence(example, rate, _JUMP)
    excess = value["excess"] + example.clicked - rate * impressions_of(example)
    value["score"] = max(score, 0.0)
    value["excess"] = excess if score > 0 else 0.0
    return float(score)


@inline
def is_promising(values: Records, slot: int) -> bool:
    """Whether a value explains a new click by itself, which then counts towards no flood."""
    value = values[slot]
    clicks = value["evidence"] - PRIOR_EVIDENCE + value["tick_clicks"] + 1
    return bool(value["exposure"] < _WELL_KNOWN_EXPOSURE and clicks >= _PROMISING_CLICKS)


@inline
def most_suspect(values: Records, slots: I32, example: Sampled, rate: float, average: float) -> int:
    """Add an example to the scores. Returns the slot with the highest, if that is suspect, or NONE.

    `rate` is the click rate that is expected of the example, and `average` that of all traffic.
    """
    suspect = ALL_TRAFFIC
    # A flood shows against the plain rate too. So a reference that is wrong cannot feign one.
    rate = max(rate, PLAIN_SHARE * average)
    highest = _add_evidence(values, ALL_TRAFFIC, example, rate)
    for k in range(len(slots)):
        value = values[slots[k]]
        if value["score"] > 0 or (example.clicked and value["exposure"] >= _WELL_KNOWN_EXPOSURE):
            # The weight may be a standard deviation too low.
            allowed = rate * (1 + 1 / math.sqrt(value["evidence"]))
            allowed += average * min(_UNSETTLED_CLICKS / value["evidence"], 1.0)
            score = _add_evidence(values, slots[k], example, allowed)
            if score > highest:
                highest = score
                suspect = slots[k]
    return suspect if example.clicked and highest > SUSPECT else NONE


@inline
def _suspicion(values: Records, slot: int) -> float:
    return 0.0 if values[slot]["held"] else float(values[slot]["score"])


@inline
def list_suspect(values: Records, listed: I32, suspect: int) -> None:
    """It takes the place of the least suspect."""
    least = 0
    for k in range(len(listed)):
        if listed[k] == suspect:
            return
        if _suspicion(values, listed[k]) < _suspicion(values, listed[least]):
            least = k
    listed[least] = suspect


@inline
def has_listed_suspect(reference: Reference, listed: I32, features: Features, i: int) -> bool:
    """Whether example `i` has one of the listed values that is still suspect."""
    for slot in listed:
        if _suspicion(reference.values, slot) > SUSPECT and has_value(reference, features, i, slot):
            return True
    return False


@inline
def begins(values: Records, suspect: int) -> bool:
    """Mark the suspect as flooded if that is evident. Its clicks then count against no other value."""
    if values[suspect]["score"] < _EVIDENT:
        return False
    for slot in range(len(values)):
        if not values[slot]["held"]:
            values[slot]["score"] = 0
            values[slot]["excess"] = 0
    values[suspect]["held"] = FLOODED
    return True


@inline
def ends(values: Records, slot: int, example: Sampled, rate: float) -> bool:
    """Add an example of a held value, and unmark the value if its rate is evidently back."""
    value = values[slot]
    factor = _LASTING_JUMP if value["held"] == FLOODED else _SILENT_SHARE
    # An example gives at most one click, however high its expectation.
    score = value["score"] - _evidence(example, min(rate, 1.0), factor)
    value["score"] = max(score, 0.0)
    if score < _EVIDENTLY_OVER:
        return False
    value["held"] = 0
    value["score"] = 0
    value["excess"] = 0
    return True
