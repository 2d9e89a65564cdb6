"""The features of many events."""

from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import F32, I64, U16, U64, inline


class Features(NamedTuple):
    """Event `i` has the features `bounds[i]:bounds[i + 1]` of the other arrays, ordered by group.

    Every group gives at least one feature, since "missing" is a value too. There is no bias
    feature. A feature's slot in a model is the low `bits` of its hash.
    """

    bounds: I64
    hashes: U64
    #: Indexes into `FeatureSpec.groups`.
    groups: U16
    #: For a numeric field's feature, log2 of the number's absolute value, which its slope takes as input.
    #: A dot product has its scaled value. NaN for zero, for a missing number, and for all other features.
    magnitudes: F32

    @classmethod
    def empty(cls, events: int, size: int) -> Self:
        """Room for so many events, with `size` features in all."""
        columns = np.empty(size, np.uint64), np.empty(size, np.uint16), np.empty(size, np.float32)
        return cls(np.zeros(events + 1, np.int64), *columns)

    @property
    def longest(self) -> int:
        """The most features that one of the events has."""
        return int((self.bounds[1:] - self.bounds[:-1]).max(initial=0))

    def slice(self, start: int, stop: int) -> Self:
        """A view of these events."""
        return type(self)(self.bounds[start : stop + 1], self.hashes, self.groups, self.magnitudes)

    def take(self, indexes: I64) -> Self:
        """A copy of these events."""
        starts = self.bounds[indexes]
        sizes = self.bounds[indexes + 1] - starts
        bounds = np.append(0, np.cumsum(sizes))
        picked = np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])
        return type(self)(bounds, self.hashes[picked], self.groups[picked], self.magnitudes[picked])


@inline
def first_of(features: Features, events: int, size: int) -> Features:
    """A view of the first events, which have `size` features."""
    bounds, hashes, groups, magnitudes = features
    return Features(bounds[: events + 1], hashes[:size], groups[:size], magnitudes[:size])
