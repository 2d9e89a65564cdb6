"""A request's events as one buffer of msgpack."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from streamer.compiled.kernels import I64, U8, brief_kernel
from streamer.errors import EventError
from streamer.events.encoding import from_python, from_python_many
from streamer.events.wire import header, skip

Event = Mapping[str, Any]
#: The `data` and `bounds` of a `Batch`, which takes longer to make.
Packed = tuple[U8, I64]


def joined(events: list[bytes] | Packed) -> Packed:
    if isinstance(events, tuple):
        return events
    bounds = np.fromiter(accumulate(map(len, events), initial=0), np.int64, len(events) + 1)
    return np.frombuffer(b"".join(events), np.uint8), bounds


def pack(events: Sequence[object]) -> Packed:
    """The events of `from_python_many`. Encoding them as one list is twice as fast."""
    try:
        data = np.frombuffer(from_python(list(events)), np.uint8)
    except EventError:
        return joined(from_python_many(events))  # Its error says which event it was.
    bounds = np.empty(len(events) + 1, np.int64)
    _find_items(data, bounds)
    return data, bounds


@brief_kernel
def _find_items(data: U8, bounds: I64) -> None:
    """A value that msgpack forbids ends its event there, so that event is refused."""
    _, bounds[0], _ = header(data, 0, len(data))
    for i in range(len(bounds) - 1):
        bounds[i + 1] = skip(data, bounds[i], len(data))
