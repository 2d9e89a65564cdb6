"""Keeps the joined impressions of a folder, and builds them again when its files change."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer_replay.avito import files

#: Increase this whenever a change makes the same files give another cache. Old caches are then rebuilt.
VERSION = 1
_COUNTS = "counts.json"
_log = get_logger(__name__)


@dataclass(frozen=True)
class Cache:
    path: Path
    synthetic: bool
    #: The rows of each file, and what became of the context ads among them.
    counts: Mapping[str, int]


def open_cache(folder: Path, home: Path | None) -> Cache:
    """The cache of a folder, under `home` if that is given. It is built now if need be."""
    folder = folder.resolve()
    sources = files.source_files(folder)
    synthetic = (folder / files.MARKER).exists()
    truth = folder / files.TRUTH if synthetic and (folder / files.TRUTH).exists() else None
    inputs = [*sources.values(), *([truth] if truth else [])]
    name = "joined-" + _digest([VERSION, [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in inputs]])
    path = _root(folder, home, name) / name
    if not path.exists():
        with _locked(path.parent):
            # Another process may have built it while this one waited.
            if not path.exists():
                _build(sources, truth, path)
    try:
        counts = json.loads((path / _COUNTS).read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise damaged(path, error) from None
    _report(folder, sources, counts)
    return Cache(path, synthetic, counts)


def damaged(path: Path, cause: object) -> StreamerError:
    return StreamerError(f"the cache {path} is damaged ({cause}). Delete it, and it will be built again.")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _root(folder: Path, home: Path | None, name: str) -> Path:
    """A folder that holds nothing but caches of `folder`."""
    if home is None:
        beside = folder / "streamer-cache"
        # The superuser may write anywhere, but should respect a folder that is marked read-only.
        if (beside / name).exists() or (os.access(folder, os.W_OK) and folder.stat().st_mode & 0o222):
            return beside
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streamer")
    return home.resolve() / f"avito-{_digest(str(folder))}"


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    root.mkdir(parents=True, exist_ok=True)
    with (root / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _log.info("Waiting for another process to build the cache", cache=str(root))
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _build(sources: Mapping[files.AvitoTable, Path], truth: Path | None, path: Path) -> None:
    # Imported here, so that reading a cache does not wait for DuckDB to load.
    from streamer_replay.avito.build import build, open_database
    from streamer_replay.database import OUT_OF_ROOM, first_line

    _log.info("Building the cache; later runs reuse it", cache=str(path))
    scratch = path.parent / "unfinished"
    for stale in [*path.parent.glob("joined-*"), *path.parent.glob(scratch.name)]:
        shutil.rmtree(stale)
    result = scratch / "result"
    result.mkdir(parents=True)
    try:
        with open_database(scratch) as database:
            counts = build(database, sources, truth, result)
        (result / _COUNTS).write_text(json.dumps(counts, indent=1), "utf-8")
        for written in result.iterdir():
            with written.open("rb") as file:
                os.fsync(file.fileno())
        # Only a whole cache ever has the final name.
        result.rename(path)
    except OUT_OF_ROOM as error:
        raise StreamerError(
            f"could not build the cache in {path.parent}: {first_line(error)}. "
            "Make room, or name another folder with --cache."
        ) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _report(folder: Path, sources: Mapping[files.AvitoTable, Path], counts: Mapping[str, int]) -> None:
    """Log what the files lack. This runs at every opening: the user may not have seen the cache built."""
    if missing := [table.name for table in files.TABLES if table not in sources]:
        _log.warning("Files are missing, so their fields are empty", folder=str(folder), files=missing)
    if rows := counts["rows_without_search"]:
        _log.warning("Context ads are left out: SearchInfo lacks their search, and so their time", rows=rows)
    if counts["repeated_rows"] or counts["repeated_searches"]:
        _log.info(
            "Repeated lines count once",
            context_ads=counts["repeated_rows"],
            searches=counts["repeated_searches"],
        )
