"""Picks examples from several batches into one, and copies each event only once."""

from collections.abc import Sequence

import numpy as np

from streamer.compiled.intrinsics import copy_bytes
from streamer.compiled.kernels import I64, U8, kernel
from streamer.events.batch import Batch
from streamer.events.examples import Examples

#: In place of where an event goes.
_LEFT_OUT = -1


def interleave(parts: Sequence[Examples], rows: I64) -> Examples:
    """The same as `Examples.concatenate(parts).take(rows)`, for rows that all differ."""
    if any(part.contexts is not None or part.delay_ms is not None for part in parts):
        return Examples.concatenate(parts).take(rows)
    (negatives,) = {part.negatives for part in parts}
    time_ms = np.concatenate([part.time_ms for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    return Examples(_events([part.events for part in parts], rows), time_ms[rows], labels[rows], negatives)


def _events(batches: Sequence[Batch], rows: I64) -> Batch:
    sizes = np.concatenate([batch.sizes for batch in batches])
    bounds = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(sizes[rows], out=bounds[1:])
    data = np.empty(bounds[-1], np.uint8)
    targets = np.full(len(sizes), _LEFT_OUT)
    targets[rows] = bounds[:-1]
    first = 0
    for batch in batches:
        _scatter(batch.data, batch.bounds, targets[first : first + len(batch)], data)
        first += len(batch)
    return Batch(data, bounds)


@kernel
def _scatter(source: U8, bounds: I64, targets: I64, out: U8) -> None:
    for i in range(len(targets)):
        if targets[i] != _LEFT_OUT:
            copy_bytes(out, targets[i], source, bounds[i], bounds[i + 1] - bounds[i])
