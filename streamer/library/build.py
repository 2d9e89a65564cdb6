"""Builds libstreamer.so, for a wheel or for `streamer library`."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from streamer.compiled import ahead, prebuilt
from streamer.errors import StreamerError
from streamer.features.extractor import EXTRACT
from streamer.library import entries
from streamer.library.exercise import exercise_scorer
from streamer.serving.engine import answering, failures, workspace
from streamer.serving.mapped.format import check_file

_HERE = Path(__file__).parent
_EXPORTS = (EXTRACT, answering.answer, check_file, entries.serve, entries.live_fact)
#: The names that library.c takes from each module.
_CONSTANTS = {
    answering: ("PREDICT", "RANK"),
    failures: ("NEEDS_WORKSPACE", "OTHER_FORMAT"),
    workspace: (
        "NEXT",
        "EVENT_AT_FAULT",
        "VERSION",
        "NAME_AT",
        "NAME_SIZE",
        "ANSWER",
        "EXTRACTOR",
        "FIRST_BYTES",
    ),
}


def write_library(folder: Path) -> None:
    """The library that came with the installation, or else a new one; and its header."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # A running program may have the last one mapped, so it is replaced and not overwritten.
        draft = Path(scratch, prebuilt.LIBRARY.name)
        if prebuilt.LIBRARY.exists():
            shutil.copyfile(prebuilt.LIBRARY, draft)
        else:
            build(draft)
        draft.replace(folder / draft.name)
    shutil.copyfile(_HERE / "streamer.h", folder / "streamer.h")


def build(target: Path) -> None:
    compiler = _c_compiler()
    with tempfile.TemporaryDirectory() as scratch:
        kernels = Path(scratch, "kernels.o")
        Path(scratch, "constants.h").write_text(_constants())
        # Numba must be told of the processor before it is imported, so this takes a process of its own.
        settings = {name: value for name, value in os.environ.items() if name != "NUMBA_BOUNDSCHECK"}
        _run([sys.executable, "-P", "-m", __name__, kernels], settings | ahead.PORTABLE_ENVIRONMENT)
        flags = ["-shared", "-fPIC", "-O2", "-pthread", "-I", scratch]
        if sys.platform == "linux":
            flags += ["-s", "-Wl,--no-undefined", "-Wl,-z,noexecstack", f"-Wl,-soname,{target.name}"]
        _run([*compiler, *flags, _HERE / "library.c", kernels, "-lm", "-o", target], dict(os.environ))


def _c_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if shutil.which(command[0]):
        return command
    if find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    raise StreamerError("building the library needs a C compiler: install one as `cc`, or name it in CC")


def _constants() -> str:
    lines = [
        f"#define {name} ({getattr(module, name)})" for module, names in _CONSTANTS.items() for name in names
    ]
    cases = " ".join(f"case {code}: return {json.dumps(text)};" for code, text in failures.DETAILS.items())
    return "\n".join([*lines, f"#define ERROR_CASES {cases}", ""])


def _run(command: list[str | Path], environment: dict[str, str]) -> None:
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StreamerError(f"the library could not be built: {done.stderr.strip()[-2000:]}")


if __name__ == "__main__":
    with ahead.recording() as called:
        exercise_scorer()
    Path(sys.argv[1]).write_bytes(ahead.object_code(called, _EXPORTS))
