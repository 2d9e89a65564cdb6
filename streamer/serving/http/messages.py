"""What requests and answers hold, and reading a request from JSON or msgpack."""

import json
import re
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from streamer.serving.limits import MAX_EVENTS

Event = dict[str, Any]
Context = Annotated[Event | None, Meta(description="Supplies the fields that an event does not have itself.")]
Amount = Annotated[float, Meta(ge=0, le=1e300)]
Count = Annotated[int, Meta(ge=0)]


class Refusal(Exception):
    """A 422 that names the field at fault."""

    def __init__(self, field: str, message: str) -> None:
        self.detail = [{"field": field, "message": message}]


class Request(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    model: Literal["ftrl", "adpredictor", "blend"] = "blend"
    key: Annotated[
        str | int | None, Meta(description="Such as a user's id. It picks the model in a split.")
    ] = None


class ScoreRequest(Request, kw_only=True):
    events: Annotated[list[Event], Meta(max_length=MAX_EVENTS)]
    context: Context = None
    uncertainty: Annotated[
        bool, Meta(description="Add adPredictor's credible interval and FTRL's score.")
    ] = False
    level: Annotated[float, Meta(gt=0, lt=1)] = 0.95
    explain: Annotated[bool, Meta(description="Add each field's contribution.")] = False


class ScoreEachRequest(Request, kw_only=True):
    message: Annotated[
        Event, Meta(description="An impression message, with the list that `impressions.each` names.")
    ]


class RankRequest(Request, kw_only=True):
    candidates: Annotated[
        list[Event], Meta(max_length=MAX_EVENTS, description="Each has a `bid`, and with `cap` a `seen`.")
    ]
    context: Context = None
    slots: Annotated[
        Annotated[int, Meta(ge=0, le=MAX_EVENTS)] | list[Any],
        Meta(description="How many, or their positions."),
    ] = 1
    reserve: Annotated[
        Amount | str | list[Amount],
        Meta(description="One for all, a field of the candidates, or one for each."),
    ] = 0.0
    position_field: str | None = None
    reference_position: Any = None
    explore: Annotated[bool, Meta(description="Rank by Thompson sampling.")] = False
    seed: Count | None = None
    cap: Count | None = None


class Score(msgspec.Struct, omit_defaults=True):
    probability: Annotated[float, Meta(description="By the model that was asked for.")]
    ftrl: float
    adpredictor: float
    blend: float
    low: float | None = None
    high: float | None = None
    uncertainty: float | None = None
    explanation: dict[str, Any] | None = None


class ScoreResponse(msgspec.Struct):
    model: str
    version: int
    scores: list[Score]


class Winner(msgspec.Struct):
    index: int
    position: Any
    probability: float
    price: float
    bid: float
    score: float
    runner_up: Annotated[
        int | None, Meta(description="The candidate that set the price. Null if the reserve did.")
    ]
    runner_up_score: float | None
    reserve: float


class Ranking(msgspec.Struct):
    model: str
    version: int
    winners: list[Winner]


_Request = TypeVar("_Request", bound=Request)


def read_request(body: bytes | bytearray, kind: type[_Request], is_msgpack: bool) -> _Request:
    try:
        if is_msgpack:
            return msgspec.msgpack.decode(body, type=kind)
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.ValidationError:
            raise
        except ValueError:
            # Slower, but takes the NaN and Infinity that Python's and Java's writers emit.
            return msgspec.convert(json.loads(body), kind)
    except msgspec.ValidationError as error:
        raise _refusal_of(str(error)) from None
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise Refusal(
            "body", f"is not valid {'msgpack' if is_msgpack else 'JSON'}, or is nested too deep"
        ) from None


def _refusal_of(error: str) -> Refusal:
    """msgspec words it as "what is wrong - at `$.events[1]`", or names a key that is missing or unknown."""
    message, _, where = error.partition(" - at ")
    steps = re.findall(r"\w+", where.rpartition("$")[2]) or re.findall(r"field `(.{1,100})`", message)
    return Refusal(".".join(steps) or "body", message[:300])
