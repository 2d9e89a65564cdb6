"""Labelled impressions: what the joiner makes, and what learners and evaluation take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamer.compiled.kernels import I32, I64, U8
from streamer.events.batch import Batch
from streamer.events.encoding import from_python, merged, to_python
from streamer.events.wire import EMPTY_MAP

#: In place of a delay, for an example that has no click, or whose click's time is not known.
NO_DELAY = 1 << 62
_NO_CONTEXT = Batch.of([bytes([EMPTY_MAP])])


@dataclass(frozen=True)
class Examples:
    events: Batch
    #: The event time of each impression.
    time_ms: I64
    #: 1 if it was clicked, and otherwise 0.
    labels: U8
    #: The share of negatives that was kept. Each negative here stands for `1 / negatives` impressions.
    negatives: float = 1.0
    #: For the items of pages (`prepare.pages`): what those of a message share. A field that an event lacks
    #: is looked up in its context.
    contexts: Batch | None = None
    #: For each example, the index of its context. It is set exactly when `contexts` is.
    context_of: I32 | None = None
    #: From each impression to its first click. None if no click's time is known.
    delay_ms: I64 | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join parts that were sampled at one rate. Among pages, a flat event gets an empty context."""
        (negatives,) = {part.negatives for part in parts}
        flat = cls(
            Batch.concatenate(part.events for part in parts),
            np.concatenate([part.time_ms for part in parts]),
            np.concatenate([part.labels for part in parts]),
            negatives,
            delay_ms=_joined_delays(parts),
        )
        if all(part.contexts is None for part in parts):
            return flat
        contexts = []
        context_of = []
        first = 0
        for part in parts:
            contexts.append(_NO_CONTEXT if part.contexts is None else part.contexts)
            own = np.zeros(len(part), np.int32) if part.context_of is None else part.context_of
            context_of.append(own + first)
            first += len(contexts[-1])
        return replace(flat, contexts=Batch.concatenate(contexts), context_of=np.concatenate(context_of))

    def __len__(self) -> int:
        return len(self.labels)

    def slice(self, start: int, stop: int) -> Self:
        """A view. It has the contexts from the first that it uses to the last."""
        rows = slice(start, stop)
        flat = self._flat(self.events.slice(start, stop), rows)
        if self.contexts is None or self.context_of is None:
            return flat
        context_of = self.context_of[rows]
        first = int(context_of.min()) if len(flat) else 0
        last = int(context_of.max(initial=-1))
        return replace(flat, contexts=self.contexts.slice(first, last + 1), context_of=context_of - first)

    def take(self, indexes: I64) -> Self:
        """A copy. It has only the contexts that it uses, each once."""
        flat = self._flat(self.events.take(indexes), indexes)
        if self.contexts is None or self.context_of is None:
            return flat
        context_of = self.context_of[indexes]
        used = np.zeros(len(self.contexts), np.bool_)
        used[context_of] = True
        new_index = np.cumsum(used, dtype=np.int32) - 1
        contexts = self.contexts.take(np.flatnonzero(used))
        return replace(flat, contexts=contexts, context_of=new_index[context_of])

    def _flat(self, events: Batch, rows: Any) -> Self:
        """These events, with the other columns' `rows` and no contexts."""
        delay_ms = None if self.delay_ms is None else self.delay_ms[rows]
        return type(self)(events, self.time_ms[rows], self.labels[rows], self.negatives, delay_ms=delay_ms)

    def whole_events(self) -> Batch:
        """Each event merged with its context. It runs in Python, and so is for samples."""
        if self.contexts is None:
            return self.events
        return Batch.of([from_python(self.to_python(index)) for index in range(len(self))])

    def to_python(self, index: int) -> Any:
        """One example's event, decoded and merged with its context."""
        event = to_python(self.events.event(index))
        if self.contexts is None or self.context_of is None:
            return event
        return merged(event, to_python(self.contexts.event(int(self.context_of[index]))))


def _joined_delays(parts: Sequence[Examples]) -> I64 | None:
    if all(part.delay_ms is None for part in parts):
        return None
    return np.concatenate(
        [np.full(len(part), NO_DELAY) if part.delay_ms is None else part.delay_ms for part in parts]
    )
