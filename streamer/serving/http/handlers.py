"""The answers to the three kinds of request."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

from msgspec.structs import asdict

from streamer.compiled.kernels import F64
from streamer.errors import EventError
from streamer.events.encoding import from_python, from_python_many, printable
from streamer.models import NAMES
from streamer.serving.http.messages import (
    Ranking,
    RankRequest,
    Refusal,
    Score,
    ScoreEachRequest,
    ScoreRequest,
    ScoreResponse,
    Winner,
)
from streamer.serving.model import ServedModel

#: An explanation costs far more than a score, and repeats the values of the event and of its context.
_MAX_EXPLAINED = 100
_MAX_EXPLAINED_BYTES = 256 << 10
#: The most lines in all the explanations of a request.
_MAX_CONTRIBUTIONS = 20_000
_winner_fields = attrgetter(*Winner.__struct_fields__)


def score(model: ServedModel, request: ScoreRequest) -> ScoreResponse:
    """Click probabilities."""
    events = request.events
    context = request.context
    with _refusing_bad_input("events"):
        if request.explain:
            _check_explanations(model, request)
        if request.uncertainty:
            scores = [
                Score(
                    getattr(each, request.model),
                    *(getattr(each, key) for key in Score.__struct_fields__[1:-1]),
                )
                for each in model.estimate_many(events, context, level=request.level)
            ]
        else:
            scores = _scores(model.predict(events, context), request.model)
    for event, entry in zip(events if request.explain else (), scores, strict=False):
        explanation = model.explain(event, context, model=request.model)
        lines = [vars(line) | {"value": printable(line.value)} for line in explanation.contributions]
        entry.explanation = vars(dataclasses.replace(explanation, contributions=[])) | {
            "contributions": lines
        }
    return ScoreResponse(model.name, model.version, scores)


def score_each(model: ServedModel, request: ScoreEachRequest) -> ScoreResponse:
    """Click probabilities for the items of a page."""
    try:
        predictions = model.predict(*model.split(request.message))
    except ValueError as error:
        raise Refusal("message", str(error)) from None
    return ScoreResponse(model.name, model.version, _scores(predictions, request.model))


def rank(model: ServedModel, request: RankRequest) -> Ranking:
    """A second-price auction on bid times probability."""
    options = asdict(request)
    del options["key"]
    with _refusing_bad_input("candidates", ("bid", "seen", request.reserve)):
        placements = model.rank(**options)
    winners = [Winner(*_winner_fields(each)) for each in placements]
    return Ranking(model.name, model.version, winners)


def _scores(predictions: F64, chosen: str) -> list[Score]:
    columns = predictions.T.tolist()
    return list(map(Score, columns[NAMES.index(chosen)], *columns))


def _check_explanations(model: ServedModel, request: ScoreRequest) -> None:
    count = len(request.events)
    most = min(_MAX_EXPLAINED, _MAX_CONTRIBUTIONS // (len(model.features.groups) + len(model.found_crosses)))
    if count > most:
        raise Refusal("explain", f"takes at most {most} events")
    size = sum(map(len, from_python_many(request.events))) + count * len(from_python(request.context))
    if size > _MAX_EXPLAINED_BYTES:
        raise Refusal(
            "explain", f"takes events of {_MAX_EXPLAINED_BYTES >> 10} KiB in all, each with its context"
        )
    model.check_explainable(request.events, request.context)


@contextmanager
def _refusing_bad_input(events: str, amounts: tuple[object, ...] = ()) -> Iterator[None]:
    """Turn a scorer's error into a refusal. `events` is the request's key for its list.

    An event is named as a whole, unless one of its `amounts` is at fault.
    """
    try:
        yield
    except EventError as error:
        where = "context" if error.index is None else f"{events}.{error.index}"
        raise Refusal(f"{where}.{error.field}" if error.field in amounts else where, str(error)) from None
    except ValueError as error:
        # The scorer words these as "option: what is wrong".
        field, _, message = str(error).partition(": ")
        raise Refusal(field, message) from None
