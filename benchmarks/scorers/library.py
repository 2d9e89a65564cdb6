"""Times the C library, from C and from Go."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import msgpack

from benchmarks.rig import STREAMER

_GO = Path(__file__).parents[2] / "examples/go"
_ENCODERS = {"msgpack": msgpack.packb, "JSON": lambda body: json.dumps(body, separators=(",", ":")).encode()}


def library_us(folder: Path, model: Path, events: list[dict[str, Any]]) -> Iterator[tuple[str, str, float]]:
    """For each language and encoding, the time to score one event."""
    lib, file, bodies, program = (folder / name for name in ("lib", "mapped", "bodies", "calls"))
    linking = [f"-L{lib}", f"-Wl,-rpath,{lib}"]
    settings = {"CGO_CFLAGS": f"-O2 -I{lib}", "CGO_LDFLAGS": " ".join(linking)}
    settings |= {"STREAMER_FILE": str(file), "STREAMER_REQUESTS": str(bodies)}

    def run(*command: object) -> str:
        return subprocess.check_output(list(map(str, command)), text=True, cwd=_GO, env=os.environ | settings)

    run(*STREAMER, "library", lib)
    run(*STREAMER, "follow", file, "--model-file", model)
    run("cc", "-O2", Path(__file__).with_name("calls.c"), f"-I{lib}", *linking, "-lstreamer", "-o", program)
    for name, encode in _ENCODERS.items():
        encoded = [encode({"events": [event]}) for event in events]
        bodies.write_bytes(b"".join(len(body).to_bytes(4, "little") + body for body in encoded))
        yield "C", name, median(float(run(program, file, bodies)) for _ in range(5))
        report = run(
            "go", "test", "-run=NONE", "-bench=Score", "-benchtime=200000x", "-count=5", "./streamer"
        )
        yield "Go", name, median(float(ns) / 1000 for ns in re.findall(r"([\d.]+) ns/op", report))
