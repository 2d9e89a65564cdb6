"""Training on several cores, after the parallel training of the adPredictor paper (see `adpredictor`).

The examples are learned in rounds. A round is cut into *shards*, and each shard learns from the same
starting model, on a private copy of the rows that it touches. Rows hold sums of evidence, so the shards
are merged by adding up what each one added:

    row += Σ (the shard's row after - the shard's row before)

Invariant: shards are merged in their order, so the result depends on the number of shards and on the
batches, but not on the number of threads or their timing.
"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F64, I64, U8, inline, kernel
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.models import NAMES, state
from streamer.models.ftrl import inverse_rate
from streamer.models.learning import run
from streamer.models.model import Model
from streamer.models.slots import PREFETCH_ROWS, copy_rows, renumber
from streamer.models.staleness import new_past
from streamer.models.state import Dense, Setup

#: Below this, copying and merging a shard's rows costs more than a second core gains.
_MIN_SHARD_EXAMPLES = 1024
#: This bounds a shard's memory, and how long it goes without what the others have learned.
_MAX_SHARD_EXAMPLES = 16_384
#: Even with few fields, a round is at most a sixteenth of what the model has learned.
_MIN_ROUND_DIVISOR = 16


class _Shard(NamedTuple):
    """What one shard learned."""

    #: The slots that its features fall in.
    slots: I64
    #: For each of those slots: whether the shard wrote to it, and its row at the start and at the end.
    written: U8
    before: F64
    after: F64
    dense: Dense
    predictions: F64


class ShardedUpdates:
    """Trains `model` in place, on `workers` threads. By default there is a shard for each."""

    def __init__(self, model: Model, workers: int, shards: int | None = None) -> None:
        self.model = model
        self.workers = workers
        self.shards = workers if shards is None else shards
        if min(self.workers, self.shards) < 1:
            raise ValueError("workers and shards must be at least 1")
        self._per_thread = threading.local()
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="train")

    def learn(self, features: Features, examples: Examples) -> F64:
        """It stands in for `Model.learn`."""
        predictions = np.empty((len(examples), len(NAMES)))
        start = 0
        while start < len(examples):
            round_size = min(
                self._longest_stable_round(examples.negatives), _MAX_SHARD_EXAMPLES * self.shards
            )
            shards = min(self.shards, round_size // _MIN_SHARD_EXAMPLES)
            stop = min(start + (round_size if shards > 1 else _MAX_SHARD_EXAMPLES), len(examples))
            part = features.slice(start, stop), examples.slice(start, stop)
            predictions[start:stop] = (
                self._learn_round(*part, shards) if shards > 1 else self.model.learn(*part)
            )
            start = stop
        return predictions

    def _longest_stable_round(self, negatives: float) -> int:
        """The most examples that a round may have.

        Shards do not see each other's updates, so every field of every shard corrects the same error, and
        their sum overshoots. That is harmless while the round is small beside the examples that the model
        remembers, divided by its number of fields.
        """
        totals = self.model.learned.totals
        remembered = totals[state.CLICKS] + totals[state.NON_CLICKS] * negatives
        groups = self.model.setup.groups + len(self.model.discovery.taken)
        return int(remembered / max(groups, _MIN_ROUND_DIVISOR))

    def _learn_round(self, features: Features, examples: Examples, shard_count: int) -> F64:
        def learn_slice(start: int, stop: int) -> _Shard:
            return self._learn_shard(
                features.slice(start, stop), examples.slice(start, stop), epochs[start:stop]
            )

        model = self.model
        # The shards must agree on the crosses, so a review that falls within a round waits for its end.
        model.review_if_due(len(examples), examples.negatives)
        epochs = model.next_epochs(examples.time_ms)
        cuts = [len(examples) * i // shard_count for i in range(shard_count + 1)]
        shards = list(self._pool.map(learn_slice, cuts, cuts[1:]))
        _merge(model, shards)
        for shard, start, stop in zip(shards, cuts, cuts[1:], strict=False):
            part = features.slice(start, stop)
            labels = examples.labels[start:stop]
            model.discovery.observe(part, labels, shard.predictions, examples.negatives, epochs[start:stop])
        # Fading touches the whole table, so any that fell due during the round is done after it.
        for _, ftrl_kept, probit_kept in model.clock.advance(examples.time_ms, examples.labels):
            model.forget(ftrl_kept, probit_kept)
        return np.concatenate([shard.predictions for shard in shards])

    def _learn_shard(self, extracted: Features, examples: Examples, epochs: I64) -> _Shard:
        """Copy the rows that the examples use into a small table, and run the ordinary loop on that."""
        model = self.model
        if not hasattr(self._per_thread, "row_of_slot"):
            self._per_thread.row_of_slot = np.zeros(len(model.table), np.int32)
        features, slots = renumber(model.with_crosses(extracted), self._per_thread.row_of_slot)
        # The loop takes a slot from a hash with a bit mask, so a table's length must be a power of two.
        table = np.empty((1 << len(slots).bit_length(), state.WIDTH))
        copy_rows(model.table, slots, table)
        before = table[: len(slots)].copy()
        written = np.zeros(len(table), np.uint8)
        dense = Dense(*(array.copy() for array in model.learned))
        # A shard's stale predictions go back no further than its own start.
        arrays = (table, written, dense, new_past(len(table), dense.rows), model.setup)
        workspace = model.new_workspace(features.longest)
        out = np.empty((len(examples), len(NAMES)))
        negatives = float(examples.negatives)
        run(*arrays, features, examples.labels, negatives, epochs, workspace, out)
        return _Shard(slots, written, before, table, dense, out)


def _merge(model: Model, shards: list[_Shard]) -> None:
    dense = model.learned
    setup = model.setup
    used_rows = dense.totals[state.USED_ROWS]
    dense_before = dense.rows.copy()
    dense_slots = np.arange(len(dense.rows))
    all_written = np.ones(len(dense.rows), np.uint8)
    for shard in shards:
        used_rows += _add_rows(
            model.table, model.changed, setup, shard.slots, shard.written, shard.before, shard.after
        )
        _add_rows(dense.rows, all_written, setup, dense_slots, all_written, dense_before, shard.dense.rows)
    dense.totals[:] += sum(shard.dense.totals - dense.totals for shard in shards)
    # A row that two shards both started to use would be counted twice by that sum.
    dense.totals[state.USED_ROWS] = used_rows
    dense.savings[:] += sum(shard.dense.savings - dense.savings for shard in shards)
    dense.found_rows[:] += sum(shard.dense.found_rows - dense.found_rows for shard in shards)
    # These arrays hold estimates, not evidence. Every shard moved them towards the same values, so the
    # moves are averaged and not added.
    for name in ("priors", "tuning", "numbers", "blend", "offsets", "network_inputs", "network_units"):
        array = getattr(dense, name)
        array += sum(getattr(shard.dense, name) - array for shard in shards) / len(shards)


@inline
def _merged_fixed_z(row: F64, before: F64, after: F64, setup: Setup) -> float:
    """The merged `z` for the paper's FTRL, where adding up the shards' changes would diverge.

    Its learning rates are high enough for each shard alone to correct a common weight's whole error within
    a round. So a shard's step counts only for the share of the error that the shards merged so far have
    left. That share falls exponentially with the `n` that they added, times the learning rate, and faster
    with more fields, which all correct the same error.
    """
    priors = setup.priors[0]  # With explicit settings, all groups have the same.
    inverse_rate_so_far = inverse_rate(math.sqrt(row[state.N]), priors)
    error_left = math.exp(-(1 + setup.groups / 2) * (row[state.N] - before[state.N]) / inverse_rate_so_far)
    # z times the rate is minus the weight, apart from L1. Steps are added in those units.
    shard_start = before[state.Z] / inverse_rate(math.sqrt(before[state.N]), priors)
    shard_end = after[state.Z] / inverse_rate(math.sqrt(after[state.N]), priors)
    merged = row[state.Z] / inverse_rate_so_far + error_left * (shard_end - shard_start)
    return float(merged * inverse_rate(math.sqrt(row[state.N] + after[state.N] - before[state.N]), priors))


@kernel
def _add_rows(table: F64, changed: U8, setup: Setup, slots: I64, written: U8, before: F64, after: F64) -> int:
    """Add to `table` what one shard learned. Returns how many of the rows were unused until now."""
    newly_used = 0
    for i in range(len(slots)):
        ahead = min(i + PREFETCH_ROWS, len(slots) - 1)
        if written[ahead]:
            prefetch(table, slots[ahead] * state.WIDTH)
        if not written[i]:
            continue
        row = table[slots[i]]
        newly_used += row[state.OWNER] == 0
        if setup.fixed_ftrl:
            row[state.Z] = _merged_fixed_z(row, before[i], after[i], setup)
        else:
            row[state.Z] = row[state.Z] + after[i, state.Z] - before[i, state.Z]
        for column in (state.N, state.TAU, state.NU):
            row[column] += after[i, column] - before[i, column]
        row[state.OWNER] = after[i, state.OWNER]
        changed[slots[i]] = state.CHANGED
    return newly_used
