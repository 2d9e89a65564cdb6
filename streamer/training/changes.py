"""Finds the rows of a model that have changed. Each reader of `Model.changed` has a bit of its own."""

import numpy as np

from streamer.compiled.kernels import I64, U8, U64, kernel

#: Nothing clears TOUCHED.
UNSTORED, UNPUBLISHED, TOUCHED = 0x01, 0x02, 0x80


def changed_slots(changed: U8, bit: int) -> I64:
    """The slots with this bit set, in rising order. It is cleared, unless it is TOUCHED."""
    slots = np.empty(len(changed) + 1, np.int64)
    kept_bits = 0xFF if bit == TOUCHED else 0xFF ^ bit
    return slots[: _collect(changed, changed.view(np.uint64), bit, kept_bits, slots)]


@kernel
def _collect(changed: U8, words: U64, bit: int, kept_bits: int, slots: I64) -> int:
    """`words` is `changed` again, to pass over many unchanged slots at a time."""
    count = 0
    wanted = np.uint64(0x0101010101010101) * np.uint64(bit)
    stride = min(len(words), 32)
    for first in range(0, len(words), stride):
        block = words[first : first + stride]
        any_bits = np.uint64(0)
        for word in range(len(block)):
            any_bits |= block[word]
        for word in range(first, first + stride if any_bits & wanted else first):
            if words[word] & wanted:
                for slot in range(8 * word, 8 * word + 8):
                    slots[count] = slot
                    count += (changed[slot] & bit) != 0
                    changed[slot] &= kept_bits
    return count
