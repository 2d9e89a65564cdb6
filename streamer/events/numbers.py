"""Reads one field of many events as a number."""

import math

import numpy as np

from streamer.compiled.kernels import F64, I64, U8, kernel
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.events.paths import ABSENT, Paths, locate, new_stack
from streamer.events.values import SPELLING_END, read_number
from streamer.events.wire import header


class NumberReader:
    """An event without a number there gives NaN."""

    def __init__(self, name: str) -> None:
        self._paths = Paths([name])
        self._node = self._paths.node(name)

    def read(self, events: Batch) -> F64:
        out = np.empty(len(events))
        paths = self._paths
        found = np.empty(len(paths), np.int64)
        scratch = np.empty(SPELLING_END, np.uint8)
        _read(
            events.data, events.bounds, paths.edges, paths.keys, self._node, found, new_stack(), scratch, out
        )
        return out

    def read_examples(self, examples: Examples) -> F64:
        """An item of a page that has no number takes its page's."""
        own = self.read(examples.events)
        if examples.contexts is None:
            return own
        return np.where(np.isnan(own), self.read(examples.contexts)[examples.context_of], own)


@kernel
def _read(
    data: U8, bounds: I64, edges: I64, keys: U8, node: int, found: I64, stack: I64, scratch: U8, out: F64
) -> None:
    for i in range(len(out)):
        found[:] = ABSENT
        out[i] = math.nan
        problem = locate(data, bounds[i], bounds[i + 1], edges, keys, found, stack, scratch)
        if problem == Problem.NONE and found[node] != ABSENT:
            kind, at, size = header(data, found[node], bounds[i + 1])
            out[i] = read_number(data, kind, at, size)
