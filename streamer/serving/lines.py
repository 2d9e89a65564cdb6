"""`streamer score`: a line of JSON out for each line of JSON in."""

from collections.abc import Iterator
from io import BufferedIOBase
from itertools import repeat
from typing import BinaryIO

import msgspec
import numpy as np

from streamer.errors import EventError
from streamer.events.batch import Batch
from streamer.events.encoding import to_json, to_json_lines
from streamer.events.json_events import json_to_events
from streamer.events.limits import MAX_EVENT_BYTES
from streamer.serving.model import ServedModel
from streamer.serving.scorer import Scorer
from streamer.threads import one_ahead

_READ_BYTES = 1 << 20
_NEW_LINE = ord("\n")


class _Answer(msgspec.Struct, gc=False):
    ftrl: float
    adpredictor: float
    blend: float
    model: str
    version: int


class Failures(msgspec.Struct):
    count: int = 0
    first: str = ""


def score_lines(scorer: Scorer, source: BufferedIOBase, out: BinaryIO) -> Failures:
    """A bad line gives a line with `error`, so the output stays in step."""
    failures = Failures()
    batches = _events(source)
    # On a pipe or a terminal, the writer may be waiting for each answer before it sends the next line.
    for events, numbers in one_ahead(batches) if source.seekable() else batches:
        out.writelines(_answers(scorer.model, events, numbers, failures))
        out.flush()
    return failures


def _events(source: BufferedIOBase) -> Iterator[tuple[Batch, list[int]]]:
    """As many whole lines as there are to be had at once, but for the blank ones; and their numbers."""
    rest = b""
    number = 1
    while (chunk := source.read1(_READ_BYTES)) or rest:
        text = rest + (chunk or b"\n")
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == _NEW_LINE) + 1
        lines = Batch(np.frombuffer(text, np.uint8), np.append(0, ends))
        # A line that is too long is refused whatever else it holds.
        rest = text[lines.bounds[-1] :][: MAX_EVENT_BYTES + 1]
        has_text = lines.data[lines.bounds[:-1]] > ord(" ")
        for index in np.flatnonzero(~has_text).tolist():
            has_text[index] = bool(lines.event(index).strip())
        kept = np.flatnonzero(has_text)
        if len(kept):
            yield json_to_events(lines if has_text.all() else lines.take(kept)), (number + kept).tolist()
        number += len(lines)


def _answers(model: ServedModel, events: Batch, numbers: list[int], failures: Failures) -> Iterator[bytes]:
    start = 0
    while start < len(events):
        stop = len(events)
        error = None
        try:
            predictions = model.predict(events.slice(start, stop))
        except EventError as refusal:
            error = refusal
            stop = start + (refusal.index or 0)
            predictions = model.predict(events.slice(start, stop))
        yield to_json_lines(
            list(map(_Answer, *predictions.T.tolist(), repeat(model.name), repeat(model.version)))
        )
        if error:
            message = f"line {numbers[stop]}: {error} (one JSON object a line)"
            failures.count += 1
            failures.first = failures.first or message
            yield to_json({"error": message, "model": model.name, "version": model.version}) + b"\n"
        start = stop + 1
