"""Hands kernels, helpers and intrinsics to Numba. It is imported only once a kernel needs the compiler."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from streamer.compiled.cache import KernelCache
from streamer.compiled.linking import register_helper

Function = Callable[..., Any]

#: Division by zero gives inf or NaN and needs no check; no reference counts; no wrapper for C callers.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_NUMBA_TYPES = {int: types.int64, float: types.float64, np.uint64: types.uint64, None: types.none}

# A thread holds Numba's lock while it loads a kernel. After a fork at that moment, no thread of the child
# would ever release it. So a fork waits for the lock, and both processes release it afterwards.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def register(helpers: list[tuple[Function, dict[str, Any]]]) -> None:
    """Make these helpers known, each with its options, and empty the list."""
    with global_compiler_lock:
        while helpers:
            function, options = helpers.pop()
            register_helper(function, options | _OPTIONS)


def dispatcher(function: Function, options: dict[str, Any]) -> Any:
    compiled = numba.njit(**options, **_OPTIONS)(function)
    compiled._cache = KernelCache(function, options)
    return compiled


def compile_for(compiled: Any, examples: tuple[Any, ...]) -> Any:
    """Numba's result for arguments of the types of these."""
    arguments = tuple(map(numba.typeof, examples))
    compiled.compile(arguments)
    return compiled.overloads[arguments]


def address_of(result: Any) -> int:
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


class Emitter:
    """Numba's context, and the LLVM builder that appends instructions to the kernel being compiled."""

    ir = ir
    utils = cgutils
    word = ir.IntType(64)

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder

    def address(self, array: Any, at: Any) -> Any:
        return self.builder.gep(array.data, [at])

    def word_address(self, array: Any, at: Any) -> Any:
        # The fuzz tests turn bounds checks on, and must also catch a word that runs past the end.
        if self.context.enable_boundscheck:
            for index in (at, self.builder.add(at, self.word(7))):
                cgutils.do_boundscheck(self.context, self.builder, index, array.nitems, 0)
        return self.builder.bitcast(self.address(array, at), self.word.as_pointer())


def intrinsic_type(emit: Function) -> Any:
    """The type by which Numba knows a function that `kernels.intrinsic` has marked."""
    _, *annotations, returned = emit.__annotations__.values()

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(Emitter(context, builder), *arguments)
        return context.get_dummy_value() if returned is None else result

    @functools.wraps(emit)
    def with_types(_typing_context: Any, *given: Any) -> Any:
        # A number is converted to its annotated type, and an array keeps the type that it has.
        parameters = map(_NUMBA_TYPES.get, annotations, given)
        return _NUMBA_TYPES[returned](*parameters), generate

    return type_of_intrinsic(with_types)


def type_of_intrinsic(definition: Function) -> Any:
    defined = numba.extending.intrinsic(definition)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(defined)


def _array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    item_size = Emitter.word(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [item_size] if len(shape) == 1 else [builder.mul(item_size, shape[1]), item_size]
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array


def array_at_type(example: Any) -> Any:
    """For `layout.bytes_at` and `words_at`."""
    kind = numba.typeof(example)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _array_at(context, builder, kind, values[0], [values[1]])._getvalue()

    return type_of_intrinsic(lambda _, address, size: (kind(types.int64, types.int64), generate))


def take_type(alignment: int) -> Any:
    """For `layout.take`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arena, _, shape = values
        next_free = context.make_array(signature.args[0])(context, builder, arena).data
        start = builder.add(builder.load(next_free), Emitter.word(alignment - 1))
        start = builder.and_(start, Emitter.word(-alignment))
        array = _array_at(
            context, builder, signature.return_type, start, cgutils.unpack_tuple(builder, shape)
        )
        builder.store(builder.add(start, builder.mul(array.nitems, array.itemsize)), next_free)
        return array._getvalue()

    def with_types(_typing_context: Any, arena: Any, dtype: Any, shape: Any) -> Any:
        kind = types.Array(dtype.dtype, len(shape), "C")
        return kind(arena, dtype, types.UniTuple(types.int64, len(shape))), generate

    return type_of_intrinsic(with_types)


def reader_type(example: tuple[Any, ...]) -> Any:
    """For `layout.reader`."""
    whole = numba.typeof(example)

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        table, base = values
        first = builder.inttoptr(table, Emitter.word.as_pointer())
        words = (builder.load(builder.gep(first, [Emitter.word(index)])) for index in itertools.count())

        def read(kind: Any) -> Any:
            if not isinstance(kind, types.Array):
                return context.make_tuple(builder, kind, [read(part) for part in kind])
            offset, *shape = itertools.islice(words, 3)
            return _array_at(
                context, builder, kind, builder.add(base, offset), shape[: kind.ndim]
            )._getvalue()

        return read(whole)

    return type_of_intrinsic(lambda _, table, base: (whole(types.int64, types.int64), generate))


def call_at_type(examples: tuple[Any, ...]) -> Any:
    """For `Export.call`."""
    kinds = tuple(map(numba.typeof, examples))

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        address, arguments = values
        convention = context.call_conv
        function = builder.inttoptr(address, convention.get_function_type(types.int64, kinds).as_pointer())
        unpacked = cgutils.unpack_tuple(builder, arguments)
        status, result = convention.call_function(builder, function, types.int64, kinds, unpacked)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    signature = types.int64(types.int64, types.Tuple(kinds))
    return type_of_intrinsic(lambda _, address, arguments: (signature, generate))
