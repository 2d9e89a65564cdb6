"""The Kafka records of both topics, in the order of their events' times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.compiled.kernels import I64, U8
from streamer.config import Config
from streamer.events.batch import Batch
from streamer.frames.packing import text_bytes
from streamer_replay.encode import id_parts, to_events, to_json
from streamer_replay.log import Events, LogRows


@dataclass(frozen=True)
class OutgoingRecords:
    keys: Batch
    values: Batch
    time_ms: I64
    is_click: U8

    @classmethod
    def encode(cls, events: Events, config: Config, *, is_click: bool) -> Self:
        source = config.clicks if is_click else config.impressions
        values = to_events(events.fields, events.ids, events.time_ms, source)
        parts = [part.cast(pa.string()) for part in id_parts(events.ids)]
        return cls(
            text_bytes(pc.binary_join_element_wise(*parts, "/", null_handling="replace")),
            to_json(values) if source.format == "json" else values,
            events.time_ms,
            np.full(len(values), is_click, np.uint8),
        )

    @classmethod
    def merge(cls, *parts: Self) -> Self:
        """In time order. Records of one time keep the order in which they are given."""
        time_ms = np.concatenate([part.time_ms for part in parts])
        order = np.argsort(time_ms, kind="stable")
        return cls(
            Batch.concatenate(part.keys for part in parts).take(order),
            Batch.concatenate(part.values for part in parts).take(order),
            time_ms[order],
            np.concatenate([part.is_click for part in parts])[order],
        )

    def __len__(self) -> int:
        return len(self.time_ms)

    def slice(self, start: int, stop: int) -> Self:
        rows = slice(start, stop)
        return type(self)(
            self.keys.slice(start, stop),
            self.values.slice(start, stop),
            self.time_ms[rows],
            self.is_click[rows],
        )

    def split(self, time_ms: int) -> tuple[Self, Self]:
        """The records before a time, and the rest."""
        at = int(np.searchsorted(self.time_ms, time_ms))
        return self.slice(0, at), self.slice(at, len(self))


def merge_rows(log: Iterable[LogRows], config: Config) -> Iterator[OutgoingRecords]:
    """A labelled log's records. A click is held back until the impressions have passed its time.

    No batch is empty.
    """
    held: list[OutgoingRecords] = []
    for rows in log:
        if not len(rows):
            continue
        clicked = np.flatnonzero(rows.labels)
        clicks = Events(None, rows.ids.take(clicked), rows.click_time_ms[clicked])
        waiting = OutgoingRecords.merge(*held, OutgoingRecords.encode(clicks, config, is_click=True))
        due, later = waiting.split(rows.time_ms[-1])
        held = [later]
        impressions = Events(rows.fields, rows.ids, rows.time_ms)
        yield OutgoingRecords.merge(OutgoingRecords.encode(impressions, config, is_click=False), due)
    yield from filter(len, held)


def merge_logs(
    impressions: Iterable[Events], clicks: Iterable[Events], config: Config
) -> Iterator[OutgoingRecords]:
    """The records of two logs, with one batch of each in memory. No batch is empty.

    Whichever batch ends first goes out whole, with the part of the other that is due by then. At equal
    times, impressions come before clicks.
    """
    encode = partial(OutgoingRecords.encode, config=config)
    impression_batches = filter(len, (encode(each, is_click=False) for each in impressions))
    click_batches = filter(len, (encode(each, is_click=True) for each in clicks))
    shown = next(impression_batches, None)
    clicked = next(click_batches, None)
    while shown and clicked:
        if shown.time_ms[-1] <= clicked.time_ms[-1]:
            due, clicked = clicked.split(shown.time_ms[-1])
            yield OutgoingRecords.merge(shown, due)
            shown = next(impression_batches, None)
        else:
            due, shown = shown.split(clicked.time_ms[-1] + 1)
            yield OutgoingRecords.merge(due, clicked)
            clicked = next(click_batches, None)
    yield from filter(None, (shown, clicked))
    yield from impression_batches
    yield from click_batches
