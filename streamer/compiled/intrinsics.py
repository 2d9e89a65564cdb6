"""Machine operations that Numba does not expose. They work only inside kernels and check no bounds."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamer.compiled.kernels import U8, Array

#: Words for testing eight bytes at once: 1 in each byte, the highest bit of each, and a space in each.
ONES = np.uint64(0x0101010101010101)
HIGH_BITS = np.uint64(0x8080808080808080)
SPACES = np.uint64(0x2020202020202020)

WORD = ir.IntType(64)
_NUMBA_TYPES = {int: types.int64, np.uint64: types.uint64, None: types.none}
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Emitter(NamedTuple):
    """Numba's context, and the LLVM builder that appends instructions to the kernel being compiled."""

    context: Any
    builder: Any

    def address(self, array: Any, at: Any) -> Any:
        return self.builder.gep(array.data, [at])

    def word_address(self, array: Any, at: Any) -> Any:
        # The fuzz tests turn bounds checks on, and must also catch a word that runs past the end.
        if self.context.enable_boundscheck:
            for index in (at, self.builder.add(at, WORD(7))):
                cgutils.do_boundscheck(self.context, self.builder, index, array.nitems, 0)
        return self.builder.bitcast(self.address(array, at), WORD.as_pointer())


def intrinsic(emit: Callable[Concatenate[Emitter, _Arguments], _Result]) -> Callable[_Arguments, _Result]:
    """`emit` runs while a kernel is compiled, and emits the instructions that stand in for its call.

    Its annotations give the types that the kernel sees. Within it, arguments and result are LLVM values.
    """
    _, *annotations, returned = emit.__annotations__.values()

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = cast(Any, emit)(Emitter(context, builder), *arguments)
        return context.get_dummy_value() if returned is None else result

    @functools.wraps(emit)
    def with_types(_typing_context: Any, *given: Any) -> Any:
        # A number is converted to its annotated type, and an array keeps the type that it has.
        parameters = map(_NUMBA_TYPES.get, annotations, given)
        return _NUMBA_TYPES[returned](*parameters), generate

    return cast(Callable[_Arguments, _Result], numba.extending.intrinsic(with_types))


@intrinsic
def load64(code: Emitter, data: U8, at: int) -> np.uint64:
    """The little-endian word at a byte position, aligned or not."""
    return cast(np.uint64, code.builder.load(code.word_address(data, at), align=1))


@intrinsic
def store64(code: Emitter, out: U8, to: int, word: np.uint64) -> None:
    code.builder.store(word, code.word_address(out, to), align=1)


@intrinsic
def swap_bytes(code: Emitter, word: np.uint64) -> np.uint64:
    """The word with its bytes in reverse order."""
    return cast(np.uint64, code.builder.bswap(word))


@intrinsic
def trailing_zeros(code: Emitter, word: np.uint64) -> int:
    """How many of its lowest bits are 0. The result is undefined for the word 0."""
    return cast(int, code.builder.cttz(word, cgutils.true_bit))


@intrinsic
def copy_bytes(code: Emitter, target: U8, to: int, source: U8, start: int, size: int) -> None:
    """`target[to : to + size] = source[start : start + size]`."""
    cgutils.raw_memmove(code.builder, code.address(target, to), code.address(source, start), size, 1)


@intrinsic
def prefetch(code: Emitter, array: Array, flat_index: int) -> None:
    """Start loading an element of a contiguous array into the processor's cache."""
    flag = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
    hint = cgutils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
    address = code.builder.bitcast(code.address(array, flat_index), cgutils.voidptr_t)
    # The flags mean: for reading, into every level of the cache, as data and not as code.
    code.builder.call(hint, [address, flag(0), flag(3), flag(1)])


@intrinsic
def release_gil(code: Emitter) -> int:
    """For a `brief_kernel` that is sometimes long. It must give the result to `take_gil`, and not raise."""
    if code.context.enable_boundscheck:  # A failed check raises, so with those the GIL is kept.
        return cast(int, WORD(0))
    return cast(int, code.builder.ptrtoint(code.context.get_python_api(code.builder).save_thread(), WORD))


@intrinsic
def take_gil(code: Emitter, thread: int) -> None:
    if not code.context.enable_boundscheck:
        python = code.context.get_python_api(code.builder)
        python.restore_thread(code.builder.inttoptr(thread, cgutils.voidptr_t))
