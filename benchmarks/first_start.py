"""Times `streamer compile` and `streamer demo` from an empty cache, against another installation.

python -m benchmarks.first_start OTHER/.venv/bin/streamer [compile] [demo]

The cores must be idle, and an earlier demo must have downloaded Kafka. The demo's time ends with its auction.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_MOST_RATIO = 0.6


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _wall_s(streamer: Path, command: str) -> float:
    print(streamer, command)
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty, "PYTHONUNBUFFERED": "1"}
        cpu_s = _children_cpu_s()
        started_s = time.monotonic()
        wall_s = 0.0
        with subprocess.Popen([streamer, command], env=environment, cwd=empty, stdout=subprocess.PIPE) as run:
            for line in run.stdout or ():
                wall_s = time.monotonic() - started_s
                print(f"{wall_s:6.1f} s  {line.decode().rstrip():.70}", flush=True)
        if run.returncode:
            sys.exit(f"{command} failed")
        wall_s = wall_s or time.monotonic() - started_s
    print(f"{wall_s:6.1f} s in all, and {_children_cpu_s() - cpu_s:.1f} s of CPU", flush=True)
    return wall_s


def main() -> None:
    other, *commands = sys.argv[1:]
    own = Path(sys.executable).with_name("streamer")
    ratios = {
        command: _wall_s(own, command) / _wall_s(Path(other).absolute(), command)
        for command in commands or ("compile", "demo")
    }
    for command, ratio in ratios.items():
        print(f"{command}: {ratio:.2f} of the other's time; the target is {_MOST_RATIO}")
    sys.exit(max(ratios.values()) > _MOST_RATIO)


if __name__ == "__main__":
    main()
