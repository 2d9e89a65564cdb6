"""The decorators and array types shared by all compiled code.

Python moves whole batches, and *kernels*, which Numba compiles, touch the single events. Compiled code is
cached on disk. Numba would renew it only when a kernel's own file changes, but a kernel also contains the
helpers and constants that it imports. So the cache is keyed by all the source that a kernel can reach, less
its comments and docstrings.

Kernel modules must therefore import those with `from streamer…`, at the top: only that form is followed.
"""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable
from numpy.typing import NDArray

from streamer.compiled.linking import HelperCompiler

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
#: Division by zero gives inf or NaN and needs no check; no reference counts; no wrapper for C callers.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from streamer\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)
#: Texts are matched, and kept, so that a "#" within one starts no comment.
_PROSE_OR_TEXT = re.compile(
    rb"""
    \n[ ]* "{3} (?:[^"]|"(?!"{2}))* "{3} (?=\n)                       # A docstring,
    | \#[^\n]*                                                        # a comment,
    | ( "{3}.*?"{3} | "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )         # or a text.
    """,
    re.DOTALL | re.VERBOSE,
)

# A thread holds Numba's lock while it loads a kernel. After a fork at that moment, no thread of the child
# would ever release it. So a fork waits for the lock, and both processes release it afterwards.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel(function: _Function) -> _Function:
    """Compile a function that works on arrays which its caller allocated. It releases the GIL.

    A kernel cannot allocate. In return it does no reference counting, which otherwise costs
    more than the work whenever an array is passed to a helper.
    """
    return _compile(function, nogil=True)


def brief_kernel(function: _Function) -> _Function:
    """A kernel that keeps the GIL, for work that is shorter than the wait to get the GIL back would be."""
    return _compile(function, nogil=False)


def inline(function: _Function) -> _Function:
    """A helper that is compiled into the kernels that call it. From Python it runs as Python."""
    return cast(
        _Function, register_jitable(forceinline=True, pipeline_class=HelperCompiler, **_OPTIONS)(function)
    )


def helper(function: _Function) -> _Function:
    """Like `inline`, but it may stay a separate function. For code that is long, or seldom runs."""
    return cast(_Function, register_jitable(pipeline_class=HelperCompiler, **_OPTIONS)(function))


def spliced(function: _Function) -> _Function:
    """For a long helper with one caller: its statements are put into that caller, and compiled there.

    Numba processes a helper together with all that it calls, so every level of calls costs the whole again.
    """
    return cast(_Function, numba.njit(inline="always")(function))


def vectorised(function: _Function) -> _Function:
    """A helper whose sums may be taken in any order, so that the processor can take several terms at once.

    The order is fixed by the compiler, so results still repeat exactly on one kind of machine.
    """
    return cast(_Function, register_jitable(fastmath={"reassoc", "contract"}, **_OPTIONS)(function))


def records(kind: Any, rows: Sequence[tuple[int, ...]]) -> Array:
    """Named tuples of integers, all of one `kind`, as an array. In a kernel an item has their attributes."""
    return np.array(rows, _record_type(kind._fields))


@functools.cache
def _record_type(names: tuple[str, ...]) -> np.dtype[np.void]:
    """Cached, since Numba recognises the same object much sooner than an equal one."""
    return np.dtype([(name, np.int64) for name in names], align=True)


def _compile(function: _Function, nogil: bool) -> _Function:
    compiled = numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        # Numba names a cached kernel by its line, which a comment above would move, and stamps it by its own
        # file alone. With the stamp in the name, no index is read that names types which have since gone.
        source = Path(function.__code__.co_filename)
        name = f"{source.stem}.{function.__name__}.{_stamp(source)[:16]}.{sys.implementation.cache_tag}"
        cache = compiled._cache
        cache._cache_file = IndexDataCacheFile(cache.cache_path, name, numba.config.BOUNDSCHECK)
        cache.load_overload = functools.partial(_load_cached, cache)
    return cast(_Function, compiled)


def _load_cached(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own loader first imports its whole compiler, and SciPy. A kernel needs only the runtime."""
    rtsys.initialize(context)
    return cache._load_overload(signature, context)


@functools.cache
def _stamp(source: Path) -> str:
    """A digest of a source file and of every Streamer module that it imports from, at any remove."""
    text = without_prose(source.read_bytes())
    digest = hashlib.sha256(text)
    for origin, names in _IMPORT.findall(text.decode()):
        # From a package, the names may be modules.
        path = _PACKAGE.joinpath(*origin.split("."))
        modules = [path / name for name in re.findall(r"\w+", names)] if path.is_dir() else [path]
        for imported in (module.with_suffix(".py") for module in modules):
            if imported.exists():
                digest.update(_stamp(imported).encode())
    return digest.hexdigest()


def without_prose(source: bytes) -> bytes:
    """The code alone. Python's parser would take several times as long, at every start."""
    code = _PROSE_OR_TEXT.sub(lambda found: found[1] or b"", b"\n" + source)
    return b"\n".join(filter(None, map(bytes.rstrip, code.splitlines())))
