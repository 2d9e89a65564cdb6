"""The generalised second-price auction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamer.errors import EventError
from streamer.events.encoding import value_at


@dataclass(frozen=True)
class Placement:
    """A winner of the auction."""

    #: Its place in the list of candidates.
    index: int
    candidate: Mapping[str, Any]
    position: Any
    #: The chance of a click at that position.
    probability: float
    #: What a click costs.
    price: float
    bid: float
    #: What it was ranked by: its bid times its probability at the reference position, sampled if exploring.
    score: float


class Win(NamedTuple):
    entrant: int
    price: float
    score: float


def settle(bids: Sequence[float], probabilities: Sequence[float], slots: int, reserve: float) -> list[Win]:
    """Each winner pays the least that would have kept its place. Of equals, the earlier wins."""
    scores = [bid * probability for bid, probability in zip(bids, probabilities, strict=True)]
    order = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
    wins = []
    for place, winner in enumerate(order[:slots], 1):
        to_beat = scores[order[place]] if place < len(order) else 0.0
        price = to_beat / probabilities[winner] if to_beat else 0.0
        wins.append(Win(winner, min(max(price, reserve), bids[winner]), scores[winner]))
    return wins


def amounts(candidates: Sequence[Mapping[str, Any]], source: str | Sequence[float], what: str) -> list[float]:
    """A number for each candidate, from one of its fields or from a list."""
    if isinstance(source, str):
        given = [each[source] if source in each else value_at(dict(each), source) for each in candidates]
    elif len(given := list(source)) != len(candidates):
        raise ValueError(f"there are {len(candidates)} candidates, but {len(given)} values of {what}")
    found = []
    for index, value in enumerate(given):
        try:
            number = math.nan if isinstance(value, bool | str) else float(value)
        except (TypeError, OverflowError):
            number = math.nan
        if not 0 <= number < math.inf:
            name = source if isinstance(source, str) else what
            raise EventError(f"{name!r} must be a number of zero or more, not {value!r:.40}", index, name)
        found.append(number)
    return found
