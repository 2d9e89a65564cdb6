"""A decorator that keeps the extractor's compile time down.

Numba optimises each helper together with all that it calls, so every level of calls costs the whole again.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def spliced(function: _Function) -> _Function:
    """For a long helper with one caller: its statements are put into that caller, and compiled there."""
    return cast(_Function, numba.njit(inline="always")(function))
