"""Machine operations that Numba does not expose. They work only inside kernels and check no bounds."""

from typing import TYPE_CHECKING, cast

import numpy as np

from streamer.compiled.kernels import U8, Array, intrinsic

if TYPE_CHECKING:
    from streamer.compiled.jit import Emitter

#: Words for testing eight bytes at once: 1 in each byte, the highest bit of each, and a space in each.
ONES = np.uint64(0x0101010101010101)
HIGH_BITS = np.uint64(0x8080808080808080)
SPACES = np.uint64(0x2020202020202020)


@intrinsic
def load64(code: "Emitter", data: U8, at: int) -> np.uint64:
    """The little-endian word at a byte position, aligned or not."""
    return cast(np.uint64, code.builder.load(code.word_address(data, at), align=1))


@intrinsic
def store64(code: "Emitter", out: U8, to: int, word: np.uint64) -> None:
    code.builder.store(word, code.word_address(out, to), align=1)


@intrinsic
def swap_bytes(code: "Emitter", word: np.uint64) -> np.uint64:
    """The word with its bytes in reverse order."""
    return cast(np.uint64, code.builder.bswap(word))


@intrinsic
def trailing_zeros(code: "Emitter", word: np.uint64) -> int:
    """How many of its lowest bits are 0. The result is undefined for the word 0."""
    return cast(int, code.builder.cttz(word, code.utils.true_bit))


@intrinsic
def copy_bytes(code: "Emitter", target: U8, to: int, source: U8, start: int, size: int) -> None:
    """`target[to : to + size] = source[start : start + size]`."""
    code.utils.raw_memmove(code.builder, code.address(target, to), code.address(source, start), size, 1)


@intrinsic
def prefetch(code: "Emitter", array: Array, flat_index: int) -> None:
    """Start loading an element of a contiguous array into the processor's cache."""
    flag = code.ir.IntType(32)
    kind = code.ir.FunctionType(code.ir.VoidType(), [code.utils.voidptr_t, flag, flag, flag])
    hint = code.utils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
    address = code.builder.bitcast(code.address(array, flat_index), code.utils.voidptr_t)
    # The flags mean: for reading, into every level of the cache, as data and not as code.
    code.builder.call(hint, [address, flag(0), flag(3), flag(1)])
