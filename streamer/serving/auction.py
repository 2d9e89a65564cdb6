"""The generalised second-price auction, with prices for a click.

    score = bid * probability of a click
    price = the next candidate's score / the winner's own probability

Slots go to the highest scores, and that price is the least bid with which a winner would keep its place.

Invariant: a price is at least the winner's reserve, and at most its bid.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamer.compiled.kernels import F64
from streamer.errors import EventError
from streamer.events.encoding import value_at
from streamer.serving.limits import check_field_name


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
    #: The index and the score of the candidate that set the price. None if the reserve did.
    runner_up: int | None
    runner_up_score: float | None
    reserve: float
    #: The model that gave the probabilities.
    model: str
    version: int


class Win(NamedTuple):
    #: The indexes of the winner, and of whoever set its price, in the lists that `settle` was given.
    entrant: int
    runner_up: int | None
    price: float


def settle(
    bids: Sequence[float], probabilities: Sequence[float] | F64, slots: int, reserves: Sequence[float]
) -> tuple[list[Win], list[float]]:
    """The winners, best first, and all the scores. Of equal scores the earlier wins.

    No bid may be below its reserve.
    """
    products = np.fromiter(bids, np.float64, len(bids)) * probabilities
    order = (-products).argsort(kind="stable")[: slots + 1].tolist()
    scores = products.tolist()
    wins = []
    for place, winner in enumerate(order[:slots]):
        to_beat = scores[order[place + 1]] if place + 1 < len(order) else 0.0
        price = to_beat / float(probabilities[winner]) if to_beat else 0.0
        runner_up = order[place + 1] if price > reserves[winner] else None
        wins.append(Win(winner, runner_up, min(max(price, reserves[winner]), bids[winner])))
    return wins, scores


def amounts(candidates: Sequence[Mapping[str, Any]], source: str | Sequence[float], what: str) -> list[float]:
    """A finite number of zero or more for each candidate, such as its bid.

    `source` is the name of a field of the candidates, or the numbers themselves. `what` names them in errors.
    """
    if isinstance(source, str):
        check_field_name(source, what)
        given = [each[source] if source in each else value_at(dict(each), source) for each in candidates]
    else:
        given = list(source)
    if len(given) != len(candidates):
        raise ValueError(f"{what}: there are {len(candidates)} candidates, but {len(given)} values of {what}")
    if set(map(type, given)) == {float} and min(given) >= 0 and sum(given) < math.inf:
        return given
    found = []
    for index, value in enumerate(given):
        try:
            number = math.nan if isinstance(value, bool | str | bytes) else float(value)
        except (TypeError, OverflowError):
            number = math.nan
        if not 0 <= number < math.inf:
            name = source if isinstance(source, str) else what
            raise EventError(f"{name!r} must be a number of zero or more, not {value!r:.40}", index, name)
        found.append(number)
    return found
