"""Lets the network learn recent examples again, where traffic is too thin for new ones alone.

The network's inputs for its latest examples are kept in a ring. After each new example it takes a few more
steps, on examples drawn from there. A budget for each second of event time bounds that work, so heavy
traffic, which gains nothing from it, pays next to nothing.

Invariant: the ring and the budget are stored with the model, and the draws are hashes, so a resumed run
repeats them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import F64, I64, helper, inline
from streamer.events.hashing import combine
from streamer.models.links import clip
from streamer.models.network import standardise, step

#: More than so many for each new example gains nothing on real logs.
_REPLAYS = 3
_REPLAYS_PER_SECOND = 100
#: The budget is saved up to so many, for traffic that comes in bursts.
_MOST_SAVED = 6000
_DISORDER_MS = 3_600_000
#: The ring has so many examples, unless they would take more bytes than this.
_EXAMPLES = 16_384
_MOST_BYTES = 6 << 20
#: Numbers are kept as whole multiples of this fraction, in 16 bits.
_UNIT = 1 / 512
_LARGEST = 32_767
#: The columns of an example. Its inputs follow.
_LOG_ODDS, _LABEL, _IMPORTANCE, _INPUTS = range(4)
#: The entries of `Replay.counts`. The budget is in thousandths of a step.
_ADDED, _BUDGET, _TIME_MS = range(3)


class Replay(NamedTuple):
    examples: NDArray[np.int16]
    counts: I64


def new_replay(inputs: int) -> Replay:
    """With no inputs, it keeps nothing."""
    examples = min(_EXAMPLES, _MOST_BYTES // (2 * inputs)) if inputs else 0
    return Replay(np.zeros((examples, _INPUTS + inputs), np.int16), np.zeros(3, np.int64))


def forget_inputs(replay: Replay, inputs: slice) -> None:
    replay.examples[:, _INPUTS:][:, inputs] = 0


@inline
def _kept(number: float) -> np.int16:
    return np.int16(np.rint(clip(number / _UNIT, _LARGEST)))


@helper
def keep_and_replay(
    replay: Replay,
    network: tuple[F64, F64],
    workspace: tuple[F64, F64, F64],
    example: tuple[float, float, float],
    time_ms: int,
) -> None:
    """`workspace` has a new example's inputs, and is overwritten. `example` has the rest for `step`."""
    if not len(replay.examples):
        return
    by_input, by_unit = network
    inputs, standardised, activations = workspace
    counts = replay.counts
    row = replay.examples[counts[_ADDED] % len(replay.examples)]
    row[_LOG_ODDS], row[_LABEL], row[_IMPORTANCE] = _kept(example[0]), _kept(example[1]), _kept(example[2])
    for i in range(len(inputs)):
        row[_INPUTS + i] = _kept(inputs[i])
    counts[_ADDED] += 1

    # Times that go back and forth a little must not earn the same budget twice.
    elapsed_ms = time_ms - counts[_TIME_MS]
    if not -_DISORDER_MS < elapsed_ms < 0:
        counts[_TIME_MS] = time_ms
    elapsed_ms = min(max(elapsed_ms, 0), _DISORDER_MS)
    counts[_BUDGET] = min(counts[_BUDGET] + elapsed_ms * _REPLAYS_PER_SECOND, 1000 * _MOST_SAVED)
    for number in range(min(_REPLAYS, counts[_BUDGET] // 1000)):
        counts[_BUDGET] -= 1000
        draw = combine(np.uint64(counts[_ADDED]), np.uint64(number)) >> np.uint64(1)
        row = replay.examples[np.int64(draw) % min(counts[_ADDED], len(replay.examples))]
        for i in range(len(inputs)):
            inputs[i] = row[_INPUTS + i] * _UNIT
        standardise(by_input, inputs, standardised)
        log_odds, label, importance = row[_LOG_ODDS] * _UNIT, row[_LABEL] * _UNIT, row[_IMPORTANCE] * _UNIT
        step(by_input, by_unit, standardised, activations, log_odds, label, importance)
