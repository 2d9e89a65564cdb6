"""Samples of public logs, through a real broker."""

import gzip
import json

import numpy as np
import pytest

from streamer.service.store import Store
from streamer.training.trainer import Trainer
from streamer_replay.send import send
from streamer_replay.tables import TableOptions, open_table
from tests.learning import predict
from tests.pipeline import read_examples

AVAZU = (
    "C1 banner_pos site_id site_domain site_category app_id app_domain app_category device_id device_ip "
    "device_model device_type device_conn_type C14 C15 C16 C17 C18 C19 C20 C21"
)
CRITEO = {"categorical": [f"C{i}" for i in range(1, 27)], "numeric": [f"I{i}" for i in range(1, 14)]}
TALKINGDATA = {"categorical": ["ip", "app", "device", "os", "channel"]}


@pytest.mark.parametrize(("window", "positives"), [("15m", 13), ("1m", 10)])
def test_ipinyous_two_logs_are_joined(pipeline, real_data, window, positives):
    source = {"format": "json", "id": "bid_id", "time": "at"}
    features = {"categorical": ["advertiser", "geo.region", "slot.id", "tags"], "bits": 16}
    pipeline.configure(impressions=source, clicks=source, join={"window": window}, features=features)
    logs = [real_data / "ipinyou" / f"{name}.jsonl.gz" for name in ("impressions", "clicks")]
    pipeline.run("replay", "table", logs[0], "--clicks", logs[1])
    status = pipeline.drain()
    assert (status["examples"], status["clicks"]) == (35_820, positives)
    assert (status["ledger"]["read"], status["ledger"]["duplicates"]) == (36_000, 180)
    assert status["ledger"]["clicks"]["read"] == len(gzip.decompress(logs[1].read_bytes()).splitlines())


@pytest.mark.parametrize(
    ("name", "options", "features", "counts", "worst_ne"),
    [
        ("avazu.csv", {"label": "click"}, {"categorical": AVAZU.split()}, (9999, 1706), 0.935),
        ("criteo.tsv", {"label": "y", "columns": ("y", "I1..I13", "C1..C26")}, CRITEO, (10_000, 2182), 0.905),
        (
            "talkingdata.csv",
            {"label": "is_attributed", "time": "click_time"},
            TALKINGDATA,
            (100_000, 227),
            0.65,
        ),
    ],
)
def test_a_table_loses_no_row_and_its_scorer_agrees(
    pipeline, real_data, name, options, features, counts, worst_ne
):
    config = pipeline.configure(features=features)
    with open_table(real_data / name, TableOptions(**options), config) as table:
        send(table, config, progress=False)
    status = pipeline.drain()
    assert (status["examples"], status["clicks"]) == counts
    assert status["models"]["blend"]["ne"] <= worst_ne

    events = [example["event"] for example in read_examples(config)][-300:]
    scored = pipeline.run("score", input="\n".join(map(json.dumps, events))).stdout.splitlines()
    with Store(config) as store:
        store.load(trainer := Trainer(config))
    served, learned = np.array([json.loads(line)["blend"] for line in scored]), predict(trainer, events)[:, 2]
    assert np.abs(served / learned - 1).mean() < 0.01
