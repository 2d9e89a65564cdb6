"""Keeps what Numba has compiled on disk.

Numba would renew a kernel only when its own file changes, but a kernel also contains the helpers and
constants that it imports. So the cache is keyed by all the source that a kernel can reach, less its comments
and docstrings.

Kernel modules must therefore import those with `from streamer…`, at the top: only that form is followed.
"""

import functools
import hashlib
import re
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import IndexDataCacheFile
from numba.core.runtime import rtsys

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


def keep_on_disk(dispatcher: Any) -> None:
    dispatcher.enable_caching()
    # Numba names a cached kernel by its line, which a comment above would move, and stamps it by its own
    # file alone. With the stamp in the name, no index is read that names types which have since gone.
    function = dispatcher.py_func
    source = Path(function.__code__.co_filename)
    name = f"{source.stem}.{function.__name__}.{_stamp(source)[:16]}.{sys.implementation.cache_tag}"
    cache = dispatcher._cache
    cache._cache_file = IndexDataCacheFile(cache.cache_path, name, numba.config.BOUNDSCHECK)
    cache.load_overload = functools.partial(_load_cached, cache)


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
