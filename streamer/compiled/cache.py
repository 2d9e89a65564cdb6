"""Keeps what Numba has compiled on disk.

Numba would renew a kernel only when its own file changes, but a kernel also contains the helpers and
constants that it imports. So the cache is keyed by all the source that a kernel can reach, less its comments
and docstrings.

Kernel modules must therefore import those with `from streamer…`, at the top: only that form is followed.
"""

import functools
import hashlib
import logging
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from streamer.compiled import folders, processor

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
#: Those of Numba's settings that change the machine code, besides the processor.
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUGINFO_DEFAULT")

# Numba fixes its processor when the first kernel is defined.
processor.adopt()


class KernelCache:
    """Stands in for a dispatcher's cache. Numba's own reads only where it can write, and trusts any file.

    Each signature has a file, whose name is a digest of all that went into it. So any number of
    environments and processes can share a folder, with no index and no lock.
    """

    #: For a dispatcher's `stats`.
    cache_path = None

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function = function
        self._options = options

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own loader first imports its whole compiler, and SciPy. A kernel needs only the runtime.
        rtsys.initialize(context)
        name = self._name(signature)
        paths = folders.paths()
        for path in paths:
            content = folders.read(path, name)
            if content and (result := _rebuilt(content, signature, context)):
                if path != paths[0]:
                    # The installation's other users cannot read this user's folder.
                    folders.write(paths[0], name, content)
                return result
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # It holds addresses of this process.
        name = self._name(signature)
        # The annotated source is for debugging, and would be most of the file.
        content = dumps((tuple(signature), result._replace(type_annotation=None)._reduce()))
        if not folders.write_everywhere(name, content):
            _warn_of_no_folder()

    def _name(self, signature: Any) -> str:
        return name_for(self._function, self._options, [str(argument) for argument in signature])


def name_for(function: Any, *details: object) -> str:
    """A file name that changes with the source that a function can reach, and with how that is compiled."""
    ingredients = (
        _stamp(Path(function.__code__.co_filename)),
        function.__qualname__,
        details,
        _toolchain(),
        [getattr(numba.config, setting) for setting in _SETTINGS],
        cpu_target.target_context.codegen().magic_tuple(),
    )
    digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()
    return f"{function.__module__}.{function.__name__}.{digest[:32]}"


def _rebuilt(content: bytes, signature: Any, context: Any) -> Any:
    """A named tuple's type is spelled without its module or its fields, so the name does not vouch for it."""
    try:
        saved_signature, parts = pickle.loads(content)
    except (ImportError, AttributeError):
        return None
    return CompileResult._rebuild(context, *parts) if saved_signature == tuple(signature) else None


@functools.cache
def _warn_of_no_folder() -> None:
    logging.getLogger(__name__).warning(folders.advice())


@functools.cache
def _toolchain() -> tuple[str, ...]:
    drivers = (
        without_prose(Path(__file__).with_name(name).read_bytes()) for name in ("jit.py", "linking.py")
    )
    versions = (library.__version__ for library in (numba, llvmlite, np))
    return hashlib.sha256(b"".join(drivers)).hexdigest(), *versions, sys.implementation.cache_tag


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
