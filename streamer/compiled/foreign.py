"""Lets kernels read memory that a C library owns, and call its functions. Nothing is checked.

A function is given by its address, as an argument. Numba cannot cache a kernel that names a ctypes function,
since the address differs from run to run.
"""

from typing import Any, cast

from llvmlite import ir
from numba.core import cgutils

from streamer.compiled.intrinsics import WORD, Emitter, intrinsic
from streamer.compiled.kernels import U8


@intrinsic
def word_at(code: Emitter, address: int) -> int:
    """The pointer, `size_t` or `int64_t` there."""
    return cast(int, code.builder.load(code.builder.inttoptr(address, WORD.as_pointer())))


@intrinsic
def int_at(code: Emitter, address: int) -> int:
    """The `int32_t` there."""
    pointer = code.builder.inttoptr(address, ir.IntType(32).as_pointer())
    return cast(int, code.builder.sext(code.builder.load(pointer), WORD))


@intrinsic
def copy_from(code: Emitter, target: U8, to: int, address: int, size: int) -> None:
    """Copy the bytes at an address to `target[to : to + size]`."""
    origin = code.builder.inttoptr(address, cgutils.voidptr_t)
    cgutils.raw_memcpy(code.builder, code.address(target, to), origin, size, 1)


@intrinsic
def call_procedure(code: Emitter, function: int, address: int) -> None:
    """Call a `void function(void *)`."""
    _call(code.builder, ir.VoidType(), function, address)


@intrinsic
def call_function(code: Emitter, function: int, first: int, second: int) -> int:
    """Call an `int64_t function(void *, void *)`."""
    return cast(int, _call(code.builder, WORD, function, first, second))


def _call(builder: Any, result: Any, function: int, *addresses: int) -> Any:
    kind = ir.FunctionType(result, [cgutils.voidptr_t] * len(addresses))
    pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in addresses]
    return builder.call(builder.inttoptr(function, kind.as_pointer()), pointers)
