"""The decorators and array types shared by all compiled code.

Python moves whole batches, and *kernels* touch the single events. At its first call a kernel is taken from
the library that was built with the wheel, if that has it. Otherwise Numba compiles it, or loads it from its
cache. Nothing here imports Numba before then, so a scorer that has the library never does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from streamer.compiled import prebuilt

if TYPE_CHECKING:
    from streamer.compiled.jit import Emitter

U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]
U64 = NDArray[np.uint64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
#: The helpers that Numba has not yet been told of, each with its options.
_new_helpers: list[tuple[Callable[..., Any], dict[str, Any]]] = []
#: Not `cached_property`. Before Python 3.12 that holds a lock, and a compiling thread holds Numba's, so two
#: threads could each wait for the other's.
_once = functools.cache


class Kernel:
    """Python and other kernels can both call it."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        # Numba looks for these two names on whatever a kernel calls.
        self.py_func = function
        self.targetoptions = options
        self._run: Callable[..., Any] = self._choose_and_run

    def __call__(self, *arguments: Any) -> Any:
        return self._run(*arguments)

    @property
    @_once
    def dispatcher(self) -> Any:
        from streamer.compiled import jit

        jit.register(_new_helpers)
        return jit.dispatcher(self.py_func, self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_

    def _choose_and_run(self, *arguments: Any) -> Any:
        is_prebuilt = prebuilt.has(self.py_func, arguments)
        self._run = self._run_prebuilt if is_prebuilt else self.dispatcher
        return self._run(*arguments)

    def _run_prebuilt(self, *arguments: Any) -> Any:
        call = prebuilt.bind(self.py_func, arguments, self.targetoptions["nogil"])
        return call() if call else self.dispatcher(*arguments)


class Export:
    """A kernel at one address, for arguments of the types of these examples. The library has it by its name.

    Another kernel can `call` it there. Calling it by name would compile it into that kernel again.
    """

    def __init__(self, function: Callable[..., int], examples: tuple[Any, ...]) -> None:
        self.kernel = cast(Kernel, function)
        self.examples = examples
        #: It takes the address, and a tuple of the arguments.
        self.call = cast(Callable[..., int], Intrinsic(lambda jit: jit.call_at_type(examples)))

    @property
    @_once
    def address(self) -> int:
        if address := prebuilt.export_address(self.kernel.py_func):
            return address
        from streamer.compiled import jit

        return jit.address_of(jit.compile_for(self.kernel.dispatcher, self.examples))


class Entry(Export):
    """A kernel of integers alone, which is called as C calls it. So Python has no arrays to unpack.

    Python may give bytes for their address. A call releases the GIL.
    """

    def __init__(self, function: Callable[..., int]) -> None:
        super().__init__(Kernel(function, no_cpython_wrapper=True), (0,) * function.__code__.co_argcount)

    def __call__(self, *arguments: Any) -> int:
        return prebuilt.entry_at(self.address, len(self.examples), nogil=True)(*arguments)

    @property
    @_once
    def brief(self) -> Callable[..., int]:
        """It keeps the GIL, like a `brief_kernel`."""
        return prebuilt.entry_at(self.address, len(self.examples), nogil=False)


class Intrinsic:
    """Stands for a function whose Numba type `define` makes with the module `jit`, once a kernel needs it."""

    def __init__(self, define: Callable[[Any], Any], in_python: Callable[..., Any] | None = None) -> None:
        self._define = define
        self._in_python = in_python

    def __call__(self, *arguments: Any) -> Any:
        assert self._in_python, "only a kernel can call this"
        return self._in_python(*arguments)

    @property
    @_once
    def _numba_type_(self) -> Any:
        from streamer.compiled import jit

        return self._define(jit)


def kernel(function: _Function) -> _Function:
    """Compile a function that works on arrays which its caller allocated. It releases the GIL.

    A kernel cannot allocate. In return it does no reference counting, which otherwise costs
    more than the work whenever an array is passed to a helper.
    """
    return cast(_Function, Kernel(function, nogil=True))


def brief_kernel(function: _Function) -> _Function:
    """A kernel that keeps the GIL, for work that is shorter than the wait to get the GIL back would be."""
    return cast(_Function, Kernel(function, nogil=False))


def inline(function: _Function) -> _Function:
    """A helper that is compiled into the kernels that call it. From Python it runs as Python."""
    _new_helpers.append((function, {"forceinline": True}))
    return function


def helper(function: _Function) -> _Function:
    """Like `inline`, but it may stay a separate function. For code that is long, or seldom runs."""
    _new_helpers.append((function, {}))
    return function


def spliced(function: _Function) -> _Function:
    """For a long helper with one caller: its statements are put into that caller, and compiled there.

    Numba processes a helper together with all that it calls, so every level of calls costs the whole again.
    It is also the only kind of helper that may return a new view of an array.
    """
    return cast(_Function, Kernel(function, inline="always"))


def vectorised(function: _Function) -> _Function:
    """A helper whose sums may be taken in any order, so that the processor can take several terms at once.

    The order is fixed by the compiler, so results still repeat exactly on one kind of machine.
    """
    _new_helpers.append((function, {"fastmath": {"reassoc", "contract"}}))
    return function


def intrinsic(emit: Callable[Concatenate["Emitter", _Arguments], _Result]) -> Callable[_Arguments, _Result]:
    """`emit` runs while a kernel is compiled, and emits the instructions that stand in for its call.

    Its annotations give the types that the kernel sees. Within it, arguments and result are LLVM values.
    """
    return cast(Callable[_Arguments, _Result], Intrinsic(lambda jit: jit.intrinsic_type(emit)))


def records(kind: Any, rows: Sequence[tuple[int, ...]]) -> Array:
    """Named tuples of integers, all of one `kind`, as an array. In a kernel an item has their attributes."""
    return np.array(rows, _record_type(kind._fields))


@functools.cache
def _record_type(names: tuple[str, ...]) -> np.dtype[np.void]:
    """Cached, since Numba recognises the same object much sooner than an equal one."""
    return np.dtype([(name, np.int64) for name in names], align=True)
