"""Times a scorer's calls, in whichever release is on the path: calls.py MODEL EVENTS.parquet REQUESTS.json"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from streamer import Scorer


def cpu_us(call: Callable[[Any], object], inputs: Sequence[Any]) -> float:
    rounds = []
    for _ in range(15):
        began_s = time.process_time()
        for each in inputs:
            call(each)
        rounds.append((time.process_time() - began_s) / len(inputs) * 1e6)
    return median(rounds)


def main(model: str, events: str, requests_file: str) -> None:
    scorer = Scorer.load(model)
    frame = pd.read_parquet(events)
    requests = json.loads(Path(requests_file).read_text(encoding="utf-8"))
    figures = {
        "score": cpu_us(scorer.score, frame[:2000].to_dict("records")),
        "score_many": cpu_us(lambda each: scorer.score_many(each["candidates"], each["context"]), requests),
        "rank": cpu_us(lambda each: scorer.rank(**each), requests),
    }
    assert scorer.score_many(frame[:1000]) == scorer.score_many(frame[:1000].to_dict("records"))
    began_s = time.perf_counter()
    assert len(scorer.score_many(frame)) == len(frame)
    print(json.dumps(figures | {"frame_s": time.perf_counter() - began_s}))


if __name__ == "__main__":
    main(*sys.argv[1:])
