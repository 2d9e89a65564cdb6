"""The present code against the release, on the same backlogs, from each command's start to its exit.

    python -m benchmarks.release [--release DIR] [--only TEXT]

The two take turns, and each figure is the median of the rounds. Every output is checked before its time
counts. Both run on the libraries that are installed here. Exits 1 if a target is missed.

To time something else, write a function like `joiner`, and add a row to CASES.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.rig import STREAMER, Checks, Cost, Rig, find_faults, measure, open_rig, report
from benchmarks.traffic import Traffic, load
from streamer.clock import now_ms
from streamer.config import Config

RELEASE_COMMIT = "7dbacb8"
_ROOT = Path(__file__).parents[1]
_PARTITIONS = 4
#: Each case first runs on so few impressions, untimed, so that kernels and bytecode are compiled.
_REHEARSED_IMPRESSIONS = 20_000


class Code(NamedTuple):
    """One of the two checkouts."""

    folder: Path
    is_release: bool

    def run(self, config: Config, *arguments: str) -> tuple[Cost, str]:
        """A `streamer` command in a pipeline's folder. Returns its cost and what it printed."""
        paths = os.pathsep.join([str(self.folder), str(self.folder / "replay")])
        # An installed package has its bytecode.
        environment = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPATH={paths}"]
        return measure([*environment, *STREAMER, *arguments], config.state_dir.parent)


class Shape(NamedTuple):
    """What the events of a backlog look like."""

    name: str
    format: str
    padded: bool = False


class Backlog:
    """Two topics that hold a whole stream of traffic."""

    def __init__(self, rig: Rig, shape: Shape, count: int) -> None:
        self.rig = rig
        self.topic = f"backlog-{now_ms()}"
        self.traffic = Traffic(count, now_ms() - count - 600_000, padded=shape.padded)
        self._formats = {"impressions": {"format": shape.format}, "clicks": {"format": shape.format}}
        config = rig.configure(self.topic, **self._formats)
        rig.create_topics(config, _PARTITIONS)
        self.labels = load(config, self.traffic, stamped=True)

    @contextmanager
    def pipeline(self, tables: Mapping[str, Any] = {}) -> Iterator[Config]:
        """A new pipeline on these topics. At the end of the block its examples are checked, and deleted."""
        config = self.rig.configure(self.topic, **self._formats, **tables)
        yield config
        faults = find_faults(config, self.traffic, self.labels)
        require(not any(faults), f"the examples have {faults}")
        self.rig.delete_topics(config.name)


#: Runs one checkout on a backlog, checks the output, and returns the cost.
Contender = Callable[[Code, Backlog], Cost]


def require(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(f"a wrong result: {what}")


def joiner(code: Code, backlog: Backlog) -> Cost:
    with backlog.pipeline() as config:
        return code.run(config, "run", "--drain", "--role", "join")[0]


def service(code: Code, backlog: Backlog, new_settings: Mapping[str, Any] = {}) -> Cost:
    """`new_settings` are for the present code only, since the release refuses keys that it does not know."""
    with backlog.pipeline({} if code.is_release else new_settings) as config:
        cost, _ = code.run(config, "run", "--drain")
        status = json.loads(code.run(config, "status", "--json")[1])
        expected = len(backlog.labels), backlog.labels.sum()
        require((status["examples"], status["clicks"]) == expected, "the learner's counts")
        require(status["version"], "no model was published")
        return cost


def linear_service(code: Code, backlog: Backlog) -> Cost:
    """Without found crosses and the network, which the release does not have."""
    return service(code, backlog, {"features": {"discover": 0}, "blend": {"network": False}})


def bare_loop(backlog: Backlog) -> Cost:
    count = len(backlog.labels)
    arguments = backlog.rig.broker.address, backlog.topic, _PARTITIONS, count
    cost, output = measure([sys.executable, str(_ROOT / "benchmarks/speed/bare.py"), *map(str, arguments)])
    require(int(output) == count, "the bare loop's count")
    return cost


class Case(NamedTuple):
    contender: Contender
    shape: Shape
    #: The targets: so many times the release's rate, and this share of a bare consume() loop's.
    times_release: float
    share_of_bare: float | None = None

    @property
    def name(self) -> str:
        return f"{self.contender.__name__.replace('_', ' ')} on {self.shape.name}"


MSGPACK = Shape("msgpack", "msgpack")
JSON = Shape("JSON", "json")
LARGE_JSON = Shape("1 KB of JSON", "json", padded=True)

#: Neighbours of one shape share a backlog.
CASES = [
    Case(joiner, MSGPACK, 2),
    Case(service, MSGPACK, 1),
    Case(linear_service, MSGPACK, 1.5, share_of_bare=0.35),
    Case(joiner, JSON, 2.5),
    Case(service, JSON, 1.25),
    Case(joiner, LARGE_JSON, 3),
    Case(service, LARGE_JSON, 1.8),
]


def median_rate(name: str, count: int, costs: Sequence[Cost]) -> float:
    """It also prints the figures."""
    rates = [count / cost.wall_s for cost in costs]
    cpu_us = median(cost.cpu_s for cost in costs) / count * 1e6
    memory_mb = median(cost.memory_mb for cost in costs)
    print(
        f"  {name:16}{median(rates):>11,.0f} a second ({min(rates):,.0f} to {max(rates):,.0f})"
        f"{cpu_us:8.2f} CPU µs each{memory_mb:6.0f} MB memory",
        flush=True,
    )
    return median(rates)


def compare(case: Case, backlog: Backlog, release: Code, present: Code, rounds: int) -> Checks:
    contenders = {
        "release": lambda: case.contender(release, backlog),
        "present": lambda: case.contender(present, backlog),
    }
    if case.share_of_bare:
        contenders["bare consume()"] = lambda: bare_loop(backlog)
    print(case.name, flush=True)
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contend in contenders.items():
            costs[name].append(contend())
    rates = {name: median_rate(name, len(backlog.labels), each) for name, each in costs.items()}
    for other, least in (("release", case.times_release), ("bare consume()", case.share_of_bare)):
        if least:
            ratio = rates["present"] / rates[other]
            yield f"{case.name}: {ratio:.2f} times the {other}; the target is {least:g}", ratio >= least


def compare_all(rig: Rig, cases: Sequence[Case], release: Code, count: int, rounds: int) -> Checks:
    present = Code(_ROOT, is_release=False)
    for shape, neighbours in groupby(cases, lambda case: case.shape):
        rehearsal = Backlog(rig, shape, _REHEARSED_IMPRESSIONS)
        backlog = Backlog(rig, shape, count)
        for case in neighbours:
            case.contender(release, rehearsal)
            case.contender(present, rehearsal)
            yield from compare(case, backlog, release, present, rounds)
        rig.delete_topics("backlog-")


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
    parser.add_argument("--only", action="append", metavar="TEXT", help="the cases whose names hold this")
    options = parser.parse_args()
    cases = [case for case in CASES if any(text in case.name for text in options.only or [""])]
    if not cases:
        parser.error(f"the cases are: {'; '.join(case.name for case in CASES)}")
    # Without this, the installed package would run in its place.
    if options.release and not (options.release / "streamer" / "__init__.py").exists():
        parser.error(f"{options.release} is no checkout of Streamer")
    with open_rig() as rig:
        folder = options.release.resolve() if options.release else export_release(rig.folder / "release")
        release = Code(folder, is_release=True)
        return int(not report(compare_all(rig, cases, release, options.impressions, options.rounds)))


if __name__ == "__main__":
    sys.exit(main())
