"""Logging: readable on a terminal, JSON Lines otherwise, always on standard error.

Code logs a message with keyword details, through structlog. Each entry becomes an ordinary `logging`
record, with the details both in its text and attached to it. An ad server's own handlers show the text.
In Streamer's own processes, `configure_logging` renders the attached details instead.
"""

import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each line, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def get_logger(name: str) -> Any:
    """A structured logger that writes through `logging`, so a host program keeps control of it."""
    return structlog.wrap_logger(
        logging.getLogger(name),
        wrapper_class=structlog.stdlib.BoundLogger,
        processors=[structlog.stdlib.filter_by_level, _to_record],
    )


def _to_record(logger: object, level: str, entry: EventDict) -> EventDict:
    """A structlog entry as the keyword arguments of a call to `logging`."""
    exc_info = entry.pop("exc_info", None)
    details = " ".join(f"{key}={value!r}" for key, value in entry.items() if key != "event")
    return {"msg": f"{entry['event']} {details}".strip(), "extra": {"entry": entry}, "exc_info": exc_info}


def _from_record(logger: object, level: str, entry: EventDict) -> EventDict:
    """Get back the details that `_to_record` attached. Other libraries' records have none."""
    return {**entry, **getattr(entry["_record"], "entry", {})}


def configure_logging() -> None:
    """Set up logging for a process that Streamer owns."""
    processors = structlog.processors
    rendering: list[Any] = (
        [processors.TimeStamper("%H:%M:%S", utc=False), structlog.dev.ConsoleRenderer(sort_keys=False)]
        if sys.stderr.isatty()
        else [processors.TimeStamper("iso"), processors.format_exc_info, processors.JSONRenderer()]
    )
    handler = _StandardError()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[_from_record, structlog.stdlib.add_log_level],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("streamer", "streamer_replay"):
        logging.getLogger(package).setLevel(logging.INFO)
