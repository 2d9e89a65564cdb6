"""Lets kernels read memory that a C library owns, and call its functions. Nothing is checked.

A function is given by its address, as an argument. Numba cannot cache a kernel that names a ctypes function,
since the address differs from run to run.
"""

from typing import TYPE_CHECKING, Any, cast

from streamer.compiled.kernels import U8, intrinsic

if TYPE_CHECKING:
    from streamer.compiled.jit import Emitter


@intrinsic
def word_at(code: "Emitter", address: int) -> int:
    """The pointer, `size_t` or `int64_t` there."""
    return cast(int, code.builder.load(code.builder.inttoptr(address, code.word.as_pointer())))


@intrinsic
def int_at(code: "Emitter", address: int) -> int:
    """The `int32_t` there."""
    pointer = code.builder.inttoptr(address, code.ir.IntType(32).as_pointer())
    return cast(int, code.builder.sext(code.builder.load(pointer), code.word))


@intrinsic
def copy_from(code: "Emitter", target: U8, to: int, address: int, size: int) -> None:
    """Copy the bytes at an address to `target[to : to + size]`."""
    origin = code.builder.inttoptr(address, code.utils.voidptr_t)
    code.utils.raw_memcpy(code.builder, code.address(target, to), origin, size, 1)


@intrinsic
def call_procedure(code: "Emitter", function: int, address: int) -> None:
    """Call a `void function(void *)`."""
    _call(code, code.ir.VoidType(), function, address)


@intrinsic
def call_function(code: "Emitter", function: int, first: int, second: int) -> int:
    """Call an `int64_t function(void *, void *)`."""
    return cast(int, _call(code, code.word, function, first, second))


@intrinsic
def strtod(code: "Emitter", text: U8, at: int) -> float:
    """The C library's reading of the number that starts here, in a text that ends with a zero byte."""
    pointer = code.utils.voidptr_t
    kind = code.ir.FunctionType(code.ir.DoubleType(), [pointer, pointer])
    function = code.utils.get_or_insert_function(code.builder.module, kind, "strtod")
    return cast(float, code.builder.call(function, [code.address(text, at), pointer(None)]))


def _call(code: "Emitter", result: Any, function: int, *addresses: int) -> Any:
    kind = code.ir.FunctionType(result, [code.utils.voidptr_t] * len(addresses))
    pointers = [code.builder.inttoptr(address, code.utils.voidptr_t) for address in addresses]
    return code.builder.call(code.builder.inttoptr(function, kind.as_pointer()), pointers)
