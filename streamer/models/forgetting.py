"""Forgetting: evidence fades exponentially in event time, which returns each weight to its prior.

`FadingClock` reads the examples' times. Whenever a sixteenth of either learner's half-life has passed, every
row is multiplied by `2 ** -(half-lives passed)`. Fading the whole table in steps, and not each row when it
is read, means that rows need no timestamps and scorers no clock, and that unused weights fade too.

Invariant: when to fade depends only on the sequence of examples, not on the wall clock or on how the
examples were cut into batches. So a resumed run fades at the same examples.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I64, U8, kernel
from streamer.config import Config, Duration
from streamer.models.state import CHANGED, NU, OWNER, TAU, N, Z

#: The clock reads the median time of each block of this many examples, so a few wrong times do not move it.
BLOCK = 128
#: Half-lives between two fadings. Each costs a pass over the table, and takes only 4% off the evidence.
_STEP_HALF_LIVES = 1 / 16
#: A row whose evidence has all faded below this no longer shows in a prediction, and is freed.
_NEGLIGIBLE = 1e-4
#: Event time may go back by days, when joiners work off a backlog at different speeds. If it goes back
#: further than this, it was the earlier reading that was wrong, and the clock starts again from the new one.
_MAX_REWIND_MS = 30 * 86_400_000

#: The entries of `FadingClock.counts`: the examples in the unfinished block; the event time of the last
#: fading, which is 0 until the first block is complete; and the clicks since that fading.
_IN_BLOCK, _FADED_AT_MS, _CLICKS_SINCE = range(3)


class HalfLife(NamedTuple):
    """Evidence halves once both this much event time and this many clicks have passed."""

    time_ms: float
    #: 0 if only time counts.
    clicks: float


#: FTRL has a short memory and adPredictor a long one, and the blend finds which suits the traffic. Both
#: wait for clicks as well as time, so that thin traffic or a pause loses little.
_DEFAULT_FTRL = HalfLife(float(Duration.parse("7d")), 10_000.0)
_DEFAULT_ADPREDICTOR = HalfLife(float(Duration.parse("180d")), 100_000.0)


def half_lives(config: Config) -> tuple[HalfLife, HalfLife]:
    """FTRL's and adPredictor's."""

    def choose(given: Duration | None, fixed: bool, default: HalfLife) -> HalfLife:
        if given is None and not fixed:
            return default
        # "0s" means never, and the papers' algorithms forget only if they are given a half-life.
        return HalfLife(float(given or math.inf), 0.0)

    return (
        choose(config.ftrl.half_life, config.ftrl.fixed, _DEFAULT_FTRL),
        choose(config.adpredictor.half_life, config.adpredictor.fixed, _DEFAULT_ADPREDICTOR),
    )


class FadingClock:
    """Says after which examples to fade, and by how much. Its two public arrays are stored with the model."""

    def __init__(self, lives: tuple[HalfLife, HalfLife]) -> None:
        self._lives = np.array(lives)
        #: The event times of the unfinished block.
        self.times_ms: I64 = np.zeros(BLOCK, np.int64)
        self.counts: I64 = np.zeros(3, np.int64)

    def advance(self, time_ms: I64, labels: U8) -> Iterator[tuple[int, float, float]]:
        """Cut the examples into runs, with a fading after each.

        Yields the index at which a run ends, and the shares of their evidence that FTRL and adPredictor
        keep then. Both shares are 1 if the examples ended before a fading was due.
        """
        stop = 0
        halvings = np.zeros(2)
        while stop < len(labels):
            stop = _next_fading(self._lives, self.times_ms, self.counts, time_ms, labels, stop, halvings)
            yield stop, 2.0 ** -float(halvings[0]), 2.0 ** -float(halvings[1])


@kernel
def _median(values: I64) -> int:
    """Sorts `values` in place. Insertion sort is fastest here, since times come nearly in order."""
    for i in range(1, len(values)):
        while i and values[i - 1] > values[i]:
            values[i - 1], values[i] = values[i], values[i - 1]
            i -= 1
    return int(values[len(values) // 2])


@kernel
def _next_fading(
    lives: F64, block: I64, counts: I64, time_ms: I64, labels: U8, start: int, halvings: F64
) -> int:
    """Read examples from `start` until a fading is due, and return the index after the last one read.

    `halvings` is set to the half-lives that have passed for each learner, or to 0 if no fading is due.
    """
    for i in range(start, len(labels)):
        block[counts[_IN_BLOCK]] = time_ms[i]
        counts[_IN_BLOCK] = (counts[_IN_BLOCK] + 1) % BLOCK
        counts[_CLICKS_SINCE] += labels[i] != 0
        if counts[_IN_BLOCK]:
            continue
        block_time_ms = _median(block)
        elapsed_ms = float(block_time_ms) - float(counts[_FADED_AT_MS])
        if counts[_FADED_AT_MS] == 0 or elapsed_ms < -_MAX_REWIND_MS:
            counts[_FADED_AT_MS] = block_time_ms
            continue
        for learner in range(len(lives)):
            half_life_ms, half_life_clicks = lives[learner]
            by_clicks = counts[_CLICKS_SINCE] / half_life_clicks if half_life_clicks else math.inf
            halvings[learner] = min(elapsed_ms / half_life_ms, by_clicks)
        if max(halvings[0], halvings[1]) >= _STEP_HALF_LIVES:
            counts[_FADED_AT_MS] = block_time_ms
            counts[_CLICKS_SINCE] = 0
            return i + 1
    halvings[:] = 0.0
    return len(labels)


@kernel
def fade(rows: F64, changed: U8, ftrl_kept: float, probit_kept: float, fixed_ftrl: bool) -> int:
    """Fade every row, and free those with nothing left. Returns how many stay in use."""
    # FTRL's weight is about z / h(n). Fading z as much as h(n) keeps the value of a weight that has much
    # evidence, and only raises its learning rate.
    z_kept = math.sqrt(ftrl_kept) if fixed_ftrl else ftrl_kept
    both_forget = max(ftrl_kept, probit_kept) < 1
    used = 0
    for slot in range(len(rows)):
        row = rows[slot]
        if row[OWNER] == 0:
            continue
        changed[slot] = CHANGED
        row[Z] *= z_kept
        row[N] *= ftrl_kept
        row[TAU] *= probit_kept
        row[NU] *= probit_kept
        if both_forget and max(abs(row[Z]), row[N], row[TAU], abs(row[NU])) < _NEGLIGIBLE:
            row[:] = 0.0
        else:
            used += 1
    return used
