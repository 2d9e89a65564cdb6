"""Forgetting in event time: all evidence fades towards the prior, a sixteenth of a half-life at a time.

Fading the whole table now and then, and not each row as it is read, keeps clocks out of the rows
and out of the scorer, and lets idle weights fade too.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamer.config import Config, Duration
from streamer.kernels import F64, I64, U8, kernel
from streamer.models.state import NU, OWNER, TAU, N, Z

#: The clock reads the median time of each block of this many examples, so wild times do not move it.
BLOCK = 128
_STEP = 1 / 16
_NEGLIGIBLE = 1e-4
# Joiners in a backlog may be days apart. Further back than this, the clock itself was wrong.
_REWIND_MS = 30 * 86_400_000


class HalfLife(NamedTuple):
    """Evidence halves once both this much time and this many clicks have passed."""

    time_ms: float
    clicks: float


def half_lives(config: Config) -> tuple[HalfLife, HalfLife]:
    """By default FTRL has a short memory and adPredictor a long one, and the blend finds which suits.

    The defaults wait for clicks as well, so a thin stream or a pause in traffic loses little.
    """

    def choose(given: Duration | None, fixed: bool, default: str, clicks: int) -> HalfLife:
        if given is None and not fixed:
            return HalfLife(float(Duration.parse(default)), float(clicks))
        return HalfLife(float(given or math.inf), 0.0)

    return (
        choose(config.ftrl.half_life, config.ftrl.fixed, "7d", 10_000),
        choose(config.adpredictor.half_life, config.adpredictor.fixed, "180d", 100_000),
    )


class Clock:
    """Says after which examples to fade, and by how much."""

    def __init__(self, lives: tuple[HalfLife, HalfLife]) -> None:
        self._lives = np.array(lives)
        #: The times of the unfinished block.
        self.times_ms: I64 = np.zeros(BLOCK, np.int64)
        #: Examples in that block; the time of the last fading, or 0 before the first block; clicks since.
        self.counts: I64 = np.zeros(3, np.int64)

    def advance(self, time_ms: I64, labels: U8) -> Iterator[tuple[int, float, float]]:
        """Cuts the examples into runs: yields each one's end, and the share that each learner then keeps."""
        at, halvings = 0, np.zeros(2)
        while at < len(labels):
            at = _until_due(self._lives, self.times_ms, self.counts, time_ms, labels, at, halvings)
            yield at, 2.0 ** -float(halvings[0]), 2.0 ** -float(halvings[1])


@kernel
def _median(values: I64) -> int:
    """Insertion sort, since times come nearly in order."""
    for i in range(1, len(values)):
        while i and values[i - 1] > values[i]:
            values[i - 1], values[i] = values[i], values[i - 1]
            i -= 1
    return int(values[len(values) // 2])


@kernel
def _until_due(
    lives: F64, block: I64, counts: I64, time_ms: I64, labels: U8, start: int, halvings: F64
) -> int:
    for i in range(start, len(labels)):
        block[counts[0]] = time_ms[i]
        counts[0] = (counts[0] + 1) % BLOCK
        counts[2] += labels[i] != 0
        if counts[0]:
            continue
        now_ms = _median(block)
        elapsed_ms = float(now_ms) - float(counts[1])
        if counts[1] == 0 or elapsed_ms < -_REWIND_MS:
            counts[1] = now_ms
            continue
        for learner in range(2):
            by_clicks = counts[2] / lives[learner, 1] if lives[learner, 1] else math.inf
            halvings[learner] = min(elapsed_ms / lives[learner, 0], by_clicks)
        if max(halvings[0], halvings[1]) >= _STEP:
            counts[1], counts[2] = now_ms, 0
            return i + 1
    halvings[:] = 0.0
    return len(labels)


@kernel
def fade(rows: F64, changed: U8, ftrl_kept: float, probit_kept: float, fixed_ftrl: bool) -> int:
    """Fade every row, and free those with nothing left. Returns how many stay in use."""
    # z shrinks as the evidence does, so a well-known weight keeps its value and only learns faster.
    z_kept = math.sqrt(ftrl_kept) if fixed_ftrl else ftrl_kept
    used = 0
    for slot in range(len(rows)):
        row = rows[slot]
        if row[OWNER] == 0:
            continue
        changed[slot] = 0xFF
        row[Z] *= z_kept
        row[N] *= ftrl_kept
        row[TAU] *= probit_kept
        row[NU] *= probit_kept
        if max(abs(row[Z]), row[N], row[TAU], abs(row[NU])) < _NEGLIGIBLE and max(ftrl_kept, probit_kept) < 1:
            row[:] = 0.0
        else:
            used += 1
    return used
