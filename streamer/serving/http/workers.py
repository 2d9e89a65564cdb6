"""Runs work in forked processes, and starts one again if it dies.

Uvicorn's own supervisor gives all workers one listener, and starts each afresh, without the model.
"""

import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess

from streamer.logs import get_logger
from streamer.system_threads import Latch

_CHECK_EVERY_S = 0.5

log = get_logger(__name__)


def supervise(jobs: Sequence[Callable[[], None]], stopping: Latch, before_stop: Callable[[], None]) -> None:
    """Block until `stopping` is set. Then send the workers SIGTERM, and wait for them."""
    workers: list[BaseProcess] = []
    try:
        workers.extend(map(_start, jobs))
        while not stopping.wait(_CHECK_EVERY_S):
            for number, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning("a worker has ended, and is started again", exit_code=worker.exitcode)
                    workers[number] = _start(jobs[number])
    finally:
        before_stop()
        # Python forgets a signal that comes just after a fork, so this sends it until it has worked.
        while alive := [worker for worker in workers if worker.is_alive()]:
            for worker in alive:
                worker.terminate()
            alive[0].join(_CHECK_EVERY_S)


def _start(job: Callable[[], None]) -> BaseProcess:
    worker = multiprocessing.get_context("fork").Process(target=job)
    worker.start()
    return worker
