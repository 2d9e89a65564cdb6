"""Lets kernels read memory that a C library owns, and call its functions. Nothing is checked.

A function is given by its address, as an argument. Numba cannot cache a kernel that names a ctypes function,
since the address differs from run to run. The private functions have the form that `intrinsics` explains.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamer.compiled.kernels import U8

_WORD = ir.IntType(64)


def _word_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], _WORD.as_pointer()))

    return types.int64(types.int64), generate


def _int_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sext(builder.load(builder.inttoptr(args[0], ir.IntType(32).as_pointer())), _WORD)

    return types.int64(types.int64), generate


def _copy_from(typing_context: Any, target: Any, to: Any, address: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        origin = builder.inttoptr(args[2], cgutils.voidptr_t)
        cgutils.raw_memcpy(builder, builder.gep(array.data, [args[1]]), origin, args[3], 1)
        return context.get_dummy_value()

    return types.none(target, types.int64, types.int64, types.int64), generate


def _call(builder: Any, result: Any, function: Any, addresses: Any) -> Any:
    kind = ir.FunctionType(result, [cgutils.voidptr_t] * len(addresses))
    pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in addresses]
    return builder.call(builder.inttoptr(function, kind.as_pointer()), pointers)


def _call_procedure(typing_context: Any, function: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _call(builder, ir.VoidType(), args[0], args[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate


def _call_function(typing_context: Any, function: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, _WORD, args[0], args[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


#: `word_at(address)`: the pointer, `size_t` or `int64_t` there.
word_at: Callable[[int], int] = intrinsic(_word_at)
#: `int_at(address)`: the `int32_t` there.
int_at: Callable[[int], int] = intrinsic(_int_at)
#: `copy_from(target, to, address, size)`: copy the bytes at an address to `target[to : to + size]`.
copy_from: Callable[[U8, int, int, int], None] = intrinsic(_copy_from)
#: `call_procedure(function, address)`: call a `void function(void *)`.
call_procedure: Callable[[int, int], None] = intrinsic(_call_procedure)
#: `call_function(function, first, second)`: call an `int64_t function(void *, void *)`.
call_function: Callable[[int, int, int], int] = intrinsic(_call_function)
