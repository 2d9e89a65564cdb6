"""What can be asked of a model. A `Scorer` and a `ServedModel` both answer; each call uses one version."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from streamer.config.expressions import WILDCARD
from streamer.errors import EventError
from streamer.events.encoding import from_python, merged, to_python
from streamer.features.shown import shown_value
from streamer.models import NAMES
from streamer.models.crosses import FOUND_KIND
from streamer.serving.auction import Placement, amounts, settle

if TYPE_CHECKING:
    from streamer.serving.model import ServedModel

Event = Mapping[str, Any]
ModelName = Literal["ftrl", "adpredictor", "blend"]

_COLUMNS = {name: column for column, name in enumerate(NAMES)}


@dataclass(frozen=True)
class Estimate:
    """Each predictor's probability of a click, and how sure the learners are."""

    ftrl: float
    adpredictor: float
    blend: float
    #: adPredictor's credible interval for the probability.
    low: float
    high: float
    #: FTRL's uncertainty score: about the most that one more label could move its log-odds.
    uncertainty: float


@dataclass(frozen=True)
class Contribution:
    """How far one field or cross, with the event's `value` for it, moves the log-odds."""

    #: A field, or the fields of a cross.
    name: str
    kind: str
    value: Any
    log_odds: float


@dataclass(frozen=True)
class Explanation:
    """`base` and the contributions, largest first, add up to the log-odds of `probability`."""

    probability: float
    base: float
    contributions: list[Contribution]


class Scoring(ABC):
    @property
    @abstractmethod
    def model(self) -> "ServedModel": ...

    @property
    def version(self) -> int:
        return self.model.metadata.version

    @property
    def age_s(self) -> float:
        """Seconds since the learner made this version."""
        return max(time.time() - self.model.metadata.created_ms / 1000, 0.0)

    def score(self, event: Event, context: Event | None = None, *, model: ModelName = "blend") -> float:
        """The probability of a click. `context` supplies the fields that the event does not have itself."""
        return self.model.predict([from_python(event)], context).item(_column(model))

    def score_many(
        self, events: Iterable[Event], context: Event | None = None, *, model: ModelName = "blend"
    ) -> list[float]:
        """`score` for each event, all by one version of the model."""
        predictions = self.model.predict(list(map(from_python, events)), context)
        scores: list[float] = predictions[:, _column(model)].tolist()
        return scores

    def score_each(self, message: Event, *, model: ModelName = "blend") -> list[float]:
        """The probability of a click for each item of the message's `impressions.each` list, in order."""
        served = self.model
        scores: list[float] = served.predict(*served.split(message))[:, _column(model)].tolist()
        return scores

    def estimate(self, event: Event, context: Event | None = None, *, level: float = 0.95) -> Estimate:
        """Every model's probability, and how sure they are."""
        return self.estimate_many([event], context, level=level)[0]

    def estimate_many(
        self, events: Iterable[Event], context: Event | None = None, *, level: float = 0.95
    ) -> list[Estimate]:
        predictions, posterior = self.model.weigh(list(map(from_python, events)), context)
        table = np.column_stack([predictions, *posterior.intervals(level), posterior.uncertainties()])
        return [Estimate(*row) for row in table.tolist()]

    def explain(
        self, event: Event, context: Event | None = None, *, model: ModelName = "blend"
    ) -> Explanation:
        """How much each field and cross, and the network, moves the log-odds."""
        served = self.model
        predictions, posterior = served.weigh([from_python(event)], context)
        probability = predictions.item(_column(model))
        parts = posterior.contributions()[:, _column(model)].tolist()
        whole = merged(to_python(from_python(event)), to_python(from_python(context or {})))
        contributions = []
        groups = [(group, str(group.kind)) for group in served.features.groups]
        groups += [(group, FOUND_KIND) for group in served.found_crosses]
        for (group, kind), log_odds in zip(groups, parts, strict=True):
            values = [shown_value(whole, name, served.rules) for name in group.fields]
            value = values if len(values) > 1 else values[0]
            contributions.append(Contribution(group.name, kind, value, log_odds))
        if model == "blend" and (correction := posterior.network_contribution()) is not None:
            parts.append(correction)
            contributions.append(Contribution("network", "network", None, correction))
        contributions.sort(key=lambda contribution: -abs(contribution.log_odds))
        base = math.log(probability / (1 - probability)) - sum(parts)
        return Explanation(probability, base, contributions)

    def rank(
        self,
        candidates: Sequence[Event],
        context: Event | None = None,
        *,
        bids: str | Sequence[float] = "bid",
        slots: int | Sequence[Any] = 1,
        reserve: float = 0.0,
        position_field: str | None = None,
        reference_position: Any = None,
        explore: bool = False,
        seed: int | np.random.Generator | None = None,
        cap: int | None = None,
        seen: str | Sequence[float] = "seen",
        model: ModelName = "blend",
    ) -> list[Placement]:
        """Run a second-price auction on bid times probability, and return the winners in order.

        `bids` and `seen` are each a field of the candidates, or a list. `slots` is a number, for positions
        1, 2 and so on, or the positions themselves. All candidates are compared at the reference position,
        by default the first. `explore` ranks by Thompson sampling. With `cap`, a candidate that the user has
        `seen` that often stays out.
        """
        served = self.model
        if not 0 <= reserve < math.inf or (isinstance(slots, int) and slots < 0):
            raise ValueError("reserve and slots must be zero or more")
        positions = range(1, slots + 1) if isinstance(slots, int) else slots
        offers = amounts(candidates, bids, "bids")
        entrants = [index for index, bid in enumerate(offers) if bid >= reserve]
        if cap is not None:
            views = amounts(candidates, seen, "seen")
            entrants = [index for index in entrants if views[index] < cap]
        field = _position_field(served, position_field)
        if not entrants or not positions:
            return []

        def placed(index: int, position: object) -> bytes:
            """A candidate as the event that it would be at this position."""
            return from_python({**candidates[index], field: position} if field else candidates[index])

        reference = positions[0] if reference_position is None else reference_position
        events = [placed(index, reference) for index in entrants]
        try:
            if explore:
                _, posterior = served.weigh(events, context)
                probabilities = posterior.sample(np.random.default_rng(seed))
            else:
                probabilities = served.predict(events, context)[:, _column(model)].tolist()
        except EventError as error:
            # The error counts among the entrants, and the caller among all the candidates.
            error.index = None if error.index is None else entrants[error.index]
            raise
        wins = settle([offers[index] for index in entrants], probabilities, len(positions), reserve)
        winners = [entrants[win.entrant] for win in wins]
        # Each winner is scored again, at the position that it won.
        at_slots = served.predict(list(map(placed, winners, positions)), context)[:, _column(model)].tolist()
        return [
            Placement(index, candidates[index], position, probability, win.price, offers[index], win.score)
            for index, position, probability, win in zip(winners, positions, at_slots, wins, strict=False)
        ]


def _column(model: str) -> int:
    if model not in _COLUMNS:
        raise ValueError(f"model must be one of {', '.join(NAMES)}, not {model!r}")
    return _COLUMNS[model]


def _position_field(served: "ServedModel", wanted: str | None) -> str | None:
    """The field that the auction sets to a slot's position, or None if the model has no such field.

    By default it is the one called "position", in any letter case and at any depth.
    """
    fields = served.fields
    if wanted is not None and wanted not in fields and not _is_matched(served, wanted):
        raise ValueError(f"position_field: the model has no field {wanted!r:.60}; it has {', '.join(fields)}")
    found = [wanted] if wanted else [name for name in fields if name.rpartition(".")[2].lower() == "position"]
    if len(found) > 1:
        raise ValueError(f"position_field: say which of {', '.join(found)} the auction decides")
    return found[0] if found else None


def _is_matched(served: "ServedModel", field: str) -> bool:
    """Whether one of the model's wildcards stands for this field."""
    return any(name.endswith(WILDCARD) and field.startswith(name[:-1]) for name in served.fields)
