"""Evidence that can be taken out again, by the time of the impressions that it came from.

Each addition is filed as an *entry*, under its slot and its *layer* of time, and is also added to its slot's
sum. To take layers out, the sums are worked out afresh from the entries that stay, so no rounding remains.

Invariant: a slot's sum is that of its entries, and a slot with no entry has none.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.intrinsics import prefetch
from streamer.compiled.kernels import F64, I32, I64, U8, helper, inline, kernel
from streamer.models.state import OWNER, WIDTH

#: Entries and sums take 92 bytes each, so at most 190 MB. When they are full, the oldest quarter goes.
MOST_ENTRIES = 1 << 21
#: So many of the latest entries are found again, which lets a slot in much use keep to one in each layer.
_RECENT = 1 << 17
#: An odd number, which sets the layers apart in that cache.
_LAYER_STRIDE = 40_503
#: A pass over the entries fetches a slot's sum into the processor's cache so many entries ahead.
_PREFETCH_ENTRIES = 12

_ENTRY = np.dtype([("layer", "i8"), ("slot", "i4"), ("owner", "i4"), ("evidence", "f8", (OWNER,))])
#: The entries of `Layers.counts`.
_ENTRIES, _SUMS = range(2)


class Layers(NamedTuple):
    entries: NDArray[np.void]
    recent: I32
    #: Rows as in a model's table. Row 0 stays zeros, and stands for every slot that has no sum.
    sums: F64
    sum_of_slot: I32
    slot_of_sum: I32
    counts: I64
    #: For each slot: 1 if its sum has changed since a reader last cleared this.
    changed: U8


def new_layers(slots: int) -> Layers:
    """Memory is taken only as it is used."""
    return Layers(
        entries=np.zeros(MOST_ENTRIES, _ENTRY),
        recent=np.zeros(_RECENT, np.int32),
        sums=np.zeros((MOST_ENTRIES + 1, WIDTH)),
        sum_of_slot=np.zeros(slots, np.int32),
        slot_of_sum=np.zeros(MOST_ENTRIES + 1, np.int32),
        counts=np.zeros(2, np.int64),
        changed=np.zeros(slots, np.uint8),
    )


def slots_in_use(layers: Layers) -> I64:
    return layers.slot_of_sum[1 : layers.counts[_SUMS] + 1].astype(np.int64)


@inline
def sum_at(layers: Layers, slot: int) -> np.uint64:
    """The row of `sums` that is a slot's."""
    return np.uint64(layers.sum_of_slot[np.uint64(slot)])


@inline
def _recent_key(slot: int, layer: int) -> int:
    return (slot + layer * _LAYER_STRIDE) & (_RECENT - 1)


@inline
def _prefetch_sum(layers: Layers, slot: int) -> None:
    start = layers.sum_of_slot[np.uint64(slot)] * WIDTH
    prefetch(layers.sums, start)
    prefetch(layers.sums, start + WIDTH - 1)


@inline
def prefetch_sums(layers: Layers, slots: I64) -> None:
    """Start loading these slots' sums. In a loop that does nothing else, the waits for memory overlap."""
    for slot in slots:
        _prefetch_sum(layers, slot)


@inline
def prefetch_entries(layers: Layers, slots: I64, layer: int) -> None:
    """Likewise for what `add` will look at."""
    for slot in slots:
        prefetch(layers.changed, slot)
        prefetch(layers.entries, layers.recent[_recent_key(slot, layer)])


@inline
def _add_to_sum(layers: Layers, slot: int, owner: float, evidence: F64) -> None:
    if layers.sum_of_slot[slot] == 0:
        layers.counts[_SUMS] += 1
        layers.sum_of_slot[slot] = layers.counts[_SUMS]
        layers.slot_of_sum[layers.counts[_SUMS]] = slot
        layers.sums[sum_at(layers, slot)][:] = 0.0
    row = layers.sums[sum_at(layers, slot)]
    for column in range(OWNER):
        row[column] += evidence[column]
    row[OWNER] = owner


@helper
def add(layers: Layers, slot: int, layer: int, row: F64) -> None:
    """Add a row of evidence to a slot. There must be room: see `make_room`."""
    key = _recent_key(slot, layer)
    entry = layers.entries[layers.recent[key]]
    if layers.recent[key] >= layers.counts[_ENTRIES] or entry["slot"] != slot or entry["layer"] != layer:
        layers.recent[key] = layers.counts[_ENTRIES]
        layers.counts[_ENTRIES] += 1
        entry = layers.entries[layers.recent[key]]
        entry["slot"] = slot
        entry["layer"] = layer
        entry["evidence"][:] = 0.0
    entry["owner"] = row[OWNER]
    for column in range(OWNER):
        entry["evidence"][column] += row[column]
    _add_to_sum(layers, slot, row[OWNER], row)
    layers.changed[slot] = 1


@inline
def make_room(layers: Layers, entries: int) -> None:
    if layers.counts[_ENTRIES] + entries > len(layers.entries):
        keep_only(layers, -(1 << 62), 1 << 62, len(layers.entries) // 4)


@kernel
def keep_only(layers: Layers, first_layer: int, stop_layer: int, first_entry: int) -> bool:
    """Take out the layers outside a range, and the entries before one. Returns whether there were any."""
    for index in range(1, layers.counts[_SUMS] + 1):
        layers.sum_of_slot[layers.slot_of_sum[index]] = 0
    layers.counts[_SUMS] = 0
    count = layers.counts[_ENTRIES]
    kept = 0
    for index in range(count):
        # Where a slot's sum lies must have come before the sum can be asked for.
        prefetch(layers.sum_of_slot, layers.entries[min(index + 2 * _PREFETCH_ENTRIES, count - 1)]["slot"])
        _prefetch_sum(layers, layers.entries[min(index + _PREFETCH_ENTRIES, count - 1)]["slot"])
        entry = layers.entries[index]
        if index >= first_entry and first_layer <= entry["layer"] < stop_layer:
            _add_to_sum(layers, entry["slot"], entry["owner"], entry["evidence"])
            layers.entries[kept] = entry
            kept += 1
        else:
            layers.changed[entry["slot"]] = 1
    layers.counts[_ENTRIES] = kept
    return bool(kept < count)
