"""The messages of the examples topic. See schemas/examples.md.

A message is a *block* of some thousands of examples, stored as columns. So the Kafka client is called once
for all of them, and decoding is a few array copies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import I32, I64, U16
from streamer.errors import FormatError
from streamer.events.batch import Batch
from streamer.events.examples import NO_DELAY, Examples
from streamer.formats.versions import decode_versioned

#: Format 1 is the same without the columns of pages.
EXAMPLES_FORMAT = 2
#: About the size of a message: half of Kafka's default limit, which leaves room for one more large event.
BLOCK_BYTES = 512 * 1024
#: What an example takes beside its event: its time, label, partition, offset, size, place and context.
_COLUMN_BYTES = 8 + 1 + 4 + 8 + 4 + 2 + 4
_DELAY_BYTES = 8
#: A learner keeps an offset for each partition, so a damaged number must not be able to exhaust memory.
_MAX_PARTITIONS = 100_000


class _Message(msgspec.Struct, omit_defaults=True):
    format: int
    source_id: str
    negatives: float
    time_ms: memoryview
    labels: memoryview
    partitions: memoryview
    offsets: memoryview
    sizes: memoryview
    events: memoryview
    #: One for each click.
    delays_ms: memoryview | None = None
    places: memoryview | None = None
    context_of: memoryview | None = None
    context_sizes: memoryview | None = None
    contexts: memoryview | None = None


@dataclass(frozen=True)
class Block:
    """Examples, and where in the impression topic each came from."""

    examples: Examples
    #: Kafka's id of the impression topic. Offsets can be compared only within one such id.
    source_id: str
    partitions: I32
    offsets: I64
    #: For the items of pages: each one's place in its message's list.
    places: U16 | None = None

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, indexes: I64) -> Self:
        places = None if self.places is None else self.places[indexes]
        examples = self.examples.take(indexes)
        return type(self)(examples, self.source_id, self.partitions[indexes], self.offsets[indexes], places)

    def encode(self) -> Iterator[bytes]:
        """As many messages as it takes to stay well under Kafka's size limit."""
        examples = self.examples
        sizes = examples.events.sizes + _COLUMN_BYTES + _DELAY_BYTES * examples.labels
        if examples.contexts is not None and examples.context_of is not None:
            opens_a_page = np.diff(examples.context_of, prepend=-1) != 0
            sizes += examples.contexts.sizes[examples.context_of] * opens_a_page
        cuts = [0, *(np.flatnonzero(np.diff(np.cumsum(sizes) // BLOCK_BYTES)) + 1).tolist(), len(self)]
        for start, stop in pairwise(cuts):
            yield msgspec.msgpack.encode(self._message(start, stop))

    def _message(self, start: int, stop: int) -> _Message:
        is_flat = self.examples.contexts is None
        # Of pages, a slice would also hold the contexts that lie between its own.
        part = self.examples.slice(start, stop) if is_flat else self.examples.take(np.arange(start, stop))
        message = _Message(
            format=EXAMPLES_FORMAT,
            source_id=self.source_id,
            negatives=part.negatives,
            time_ms=part.time_ms.data,
            labels=part.labels.data,
            partitions=self.partitions[start:stop].data,
            offsets=self.offsets[start:stop].data,
            sizes=part.events.sizes.astype(np.uint32).data,
            events=part.events.used.data,
        )
        if part.delay_ms is not None:
            message.delays_ms = part.delay_ms[part.labels != 0].data
        if part.contexts is not None and part.context_of is not None and self.places is not None:
            message.places = self.places[start:stop].data
            message.context_of = part.context_of.astype(np.int32).data
            message.context_sizes = part.contexts.sizes.astype(np.uint32).data
            message.contexts = part.contexts.used.data
        return message

    @classmethod
    def decode(cls, value: bytes) -> Self:
        try:
            what = "a block of the examples topic"
            return cls._of(decode_versioned(value, _Message, what, EXAMPLES_FORMAT, oldest=1))
        except (ValueError, RecursionError) as error:
            raise FormatError(
                f"the examples topic holds a message that is not a block of examples: {error}"
            ) from None

    @classmethod
    def _of(cls, message: _Message) -> Self:
        events = _batch(message.events, message.sizes)
        count = len(events)
        labels = _column(message.labels, "u1", count)
        partitions = _column(message.partitions, "<i4", count)
        if not count or labels.max() > 1 or not 0 < message.negatives <= 1:
            raise ValueError("its values are out of range")
        if not 0 <= partitions.min() <= partitions.max() < _MAX_PARTITIONS:
            raise ValueError("its partitions are out of range")
        contexts = context_of = places = None
        if message.contexts is not None:
            contexts = _batch(message.contexts, message.context_sizes)
            context_of = _column(message.context_of, "<i4", count)
            places = _column(message.places, "<u2", count)
            if not 0 <= context_of.min() <= context_of.max() < len(contexts):
                raise ValueError("its contexts are out of range")
        time_ms = _column(message.time_ms, "<i8", count)
        delay_ms = None
        if message.delays_ms is not None:
            delay_ms = np.full(count, NO_DELAY)
            delay_ms[labels != 0] = _column(message.delays_ms, "<i8", int(np.count_nonzero(labels)))
        examples = Examples(events, time_ms, labels, message.negatives, contexts, context_of, delay_ms)
        return cls(examples, message.source_id, partitions, _column(message.offsets, "<i8", count), places)


def _column(data: memoryview | None, dtype: str, count: int) -> NDArray[Any]:
    """A copy, which is aligned and writable, as kernels expect."""
    column = np.frombuffer(data or b"", dtype)
    if len(column) != count:
        raise ValueError("its columns differ in length")
    return column.copy()


def _batch(data: memoryview, sizes: memoryview | None) -> Batch:
    lengths = np.frombuffer(sizes or b"", "<u4").astype(np.int64)
    if lengths.sum() != len(data):
        raise ValueError("its sizes do not add up")
    return Batch.from_sizes(data, lengths)
