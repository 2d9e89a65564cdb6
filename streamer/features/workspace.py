"""The arrays that the extractor works in. A kernel cannot allocate, so it is handed them, or an arena."""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, I64, U8, U64, inline
from streamer.compiled.layout import Arena, take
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


@inline
def new_workspace(arena: Arena | None, nodes: int, inputs: int) -> tuple[Parsed, Scratch]:
    # More words than any event within MAX_FEATURES has. So filling it means too many features.
    room = MAX_FEATURES + inputs + 1
    parsed = Parsed(
        found=take(arena, np.int64, (2, nodes)),
        starts=take(arena, np.int64, (2, inputs + 1)),
        words=take(arena, np.uint64, (2, room)),
        magnitudes=take(arena, np.float32, (2, room)),
    )
    scratch = Scratch(
        name=take(arena, np.uint8, (_NAME_BYTES,)),
        stack=take(arena, np.int64, (MAX_DEPTH + 1, 3)),
        matches=take(arena, np.int64, (MAX_FEATURES + 1, 2)),
        spelling=take(arena, np.uint8, (SCRATCH_BYTES,)),
        derived=take(arena, np.uint8, (DERIVED_BYTES,)),
    )
    return parsed, scratch
