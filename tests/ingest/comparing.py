"""Holds a kernel to the library that it stands in for."""

from collections.abc import Callable
from typing import NamedTuple

import msgpack

from streamer.events.batch import Batch
from streamer.ingest.framing import transcode


class Case(NamedTuple):
    shortcut: Callable
    read: Callable
    messages: list[bytes]

    def declined(self):
        """For each message, whether the kernel declines it. Every other event must be the library's."""
        batch = Batch.of(self.messages)
        events = list(self.shortcut(batch.data, batch.bounds[:-1], batch.bounds[1:]))
        for message, event in zip(self.messages, events, strict=True):
            if event:
                # The prefix stands for a header, without which an empty message would not be read.
                expected = transcode(b"\0" + message, lambda framed: self.read(framed[1:]))
                assert len(event) == len(expected), (message, event, expected)
                assert event == expected or comparable(event) == comparable(expected), message
        return [not event for event in events]


def comparable(event):
    """Protobuf's library gives a map's entries in no fixed order. As text, NaN equals itself."""
    return msgpack.unpackb(
        event, strict_map_key=False, object_pairs_hook=lambda pairs: sorted(map(str, pairs))
    )
