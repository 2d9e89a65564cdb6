"""Each connection takes a file descriptor. Without one, the event loop drops new connections in silence."""

import math
import os
import resource
import time
from contextlib import suppress

from streamer.logs import get_logger

_WARN_EVERY_S = 30.0
_warned_s = -math.inf

log = get_logger(__name__)


def raise_limit() -> None:
    """To the hard limit. The soft one is often 1,024, which a few clients' pools fill."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS refuses its own hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def warn_if_none_is_left() -> None:
    global _warned_s
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        if time.monotonic() - _warned_s >= _WARN_EVERY_S:
            _warned_s = time.monotonic()
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            log.warning(
                "out of file descriptors, so new connections are dropped; raise the limit", limit=limit
            )
