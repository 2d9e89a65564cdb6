"""The present scorer against the release's, each with its own default model of the same synthetic traffic.

    python -m benchmarks.scorers [--release DIR]

Exits 1 if a figure is over a tenth higher than the release's, or if one event is not scored twice as fast
from Python, five times from C and Go, and three times from their JSON.
"""

import argparse
import http.client
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet

from benchmarks.release.__main__ import export_release
from benchmarks.rig import STREAMER, Checks, Rig, measure, open_rig, report, until
from benchmarks.scorers.library import library_us
from benchmarks.serving import AD_FIELDS
from benchmarks.traffic import Traffic, load
from streamer.broker.node import free_port
from streamer.clock import now_ms

_ROWS = 1_000_000
_HTTP_REQUESTS = 3000
_HTTP_ROUNDS = 5


def write_inputs(folder: Path) -> list[dict[str, Any]]:
    """A frame, and requests to rank 100 candidates. Returns those."""
    table = pa.Table.from_batches([stretch.fields for stretch in Traffic(_ROWS, 0).stretches()])
    pyarrow.parquet.write_table(table, folder / "events.parquet")
    events = table[:10_000].to_pylist()
    requests = [
        {
            "candidates": [
                {name: event[name] for name in AD_FIELDS} | {"bid": event["price"]}
                for event in events[start : start + 100]
            ],
            "context": {name: value for name, value in events[start].items() if name not in AD_FIELDS},
            "slots": 3,
        }
        for start in range(0, len(events), 100)
    ]
    (folder / "requests.json").write_text(json.dumps(requests), encoding="utf-8")
    return requests


def http_cpu_us(command: list[str], requests: list[dict[str, Any]]) -> tuple[float, float]:
    """The server's CPU time to rank, and to score one event, on a connection that is kept open."""
    port = free_port()
    server = psutil.Popen([*command, "--port", str(port)])

    def connect() -> http.client.HTTPConnection | None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        with suppress(ConnectionError):
            connection.connect()
            return connection
        return None

    def cpu_us(path: str, messages: list[dict[str, Any]], answers: str, expected: int) -> float:
        bodies = [json.dumps(message).encode() for message in messages]
        spent_s = []
        for count in (len(bodies), _HTTP_REQUESTS):
            for number in range(count):
                connection.request("POST", path, bodies[number % len(bodies)])
                if len(json.loads(connection.getresponse().read())[answers]) != expected:
                    raise RuntimeError("a wrong answer")
            spent_s.append(sum(server.cpu_times()[:2]))
        return (spent_s[1] - spent_s[0]) / _HTTP_REQUESTS * 1e6

    singles = [{"events": [each["context"] | each["candidates"][0]]} for each in requests]
    try:
        connection = until(connect, 200)
        return cpu_us("/rank", requests, "winners", 3), cpu_us("/score", singles, "scores", 1)
    finally:
        server.kill()
        server.wait()


def checks(rig: Rig, release: Path) -> Checks:
    config = rig.configure("traffic")
    rig.create_topics(config)
    load(config, Traffic(_ROWS, now_ms() - _ROWS - 600_000))
    requests = write_inputs(rig.folder)
    figures = []
    servers = []
    for code in (release, Path(__file__).parents[2]):
        env = ["env", f"PYTHONPATH={code}{os.pathsep}{code / 'replay'}"]
        folder = rig.configure("traffic").state_dir.parent
        model = folder / "model"
        measure([*env, *STREAMER, "run", "--drain"], folder)
        measure([*env, *STREAMER, "models", "export", str(model)], folder)
        arguments = Path(__file__).with_name("calls.py"), model, "events.parquet", "requests.json"
        own = json.loads(measure([*env, sys.executable, *map(str, arguments)], rig.folder)[1])
        serve = ["env", "-C", str(folder), *env[1:], *STREAMER, "serve", "--model-file", str(model)]
        servers.append(serve)
        figures.append(own | {"bytes": model.stat().st_size})
    rounds = [[http_cpu_us(serve, requests) for serve in servers] for _ in range(_HTTP_ROUNDS)]
    old, new = figures
    for own, own_rounds in zip(figures, zip(*rounds, strict=True), strict=True):
        own["http_rank"], own["http_score"] = map(median, zip(*own_rounds, strict=True))
    for key, what in (
        ("score", "score, µs of CPU"),
        ("score_many", "score_many of 100, µs of CPU"),
        ("rank", "rank of 100, µs of CPU"),
        ("http_rank", "POST /rank of 100, µs of CPU"),
        ("http_score", "POST /score of 1, µs of CPU"),
        ("frame_s", "a frame of a million rows, s"),
        ("bytes", "a full model, bytes"),
    ):
        ratio = new[key] / old[key]
        most = 0.5 if key == "score" else 1.1
        yield f"{what}: {new[key]:,.1f} against {old[key]:,.1f}, or {ratio:.2f} times", ratio <= most
    events = pyarrow.parquet.read_table(rig.folder / "events.parquet")[:2000].to_pylist()
    for language, encoding, own_us in library_us(rig.folder, model, events):
        gain = old["score"] / own_us
        least = 3 if encoding == "JSON" else 5
        yield (
            f"{language}, {encoding}: {own_us:.2f} µs, or {gain:.1f} times as fast as `score` was",
            gain >= least,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", type=Path, metavar="DIR", help="a checkout of the release")
    given = parser.parse_args().release
    with open_rig() as rig, tempfile.TemporaryDirectory() as scratch:
        return int(not report(checks(rig, given.resolve() if given else export_release(Path(scratch)))))


if __name__ == "__main__":
    sys.exit(main())
