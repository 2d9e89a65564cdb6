"""The Kafka records of both topics, in the order of their events' times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.config import Config
from streamer.events.batch import Batch
from streamer.kernels import I64, U8
from streamer_replay.encode import id_parts, to_events, to_json
from streamer_replay.log import Events, Rows
from streamer_replay.packing import text_bytes


@dataclass(frozen=True)
class Records:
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
        """Those before a time, and the rest."""
        at = int(np.searchsorted(self.time_ms, time_ms))
        return self.slice(0, at), self.slice(at, len(self))


def merge_rows(log: Iterable[Rows], config: Config) -> Iterator[Records]:
    """Each click is held back until the impressions have passed its time. No batch is empty."""
    held: list[Records] = []
    for rows in log:
        if not len(rows):
            continue
        clicked = np.flatnonzero(rows.labels)
        clicks = Events(None, rows.ids.take(clicked), rows.click_time_ms[clicked])
        waiting = Records.merge(*held, Records.encode(clicks, config, is_click=True))
        due, later = waiting.split(rows.time_ms[-1])
        held = [later]
        impressions = Events(rows.fields, rows.ids, rows.time_ms)
        yield Records.merge(Records.encode(impressions, config, is_click=False), due)
    yield from filter(len, held)


def merge_logs(impressions: Iterable[Events], clicks: Iterable[Events], config: Config) -> Iterator[Records]:
    """Holds one batch of each log. No batch is empty."""
    shown = filter(len, (Records.encode(events, config, is_click=False) for events in impressions))
    clicked = filter(len, (Records.encode(events, config, is_click=True) for events in clicks))
    left, right = next(shown, None), next(clicked, None)
    while left and right:
        if left.time_ms[-1] <= right.time_ms[-1]:
            due, right = right.split(left.time_ms[-1])
            yield Records.merge(left, due)
            left = next(shown, None)
        else:
            due, left = left.split(right.time_ms[-1] + 1)
            yield Records.merge(due, right)
            right = next(clicked, None)
    yield from filter(None, (left, right))
    yield from shown
    yield from clicked
