"""Fills the cache of kernels from two processes, since Numba compiles on one core.

A step that has run leaves a mark in the cache, so a later start begins no process for it. Marks only save
time: whoever misses a kernel compiles it.
"""

import gc
import subprocess
import sys
from collections.abc import Callable, Collection
from contextlib import closing
from threading import Event

from streamer import warm_up
from streamer.compiled import cache, folders, processor
from streamer.config import Config
from streamer.errors import StreamerError
from streamer.monitoring.reports import Role

Step = Callable[[], None]

#: Each process's steps, which take about equally long. The extractor is a third of all the work. The
#: learner and the scorer call it, so they come after it, or so late in the other process that it is cached.
LANES: tuple[tuple[Step, ...], ...] = (
    (warm_up.compile_extractor, warm_up.compile_learner, warm_up.compile_protobuf),
    (
        warm_up.compile_joiner,
        warm_up.compile_looks,
        warm_up.compile_json,
        warm_up.compile_avro,
        warm_up.compile_reports,
        warm_up.compile_frames,
        warm_up.compile_scorer,
    ),
)
_DECODERS = {"json": warm_up.compile_json, "avro": warm_up.compile_avro, "protobuf": warm_up.compile_protobuf}
_POLL_S = 0.05


class Compilation:
    """Runs steps in the background, unless there is nowhere to keep what they compile."""

    def __init__(self, steps: Collection[Step]) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        if not steps or not folders.write_everywhere("writable", b""):
            return
        for lane in LANES:
            if names := [step.__name__ for step in lane if step in steps]:
                # -P keeps the working folder off the path. In its own session, Ctrl-C reaches only us.
                command = [sys.executable, "-P", "-m", __name__, *names]
                self._processes.append(subprocess.Popen(command, start_new_session=True))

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
    steps = [warm_up.compile_extractor]
    has_looks = "learn" in roles and config.join.has_first_look
    if "learn" in roles:
        steps.append(warm_up.compile_learner)
    if has_looks:
        steps.append(warm_up.compile_looks)
    if has_looks or "join" in roles:
        formats = config.impressions.format, config.clicks.format
        steps += [warm_up.compile_joiner, *(step for name, step in _DECODERS.items() if name in formats)]
    return steps


def not_yet_run(steps: Collection[Step]) -> list[Step]:
    return [
        step for step in steps if all(folders.read(path, _mark(step)) is None for path in folders.paths())
    ]


def compile_kernels() -> None:
    """Marked steps run too, which replaces any kernel that is lost or damaged."""
    steps = [step for lane in LANES for step in lane]
    with closing(Compilation(steps)) as compilation:
        if not compilation.wait():
            raise StreamerError("a process that compiled kernels failed, or was killed for lack of memory.")
    if not_yet_run(steps):
        raise StreamerError(folders.advice())
    processor.note()


def _mark(step: Step) -> str:
    """Each installation has its own, since a step may have found its kernels in that one's folder."""
    return cache.name_for(step, __file__)


if __name__ == "__main__":
    # The compiler makes many objects, and at the usual threshold an eighth of its time goes to the collector.
    gc.set_threshold(100_000)
    for name in sys.argv[1:]:
        chosen = getattr(warm_up, name)
        chosen()
        folders.write_everywhere(_mark(chosen), b"")
