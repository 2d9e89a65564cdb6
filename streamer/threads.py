"""Ways to do two things at once. Kernels and the Kafka client release the GIL, so threads use both cores."""

import ctypes
import platform
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

_Batch = TypeVar("_Batch")
#: The number of the `mallopt` setting that limits how many heaps there are, from glibc's malloc.h.
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Make all threads allocate from one heap. Call this before any starts.

    By default glibc gives each thread a heap, and each heap holds on to its own peak. That costs a busy
    service some 200 MB and gains no speed. Freed buffers are left in the heap, since giving them back to
    the system at once makes every batch pay for page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def one_ahead(batches: Iterator[_Batch]) -> Generator[_Batch, None, None]:
    """The same batches, each made in a second thread while the caller is busy with the one before."""
    make = partial(next, batches, None)
    with ThreadPoolExecutor(1) as thread:
        batch = make()
        while batch is not None:
            coming = thread.submit(make)
            yield batch
            batch = coming.result()


def in_thread(name: str, work: Callable[[], None]) -> Future[None]:
    """Run `work` in a daemon thread.

    An executor's threads are waited for at exit, so one that hangs on a dead broker would keep the
    process alive.
    """
    future = Future[None]()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future
