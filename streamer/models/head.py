"""The head: everything that scoring needs apart from the rows. See schemas/scoring.md."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streamer.config.schema import MAX_GROUPS
from streamer.errors import FormatError, check_format

HEAD_FORMAT = 1

# Bounds on both sides also refuse NaN, and keep every product in the scorer finite.
Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
Positive = Annotated[float, Meta(ge=1e-31, le=1e31)]


class Term(msgspec.Struct, array_like=True):
    """A weight that every event has."""

    w: Number
    rate: Annotated[float, Meta(ge=0, le=1e31)]
    mu: Number
    s2: Annotated[float, Meta(ge=0, le=1e31)]


class Slope(Term):
    group: Annotated[int, Meta(ge=0)]
    centre: Number
    scale: Number


class Head(msgspec.Struct):
    format: int
    bits: Annotated[int, Meta(ge=4, le=28)]
    #: Each group's ridge, slowing and precision.
    priors: Annotated[list[tuple[Positive, Positive, Positive]], Meta(min_length=1, max_length=MAX_GROUPS)]
    bias: Term
    slopes: list[Slope]
    noise: Positive
    #: The log-odds of the base rate.
    base: Number
    #: The coefficients of `blend_inputs`.
    blend: tuple[Number, Number, Number, Number, Number]

    def __post_init__(self) -> None:
        groups = [slope.group for slope in self.slopes]
        if groups != sorted(set(groups)) or max(groups, default=0) >= len(self.priors):
            raise ValueError("slopes must belong to different groups, in order")


def read_head(head: dict[str, Any]) -> Head:
    if isinstance(head, dict):
        check_format("The model's head", head.get("format"), HEAD_FORMAT)
    try:
        return msgspec.convert(head, Head)
    except msgspec.ValidationError as error:
        raise FormatError(f"The model's head is damaged: {error}.") from None
