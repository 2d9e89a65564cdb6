"""A snapshot's head: everything that scoring needs, apart from the rows. See schemas/scoring.md.

The bounds are checked when a head is decoded. They refuse NaN and infinity too, and are tight enough that
no product of these numbers overflows in a scorer.
"""

import math
from typing import Annotated, Self

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple

from streamer.compiled.kernels import F32
from streamer.config.features import MAX_BITS, MAX_FOUND, MAX_GROUPS, MIN_BITS
from streamer.errors import FormatError
from streamer.formats.upgrade import blend_of_format_1
from streamer.formats.versions import decode_versioned

HEAD_FORMAT = 2
#: Keeps a damaged head from making every score slow.
_MAX_UNITS = 256
_BLEND_COEFFICIENTS = 6

Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
Positive = Annotated[float, Meta(ge=1e-31, le=1e31)]
NotNegative = Annotated[float, Meta(ge=0, le=1e31)]


class Priors(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """What turns the rows of one field or cross into weights. Two are FTRL's, and the last adPredictor's."""

    ridge: Positive
    inverse_alpha: Positive
    precision: Positive


class Weight(msgspec.Struct, array_like=True):
    """FTRL's weight and learning rate, and the mean and variance of adPredictor's weight."""

    w: Number
    rate: NotNegative
    mu: Number
    s2: NotNegative


class Slope(Weight):
    """The weight of a numeric field's value, which is `(magnitude - centre) * scale`."""

    group: Annotated[int, Meta(ge=0)]
    centre: Number
    scale: Number


class FoundCross(msgspec.Struct, array_like=True):
    """A cross that the model found, of two configured groups."""

    first: Annotated[int, Meta(ge=0)]
    second: Annotated[int, Meta(ge=0)]
    priors: Priors


class Head(msgspec.Struct):
    format: int
    #: A feature's slot is this many low bits of its hash.
    bits: Annotated[int, Meta(ge=MIN_BITS, le=MAX_BITS)]
    #: By group.
    priors: Annotated[list[Priors], Meta(min_length=1, max_length=MAX_GROUPS)]
    bias: Weight
    slopes: list[Slope]
    #: adPredictor's beta, squared.
    noise: Positive
    #: The log-odds of the average click rate.
    base: Number
    #: The blend's coefficients: the intercept, one for each member, and one for each of two knots.
    blend: tuple[Number, ...]
    #: As groups, they are numbered on from the configured ones.
    found: Annotated[list[FoundCross], Meta(max_length=MAX_FOUND)] = []
    #: `units`, as little-endian 32-bit floats. Empty if there is no network.
    network: bytes = b""

    def __post_init__(self) -> None:
        groups = [slope.group for slope in self.slopes]
        if groups != sorted(set(groups)) or max(groups, default=0) >= len(self.priors):
            raise ValueError("slopes must belong to different groups, in order")
        if any(max(cross.first, cross.second) >= len(self.priors) for cross in self.found):
            raise ValueError("a found cross must be of configured groups")
        if self.format == 1:
            self.blend = blend_of_format_1(self.blend)
            self.format = HEAD_FORMAT
        if len(self.blend) != _BLEND_COEFFICIENTS:
            raise ValueError("the blend has the wrong number of coefficients")

    @property
    def units(self) -> F32:
        """For each of the network's hidden units: its output weight, its bias, and its inputs' weights."""
        inputs = 1 + 3 * (len(self.priors) + len(self.found))
        return np.frombuffer(self.network, "<f4").reshape(-1, 2 + inputs)

    @classmethod
    def decode(cls, data: bytes | msgspec.Raw) -> Self:
        try:
            head = decode_versioned(data, cls, "The model's head", HEAD_FORMAT, oldest=1)
            if len(head.units) > _MAX_UNITS or not np.isfinite(head.units).all():
                raise ValueError("its network is too large, or holds numbers that are not finite")
        except (ValueError, RecursionError) as error:
            raise FormatError(f"The model's head is damaged: {error}.") from None
        return head

    def is_finite(self) -> bool:
        """False if learning has produced a NaN or an infinity. No scorer would accept such a head."""
        numbers = [self.noise, self.base, *self.blend]
        for part in (*self.priors, *(cross.priors for cross in self.found), self.bias, *self.slopes):
            numbers += astuple(part)
        return all(map(math.isfinite, numbers)) and bool(np.isfinite(self.units).all())
