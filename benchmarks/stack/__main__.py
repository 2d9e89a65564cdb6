"""Streamer with tables and history, against the stack that teams build by hand.

    python -m benchmarks.stack --tables DIR --avito DIR

`--tables` holds the samples of public logs that `benchmarks.accuracy` takes. `--avito` holds generated Avito
files. A part whose folder is not given is left out. Exits 1 if a target is missed.
"""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from msgspec import to_builtins
from msgspec.structs import replace

from benchmarks.accuracy.logs import TABLES, Log
from benchmarks.accuracy.served import serve_default
from benchmarks.rig import Checks, report
from benchmarks.stack.avito_pages import READING, SETTINGS, write_pages
from benchmarks.stack.boosting import boost_on_counters
from streamer.compiled.kernels import F64, U8
from streamer.config import Config, parse_config
from streamer.models.metrics import Metrics
from streamer_replay.avito import ready_config
from streamer_replay.evaluation import EvaluationPlan, evaluate
from streamer_replay.sources import SourceOptions

#: For the logs that have times. Open Bandit names no user.
HISTORIES = {
    "ebnerd.csv.gz": {"user": "user_id", "item": "item"},
    "kuairand.csv.gz": {"user": "user_id", "item": "item", "by": ["author_id", "tag", "tab"]},
    "talkingdata.csv": {"user": "ip", "item": "app"},
    "open-bandit.csv": {"item": "item_id"},
}
_TARGETS = {"ebnerd.csv.gz": 0.830, "kuairand.csv.gz": 0.861}
_TOLERANCE = 1.002
_AVITO_TOLERANCE = 1.003
_OF_OTHER_STREAMS = {"UserVisits", "UserPhoneRequests"}


def ne_of_last_four_fifths(predictions: F64, labels: U8) -> float:
    scored = ~np.isnan(predictions)
    scored[: len(labels) // 5] = False
    metrics = Metrics(["it"])
    metrics.add(predictions[scored, None], labels[scored])
    return metrics.summary()["models"]["it"]["ne"]


def tables(folder: Path) -> Checks:
    for name, history in HISTORIES.items():
        options, spec = TABLES[name]
        log = Log.of_table(folder / name)
        settings = {"features": to_builtins(spec)}
        without, with_history = (
            ne_of_last_four_fifths(serve_default(folder / name, parse_config(each), options), log.labels)
            for each in (settings, settings | {"history": history})
        )
        text = f"{name}: NE {with_history:.4f} with history, {without:.4f} without"
        if name in _TARGETS:
            boosted = boost_on_counters(log, "user_id", "item")
            text += f"; LightGBM with live counters {ne_of_last_four_fifths(boosted, log.labels):.4f}"
        yield text, with_history <= _TARGETS.get(name, without * _TOLERANCE)


def without_visits(config: Config) -> Config:
    """Visits and phone requests are streams of their own, which no page or table has."""
    spec = config.features
    numeric = tuple(name for name in spec.numeric if name not in _OF_OTHER_STREAMS)
    crosses = tuple(cross for cross in spec.crosses if _OF_OTHER_STREAMS.isdisjoint(cross))
    return replace(config, features=replace(spec, numeric=numeric, crosses=crosses))


def avito(folder: Path) -> Checks:
    plan = EvaluationPlan(curves=False, warm_up=0.2)
    with_visits, ready = (
        evaluate(folder, config, plan=plan)["as_served"]["models"]["blend"]["ne"]
        for config in (ready_config(), without_visits(ready_config()))
    )
    with tempfile.TemporaryDirectory() as scratch:
        pages, files = write_pages(folder, Path(scratch))
        result = evaluate(
            pages, parse_config(SETTINGS), SourceOptions(table=READING, lookup_tables=files), plan
        )
    raw = result["as_served"]["models"]["blend"]["ne"]
    yield (
        f"synthetic Avito, {result['learned']:,} impressions: NE {raw:.4f} from raw pages and tables, "
        f"{ready:.4f} from the reader's fields, and {with_visits:.4f} with its counts of visits too",
        raw <= ready * _AVITO_TOLERANCE,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", type=Path)
    parser.add_argument("--avito", type=Path)
    arguments = parser.parse_args()
    parts = [arguments.tables and tables(arguments.tables), arguments.avito and avito(arguments.avito)]
    return int(not report(itertools.chain(*filter(None, parts))))


if __name__ == "__main__":
    sys.exit(main())
