"""Reads the examples topic back."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np

from streamer.config import Config
from streamer.events.encoding import merged, to_json_lines, to_python_many, value_at
from streamer.events.examples import Examples
from streamer.formats.examples import Block
from streamer.kafka.cluster import Cluster
from streamer.kafka.examples import decode_blocks
from streamer.kafka.pipeline import KafkaPipeline
from streamer.threads import one_ahead

#: An example is written after its impression, unless a clock is wrong. It may be so by up to a time zone.
_CLOCK_ERROR_MS = 3_600_000


class _Line(msgspec.Struct, gc=False):
    #: A list, if the id has several parts.
    id: Any
    #: In milliseconds.
    time: int
    label: int
    event: Any


def read_blocks(config: Config, from_ms: int = 0) -> Iterator[Block]:
    """Everything that is committed so far. Those that were written well before `from_ms` are passed over."""
    with KafkaPipeline(config, Cluster.connect(config.kafka)).open("examples") as log:
        start_offset = log.offset_at(from_ms - _CLOCK_ERROR_MS) if from_ms > _CLOCK_ERROR_MS else 0
        records = log.scan(max(start_offset, log.extent().first_offset), log.committed_end_offset())
        for _, block in decode_blocks(records):
            yield block


def examples_between(config: Config, from_ms: int | None, to_ms: int | None) -> Iterator[Examples]:
    """Those whose impressions lie from one time up to just before another."""
    for block in read_blocks(config, from_ms or 0):
        examples = block.examples
        wanted = examples.time_ms >= (from_ms or 0)
        if to_ms is not None:
            wanted &= examples.time_ms < to_ms
        if wanted.any():
            yield examples if wanted.all() else examples.take(np.flatnonzero(wanted))


def write_json_lines(
    config: Config, out: BinaryIO, from_ms: int | None = None, to_ms: int | None = None
) -> None:
    read = one_ahead(examples_between(config, from_ms, to_ms))
    for text in one_ahead(to_json_lines(_lines(examples, config)) for examples in read):
        out.write(text)
    out.flush()


def whole_events(examples: Examples) -> list[Any]:
    """Each event decoded, and merged with its context."""
    events = to_python_many(examples.events)
    if examples.contexts is None or examples.context_of is None:
        return events
    contexts = to_python_many(examples.contexts)
    return list(map(merged, events, map(contexts.__getitem__, examples.context_of.tolist())))


def ids_of(events: list[Any], config: Config) -> list[list[Any]]:
    """For each part of the id, its value in each event."""
    return [
        [value_at(event, path) for event in events] if "." in path else [event.get(path) for event in events]
        for path in config.impressions.id_paths
    ]


def _lines(examples: Examples, config: Config) -> list[_Line]:
    events = whole_events(examples)
    parts = ids_of(events, config)
    ids = parts[0] if isinstance(config.impressions.id, str) else map(list, zip(*parts, strict=True))
    return list(map(_Line, ids, examples.time_ms.tolist(), examples.labels.tolist(), events))
