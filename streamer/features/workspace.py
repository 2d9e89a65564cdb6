"""The arrays that the extractor works in. A kernel cannot allocate, so each thread makes them once."""

from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import F32, I64, U8, U64
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_FEATURES
from streamer.features.functions import DERIVED_BYTES
from streamer.features.words import SCRATCH_BYTES

#: Room for a dotted name: all the keys of an event, and to spare for dots and for keys that are numbers.
_NAME_BYTES = MAX_EVENT_BYTES + 2048
#: The two rows of each array of `Parsed`.
EVENT, CONTEXT = range(2)


class Located(NamedTuple):
    """An event or a context. A context that is not there starts at ABSENT, and has no fields."""

    data: U8
    start: int
    #: For each node of the plan's `Paths`, where its value is in `data`, or ABSENT.
    found: I64


class Words(NamedTuple):
    """The words of one event's inputs, one input after the other, and each word's magnitude."""

    values: U64
    magnitudes: F32


class Parsed(NamedTuple):
    """What has been read of the present event and of its context. Each array has a row for either."""

    #: As in `Located`.
    found: I64
    #: Input `i` has the entries `starts[i]:starts[i + 1]` of the next two, which are as in `Words`.
    starts: I64
    words: U64
    magnitudes: F32

    @classmethod
    def empty(cls, nodes: int, inputs: int) -> Self:
        # More words than any event within MAX_FEATURES has. So filling it means too many features.
        room = MAX_FEATURES + inputs + 1
        return cls(
            found=np.empty((2, nodes), np.int64),
            starts=np.zeros((2, inputs + 1), np.int64),
            words=np.empty((2, room), np.uint64),
            magnitudes=np.empty((2, room), np.float32),
        )


class Scratch(NamedTuple):
    """Space that is used while one input is read."""

    #: For a walk through nested lists and maps: the dotted name that it is at, and the enclosing values.
    name: U8
    stack: I64
    #: The values that a walk has found. `matching` names the columns.
    matches: I64
    #: For the text of a number, and for a case-folded word.
    spelling: U8
    #: For the text that a function or `respell` makes of a value.
    derived: U8

    @classmethod
    def empty(cls) -> Self:
        return cls(
            name=np.empty(_NAME_BYTES, np.uint8),
            stack=np.empty((MAX_DEPTH + 1, 3), np.int64),
            matches=np.empty((MAX_FEATURES + 1, 2), np.int64),
            spelling=np.empty(SCRATCH_BYTES, np.uint8),
            derived=np.empty(DERIVED_BYTES, np.uint8),
        )
