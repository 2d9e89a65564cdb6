"""Kafka records as columns, which is how kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from operator import itemgetter
from typing import Self

import numpy as np
from confluent_kafka import Message

from streamer.compiled.kernels import I64, Mask
from streamer.events.batch import Batch
from streamer.kafka.reader import value_of

Headers = dict[str, bytes | str | None]


class Parts(Flag):
    """The parts of a record that are copied only for those who ask."""

    NONE = 0
    KEYS = auto()
    HEADERS = auto()


@dataclass(frozen=True)
class RecordKeys:
    data: Batch
    #: A null key differs from an empty one.
    is_null: Mask


@dataclass(frozen=True)
class Columns:
    #: A null value is empty.
    values: Batch
    offsets: I64
    #: Each record's timestamp, or -1 if it has none.
    timestamps_ms: I64
    keys: RecordKeys | None = None
    headers: list[Headers] | None = None

    @classmethod
    def of(cls, messages: Sequence[Message], parts: Parts = Parts.NONE) -> Self:
        try:
            values = Batch.of(list(map(Message.value, messages)))  # type: ignore[arg-type]
        except TypeError:  # A null value.
            values = Batch.of(list(map(value_of, messages)))
        return cls(
            values,
            np.fromiter(map(Message.offset, messages), np.int64, len(messages)),
            timestamps_of(messages),
            _keys_of(messages) if Parts.KEYS in parts else None,
            [dict(message.headers() or ()) for message in messages] if Parts.HEADERS in parts else None,
        )


def timestamps_of(messages: Sequence[Message]) -> I64:
    return np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, len(messages))


def _keys_of(messages: Sequence[Message]) -> RecordKeys:
    keys = list(map(Message.key, messages))
    return RecordKeys(
        Batch.of([key or b"" for key in keys]), np.array([key is None for key in keys], np.bool_)
    )


def rows_by_partition(partitions: I64) -> dict[int, I64]:
    """The indexes of each partition's records, in order."""
    if not len(partitions):
        return {}
    order = np.argsort(partitions, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1)
    return {int(partitions[rows[0]]): rows for rows in groups}
