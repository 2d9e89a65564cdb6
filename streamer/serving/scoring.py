"""What can be asked of a model. A `Scorer` and a `ServedModel` both answer; each call uses one version."""

import math
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

import numpy as np

from streamer.compiled.kernels import F64
from streamer.distribution import how_to_install
from streamer.errors import EventError, StreamerError
from streamer.events.encoding import from_python, merged, to_python, value_at
from streamer.features.shown import shown_value
from streamer.formats.chunks import EncodedSnapshot
from streamer.formats.model_files import write_model_file
from streamer.frames import is_frame
from streamer.models import NAMES
from streamer.models.crosses import FOUND_KIND
from streamer.serving.asking import Event
from streamer.serving.auction import Placement, amounts
from streamer.serving.engine.answering import BULK, PREDICT, RANK
from streamer.serving.engine.settling import NOBODY, WINNER
from streamer.serving.engine.workspace import ANSWER, Workspace
from streamer.serving.loaded import LoadedModel
from streamer.serving.positions import check_position, find_position_field
from streamer.threads import one_ahead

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
    #: The model that answered.
    model: str
    version: int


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
    #: The model that answered.
    model: str
    version: int


class Scoring(ABC):
    @property
    @abstractmethod
    def model(self) -> LoadedModel: ...

    @property
    def name(self) -> str:
        """The model's name, as `model` in its configuration gives it."""
        return self.model.metadata.model

    @property
    def version(self) -> int:
        return self.model.metadata.version

    @property
    def age_s(self) -> float:
        """Seconds since the learner made this version."""
        return max(time.time() - self.model.metadata.created_ms / 1000, 0.0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this version to a file, for `Scorer.load`."""
        write_model_file(Path(path), "", [EncodedSnapshot.wrap(*self.model.as_full_model())])

    def score(self, event: Event, context: Event | None = None, *, model: ModelName = "blend") -> float:
        """The probability of a click. `context` supplies the fields that the event does not have itself."""
        return _scores(self.model, PREDICT, [event], context, model)[0]

    def score_many(
        self, events: Iterable[Event] | Any, context: Event | None = None, *, model: ModelName = "blend"
    ) -> list[float]:
        """`score` for each event, or for each row of a frame, all by one version of the model."""
        served = self.model
        if isinstance(events, list) or not is_frame(events):
            return _scores(served, BULK, list(events), context, model)
        scores: list[float] = _predict_frame(served, events, context)[:, _column(model)].tolist()
        return scores

    def score_each(self, message: Event, *, model: ModelName = "blend") -> list[float]:
        """The probability of a click for each item of the message's `impressions.each` list, in order."""
        served = self.model
        return _scores(served, PREDICT, *served.split(message), model)

    def estimate(self, event: Event, context: Event | None = None, *, level: float = 0.95) -> Estimate:
        """Every model's probability, and how sure they are."""
        return self.estimate_many([event], context, level=level)[0]

    def estimate_many(
        self, events: Iterable[Event], context: Event | None = None, *, level: float = 0.95
    ) -> list[Estimate]:
        served = self.model
        predictions, posterior = served.weigh(list(events), context)
        table = np.column_stack([predictions, *posterior.intervals(level), posterior.uncertainties()])
        metadata = served.metadata
        return list(map(Estimate, *table.T.tolist(), repeat(metadata.model), repeat(metadata.version)))

    def explain(
        self, event: Event, context: Event | None = None, *, model: ModelName = "blend"
    ) -> Explanation:
        """How much each field and cross, and the network, moves the log-odds."""
        served = self.model
        predictions, posterior = served.weigh([event], context)
        probability = predictions.item(_column(model))
        parts = posterior.contributions()[:, _column(model)].tolist()
        whole = merged(to_python(from_python(event)), to_python(from_python(context or {})))
        served.check_explainable([whole])
        whole = {name: value_at(whole, alias) for name, alias in served.rules.aliases} | whole
        shown = {name: shown_value(whole, name, served.rules) for name in served.fields}
        contributions = []
        groups = [(group, str(group.kind)) for group in served.features.groups]
        groups += [(group, FOUND_KIND) for group in served.found_crosses]
        for (group, kind), log_odds in zip(groups, parts, strict=True):
            values = [shown[name] for name in group.fields]
            value = values if len(values) > 1 else values[0]
            contributions.append(Contribution(group.name, kind, value, log_odds))
        if model == "blend" and (correction := posterior.network_contribution()) is not None:
            parts.append(correction)
            contributions.append(Contribution("network", "network", None, correction))
        contributions.sort(key=lambda contribution: -abs(contribution.log_odds))
        base = math.log(probability / (1 - probability)) - sum(parts)
        return Explanation(probability, base, contributions, served.metadata.model, served.metadata.version)

    def rank(
        self,
        candidates: Sequence[Event],
        context: Event | None = None,
        *,
        bids: str | Sequence[float] = "bid",
        slots: int | Sequence[Any] = 1,
        reserve: float | str | Sequence[float] = 0.0,
        position_field: str | None = None,
        reference_position: Any = None,
        explore: bool = False,
        seed: "int | np.random.Generator | None" = None,
        cap: int | None = None,
        seen: str | Sequence[float] = "seen",
        model: ModelName = "blend",
    ) -> list[Placement]:
        """Run a second-price auction on bid times probability, and return the winners in order.

        `bids` and `seen` are each a field of the candidates, or a list. So may `reserve` be, if it is not one
        number for all. `slots` is a number, for positions 1, 2 and so on, or the positions themselves.
        All candidates are compared at the reference position,
        by default the first. `explore` ranks by Thompson sampling. With `cap`, a candidate that the user has
        `seen` that often stays out.
        """
        served = self.model
        if isinstance(slots, int) and slots < 0:
            raise ValueError("slots: must be zero or more")
        _column(model)
        options: dict[str, object] = {"model": model, "bids": amounts(candidates, bids, "bids")}
        options["reserve"] = _reserves(candidates, reserve)
        if cap is not None:
            options |= {
                "cap": float(max(min(cap, sys.maxsize), 0)),
                "seen": amounts(candidates, seen, "seen"),
            }
        if explore:
            options |= {"explore": True, "seed": _seed(seed)}
        wanted = range(1, slots + 1) if isinstance(slots, int) else slots
        field = find_position_field(served.features, served.fields, position_field, len(wanted[:2]))
        positions = list(wanted[: len(candidates)])
        for position in positions:
            check_position(position, "slots")
        check_position(reference_position, "reference_position")
        options |= {"slots": positions, "position_field": field, "reference_position": reference_position}

        winners = served.answer(RANK, list(candidates), context, _winners, **options)
        return [
            Placement(
                index=index,
                candidate=candidates[index],
                position=position,
                probability=probability,
                price=price,
                bid=bid,
                score=score,
                runner_up=None if runner_up == NOBODY else runner_up,
                runner_up_score=None if runner_up == NOBODY else runner_up_score,
                reserve=own_reserve,
                model=served.metadata.model,
                version=served.metadata.version,
            )
            for position, (
                index,
                probability,
                price,
                bid,
                score,
                runner_up,
                runner_up_score,
                own_reserve,
            ) in zip(positions, winners, strict=False)
        ]


def _scores(served: LoadedModel, task: int, events: list[Any], context: object, model: str) -> list[float]:
    column = _column(model)
    return served.answer(task, events, context, lambda workspace: workspace.floats(column, len(NAMES)))


def _winners(workspace: Workspace) -> list[tuple[Any, ...]]:
    winners: list[tuple[Any, ...]] = workspace.result(ANSWER, WINNER).tolist()
    return winners


def _reserves(candidates: Sequence[Event], reserve: float | str | Sequence[float]) -> float | list[float]:
    if isinstance(reserve, str | Iterable):
        return amounts(candidates, reserve, "reserve")
    if not 0 <= reserve < math.inf:
        raise ValueError("reserve: must be zero or more")
    return float(reserve)


def _seed(seed: "int | np.random.Generator | None") -> int | None:
    """A number that fits the kernel is passed as it is, so that it gives the same draw through C."""
    if seed is None or (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
        return None if seed is None else int(seed)
    return int(np.random.default_rng(seed).integers(2**63))


def _predict_frame(served: LoadedModel, frame: Any, context: Event | None) -> F64:
    try:
        from streamer.frames.events import frame_events
    except ModuleNotFoundError:
        command = how_to_install("pyarrow")
        raise StreamerError(f"scoring a frame needs PyArrow. Install it with: {command}") from None
    parts = [np.empty((0, len(NAMES)))]
    for events in one_ahead(
        frame_events(frame, served.features, served.rules, must_have_a_field=context is None)
    ):
        try:
            parts.append(served.predict(events, context))
        except EventError as error:
            error.index = None if error.index is None else error.index + sum(map(len, parts))
            raise
    return np.vstack(parts)


def _column(model: str) -> int:
    if model not in _COLUMNS:
        raise ValueError(f"model must be one of {', '.join(NAMES)}, not {model!r}")
    return _COLUMNS[model]
