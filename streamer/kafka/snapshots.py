"""Finds models in the snapshots topic."""

from collections.abc import Iterator
from contextlib import suppress

from streamer.errors import FormatError, NewerFormatError
from streamer.kafka.reader import Reader, value_of
from streamer.snapshots.chunks import Assembler, Chunk, Label, Parcel


def labels(reader: Reader, start: int, stop: int) -> Iterator[Label]:
    """The label of each readable chunk."""
    for message in reader.scan(start, stop):
        try:
            yield Chunk.decode(value_of(message)).read_label()
        except NewerFormatError:
            raise
        except FormatError:
            continue


def last_label(reader: Reader, first: int, end: int) -> Label | None:
    """The topic may end in markers, aborted chunks or damage, so this steps back until it finds a chunk."""
    step = 2
    while end > first:
        start = max(end - step, first)
        if found := list(labels(reader, start, end)):
            return found[-1]
        end, step = start, step * 4
    return None


def whole_parcels(reader: Reader, start: int, stop: int) -> Iterator[Parcel]:
    assembler = Assembler()
    for message in reader.scan(start, stop):
        with suppress(FormatError):
            if parcel := assembler.add(value_of(message)):
                yield parcel


def find_chain(reader: Reader, version: int | None = None) -> list[Parcel]:
    """A full model and the deltas that lead to a version, or to the newest. Empty if there is none."""
    first, end = reader.extent()
    if version is None and (label := last_label(reader, first, end)):
        first = max(first, label.full_offset)
    chain: list[Parcel] = []
    for parcel in whole_parcels(reader, first, end):
        chain = [*chain, parcel] if parcel.label.parent else [parcel]
        if parcel.label.version == version:
            return chain
    return chain if version is None else []
