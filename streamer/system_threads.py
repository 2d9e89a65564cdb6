"""Threads and locks of the operating system, for code that runs inside someone else's program.

gevent and eventlet replace the contents of `threading` and `_thread`, before or after Streamer is imported.
A thread is then a greenlet, and one that waits inside Kafka's client stops the whole program.
"""

import _thread
import importlib.machinery
import time
from collections.abc import Callable
from typing import Any, ClassVar


def _unpatched_thread_module() -> Any:
    """A second instance of the built-in module, which no patch reaches."""
    spec = importlib.machinery.ModuleSpec("_thread", None, origin="built-in")
    module = importlib.machinery.BuiltinImporter.create_module(spec)
    assert module
    importlib.machinery.BuiltinImporter.exec_module(module)
    return module


_system = _unpatched_thread_module()
reentrant_lock: Callable[[], _thread.RLock] = _system.RLock


class Latch:
    """Like `threading.Event`, but it cannot be cleared."""

    def __init__(self) -> None:
        self.is_set = False
        self._setter = _system.allocate_lock()
        self._gate = _system.allocate_lock()
        self._gate.acquire()

    def set(self) -> None:
        if self._setter.acquire(blocking=False):
            self.is_set = True
            self._gate.release()

    def wait(self, timeout_s: float = _thread.TIMEOUT_MAX) -> bool:
        if self._gate.acquire(timeout=max(timeout_s, 0)):
            self._gate.release()
        return self.is_set


class SystemThread:
    """Starts `work` at once. The process does not wait for it at exit."""

    _running: ClassVar[set["SystemThread"]] = set()

    def __init__(self, work: Callable[[], None]) -> None:
        self._ended = Latch()
        self._running.add(self)
        _system.start_new_thread(self._run, (work,))

    @classmethod
    def join_all(cls, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        while (running := list(cls._running)) and time.monotonic() < deadline_s:
            running[0].join(deadline_s - time.monotonic())

    def join(self, timeout_s: float) -> None:
        self._ended.wait(timeout_s)

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            self._running.discard(self)
            self._ended.set()
