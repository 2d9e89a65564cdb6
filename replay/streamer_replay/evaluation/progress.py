"""Progress of a pass over the examples, on standard error."""

import time
from collections.abc import Generator

from rich.console import Console
from rich.progress import Progress

from streamer.logs import get_logger
from streamer_replay.evaluation.protocol import Protocol, Step

_LOG_EVERY_S = 30
_log = get_logger(__name__)


def tracked(protocol: Protocol, title: str) -> Generator[Step, None, None]:
    """Moves a bar on a terminal, and logs now and then elsewhere."""
    console, done, logged_s = Console(stderr=True), 0, time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=protocol.count)
        for step in protocol:
            yield step
            done += len(step.examples)
            progress.update(task, completed=done)
            if not console.is_terminal and time.monotonic() - logged_s > _LOG_EVERY_S:
                _log.info(title, examples=done, total=protocol.count)
                logged_s = time.monotonic()
