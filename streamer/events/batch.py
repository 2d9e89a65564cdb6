"""Many msgpack events in one buffer, which is how kernels take them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, kernel


@dataclass(frozen=True)
class Batch:
    """Event `i` is `data[bounds[i]:bounds[i + 1]]`."""

    data: U8
    bounds: I64

    def __post_init__(self) -> None:
        # Numba compiles a kernel separately for writable and read-only arrays. Bytes from Kafka are
        # read-only, so making every batch so saves the second compilation.
        self.data.flags.writeable = False

    @classmethod
    def of(cls, values: Sequence[bytes]) -> Self:
        return cls.from_sizes(b"".join(values), np.fromiter(map(len, values), np.int64, len(values)))

    @classmethod
    def from_sizes(cls, data: bytes | memoryview | U8, sizes: I64) -> Self:
        bounds = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes, out=bounds[1:])
        return cls(np.frombuffer(data, np.uint8), bounds)

    @classmethod
    def concatenate(cls, batches: Iterable[Self]) -> Self:
        parts = list(batches)
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([])
        data = np.concatenate([part.used for part in parts])
        return cls.from_sizes(data, np.concatenate([part.sizes for part in parts]))

    @property
    def sizes(self) -> I64:
        return np.diff(self.bounds)

    @property
    def used(self) -> U8:
        """The bytes of this batch's events. After `slice`, `data` holds other events too."""
        return self.data[self.bounds[0] : self.bounds[-1]]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[bytes]:
        data = self.used.tobytes()
        bounds = (self.bounds - self.bounds[0]).tolist()
        return map(data.__getitem__, map(slice, bounds, bounds[1:]))

    def event(self, index: int) -> bytes:
        return self.data[self.bounds[index] : self.bounds[index + 1]].tobytes()

    def slice(self, start: int, stop: int) -> Self:
        """A view; nothing is copied."""
        return type(self)(self.data, self.bounds[start : stop + 1])

    def take(self, indexes: I64) -> Self:
        """A copy of these events, in this order."""
        sizes = self.sizes[indexes]
        data = np.empty(sizes.sum(), np.uint8)
        _gather(self.data, self.bounds[:-1][indexes], sizes, data)
        return self.from_sizes(data, sizes)


@kernel
def _gather(source: U8, starts: I64, sizes: I64, target: U8) -> None:
    to = 0
    for i in range(len(starts)):
        copy_bytes(target, to, source, starts[i], sizes[i])
        to += sizes[i]
