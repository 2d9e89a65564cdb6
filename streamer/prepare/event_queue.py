"""A queue of events, in the batches that they came in. They are `Examples` that have no labels yet."""

from collections import deque

from streamer.events.examples import Examples

#: What an impression takes besides its event.
_COLUMN_BYTES = 70
#: Live traffic comes a few events at a time. Batches are joined up to this size.
_SMALL_BATCH_BYTES = 64 << 10


class EventQueue:
    def __init__(self) -> None:
        self.bytes = 0
        #: Each batch, and how many of the bytes are its.
        self._batches: deque[tuple[Examples, int]] = deque()

    def append(self, batch: Examples) -> None:
        size = len(batch.events.used) + _COLUMN_BYTES * len(batch)
        size += len(batch.contexts.used) if batch.contexts is not None else 0
        self.bytes += size
        if self._batches and self._batches[-1][1] + size < _SMALL_BATCH_BYTES:
            last, last_size = self._batches.pop()
            batch = Examples.concatenate([last, batch])
            size += last_size
        self._batches.append((batch, size))

    def take(self, count: int) -> list[Examples]:
        taken = []
        while count:
            batch, size = self._batches.popleft()
            if len(batch) > count:
                size_left = size - size * count // len(batch)
                self._batches.appendleft((batch.slice(count, len(batch)), size_left))
                batch = batch.slice(0, count)
                size -= size_left
            taken.append(batch)
            count -= len(batch)
            self.bytes -= size
        return taken
