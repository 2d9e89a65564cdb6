"""The messages of the rejects topic. See schemas/examples.md."""

from typing import NamedTuple

import msgspec

from streamer.events.limits import Problem

REJECTS_FORMAT = 1


class Reject(NamedTuple):
    """Where a refused event lies, and why it was refused."""

    topic: str
    partition: int
    offset: int
    #: A `Problem`.
    problem: int


class RejectEntry(msgspec.Struct):
    """It points to the refused message and does not copy it, since that may hold personal fields."""

    format: int
    topic: str
    partition: int
    offset: int
    reason: str
    detail: str


def encode_reject(reject: Reject) -> bytes:
    problem = Problem(reject.problem)
    entry = RejectEntry(
        REJECTS_FORMAT, reject.topic, reject.partition, reject.offset, problem.reason, problem.detail
    )
    return msgspec.json.encode(entry)
