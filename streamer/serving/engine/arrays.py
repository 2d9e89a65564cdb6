"""One version of a model as plain arrays, which a table can list in memory or in a mapped file."""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, F64, I32, U8, U64, Array, records
from streamer.compiled.layout import NO_BYTES, reader
from streamer.features.plan import EXAMPLE_PLAN, Plan
from streamer.models.predictor import Predictor


class Facts(NamedTuple):
    version: int
    created_ms: int
    #: `Rows.count`.
    rows: int
    #: The most that a request's events times its context's bytes may be.
    most_context_bytes: int
    #: The most slots that an auction may have, unless it names the field of the position.
    most_slots: int
    #: 1 if the model reads keys of an event that it does not name, as with `user_*`.
    has_open_keys: int


class ModelArrays(NamedTuple):
    #: One record of `Facts`.
    facts: Array
    #: As UTF-8. There may be no position field.
    name: U8
    position_field: U8
    plan: Plan
    predictor: Predictor
    #: As in `Rows`.
    values: F32
    latest: I32
    earlier: I32
    #: As in `AbsenceCounter`. Nothing is counted if there are no counts.
    missing: U64
    counts: F64


EXAMPLE_MODEL = ModelArrays(
    facts=records(Facts, []),
    name=NO_BYTES,
    position_field=NO_BYTES,
    plan=EXAMPLE_PLAN,
    predictor=Predictor(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, 0), np.int64)),
    values=np.zeros((0, 0), np.float32),
    latest=np.zeros(0, np.int32),
    earlier=np.zeros(0, np.int32),
    missing=np.zeros(0, np.uint64),
    counts=np.zeros(0),
)
model_at = reader(EXAMPLE_MODEL)


def text_array(text: str) -> U8:
    return np.frombuffer(text.encode(errors="replace"), np.uint8)
