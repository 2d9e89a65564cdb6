"""The block of memory in which a request is answered. It serves any model, and many requests in turn.

It begins with a few words, through which the kernels report to their caller. The first two make the rest an
arena. When kernels return NEEDS_WORKSPACE, the arena's NEXT says how far they got.

Invariant: a new workspace's arena is all zeros. Its first array is always the marks, which are never cleared.
"""

from typing import Any

import numpy as np

from streamer.compiled.kernels import I32, I64, Array, inline
from streamer.compiled.layout import END, NEXT, address_of, take, words_at
from streamer.compiled.prebuilt import pointer_to
from streamer.features.extractor import EXTRACT
from streamer.models.slots import MARKS_SIZE

#: The words after the arena's, as library.c has them too: the index of the event at fault, or NO_EVENT; and
#: of the model that answered, its version, and the address and size of its name.
EVENT_AT_FAULT, VERSION, NAME_AT, NAME_SIZE = range(2, 6)
#: 1 if some event had none of the model's fields.
HAD_EMPTY_EVENT = 6
#: Each of these words has where a resulting array starts in the workspace, and the next its size in bytes.
ANSWER, BOUNDS, HASHES, GROUPS, MAGNITUDES, DETAILS = range(7, 19, 2)
#: The address of `EXTRACT`, which the owner of a workspace puts there.
EXTRACTOR = 19
_WORDS = 20
NO_EVENT = -1
#: Enough for most requests, and memory that is never touched costs nothing.
FIRST_BYTES = 3 << 20
#: A workspace that has grown beyond this is not kept for the next request.
MOST_KEPT_BYTES = 64 << 20


@inline
def open_workspace(address: int, size: int) -> tuple[I64, I32]:
    """Its words, which are also the arena, and its marks."""
    work = words_at(address, _WORDS)
    work[NEXT] = address + 8 * _WORDS
    work[END] = address + size
    work[EVENT_AT_FAULT] = NO_EVENT
    work[HAD_EMPTY_EVENT] = 0
    return work, take(work, np.int32, (MARKS_SIZE,))


@inline
def report(work: I64, word: int, array: Array) -> None:
    work[word] = np.int64(array.ctypes.data) - np.int64(work.ctypes.data)
    work[word + 1] = array.nbytes


class Workspace:
    """For one Python thread at a time."""

    def __init__(self, size: int = FIRST_BYTES) -> None:
        self.size = size
        self._memory = np.zeros(size // 8, np.int64)
        self.pointer = pointer_to(self._memory)
        self.words = self._memory.data
        self.words[EXTRACTOR] = EXTRACT.address
        self._bytes = self.words.cast("B")
        self._floats = self._bytes.cast("d")

    def grown(self) -> "Workspace":
        needed = self.words[NEXT] - address_of(self._memory)
        return Workspace(1 << needed.bit_length())

    def result(self, word: int, dtype: Any) -> Array:
        """A copy of an array that the kernels have reported."""
        start = self.words[word]
        return np.frombuffer(self._bytes[start : start + self.words[word + 1]], dtype).copy()

    def floats(self, first: int, step: int) -> list[float]:
        """`result(ANSWER, np.float64)[first::step]`, in a fraction of the time that NumPy takes for a few."""
        start = self.words[ANSWER] >> 3
        stop = start + (self.words[ANSWER + 1] >> 3)
        return self._floats[start + first : stop : step].tolist()  # type: ignore[return-value]
