"""What the guard is told of each example, and what it decides."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import F64, I64, U8, Array


class Fate(IntEnum):
    """Those before THINNED are learned from final labels. A provisional label is learned only if USUAL."""

    USUAL = 0
    SUSPECT = 1
    IN_A_FALL = 2
    #: A click that is learned several times, for those that were missed before the fall was found.
    MAKING_UP = 3
    #: A negative that is left out, to make up for lost clicks. Where nearly all are lost, a click too.
    THINNED = 4
    SCRIPTED = 5
    #: A script's click that is learned as negatives, to undo one from before the script was found.
    UNDOING = 6


#: The copies that a MAKING_UP click is learned as.
MAKING_UP_COPIES = 4


class Labels(NamedTuple):
    clicked: U8
    #: To the click, or NO_DELAY.
    delay_ms: I64
    time_ms: I64
    #: The share of negatives that was kept.
    negatives: F64

    @classmethod
    def of(cls, clicked: Array, delay_ms: I64, time_ms: I64, negatives: F64) -> Self:
        """Copies, so that the kernel is compiled for one kind of array."""
        return cls(
            clicked.astype(np.uint8), np.array(delay_ms), np.array(time_ms), np.array(negatives, np.float64)
        )


class Judgement(NamedTuple):
    #: A `Fate` for each example.
    fates: U8
    #: The odds of a click over all traffic, for those that are UNDOING.
    odds: F64
