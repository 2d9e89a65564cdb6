"""Predictions as stale as a scorer's, made by a learner that already knows more.

A scorer's model lacks the labels of the latest impressions. A learner that tuned itself on its own, fresh
predictions would come to trust what no scorer has, such as the clicks on the rest of the same page.

So event time is cut into *epochs*, and a *stale* prediction reads each row as it was when the epoch began.
An epoch lasts twice the labels' delay, which makes that reading one delay old on average. A row is copied
into a small cache when an epoch first uses it. If two rows want one entry, the one in more use keeps it,
and the other is read fresh.

Invariant: epochs depend only on the sequence of examples, and the cache is stored with the model.
"""

from typing import NamedTuple

import numpy as np

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F32, F64, I64, inline, kernel
from streamer.models.alignment import aligned_zeros
from streamer.models.state import NU, TAU, N, Z
from streamer.models.weights import Evidence, evidence_of

#: In place of an epoch, for a prediction from the rows as they are now.
FRESH = 0

#: The cache has at most 2 ** this many entries, which take 2 MB.
_CACHE_BITS = 16
#: An entry has the columns Z, N, TAU and NU of a row, and then: the bits of its slot that the entry's
#: position does not give, the epoch of the copy, and how many rivals for the entry it will still turn away.
_HIGH_BITS, _EPOCH, _CLAIM = range(4, 7)
#: Two entries fill a cache line of the processor.
_ENTRY_WIDTH = 8
#: A row earns a claim with each use, up to this many, so that one which has gone quiet gives way.
_MAX_CLAIM = 8
#: Epochs are numbered from 1 to this and then from 1 again, so that a 32-bit float holds the number.
_LAST_EPOCH = 1 << 24
#: An epoch has at most a sixteenth of the examples before it. Otherwise a young model, or one whose
#: examples all have one time, would tune itself on the predictions of an empty table.
_EPOCH_DIVISOR = 16

#: The entries of `Past.clock`: the current epoch, the event time and the count of examples at which it
#: began, and the epoch in which `Past.dense_rows` was copied.
_CURRENT, _BEGAN_MS, _BEGAN_EXAMPLES, _DENSE_EPOCH = range(4)


class Past(NamedTuple):
    """The rows as they were when the current epoch began."""

    cache: F32
    dense_rows: F64
    clock: I64


def new_past(slots: int, dense_rows: F64) -> Past:
    cache = aligned_zeros((min(slots, 1 << _CACHE_BITS), _ENTRY_WIDTH), np.float32)
    return Past(cache, np.zeros_like(dense_rows), np.zeros(4, np.int64))


@kernel
def number_epochs(clock: I64, delay_ms: int, examples: int, time_ms: I64, epochs: I64) -> None:
    """Write the epoch of each of the next examples. `examples` have been learned before them."""
    for i in range(len(time_ms)):
        # A jump backwards ends an epoch too, so that one time far in the future cannot prolong it.
        is_over = abs(float(time_ms[i]) - float(clock[_BEGAN_MS])) >= 2 * delay_ms
        is_full = (examples + i - clock[_BEGAN_EXAMPLES]) * _EPOCH_DIVISOR >= clock[_BEGAN_EXAMPLES]
        if is_over or is_full:
            clock[_CURRENT] = clock[_CURRENT] % _LAST_EPOCH + 1
            clock[_BEGAN_MS] = time_ms[i]
            clock[_BEGAN_EXAMPLES] = examples + i
        epochs[i] = clock[_CURRENT]


@inline
def keep_dense_rows(past: Past, dense_rows: F64, epoch: int) -> None:
    """Call it before each example. At an epoch's first, it copies the rows of the bias and the slopes."""
    if past.clock[_DENSE_EPOCH] == epoch:
        return
    past.clock[_DENSE_EPOCH] = epoch
    for k in range(len(dense_rows)):
        for column in (Z, N, TAU, NU):
            past.dense_rows[k, column] = dense_rows[k, column]


@inline
def stale_evidence(cache: F32, table: F64, slot: np.uint32, epoch: int) -> Evidence:
    """What the slot's row held when the epoch began. Call it before each update of the row."""
    entry = cache[np.uint64(slot & (len(cache) - 1))]
    # With any other type beside them, the entry's numbers would first be widened to 64 bits.
    high_bits = np.float32(slot >> _CACHE_BITS)
    is_current = entry[_EPOCH] == np.float32(epoch)
    if is_current and entry[_HIGH_BITS] == high_bits:
        entry[_CLAIM] = min(entry[_CLAIM] + np.float32(1), np.float32(_MAX_CLAIM))
        return evidence_of(entry)
    row = table[slot]
    if is_current and entry[_CLAIM] > 0:
        entry[_CLAIM] -= 1
    else:
        for column in (Z, N, TAU, NU):
            entry[column] = row[column]
        entry[_HIGH_BITS] = high_bits
        entry[_EPOCH] = epoch
        entry[_CLAIM] = 0
    return evidence_of(row)


@inline
def prefetch_entry(cache: F32, slot: int) -> None:
    prefetch(cache, (slot & (len(cache) - 1)) * _ENTRY_WIDTH)
