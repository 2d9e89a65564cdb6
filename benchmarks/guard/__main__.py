"""What scorers serve in ordinary business and in faults, with the guard and without.

    python -m benchmarks.guard [--business] [--faults] [--month] [--logs PATH ...] [--only TEXT] [--seeds N]

All but `--logs` use synthetic traffic. A log is an Avito folder, or a table as `PATH:LABEL[:CLICK_TIME]`.
The excess loss is the log loss as served over the least possible, less 1. Exits 1 if any line says MISS.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.guard import scenarios
from benchmarks.guard.scenarios import DAY, Scenario
from benchmarks.guard.serving import STRETCH, Outcome, Size, serve
from streamer.config import Config, load_config
from streamer.events.examples import Examples
from streamer.faults.guard import Guard
from streamer.features.extractor import Extractor
from streamer.models.model import Model
from streamer.training.teaching import teach
from streamer_replay.avito import ready_config
from streamer_replay.evaluation.backtest import Backtest
from streamer_replay.init import propose, write_config
from streamer_replay.sources import SourceOptions, open_source
from streamer_replay.tables import TableOptions

#: About 60, 290 and 2 clicks a minute. The last has too few for a fault to show within hours.
SIZES = {"usual": Size(3000, 0.02), "busy": Size(5800, 0.05), "thin": Size(100, 0.02)}
#: How far what is served may be from a model without a guard, in business, and from the truth, in a fault.
_BUSINESS_ERROR = 0.05
_FAULT_ERROR = 0.12
_SCRIPT_FACTOR = 2
_MONTH_COST = 0.001
#: A part's ratio is of at least so many true clicks, or it would be mostly noise.
_RATIO_CLICKS = 200
_MONTH_SIZE = Size(1200, 0.05)


def _both(scenario: Scenario, size: Size) -> tuple[Outcome, Outcome]:
    """From the event's start on."""
    minutes = scenario.quiet + scenario.minutes + scenario.after
    outcomes = (serve(scenario.story, minutes, size, scenario.part, guarded) for guarded in (True, False))
    guarded, plain = (Outcome(*(column[scenario.quiet // STRETCH :] for column in each)) for each in outcomes)
    return guarded, plain


def _line(scenario: Scenario, size: Size, outcomes: tuple[Outcome, Outcome], text: str, passed: bool) -> str:
    excess = " against ".join(f"{each.loss.sum() / each.least_loss.sum() - 1:6.2%}" for each in outcomes)
    name = f"{scenario.family}: {scenario.name}"
    run = f"{size.per_minute * size.rate:3.0f}/min seed {size.seed}"
    return f"{name:42} {run}  {excess}  {text}{'' if passed else '  MISS'}"


def _span(ratios: np.ndarray) -> str:
    return f"{ratios.min():.2f}-{ratios.max():.2f}"


def judge_business(scenario: Scenario, size: Size) -> str:
    guarded, plain = outcomes = _both(scenario, size)
    ratios = guarded.served[plain.served > 0] / plain.served[plain.served > 0]
    alarms = {alarm for reported in guarded.alarms for alarm in reported}
    passed = np.abs(ratios - 1).max() <= _BUSINESS_ERROR and not any(alarm.pages for alarm in alarms)
    said = ", ".join(sorted({f"{alarm.cause} {alarm.subject}" for alarm in alarms}))
    return _line(scenario, size, outcomes, f"of no guard {_span(ratios)}  {said}", passed)


def _ratios(outcome: Outcome, first: int) -> np.ndarray:
    """Of served to true clicks, for the part and the rest, from a stretch on."""
    ratios = []
    for served, true in zip(outcome.served[first:].T, outcome.true[first:].T, strict=True):
        periods = (np.cumsum(true) // _RATIO_CLICKS).astype(int)
        sums = np.bincount(periods, true)
        ratios += list(np.bincount(periods, served)[sums > 0] / sums[sums > 0])
    return np.array(ratios)


def judge_fault(scenario: Scenario, size: Size, error: float = _FAULT_ERROR) -> str:
    guarded, plain = outcomes = _both(scenario, size)
    said = [{(alarm.cause, alarm.subject) for alarm in each if alarm.lasts} for each in guarded.alarms]
    found = next((number for number, each in enumerate(said) if each), None)
    if found is None:
        return _line(scenario, size, outcomes, f"served {_span(_ratios(guarded, 0))}  not found", False)
    ratios = _ratios(guarded, found + 1)
    is_close = np.abs(ratios - 1).max() <= error
    if scenario.family == "script" and scenario.part:
        is_close = ratios.max() < _SCRIPT_FACTOR
    causes, subjects = map(set, zip(*set.union(*said), strict=True))
    text = (
        f"served {_span(ratios)} against {_span(_ratios(plain, found + 1))}  "
        f"named within {(found + 1) * STRETCH} min: {', '.join(sorted(subjects))[:40] or 'all'}"
    )
    return _line(scenario, size, outcomes, text, is_close and causes == {scenario.cause})


def judge_month(seed: int) -> str:
    size = _MONTH_SIZE._replace(seed=seed)
    guarded, plain = (serve(scenarios.month(seed), 30 * DAY, size, None, each) for each in (True, False))
    alarms = {(alarm.cause, alarm.since_ms): alarm for reported in guarded.alarms for alarm in reported}
    pages = [alarm.verdict for alarm in alarms.values() if alarm.pages]
    cost = guarded.loss.sum() / plain.loss.sum() - 1
    verdict = "  MISS" if pages or cost >= _MONTH_COST else ""
    warnings = sorted({alarm.cause.value for alarm in alarms.values() if not alarm.pages})
    return f"a month, seed {seed}: NE {cost:+.4%}, pages {pages}, warnings {warnings}{verdict}"


def judge_log(name: str, config: Config, examples: Examples) -> str:
    alarms = set()
    extractor = Extractor.of(config)
    plain = Model(config)
    guarded = Model(config)
    guard = Guard(config)
    seconds = np.zeros(3)
    with closing(Backtest(config, examples.delay_ms is not None)) as served:
        for start in range(0, len(examples), 12_000):
            part = examples.slice(start, min(start + 12_000, len(examples)))
            marks = [time.thread_time()]
            features, _ = extractor.extract_examples(part)
            marks.append(time.thread_time())
            plain.learn(features, part)
            marks.append(time.thread_time())
            teach(guarded.learn, guard, features, part)
            seconds += np.diff([*marks, time.thread_time()])
            served.run(part, features)
            alarms |= {
                alarm.verdict
                for alarm in (*guard.alarms, *served.trainer.guard.alarms)
                if alarm.severity != "note"
            }
    share = (seconds[2] - seconds[1]) / (seconds[0] + seconds[1])
    verdict = "  MISS" if alarms else ""
    return f"{name:22} {len(examples):8} examples, time {share:+.0%}, alarms {sorted(alarms)[:3]}{verdict}"


def read_log(argument: str) -> tuple[str, Config, Examples]:
    name, label, click_time = f"{argument}::".split(":")[:3]
    path = Path(name)
    # Criteo's file has no header, and iPinYou's clicks are a log of their own.
    columns = (label, "I1..I13", "C1..C26") if path.name == "criteo.tsv" else ()
    clicks = Path(label) if Path(label).is_file() else None
    table = TableOptions()
    if label and not clicks:
        table = TableOptions(label=label, columns=columns, click_time=click_time or None)
    config = ready_config()
    if not path.is_dir():
        with tempfile.TemporaryDirectory() as folder:
            write_config(propose(path, table), Path(folder, "streamer.toml"))
            config = load_config(Path(folder, "streamer.toml"))
    with open_source(path, config, SourceOptions(table=table, clicks=clicks)) as source:
        return path.name, config, Examples.concatenate(list(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--business", "--faults", "--month"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--logs", nargs="+", default=[])
    parser.add_argument("--only", default="", help="the scenarios with this in their family or name")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    runs = [
        (kind, number, SIZES[size]._replace(seed=seed))
        for kind in _KINDS
        if getattr(arguments, kind)
        for number, scenario in enumerate(_KINDS[kind][0]())
        if arguments.only in f"{scenario.family}: {scenario.name}"
        for size in arguments.sizes
        if (kind, size) != ("faults", "thin")
        for seed in range(arguments.seeds)
    ]
    has_missed = False
    with ProcessPoolExecutor() as pool:
        months = pool.map(judge_month, range(arguments.seeds * arguments.month))
        logs = (judge_log(*read_log(argument)) for argument in arguments.logs)
        for line in chain(pool.map(_run, runs), months, logs):
            print(line, flush=True)
            has_missed |= line.endswith("MISS")
    sys.exit(has_missed)


_KINDS = {"business": (scenarios.business, judge_business), "faults": (scenarios.faults, judge_fault)}


def _run(run: tuple[str, int, Size]) -> str:
    """A scenario holds closures, so a worker is told its number."""
    kind, number, size = run
    listed, judge = _KINDS[kind]
    return judge(list(listed())[number], size)


if __name__ == "__main__":
    main()
