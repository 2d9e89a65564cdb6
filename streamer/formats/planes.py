"""An array in *planes*: the first byte of every row, then the second, and so on.

That puts similar bytes side by side, such as the high bytes of small numbers, so it compresses well.
"""

import numpy as np
from numpy.typing import DTypeLike

from streamer.compiled.kernels import Array


def to_planes(rows: Array) -> bytes:
    width = rows.itemsize * (rows.shape[1] if rows.ndim == 2 else 1)
    return rows.reshape(-1).view(np.uint8).reshape(len(rows), width).T.tobytes()


def from_planes(data: bytes | memoryview, dtype: DTypeLike, columns: int = 1) -> Array:
    """The rows, with so many columns each. Raises ValueError if the planes cannot be equally long."""
    planes = np.frombuffer(data, np.uint8).reshape(columns * np.dtype(dtype).itemsize, -1)
    # Stacking is faster than copying the transposed array, whose rows are short.
    return np.stack(list(planes), axis=1).view(dtype)
