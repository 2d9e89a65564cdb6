"""Training on several cores, after the adPredictor paper.

In each round, every shard learns its slice of the examples from the same base, on a private copy of
the rows that it touches. Rows hold sums of evidence, so what the shards added is then added up.
"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.intrinsics import prefetch
from streamer.kernels import F64, I32, I64, U8, U64, inline, kernel
from streamer.models.learning import new_space, run
from streamer.models.model import Model
from streamer.models.state import (
    CLICKS,
    NU,
    OTHERS,
    OWNER,
    RIDGE,
    SLOWING,
    TAU,
    USED_ROWS,
    WIDTH,
    Dense,
    N,
    Setup,
    Z,
)

_SMALLEST_SHARD, _LARGEST_SHARD = 1024, 16_384
_AHEAD = 16


class _Shard(NamedTuple):
    slots: I64
    #: For each of those slots: whether the shard wrote to it, and its row at the start and the end.
    written: U8
    before: F64
    after: F64
    dense: Dense
    predictions: F64


class ParallelTrainer:
    """The result depends on the shards and the batches, but not on the workers or their timing."""

    def __init__(self, model: Model, workers: int, shards: int | None = None) -> None:
        self.model, self.workers, self.shards = model, workers, workers if shards is None else shards
        if min(self.workers, self.shards) < 1:
            raise ValueError("workers and shards must be at least 1")
        self._extractor = Extractor(model.spec)
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="train")

    def learn(self, examples: Examples) -> tuple[F64, U8]:
        """Predictions, and each event's `Problem`. One with a problem is not learned, and predicts NaN."""
        predictions, problems = np.full((len(examples), 3), np.nan), np.zeros(len(examples), np.uint8)
        start = 0
        while start < len(examples):
            size = min(self._safe_round(examples.negatives), _LARGEST_SHARD * self.shards)
            shards = min(self.shards, size // _SMALLEST_SHARD)
            stop = min(start + (size if shards > 1 else _LARGEST_SHARD), len(examples))
            part = examples.slice(start, stop), problems[start:stop]
            learned = (
                self._learn_round(*part, shards) if shards > 1 else self.model.learn(*self._extract(*part))
            )
            predictions[start:stop][problems[start:stop] == 0] = learned
            start = stop
        return predictions, problems

    def _safe_round(self, negatives: float) -> int:
        """All shards and fields correct the same error, so a round may add only a little evidence."""
        totals = self.model.learned.totals
        return int((totals[CLICKS] + totals[OTHERS] * negatives) / max(self.model.setup.groups, 16))

    def _extract(self, examples: Examples, problems: U8) -> tuple[Features, Examples]:
        features, problems[:] = self._extractor.extract(examples.events)
        if problems.any():
            examples = examples.take(np.flatnonzero(problems == 0))
            features, _ = self._extractor.extract(examples.events)
        return features, examples

    def _learn_round(self, examples: Examples, problems: U8, count: int) -> F64:
        model, cuts = self.model, [len(examples) * i // count for i in range(count + 1)]
        shards = list(
            self._pool.map(
                lambda start, stop: self._learn_shard(examples.slice(start, stop), problems[start:stop]),
                cuts,
                cuts[1:],
            )
        )
        _merge(model, shards)
        good = problems == 0
        for _, ftrl_kept, probit_kept in model.clock.advance(examples.time_ms[good], examples.labels[good]):
            model.forget(ftrl_kept, probit_kept)
        return np.concatenate([shard.predictions for shard in shards])

    def _learn_shard(self, examples: Examples, problems: U8) -> _Shard:
        model = self.model
        if not hasattr(self._local, "row_of_slot"):
            self._local.row_of_slot = np.zeros(len(model.table), np.int32)
        features, examples = self._extract(examples, problems)
        slots = np.empty(len(features.hashes), np.int64)
        slots = slots[: _renumber(features.hashes, self._local.row_of_slot, slots)]
        rows = np.empty((1 << len(slots).bit_length(), WIDTH))
        _copy_rows(model.table, slots, rows)
        before = rows[: len(slots)].copy()
        written, out = np.zeros(len(rows), np.uint8), np.empty((len(examples), 3))
        dense = Dense(*(array.copy() for array in model.learned))
        space = new_space(dense, model.setup, features.bounds)
        run(
            rows,
            written,
            dense,
            model.setup,
            features,
            examples.labels,
            float(examples.negatives),
            space,
            out,
        )
        return _Shard(slots, written, before, rows, dense, out)


def _merge(model: Model, shards: list[_Shard]) -> None:
    base = model.learned
    before, used = base.rows.copy(), base.totals[USED_ROWS]
    own, every = np.arange(len(before)), np.ones(len(before), np.uint8)
    for shard in shards:
        used += _add_rows(model.table, model.changed, model.setup, *shard[:4])
        _add_rows(base.rows, every, model.setup, own, every, before, shard.dense.rows)
    base.totals[:] += sum(shard.dense.totals - base.totals for shard in shards)
    base.totals[USED_ROWS] = used
    # Each shard has moved the rest towards one and the same optimum, so that is averaged.
    for name in ("priors", "tuning", "numbers", "blend", "offsets"):
        array = getattr(base, name)
        array += sum(getattr(shard.dense, name) - array for shard in shards) / len(shards)


@kernel
def _renumber(hashes: U64, row_of_slot: I32, slots: I64) -> int:
    """Replace each hash by an index into `slots`, the distinct ones; returns how many there are."""
    count, mask = 0, np.int64(len(row_of_slot) - 1)
    for j in range(len(hashes)):
        prefetch(row_of_slot, int(np.int64(hashes[min(j + 2 * _AHEAD, len(hashes) - 1)]) & mask))
        slot = np.int64(hashes[j]) & mask
        row = row_of_slot[slot]
        # An entry left from an earlier shard does not point back at its slot.
        if row >= count or slots[row] != slot:
            row_of_slot[slot], slots[count], row = count, slot, count
            count += 1
        hashes[j] = row
    return count


@kernel
def _copy_rows(table: F64, slots: I64, rows: F64) -> None:
    for i in range(len(slots)):
        prefetch(table, slots[min(i + _AHEAD, len(slots) - 1)] * WIDTH)
        for column in range(WIDTH):
            rows[i, column] = table[slots[i], column]


@inline
def _merge_fixed_z(row: F64, before: F64, after: F64, setup: Setup) -> float:
    """The paper's rates let each shard settle a common weight within one round, so a sum would diverge.

    A shard's step counts only for the part of the error that the shards merged so far have left.
    """
    ridge, slowing = setup.priors[0, RIDGE], setup.priors[0, SLOWING]
    inertia = ridge + slowing * math.sqrt(row[N])
    left = math.exp(-(1 + setup.groups / 2) * (row[N] - before[N]) / inertia)
    step = after[Z] / (ridge + slowing * math.sqrt(after[N])) - before[Z] / (
        ridge + slowing * math.sqrt(before[N])
    )
    return float(
        (row[Z] / inertia + left * step) * (ridge + slowing * math.sqrt(row[N] + after[N] - before[N]))
    )


@kernel
def _add_rows(table: F64, changed: U8, setup: Setup, slots: I64, written: U8, before: F64, after: F64) -> int:
    """Add what one shard learned; returns how many of the rows were unused."""
    new = 0
    for i in range(len(slots)):
        ahead = min(i + _AHEAD, len(slots) - 1)
        if written[ahead]:
            prefetch(table, slots[ahead] * WIDTH)
        if not written[i]:
            continue
        row = table[slots[i]]
        new += row[OWNER] == 0
        row[Z] = (
            _merge_fixed_z(row, before[i], after[i], setup)
            if setup.fixed_ftrl
            else row[Z] + after[i, Z] - before[i, Z]
        )
        for column in (N, TAU, NU):
            row[column] += after[i, column] - before[i, column]
        row[OWNER], changed[slots[i]] = after[i, OWNER], 0xFF
    return new
