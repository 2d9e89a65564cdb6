"""Each function runs one checkout on a backlog, checks the output, and returns what that cost."""

import json
import math
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from benchmarks.live import PER_SECOND, flowing
from benchmarks.release.backlogs import PARTITIONS, Backlog, Code
from benchmarks.rig import Cost, measure, require, running
from streamer.config import Config

_BARE_LOOP = Path(__file__).parents[1] / "speed" / "bare.py"
_COPIER = Path(__file__).with_name("copier.py")
#: Found crosses and the network are off.
_LINEAR = {"features": {"discover": 0}, "blend": {"network": False}}
#: The default window and first look, 50 times as short, so an impression still gets three looks.
_LIVE_JOIN = {"window": "18s", "grace": "2s", "first_look": "400ms"}
#: Live traffic is measured for this long, once its first window has passed.
_LIVE_S = 30
_LIVE_SETTLING_S = 25


class Run(NamedTuple):
    count: int
    cost: Cost
    snapshot_mb: float = math.nan


Contender = Callable[[Code, Backlog], Run]


def joiner(code: Code, backlog: Backlog) -> Run:
    with backlog.pipeline() as config:
        return Run(backlog.count, code.run(config, "run", "--drain", "--role", "join")[0])


def learner(code: Code, backlog: Backlog) -> Run:
    with backlog.pipeline() as config:
        code.run(config, "run", "--drain", "--role", "join")
        cost, _ = code.run(config, "run", "--drain", "--role", "learn")
        _check_learned(code, backlog, config)
        return Run(backlog.count, cost, _export(code, config).stat().st_size / 1e6)


def service(code: Code, backlog: Backlog, settings: Mapping[str, Any] = {}) -> Run:
    with backlog.pipeline(settings) as config:
        cost, _ = code.run(config, "run", "--drain")
        _check_learned(code, backlog, config)
        return Run(backlog.count, cost)


def linear_service(code: Code, backlog: Backlog) -> Run:
    return service(code, backlog, _LINEAR)


def bare_loop(backlog: Backlog) -> Run:
    arguments = backlog.rig.broker.address, backlog.topic, PARTITIONS, len(backlog.labels)
    cost, output = measure([sys.executable, str(_BARE_LOOP), *map(str, arguments)])
    require(int(output) == backlog.count, "the bare loop's count")
    return Run(backlog.count, cost)


def copier(backlog: Backlog) -> Run:
    config = backlog.configure()
    command = [sys.executable, str(_COPIER), str(len(backlog.labels))]
    cost, output = measure(["env", "OPENBLAS_NUM_THREADS=1", *command], config.state_dir.parent)
    require(int(output) == backlog.count, "the count of copied impressions")
    backlog.rig.delete_topics(config.name)
    return Run(backlog.count, cost)


def examples(code: Code, backlog: Backlog) -> Run:
    cost, lines = _printed(code, backlog.drained(code), {"time": pa.int64(), "label": pa.uint8()}, "examples")
    numbers = backlog.traffic.numbers(lines["time"].to_numpy())
    require(np.array_equal(np.sort(numbers), np.arange(backlog.count)), "the examples' times")
    require(np.array_equal(lines["label"], backlog.labels[numbers]), "the examples' labels")
    return Run(backlog.count, cost)


def score(code: Code, backlog: Backlog) -> Run:
    config = backlog.drained(code)
    arguments = "score", str(backlog.json_lines), "--model-file", str(_export(code, config))
    cost, lines = _printed(code, config, {"blend": pa.float64()}, *arguments)
    scores = lines["blend"].to_numpy()
    require(len(scores) == backlog.count, "the count of scores")
    require(scores[backlog.labels == 1].mean() > scores.mean(), "the clicks' scores")
    return Run(backlog.count, cost)


def evaluate(code: Code, backlog: Backlog, *options: str, settings: Mapping[str, Any] = {}) -> Run:
    """Without times, so each label is learned at once."""
    arguments = "evaluate", str(backlog.parquet), "--label", "clicked", "--json", *options
    cost, output = code.run(backlog.configure(settings), *arguments)
    result = json.loads(output)
    require(result["examples"] == backlog.count, "the count of evaluated examples")
    require(0.8 < result["models"]["blend"]["ne"] < 1.1, "the blend's NE")
    require(options or "as_served" not in result, "a backtest as served, without times")
    return Run(backlog.count, cost)


def linear_evaluate(code: Code, backlog: Backlog) -> Run:
    return evaluate(code, backlog, settings=_LINEAR)


def timed_evaluate(code: Code, backlog: Backlog) -> Run:
    """It also works out what scorers would have served."""
    return evaluate(code, backlog, "--time", "shown_ms")


def live_service(code: Code, backlog: Backlog) -> Run:
    """It takes only the rig from the backlog, and sends traffic of its own."""
    rig = backlog.rig
    topic = f"{backlog.topic}-live-{time.time_ns()}"
    config = rig.configure(topic, join=_LIVE_JOIN)
    rig.create_topics(config)
    seconds = _LIVE_SETTLING_S + _LIVE_S
    with running(config, "run", streamer=code.streamer) as process, flowing(config, PER_SECOND, 2 * seconds):
        time.sleep(_LIVE_SETTLING_S)
        cpu_before_s = sum(process.cpu_times()[:2])
        time.sleep(_LIVE_S)
        cost = Cost(_LIVE_S, sum(process.cpu_times()[:2]) - cpu_before_s, process.memory_info().rss / 1e6)
        status = json.loads(code.run(config, "status", "--json")[1])
    require(status["examples"] > PER_SECOND * _LIVE_S, "the learner fell behind")
    require(status["learners"][config.model]["first_look"] == "running", "the first look stopped")
    rig.delete_topics(config.name)
    rig.delete_topics(topic)
    return Run(PER_SECOND * _LIVE_S, cost)


def _check_learned(code: Code, backlog: Backlog, config: Config) -> None:
    status = json.loads(code.run(config, "status", "--json")[1])
    expected = backlog.count, backlog.labels.sum()
    require((status["examples"], status["clicks"]) == expected, "the learner's counts")
    require(status["version"], "no model was published")


def _export(code: Code, config: Config) -> Path:
    path = config.state_dir.parent / "model"
    code.run(config, "models", "export", str(path))
    return path


def _printed(code: Code, config: Config, fields: dict[str, Any], *arguments: str) -> tuple[Cost, pa.Table]:
    """A command's cost, and these fields of the JSON Lines that it prints."""
    path = config.state_dir.parent / "printed.jsonl"
    cost, _ = code.run(config, *arguments, into=path)
    options = pa.json.ParseOptions(explicit_schema=pa.schema(fields), unexpected_field_behavior="ignore")
    lines = pa.json.read_json(path, parse_options=options)
    path.unlink()
    return cost, lines
