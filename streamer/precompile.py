"""Fills the cache of kernels from two processes, since Numba compiles on one core.

A step that has run leaves a mark in the cache, so a later start begins no process for it. Marks only save
time: whoever misses a kernel compiles it.
"""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from threading import Event

from streamer import warm_up
from streamer.compiled import cache, folders, processor
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.monitoring.reports import Role

Step = Callable[[], None]

#: A free process takes the next step, so long ones come first. The scorer's begins with the extractor, and
#: the others that call it come so late that they find it in the cache.
STEPS: tuple[Step, ...] = (
    warm_up.compile_scorer,
    warm_up.compile_joiner,
    warm_up.compile_looks,
    warm_up.compile_json,
    warm_up.compile_learner,
    warm_up.compile_protobuf,
    warm_up.compile_avro,
    warm_up.compile_extractor,
    warm_up.compile_reports,
)
#: The order above counts on two. A third would compile the extractor again, for the learner.
_PROCESSES = 2
_DECODERS = {"json": warm_up.compile_json, "avro": warm_up.compile_avro, "protobuf": warm_up.compile_protobuf}
_POLL_S = 0.05


class Compilation:
    """Begins steps in their order, in the background, unless there is nowhere to keep what they compile."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        if not steps or not folders.write_everywhere("writable", b""):
            return
        # The queue is a pipe with a byte for each step, since only one reader gets a byte.
        queue, filling = os.pipe()
        os.write(filling, bytes(map(STEPS.index, steps)))
        os.close(filling)
        # -P keeps the working folder off the path. In its own session, Ctrl-C reaches only us.
        command = [sys.executable, "-P", "-m", __name__]
        for _ in range(min(len(steps), _PROCESSES)):
            self._processes.append(subprocess.Popen(command, stdin=queue, start_new_session=True))
        os.close(queue)

    def wait(self, stopping: Event | None = None) -> bool:
        """Whether no step has failed."""
        stopping = stopping or Event()
        while any(process.poll() is None for process in self._processes):
            if stopping.wait(_POLL_S):
                break
        return not any(process.returncode for process in self._processes)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()


def service_steps(config: Config, roles: Collection[Role]) -> list[Step]:
    steps = [warm_up.compile_learner if "learn" in roles else warm_up.compile_extractor]
    has_looks = "learn" in roles and config.join.has_first_look
    if has_looks or "join" in roles:
        formats = config.impressions.format, config.clicks.format
        steps.append(warm_up.compile_joiner)
        steps += [step for name, step in _DECODERS.items() if name in formats]
    if has_looks:
        steps.append(warm_up.compile_looks)
    return steps


def not_yet_run(steps: Sequence[Step]) -> list[Step]:
    return [
        step for step in steps if all(folders.read(path, _mark(step)) is None for path in folders.paths())
    ]


def compile_kernels() -> None:
    """Marked steps run too, which replaces any kernel that is lost or damaged."""
    with closing(Compilation(STEPS)) as compilation:
        if not compilation.wait():
            raise StreamerError("a process that compiled kernels failed, or was killed for lack of memory.")
    if not_yet_run(STEPS):
        raise StreamerError(folders.advice())
    processor.note()


def _mark(step: Step) -> str:
    """Each installation has its own, since a step may have found its kernels in that one's folder."""
    return cache.name_for(step, __file__)


def _work_off_queue() -> None:
    # The compiler makes many objects and frees few, so the collector would take an eighth of its time.
    gc.disable()
    while taken := os.read(sys.stdin.fileno(), 1):
        step = STEPS[taken[0]]
        step()
        folders.write_everywhere(_mark(step), b"")
    # Otherwise the exit would collect them all.
    gc.freeze()


if __name__ == "__main__":
    _work_off_queue()
