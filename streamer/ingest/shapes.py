"""Finds out from a sample what a topic's events look like: their format, their fields and their times."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from streamer.compiled.kernels import U8, Mask
from streamer.config import Source
from streamer.config.sources import Clicks, is_record_field
from streamer.events.batch import Batch
from streamer.events.encoding import to_python, value_at
from streamer.events.limits import Problem
from streamer.ingest.decoders import decode_json
from streamer.ingest.detection import (
    MAX_NAME_CHARACTERS,
    FieldCounts,
    TimeCandidate,
    choose_time,
    looks_like_time,
)
from streamer.ingest.framing import is_framed
from streamer.prepare.keys import KeyReader

Format = Literal["msgpack", "json", "avro", "protobuf"]

#: Decoding in Python is slow, and this many events show every field that is not rare.
_DECODED_EVENTS = 1000
#: Bounds the work where ids are used as keys, so that every event has new fields.
_MAX_FIELDS = 2000
#: How alike a name must be to a mistyped one to be suggested, from 0 to 1.
_MIN_LIKENESS = 0.75
_YEAR_2000_MS = 946_684_800_000
_YEAR_2100_MS = 4_102_444_800_000
#: A few wrong clocks do not stop a field from counting as recent.
_MIN_RECENT_SHARE = 0.9
#: Times rise if steps forward outnumber steps back by this factor. In random order they are equally many.
_MIN_RISES_PER_FALL = 1.5


def problems_of(events: Batch, source: Source) -> U8:
    """Each event's `Problem`, leaving its id aside."""
    return KeyReader(source, ids=False).read(events).problems


def is_readable(problems: U8) -> Mask:
    """Which events are well-formed maps, even if they lack an id or a time."""
    readable: Mask = (problems == Problem.NONE) | (problems >= Problem.NO_ID)
    return readable


def detect_format(values: Sequence[bytes], source: Source) -> Format | None:
    """The format that most of these messages have. Only a registry can tell its Avro from its Protobuf."""
    values = [value for value in values if value]
    has_header = np.array(list(map(is_framed, values)), bool)
    is_json = is_readable(problems_of(decode_json(Batch.of(values)), source))
    counts: dict[Format, int] = {
        "msgpack": int(is_readable(problems_of(Batch.of(values), source)).sum()),
        "json": int(is_json.sum()),
        "protobuf" if source.format == "protobuf" else "avro": int((has_header & ~is_json).sum()),
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] > len(values) / 2 else None


def decode_spread(events: Batch, count: int) -> list[dict[Any, Any]]:
    """Up to `count` readable events, spread evenly over the batch."""
    return [decoded(events.event(index)) for index in range(0, len(events), len(events) // count + 1)]


def fields_of(events: Batch, most_events: int = _DECODED_EVENTS) -> dict[str, list[Any]]:
    """The values that are not missing, by dotted name, in a spread of readable events."""
    found: dict[str, list[Any]] = defaultdict(list)

    def visit(members: dict[Any, Any], prefix: str) -> None:
        for key, value in members.items():
            name = f"{prefix}{key}"
            has_room = name in found or len(found) < _MAX_FIELDS
            if isinstance(value, dict):
                visit(value, name + ".")
            elif value not in (None, "") and len(name) <= MAX_NAME_CHARACTERS and has_room:
                found[name].append(value)

    for event in decode_spread(events, most_events):
        visit(event, "")
    return dict(found)


def decoded(event: bytes) -> dict[Any, Any]:
    """A readable event as a dictionary. Empty if Python cannot hold the map, as when a key is a list."""
    try:
        return dict(to_python(event))
    except (TypeError, ValueError):
        return {}


def nearest(name: str, known: Collection[str]) -> str | None:
    """The known name that was probably meant: one that is spelled alike, or is the same at another depth."""

    def bare(text: str) -> str:
        return re.sub(r"[\W_]", "", text).casefold()

    by_spelling = {bare(each): each for each in known}
    by_last_part = {bare(each.rpartition(".")[2]): each for each in known}
    close = difflib.get_close_matches(bare(name), by_spelling, 1, _MIN_LIKENESS)
    return by_spelling[close[0]] if close else by_last_part.get(bare(name.rpartition(".")[2]))


def time_candidates(events: Batch, source: Source) -> list[TimeCandidate]:
    """Every field of the events' own that could be read as a time. `events` are in the topic's order."""
    candidates = []
    for name, values in fields_of(events).items():
        if is_record_field(name):
            continue
        keys = KeyReader(replace(source, time=name), ids=False).read(events)
        time_ms = keys.time_ms[keys.problems == 0]
        if not len(time_ms):
            continue
        recent_share = np.mean((time_ms > _YEAR_2000_MS) & (time_ms < _YEAR_2100_MS))
        steps_ms = np.diff(time_ms)
        candidates.append(
            TimeCandidate(
                FieldCounts(name, len(events), len(time_ms), len(np.unique(time_ms))),
                is_recent=bool(recent_share > _MIN_RECENT_SHARE),
                is_written_as_date=not _is_number(values[0]),
                rises=bool(np.sum(steps_ms > 0) > _MIN_RISES_PER_FALL * np.sum(steps_ms < 0)),
                median_ms=float(np.median(time_ms)),
            )
        )
    return candidates


def detect_time(events: Batch, source: Source) -> str | None:
    """The field that `source.time` should name."""
    return choose_time(time_candidates(events, source), of_clicks=isinstance(source, Clicks))


def show_unread_time(events: Batch, source: Source) -> str:
    """A sentence with a value that is probably meant as a time but cannot be read, or "" if there is none."""
    names = [name for name in fields_of(events) if looks_like_time(name, is_written_as_date=False)]
    for name in [source.time, *names]:
        unread = np.flatnonzero(problems_of(events, replace(source, time=name)) == Problem.BAD_TIME)
        if len(unread):
            value = value_at(decoded(events.event(unread[0])), name)
            return f"The field {name!r} has {repr(value)[:80]}, which cannot be read as a time. "
    return ""


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and value.replace(".", "").isdigit())
