"""What a real scorer serves in a live run, on synthetic traffic."""

import csv
import heapq
import time

import numpy as np
import pytest

from streamer import Scorer
from streamer.clock import now_ms
from streamer.kafka import clients
from streamer_replay.evaluation import EvaluationPlan, evaluate
from tests.pipeline import wait_until

SECONDS = 30
PER_TICK = 100
TICK_S = 0.25


def show_ads(pipeline, scorer):
    """Every five seconds a new ad comes, whose rate is far from the others'. Returns each id's score."""
    random = np.random.default_rng(0)
    scores = {}
    clicks = []
    # A new one for each tick would take longer to connect than the tick lasts.
    producer = clients.producer(pipeline.config.kafka)
    for tick in range(int(SECONDS / TICK_S)):
        began_s = time.monotonic()
        ads = random.integers(2 + tick // 20, size=PER_TICK).tolist()
        events = [{"id": tick * PER_TICK + i, "time": now_ms(), "ad": ad} for i, ad in enumerate(ads)]
        if scorer.ready:
            scores |= zip((event["id"] for event in events), scorer.score_many(events), strict=True)
        for event in events:
            if random.random() < (0.4 if event["ad"] % 2 else 0.05):
                heapq.heappush(clicks, (event["time"] + int(random.uniform(0, 1500)), event["id"]))
        due = []
        while clicks and clicks[0][0] <= now_ms():
            due.append(dict(zip(("time", "id"), heapq.heappop(clicks), strict=True)))
        pipeline.send("impressions", events, producer)
        pipeline.send("clicks", due, producer)
        time.sleep(max(began_s + TICK_S - time.monotonic(), 0))
    pipeline.send("clicks", [{"time": time_ms, "id": id_} for time_ms, id_ in clicks])
    return scores


def test_evaluate_gives_what_a_scorer_served(pipeline):
    join = {"window": "12s", "grace": "2s", "early": "1s", "first_look": "1s"}
    config = pipeline.configure(join=join, snapshots={"every": "1s"})
    pipeline.create_topics(impressions=1, clicks=1)
    with pipeline.serving(), Scorer.follow(config.topic("snapshots"), config.kafka) as scorer:
        wait_until(lambda: pipeline.status()["learners"])
        served = show_ads(pipeline, scorer)
    pipeline.drain("join")
    path = pipeline.folder / "predictions.csv"
    evaluate(None, config, plan=EvaluationPlan(predictions=path))
    with path.open(newline="") as file:
        lines = [line for line in csv.DictReader(file) if line["blend"] and int(line["id"]) in served]
    assert len(lines) > 0.7 * SECONDS / TICK_S * PER_TICK

    labels = np.array([int(line["label"]) for line in lines])
    live = np.array([served[int(line["id"])] for line in lines])
    backtest = np.array([float(line["blend"]) for line in lines])
    losses = [-np.log(np.where(labels, p, 1 - p)).mean() for p in (live, backtest)]
    # Live ticks fall at other moments, and a snapshot takes time to arrive. Without the first look, the
    # loss would be over a tenth higher.
    print(
        "FIG",
        len(lines),
        losses[0] / losses[1],
        live.mean() / backtest.mean(),
        np.median(np.abs(live / backtest - 1)),
    )
    assert losses[0] == pytest.approx(losses[1], rel=0.04)
    assert live.mean() == pytest.approx(backtest.mean(), rel=0.08)
    assert np.median(np.abs(live / backtest - 1)) < 0.1
