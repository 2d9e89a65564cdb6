"""Progress of long work, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from streamer.logs import get_logger

_log = get_logger(__name__)


@contextmanager
def steps(title: str, total: int) -> Iterator[Callable[[str], None]]:
    """Yields a function to call as each step begins. It moves a bar on a terminal, and logs elsewhere."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=total)
        begun = count()

        def step(name: str) -> None:
            done = next(begun)
            progress.update(task, completed=done, description=f"{title}: {name}")
            if not console.is_terminal:
                _log.info(title, step=name, done=done, total=total)

        yield step
