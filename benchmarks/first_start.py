"""Times `streamer compile` and `streamer demo` from an empty cache, against another installation.

python -m benchmarks.first_start OTHER/.venv/bin/streamer [compile] [demo]

The cores must be idle, and an earlier demo must have downloaded Kafka. On a busy machine, only the CPU times
mean anything: that of the longest process is about what `compile` would take on an idle one.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_MOST_RATIO = 0.6
_SAMPLE_S = 0.2


class Times(NamedTuple):
    wall_s: float
    cpu_s: float
    longest_cpu_s: float


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _longest_cpu_s(run: subprocess.Popen[str]) -> float:
    """The most CPU time of any process below this one, until `run` ends."""
    longest_s = 0.0
    while run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process().children(recursive=True):
                used = process.cpu_times()
                longest_s = max(longest_s, used.user + used.system)
        time.sleep(_SAMPLE_S)
    return longest_s


def _measure(streamer: Path, command: str) -> Times:
    print(streamer, command)
    with tempfile.TemporaryDirectory() as empty, ThreadPoolExecutor() as threads:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty, "PYTHONUNBUFFERED": "1"}
        cpu_before_s = _children_cpu_s()
        started_s = time.monotonic()
        with subprocess.Popen(
            [streamer, command], env=environment, cwd=empty, stdout=subprocess.PIPE, text=True
        ) as run:
            longest = threads.submit(_longest_cpu_s, run)
            for line in run.stdout or ():
                print(f"{time.monotonic() - started_s:6.1f} s  {line.rstrip():.70}", flush=True)
        wall_s = time.monotonic() - started_s
    if run.returncode:
        sys.exit(f"{command} failed")
    return Times(wall_s, _children_cpu_s() - cpu_before_s, longest.result())


def main() -> None:
    other, *commands = sys.argv[1:]
    is_missed = False
    for command in commands or ("compile", "demo"):
        ours = _measure(Path(sys.executable).with_name("streamer"), command)
        theirs = _measure(Path(other).absolute(), command)
        for name, our_s, their_s in zip(("wall", "CPU", "longest process's CPU"), ours, theirs, strict=True):
            print(f"{command}, {name}: {our_s:.1f} s against {their_s:.1f} s, or {our_s / their_s:.2f}")
        is_missed |= ours.wall_s > _MOST_RATIO * theirs.wall_s
    sys.exit(f"a wall time is over {_MOST_RATIO} of the other's" if is_missed else 0)


if __name__ == "__main__":
    main()
