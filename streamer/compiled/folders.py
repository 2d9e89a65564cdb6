"""The folders that hold compiled kernels.

The installation has one, which serves users who can write nowhere. Each user has one, which that user's
environments share. NUMBA_CACHE_DIR replaces both.

To load a kernel is to run it, so nothing is read that another user could have written. A folder is opened
once, then checked and used through its descriptor, so it cannot be swapped in between.
"""

import functools
import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numba

#: Wheels, and version control, leave out `__pycache__`.
_INSTALLED = Path(__file__).parent / "__pycache__" / "kernels"
#: Some twenty full sets of kernels. Beyond this, the files that were used longest ago are deleted.
_MAX_BYTES = 128 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32


def paths() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "streamer-kernels")]
    # Without a home, the "~" stays.
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return [_INSTALLED, home / "streamer" / "kernels"] if home.is_absolute() else [_INSTALLED]


def advice() -> str:
    return (
        f"cannot keep compiled kernels in {' or '.join(map(str, paths()))}, so every start compiles them "
        "again. Run `streamer compile` as the user who installed Streamer, or set NUMBA_CACHE_DIR to a "
        "folder that only this user can write to."
    )


def read(path: Path, name: str) -> bytes | None:
    """None for a file that is missing, damaged or not to be trusted."""
    with suppress(OSError), _opened(path) as folder:
        with open(name + _SUFFIX, "rb", opener=functools.partial(os.open, dir_fd=folder)) as file:
            _check_writers(file.fileno())
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
            with suppress(OSError):
                os.utime(file.fileno())
        if checksum == hashlib.sha256(content).digest():
            return content
    return None


def write(path: Path, name: str, content: bytes) -> bool:
    """Whether it could be written. Other processes see all of the file or none."""
    with suppress(OSError):
        path.mkdir(0o755, parents=True, exist_ok=True)
        _trim(path)
        with _opened(path) as folder:
            unfinished = uuid.uuid4().hex + _SUFFIX
            with open(unfinished, "xb", opener=functools.partial(os.open, mode=0o644, dir_fd=folder)) as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(unfinished, name + _SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)
            return True
    return False


def write_everywhere(name: str, content: bytes) -> bool:
    """Whether any folder took it."""
    written = [write(path, name, content) for path in paths()]
    return any(written)


@functools.cache
def _trim(path: Path) -> None:
    """Once in a process, before it first adds to the folder."""
    with _opened(path) as folder, suppress(FileNotFoundError):  # Another process may be at it too.
        files = [(file.name, file.stat()) for file in os.scandir(folder) if file.name.endswith(_SUFFIX)]
        size = 0
        for name, status in sorted(files, key=lambda file: -file[1].st_mtime):
            size += status.st_size
            if size > _MAX_BYTES:
                os.unlink(name, dir_fd=folder)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _check_writers(folder)
        yield folder
    finally:
        os.close(folder)


def _check_writers(descriptor: int) -> None:
    """Root, and whoever owns this source, could change the program anyway."""
    status = os.fstat(descriptor)
    is_trusted = status.st_uid in (os.geteuid(), 0, Path(__file__).stat().st_uid)
    if not is_trusted or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("other users can write there")
