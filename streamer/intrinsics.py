"""Machine operations that Numba does not expose. They work only inside kernels and check no bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamer.kernels import U8


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _loader(bits: int) -> Any:
    def typed(typing_context: Any, data: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _address(context, builder, signature, args)
            if context.enable_boundscheck:
                array = context.make_array(signature.args[0])(context, builder, args[0])
                last = builder.add(args[1], ir.Constant(args[1].type, bits // 8 - 1))
                cgutils.do_boundscheck(context, builder, last, array.nitems, 0)
            word = builder.load(builder.bitcast(address, ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(word, ir.IntType(64))

        return types.uint64(data, types.intp), generate

    return intrinsic(typed)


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
        builder.call(hint, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


#: `load64(data, at)`: the little-endian word at a byte position, aligned or not.
load64: Callable[[U8, int], np.uint64] = _loader(64)
load32: Callable[[U8, int], np.uint64] = _loader(32)
#: `copy_bytes(target, to, source, start, size)`
copy_bytes: Callable[[U8, int, U8, int, int], None] = intrinsic(_copy)
#: `prefetch(array, flat_index)`: start loading an element of a contiguous array into the cache.
prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
