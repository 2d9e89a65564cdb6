"""A batch of one partition's records, with their values decoded to msgpack events."""

from dataclasses import dataclass

from streamer.compiled.kernels import I64
from streamer.events.batch import Batch
from streamer.prepare.keys import Items


@dataclass(frozen=True)
class Records:
    """Consecutive records of one partition."""

    events: Batch
    offsets: I64
    #: When each reached the broker, by its record timestamp.
    arrival_ms: I64
    #: What the source's `KeyReader` makes of the events, if a feed has had time to ask it.
    items: Items | None = None
