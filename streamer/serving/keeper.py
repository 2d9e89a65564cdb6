"""`streamer follow`: keeps a scorer's models in a mapped file."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer.serving.mapped.reading import is_mapped_file
from streamer.serving.mapped.writing import MappedFile
from streamer.serving.model import ServedModel
from streamer.serving.scorer import Scorer

_POLL_S = 0.02
_RETRY_S = 5.0

log = get_logger(__name__)


def keep_file(path: Path, scorer: Scorer, stopping: Event) -> None:
    """Until it is stopped. Any file from before stays until the scorer has a model."""
    file: MappedFile | None = None
    written: list[ServedModel] = []
    with _alone(path):
        while not stopping.wait(_POLL_S):
            if not scorer.ready:
                continue
            models = scorer.models
            if file and not file.is_in_place:
                file = None
            if file and list(map(id, models)) == list(map(id, written)):
                continue
            try:
                if not (file and file.add(models)):
                    file = None
                    file = MappedFile(path, models)
                    log.info(
                        "wrote the file", path=str(path), model=models[0].name, version=models[0].version
                    )
            except OSError as error:
                log.warning("cannot write the file, so its readers keep their model", cause=str(error))
                stopping.wait(_RETRY_S)
            written = models


def write_file(path: Path, model: ServedModel) -> None:
    with _alone(path):
        MappedFile(path, [model])


@contextmanager
def _alone(path: Path) -> Iterator[None]:
    """The lock is on another file, since this one is replaced."""
    lock_path = path.with_name(f".{path.name}.lock")
    # With a lock beside it the file was ours, however damaged it is now.
    if path.exists() and not lock_path.exists() and not is_mapped_file(path):
        raise StreamerError(f"{path} is some other file, which would be replaced. Give another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with lock_path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamerError(f"another `streamer follow` keeps {path}") from None
        yield
