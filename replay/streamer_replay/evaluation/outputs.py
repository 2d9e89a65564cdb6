"""Writes a report, predictions or a submission whole, and never over a file of another kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from streamer.whole_files import check_target, draft_of

#: How each kind of file begins.
REPORT = "<!doctype html>\n<!-- Streamer evaluation -->\n"
PREDICTIONS = "id,time,label,blend\n"
SUBMISSION = "ID,IsClick\n"


def check_output(path: Path, beginning: str) -> None:
    check_target(path, beginning.encode(), "earlier result of this kind")


@contextmanager
def replacing(path: Path, beginning: str) -> Iterator[TextIO]:
    check_output(path, beginning)
    with draft_of(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        yield file
