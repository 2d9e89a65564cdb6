"""A few recent examples, as hashed features, on which the model can be compared with the reference."""

from typing import Self

import msgspec
import numpy as np

from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.kernels import F64, I64, Array

_KINDS = (np.uint64, np.uint16, np.float32)


class Probe(msgspec.Struct, frozen=True):
    """The bytes of arrays, so that it can be stored as it is."""

    #: For each example: its number of features, and the impressions that it stands for.
    sizes: bytes = b""
    weights: bytes = b""
    #: The hashes, groups and magnitudes of `Features`.
    columns: tuple[bytes, ...] = (b"", b"", b"")

    def __len__(self) -> int:
        return len(self.impressions)

    @property
    def impressions(self) -> F64:
        return np.frombuffer(self.weights)

    @property
    def features(self) -> Features:
        bounds = np.append(0, np.cumsum(np.frombuffer(self.sizes, np.int64)))
        # Kernels are compiled for arrays that can be written to.
        columns = (np.frombuffer(data, kind).copy() for data, kind in zip(self.columns, _KINDS, strict=True))
        return Features(bounds, *columns)

    def extended(self, features: Features, examples: Examples, indexes: I64, most: int) -> Self:
        """The last `most` of its examples and these."""
        indexes = indexes[-most:]
        new = features.take(indexes)
        weights = np.where(examples.labels[indexes], 1.0, 1 / examples.negatives)
        sizes = np.append(np.frombuffer(self.sizes, np.int64), np.diff(new.bounds))
        dropped = int(sizes[:-most].sum())
        arrays: list[Array] = [new.hashes, new.groups, new.magnitudes]
        columns = tuple(
            (old + column.tobytes())[dropped * column.itemsize :]
            for old, column in zip(self.columns, arrays, strict=True)
        )
        return type(self)(
            sizes[-most:].tobytes(), np.append(self.impressions, weights)[-most:].tobytes(), columns
        )
