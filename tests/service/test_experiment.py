"""An experiment on a real broker, from a 5% share to an audited price. The traffic is synthetic."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from streamer import Scorer
from streamer.clock import now_ms
from streamer.events.times import to_iso
from tests.pipeline import wait_until

#: The challenger knows that each user likes the ad of their own taste. The live model does not.
NEXT = {"categorical": ["ad", "taste"], "crosses": [["ad", "taste"]], "bits": 16}
ADS = [{"ad": ad, "bid": 1.0 + ad / 100} for ad in range(4)]


class Site:
    def __init__(self, pipeline):
        self.pipeline = pipeline
        self.random = np.random.default_rng(0)
        self.shown = 0
        # The log lies in the past, so that each drain has final labels.
        self.time_ms = now_ms() - 10 * 3_600_000

    def show(self, count, choose):
        impressions = []
        clicks = []
        for user in range(self.shown, self.shown + count):
            self.time_ms += 10
            event = {"id": user, "time": self.time_ms, "taste": user % 4} | choose(user)
            impressions.append(event)
            if self.random.random() < (0.2 if event["ad"] == event["taste"] else 0.04):
                clicks.append({"id": user, "time": self.time_ms + 5})
        self.shown += count
        self.time_ms += 3_600_000
        self.pipeline.send("impressions", impressions)
        self.pipeline.send("clicks", clicks)


def test_a_better_challenger_is_shown_promoted_and_audited(pipeline):
    config = pipeline.configure(served={"probability": "p", "model": "by"})
    live_file = pipeline.folder / "live.toml"
    live_file.write_text(pipeline.path.read_text())
    pipeline.create_topics()
    site = Site(pipeline)
    site.show(20_000, lambda _: {"ad": int(site.random.integers(4))})
    pipeline.drain()
    challenger = pipeline.configure(model="next", features=NEXT)
    pipeline.drain("learn")

    # With a challenger's configuration, commands answer with the challenger.
    line = json.loads(pipeline.run("score", input='{"ad": 1, "taste": 1}\n').stdout)
    assert (line["model"], line["blend"]) == ("next", pytest.approx(0.2, abs=0.04))
    assert "of model next" in pipeline.run("models", "export", "next.model").stdout

    with pipeline.scorer() as scorer, pipeline.scorer(name="next") as named:
        assert (scorer.name, named.name) == ("default", "next")
        assert "next gets 5%, default gets 95%" in pipeline.run("models", "split", "next=5%").stdout
        wait_until(lambda: len(scorer.models) == 2)
        sold = {}

        def auction(user):
            (won,) = scorer.model_for(user).rank(ADS, {"taste": user % 4})
            sold[user] = won
            return {"ad": won.candidate["ad"], "p": won.probability, "by": won.model}

        site.show(20_000, auction)
        sold_ms = now_ms()
        time.sleep(0.01)
        pipeline.drain("join")
        pipeline.drain("learn")
        arms = pipeline.drain("learn", model="default", features=config.features)["arms"]["arms"]
        assert [arm["model"] for arm in arms] == ["default", "next"]
        assert arms[1]["impressions"] == pytest.approx(1000, abs=100)
        assert arms[1]["click_rate_change"]["low"] > 0.05
        assert all(arm["calibration"]["low"] < 1.15 and arm["calibration"]["high"] > 0.87 for arm in arms)
        assert "better" in pipeline.run("status").stdout

        # A rollback of the challenger leaves the live model alone.
        user, won = next((user, won) for user, won in sold.items() if won.model == "next")
        wait_until(lambda: scorer.model_for(user).version > won.version)
        live_version = scorer.version
        pipeline.models("roll_back", won.version, "next")
        wait_until(lambda: scorer.model_for(user).version == named.version == won.version)
        assert (scorer.version, pipeline.models("listing")["pinned"]) == (live_version, None)

        assert "share of the traffic" in pipeline.run("models", "remove", "next", ok=False).stderr
        pipeline.models("promote", "next")
        pipeline.drain("learn")
        wait_until(lambda: scorer.name == "next" and named.version == scorer.version)
        assert (len(scorer.models), scorer.model_for(0).name) == (1, "next")

    pipeline.run("models", "export", "then.model", "--at", to_iso(sold_ms))
    (again,) = Scorer.load(pipeline.folder / "then.model").rank(ADS, {"taste": user % 4})
    assert again == won
    assert again.price == again.runner_up_score / again.probability
    assert (
        "of model default"
        in pipeline.run("models", "export", "x", "--at", to_iso(sold_ms), "-c", live_file).stdout
    )

    assert "no model file" in pipeline.run("models", "export", live_file, ok=False).stderr
    pipeline.run("models", "remove", "default")
    assert list(pipeline.status()["learners"]) == ["next"]
    copies = {each.key(): each.value() for each in pipeline.messages(challenger.topic("checkpoints"))}
    assert {key.partition(b"/")[0] for key, value in copies.items() if value} == {b"next"}

    between = "--from", to_iso(site.time_ms - 3_600_000 - 995), "--to", to_iso(site.time_ms)
    pipeline.run("examples", "-o", "examples.parquet", *between)
    table = pd.read_parquet(pipeline.folder / "examples.parquet").sort_values("id")
    assert table["id"].tolist() == list(range(39_900, 40_000))
    assert table["p"].tolist() == [sold[user].probability for user in table["id"]]
    assert table["_click_time"].notna().tolist() == (table["_label"] == 1).tolist()


def test_a_rollback_reaches_the_scorers_of_a_model_that_was_live_and_has_stopped(pipeline):
    pipeline.configure()
    pipeline.create_topics()
    site = Site(pipeline)
    for _ in range(2):
        site.show(1000, lambda user: {"ad": user % 3})
        pipeline.drain()
    first, *_ = pipeline.models("listing")["versions"]
    with pipeline.scorer(name="default") as named:
        assert named.version > first["version"]
        pipeline.drain("learn", model="next")
        pipeline.models("promote", "next")
        pipeline.models("roll_back", first["version"], "default")
        exported = pipeline.models("export", pipeline.folder / "default.model", None, "default")
        assert exported.version == first["version"]
        wait_until(lambda: named.version == first["version"])
    assert f"rolled back to version {first['version']}" in pipeline.run("status").stdout
