"""An auction's amounts and winners, as Python has them. `engine.settling` has its rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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
