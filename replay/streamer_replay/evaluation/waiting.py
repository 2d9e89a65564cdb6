"""The examples of a backtest whose windows have not ended. Those of a busy log would not fit in memory."""

import pickle
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64
from streamer.events.examples import Examples
from streamer.features.batch import Features

#: So much is kept in memory, and the rest on disk.
_MEMORY_BYTES = 256 << 20


class _Batch(NamedTuple):
    examples: Examples
    features: Features
    clock_ms: I64

    @property
    def bytes(self) -> int:
        return self.examples.events.data.nbytes + sum(column.nbytes for column in self.features)


class Unlabelled:
    """First in, first out. The newest example is never due, so the queue never runs out."""

    def __init__(self) -> None:
        self._batches: deque[_Batch | Path] = deque()
        self._taken_of_first = 0
        self._bytes = 0
        self._pushed = 0
        self._folder = tempfile.TemporaryDirectory(prefix="streamer-window-")

    def push(self, examples: Examples, features: Features, clock_ms: I64) -> None:
        self._pushed += 1
        batch = _Batch(examples, features, clock_ms)
        if self._bytes < _MEMORY_BYTES:
            self._bytes += batch.bytes
            self._batches.append(batch)
            return
        path = Path(self._folder.name, f"{self._pushed}.pickle")
        path.write_bytes(pickle.dumps(batch._replace(examples=examples.take(np.arange(len(examples))))))
        self._batches.append(path)

    def next_times_ms(self, count: int) -> I64:
        """Of the first examples, or of all if there are fewer."""
        times_ms = self._loaded(0).clock_ms[self._taken_of_first :][:count]
        for index in range(1, len(self._batches)):
            if len(times_ms) == count:
                break
            times_ms = np.append(times_ms, self._loaded(index).clock_ms[: count - len(times_ms)])
        return times_ms

    def pop_until(self, until_ms: int) -> Iterator[tuple[Examples, Features]]:
        while True:
            batch = self._loaded(0)
            start = self._taken_of_first
            stop = self._taken_of_first = max(int(batch.clock_ms.searchsorted(until_ms, "right")), start)
            if start < stop:
                yield batch.examples.slice(start, stop), batch.features.slice(start, stop)
            if stop < len(batch.examples):
                return
            self._batches.popleft()
            self._bytes -= batch.bytes
            self._taken_of_first = 0

    def close(self) -> None:
        self._folder.cleanup()

    def _loaded(self, index: int) -> _Batch:
        held = self._batches[index]
        if isinstance(held, _Batch):
            return held
        batch: _Batch = pickle.loads(held.read_bytes())
        held.unlink()
        self._batches[index] = batch
        self._bytes += batch.bytes
        return batch
