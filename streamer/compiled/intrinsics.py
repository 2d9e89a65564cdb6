"""Machine operations that Numba does not expose. They work only inside kernels and check no bounds.

Each private function is in the form that Numba's `intrinsic` wants: given the argument types, it returns
a signature and a function that emits LLVM instructions. The names to use are at the end of the file.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamer.compiled.kernels import U8


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of `args[0][args[1]]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _load(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        # The fuzz tests turn bounds checks on, and must also catch a load that runs past the end.
        if context.enable_boundscheck:
            array = context.make_array(signature.args[0])(context, builder, args[0])
            for index in (args[1], builder.add(args[1], args[1].type(7))):
                cgutils.do_boundscheck(context, builder, index, array.nitems, 0)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.intp), generate


def _swap(typing_context: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda context, builder, signature, args: builder.bswap(args[0])


def _trailing_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.intp(types.uint64), generate


def _copy(typing_context: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        into = _address(context, builder, signature, args)
        origin = context.make_array(signature.args[2])(context, builder, args[2])
        cgutils.raw_memmove(builder, into, builder.gep(origin.data, [args[3]]), args[4], 1)
        return context.get_dummy_value()

    return types.none(target, types.intp, source, types.intp, types.intp), generate


def _prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        # The constants mean: for reading, into every level of the cache, as data and not as code.
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


#: Words for testing eight bytes at once: 1 in each byte, the highest bit of each, and a space in each.
ONES = np.uint64(0x0101010101010101)
HIGH_BITS = np.uint64(0x8080808080808080)
SPACES = np.uint64(0x2020202020202020)

#: `load64(data, at)`: the little-endian word at a byte position, aligned or not.
load64: Callable[[U8, int], np.uint64] = intrinsic(_load)
#: `swap_bytes(word)`: the word with its bytes in reverse order.
swap_bytes: Callable[[np.uint64], np.uint64] = intrinsic(_swap)
#: `trailing_zeros(word)`: how many of its lowest bits are 0. The result is undefined for the word 0.
trailing_zeros: Callable[[np.uint64], int] = intrinsic(_trailing_zeros)
#: `copy_bytes(target, to, source, start, size)`: `target[to : to + size] = source[start : start + size]`.
copy_bytes: Callable[[U8, int, U8, int, int], None] = intrinsic(_copy)
#: `prefetch(array, flat_index)`: start loading an element of a contiguous array into the cache.
prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
