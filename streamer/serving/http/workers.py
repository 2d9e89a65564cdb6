"""Runs work in forked processes, and starts one again if it dies.

Uvicorn's own supervisor gives all workers one listener, and starts each afresh, with no shared memory.
"""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from streamer.errors import StreamerError
from streamer.logs import get_logger
from streamer.threads import in_thread

#: A worker that fails by itself this soon after the start would do so again.
_STARTING_S = 10.0
_RESTART_S = 0.5
_ORPHAN_CHECK_S = 1.0

log = get_logger(__name__)


def supervise(jobs: Sequence[Callable[[], None]], before_stop: Callable[[], None]) -> None:
    """Block until SIGTERM or SIGINT, which is passed on to the workers."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began_s = time.monotonic()
    workers: list[BaseProcess] = []
    try:
        workers.extend(map(_start, jobs))
        while True:
            wait([worker.sentinel for worker in workers])
            time.sleep(_RESTART_S)
            for number, worker in enumerate(workers):
                if worker.exitcode is None:
                    continue
                if worker.exitcode > 0 and time.monotonic() - began_s < _STARTING_S:
                    raise StreamerError("a worker could not start")
                log.warning("a worker has ended, and is started again", exit_code=worker.exitcode)
                workers[number] = _start(jobs[number])
    except KeyboardInterrupt:
        pass
    finally:
        before_stop()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _start(job: Callable[[], None]) -> BaseProcess:
    worker = multiprocessing.get_context("fork").Process(target=_work, args=(job, os.getpid()))
    worker.start()
    return worker


def _work(job: Callable[[], None], parent: int) -> None:
    def stop_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_ORPHAN_CHECK_S)
        os.kill(os.getpid(), signal.SIGTERM)

    in_thread("parent", stop_with_the_parent)
    try:
        job()
    except KeyboardInterrupt:
        pass
    except (StreamerError, OSError) as error:
        sys.exit(f"error: {error}")
