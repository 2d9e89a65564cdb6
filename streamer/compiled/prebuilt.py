"""Calls kernels in the library that was compiled ahead, with ctypes alone.

The library holds a kernel as Numba compiled it, so calls follow Numba's convention. The first two arguments
point to room for the result and for an exception, and a status is returned. A tuple is passed as its items,
and an array as two unused pointers, its size, its item size, its address, its shape and its strides.

A kernel's symbol is made from its name and the types of its arguments, so a call that the library was not
built for finds none.
"""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

LIBRARY = Path(__file__).with_name("libstreamer.so")

Function = Callable[..., Any]
#: A kernel's result, by its annotation. One that returns nothing still stores a null pointer.
RESULT_TYPES: dict[Any, Any] = {
    int: ctypes.c_int64,
    np.uint64: ctypes.c_uint64,
    float: ctypes.c_double,
    bool: ctypes.c_bool,
    None: ctypes.c_void_p,
}
#: Numba's statuses for a kernel that returned a value, and for one that returned None.
_RETURNED = (0, -2)
#: Where a kernel that raises leaves a pointer, which is never read.
_exception = ctypes.c_void_p()
_EXCEPTION_ADDRESS = ctypes.addressof(_exception)


def symbol_of(function: Function, arguments: tuple[Any, ...]) -> str:
    return _symbol(function, tuple(map(_type_name, leaves(arguments))))


def export_symbol(function: Function) -> str:
    """The glue in C knows an `Export` by this name."""
    return f"streamer_kernel_{function.__name__}"


def leaves(value: Any) -> Iterator[Any]:
    """The arrays and numbers in tuples of any depth."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def has(function: Function, arguments: tuple[Any, ...]) -> bool:
    return _library() is not None and _address(symbol_of(function, arguments)) is not None


def export_address(function: Function) -> int | None:
    return _address(export_symbol(function))


def bind(function: Function, arguments: tuple[Any, ...], nogil: bool) -> Callable[[], Any] | None:
    """The call, if the library has the kernel for such arguments. Those must outlive it."""
    address = _address(symbol_of(function, arguments))
    if address is None:
        return None
    values: list[Any] = []
    kinds: list[Any] = []
    for leaf in leaves(arguments):
        if isinstance(leaf, np.ndarray):
            words = [0, 0, leaf.size, leaf.itemsize, leaf.ctypes.data, *leaf.shape, *leaf.strides]
            values += words
            kinds += [ctypes.c_int64] * len(words)
        else:
            values.append(leaf)
            kinds.append(_scalar_type(type(leaf)))
    result = RESULT_TYPES[function.__annotations__["return"]]
    return functools.partial(_caller(address, tuple(kinds), result, nogil), *values)


def entry_at(address: int, arguments: int, nogil: bool) -> Callable[..., int]:
    # A pointer is passed as an integer is, and ctypes takes either an integer or bytes for one.
    return _caller(address, (ctypes.c_void_p,) * arguments, ctypes.c_int64, nogil)


def pointer_to(array: np.ndarray[Any, Any]) -> object:
    """For an entry. Unlike an address, it keeps the array alive, and it cannot be pickled."""
    return array.ctypes.data_as(ctypes.c_void_p)


@functools.cache
def _caller(address: int, kinds: tuple[Any, ...], result_type: Any, nogil: bool) -> Function:
    prototype = ctypes.CFUNCTYPE if nogil else ctypes.PYFUNCTYPE
    function = prototype(ctypes.c_int32, ctypes.POINTER(result_type), ctypes.c_void_p, *kinds)(address)

    def call(*values: Any) -> Any:
        result = result_type()
        if function(result, _EXCEPTION_ADDRESS, *values) not in _RETURNED:
            raise RuntimeError("a kernel raised an exception")
        return result.value

    return call


def _type_name(leaf: Any) -> str:
    if isinstance(leaf, np.ndarray):
        return f"{leaf.dtype.str}/{leaf.ndim}/{leaf.flags.c_contiguous and leaf.flags.aligned}"
    return str(_scalar_type(type(leaf)).__name__)


def _scalar_type(kind: Any) -> Any:
    """The members of an IntEnum are plain integers here."""
    if issubclass(kind, int) and kind is not bool:
        return ctypes.c_int64
    return np.ctypeslib.as_ctypes_type(np.dtype(kind))


@functools.cache
def _symbol(function: Function, type_names: tuple[str, ...]) -> str:
    described = " ".join([function.__module__, function.__name__, *type_names])
    return f"streamer_kernel_{hashlib.sha256(described.encode()).hexdigest()[:16]}"


@functools.cache
def _address(symbol: str) -> int | None:
    function = getattr(_library(), symbol, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


@functools.cache
def _library() -> ctypes.CDLL | None:
    """An editable checkout has none, and neither has a wheel from a machine that could not link."""
    return ctypes.CDLL(str(LIBRARY)) if LIBRARY.exists() else None
