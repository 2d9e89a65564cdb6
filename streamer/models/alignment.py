"""Arrays that begin where a cache line of the processor does.

NumPy's begin 16 bytes further on. Then every other vector that the network loads spans two lines, and so
does every other entry of the cache in `staleness`, whose second line no prefetch has asked for.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from streamer.compiled.kernels import Array

_LINE_BYTES = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)
