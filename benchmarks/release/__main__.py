"""The present code against the release, on the same traffic, from each command's start to its exit.

    python -m benchmarks.release [--release DIR] [--only PATTERN]

The two take turns, and each figure is the median of the rounds. Every output is checked before its time
counts. Both run on the libraries that are installed here. Exits 1 if a target is missed.

To time something else, write a function in `contenders`, and add a row to CASES.
"""

import argparse
import io
import math
import re
import subprocess
import sys
import tarfile
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.release import contenders
from benchmarks.release.backlogs import Backlog, Code, Shape
from benchmarks.release.contenders import Contender, Run
from benchmarks.rig import Checks, Rig, open_rig, report
from tests.cluster.registry import Registry

#: Release 0.2.0.
RELEASE_COMMIT = "202b104"
_ROOT = Path(__file__).parents[2]
#: Each case first runs on so few impressions, untimed, so that kernels and bytecode are compiled.
_REHEARSED_IMPRESSIONS = 20_000
_RELEASE = "the release"
_BARE = "a bare consume() loop"
_COPIER = "copying alone"
_FLOORS = {_BARE: contenders.bare_loop, _COPIER: contenders.copier}


class Figures(NamedTuple):
    rate: float
    cpu_us: float
    snapshot_mb: float


class Target(NamedTuple):
    """A rate must be at least `times` the other's. Any other of the `Figures` must be at most that."""

    times: float
    figure: str = "rate"
    #: The release, one of the `_FLOORS`, or the name of an earlier case.
    other: str = _RELEASE

    def check(self, name: str, ours: Figures, theirs: Figures) -> tuple[str, bool]:
        ratio = getattr(ours, self.figure) / getattr(theirs, self.figure)
        text = f"{name}: {ratio:.2f} times the {self.figure} of {self.other}; the target is {self.times:.3g}"
        return text, ratio >= self.times if self.figure == "rate" else ratio <= self.times


class Case(NamedTuple):
    contender: Contender
    shape: Shape
    targets: Sequence[Target]
    #: More of the `_FLOORS` to time with it.
    beside: Sequence[str] = ()

    @property
    def name(self) -> str:
        return f"{self.contender.__name__.replace('_', ' ')} on {self.shape.name}"

    @property
    def others(self) -> set[str]:
        return {target.other for target in self.targets}.union(self.beside)


MSGPACK = Shape("msgpack", "msgpack")
JSON = Shape("JSON", "json")
LARGE_JSON = Shape("1 KB of JSON", "json", padded=True)
PARQUET = Shape("Parquet", "msgpack")

#: Nothing may be over a tenth slower than in the release.
AS_FAST = Target(1 / 1.1)
AS_CHEAP = Target(1.1, "cpu_us")

#: Neighbours of one shape share a backlog.
CASES = [
    Case(contenders.joiner, MSGPACK, [AS_FAST], [_COPIER]),
    Case(contenders.service, MSGPACK, [AS_FAST]),
    Case(contenders.linear_service, MSGPACK, [AS_FAST, Target(0.35, other=_BARE)]),
    Case(contenders.learner, MSGPACK, [AS_CHEAP, Target(1.1, "snapshot_mb")]),
    Case(contenders.live_service, MSGPACK, [AS_CHEAP]),
    Case(contenders.joiner, JSON, [AS_FAST], [_COPIER]),
    Case(contenders.service, JSON, [AS_FAST]),
    Case(contenders.examples, JSON, [AS_FAST]),
    Case(contenders.score, JSON, [AS_FAST]),
    Case(contenders.joiner, Shape("Avro", "avro"), [AS_FAST, Target(0.5, other="joiner on JSON")]),
    Case(contenders.joiner, Shape("Protobuf", "protobuf"), [AS_FAST, Target(0.5, other="joiner on JSON")]),
    Case(contenders.joiner, LARGE_JSON, [AS_FAST], [_COPIER]),
    Case(contenders.service, LARGE_JSON, [AS_FAST]),
    Case(contenders.evaluate, PARQUET, [AS_FAST]),
    Case(contenders.linear_evaluate, PARQUET, [AS_FAST]),
    Case(contenders.timed_evaluate, PARQUET, [AS_FAST]),
]


def summarise(name: str, runs: Sequence[Run]) -> Figures:
    """It also prints the figures."""
    rates = [run.count / run.cost.wall_s for run in runs]
    cpu_us = median(run.cost.cpu_s / run.count * 1e6 for run in runs)
    memory_mb = median(run.cost.memory_mb for run in runs)
    snapshot_mb = median(run.snapshot_mb for run in runs)
    snapshot = "" if math.isnan(snapshot_mb) else f"{snapshot_mb:6.2f} MB snapshot"
    print(
        f"  {name:24}{median(rates):>11,.0f} a second ({min(rates):,.0f} to {max(rates):,.0f})"
        f"{cpu_us:8.2f} CPU µs each{memory_mb:6.0f} MB memory{snapshot}",
        flush=True,
    )
    return Figures(median(rates), cpu_us, snapshot_mb)


def take_turns(case: Case, backlog: Backlog, codes: Mapping[str, Code], rounds: int) -> dict[str, Figures]:
    turns = {name: partial(case.contender, code, backlog) for name, code in codes.items()}
    turns |= {name: partial(floor, backlog) for name, floor in _FLOORS.items() if name in case.others}
    runs = [[turn() for turn in turns.values()] for _ in range(rounds)]
    return {name: summarise(name, own) for name, own in zip(turns, zip(*runs, strict=True), strict=True)}


def compare_all(
    rig: Rig, registry: Registry, cases: Sequence[Case], release: Code, count: int, rounds: int
) -> Checks:
    figures: dict[str, Figures] = {}
    for shape, neighbours in groupby(cases, lambda case: case.shape):
        rehearsal = Backlog(rig, registry, shape, _REHEARSED_IMPRESSIONS)
        backlog = Backlog(rig, registry, shape, count)
        for case in neighbours:
            codes = {_RELEASE: release} if _RELEASE in case.others else {}
            codes[case.name] = Code(_ROOT)
            # Live traffic has its own time to settle.
            rehearsed = contenders.service if case.contender is contenders.live_service else case.contender
            for code in codes.values():
                rehearsed(code, rehearsal)
            figures |= take_turns(case, backlog, codes, rounds)
            for target in case.targets:
                yield target.check(case.name, figures[case.name], figures[target.other])
        rehearsal.delete()
        backlog.delete()


def export_release(folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "archive", RELEASE_COMMIT], cwd=_ROOT, check=True, stdout=subprocess.PIPE
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--release", type=Path, metavar="DIR", help=f"a checkout; by default {RELEASE_COMMIT}"
    )
    parser.add_argument("--impressions", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the cases whose names match this")
    options = parser.parse_args()
    chosen = [case for case in CASES if re.search(options.only, case.name)]
    cases = [case for case in CASES if case in chosen or any(case.name in each.others for each in chosen)]
    if not cases:
        parser.error(f"the cases are: {'; '.join(case.name for case in CASES)}")
    # Without this, the installed package would run in its place.
    if options.release and not (options.release / "streamer" / "__init__.py").exists():
        parser.error(f"{options.release} is no checkout of Streamer")
    with open_rig() as rig, Registry() as registry:
        folder = options.release.resolve() if options.release else export_release(rig.folder / "release")
        release = Code(folder)
        return int(
            not report(compare_all(rig, registry, cases, release, options.impressions, options.rounds))
        )


if __name__ == "__main__":
    sys.exit(main())
