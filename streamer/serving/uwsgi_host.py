"""What a scorer must know when it runs inside uWSGI.

By default uWSGI loads the program in one process, and forks its workers from C. Python is not told: no
at-fork hook runs, and a worker hangs for good if another thread held the GIL at that moment. So that process
must be left with no thread of ours.
"""

import os
import sys
from collections.abc import Callable

from streamer.logs import get_logger

log = get_logger(__name__)


def will_fork() -> bool:
    """Whether this is the process that uWSGI forks its workers from."""
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not hasattr(uwsgi, "worker_id"):
        return False
    # Mules and spoolers have no worker's id either. Without a master, its process id is given as 0.
    return uwsgi.worker_id() == 0 and uwsgi.masterpid() in (0, os.getpid())


def after_fork(work: Callable[[], None]) -> None:
    """Have each worker do this before its first request. There is one hook, which the program may replace."""
    hooks = vars(sys.modules["uwsgi"])
    earlier = hooks.get("post_fork_hook")

    def both() -> None:
        work()
        if earlier:
            earlier()

    hooks["post_fork_hook"] = both


def warn_if_threads_are_off() -> None:
    """That is the default before uWSGI 2.0.27. A worker then holds the GIL while it waits for a request."""
    if not getattr(sys.modules.get("uwsgi"), "has_threads", True):
        log.warning(
            "uWSGI runs threads only during requests, so the model lags while there are few. "
            "Start uWSGI with --enable-threads."
        )
