"""Models with tables and history, from frames and files to every kind of scorer."""

import json
import subprocess
import sys

import pandas as pd
import pytest

import streamer
from streamer import Scorer
from streamer.config import load_config
from streamer.errors import StreamerError
from streamer.serving.model import ServedModels
from tests.lookups import shop
from tests.lookups.shop import SETTINGS, START_MS, record
from tests.lookups.test_cells import Log
from tests.pipeline import wait_until
from tests.serving.test_mapped import keeping

ROWS = shop.traffic(12_000)
LOG = pd.DataFrame(ROWS)
ADS = pd.DataFrame(shop.ads())
READING = {"time": "time", "click_time": "clicked_at"}
REQUESTS = [{"user": f"user-{user}", "ad_id": ad} for user in (1, 2, "new") for ad in range(33)]


@pytest.fixture(scope="module")
def scorer():
    return streamer.train(LOG, SETTINGS, tables={"ad": ADS}, **READING)


def command(folder, *arguments, ok=True):
    done = subprocess.run(
        [sys.executable, "-m", "streamer", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode == 0) == ok, done.stderr
    return done


def test_a_request_needs_only_the_keys(scorer):
    shoes, books = scorer.score_many([{"ad_id": 0}, {"ad_id": 1}], {"user": "new"})
    assert shoes > 4 * books
    assert scorer.score({"ad_id": 1, "user": "new", "ad": {"category": "shoes"}}) > 2 * books
    assert scorer.score_many(pd.DataFrame(REQUESTS)) == scorer.score_many(REQUESTS)
    user, ad = LOG.value_counts(["user", "ad_id"]).loc[:, [0, 3, 6]].idxmax()
    assert scorer.score({"user": user, "ad_id": ad}) < 0.5 * scorer.score({"user": "new", "ad_id": ad})


def test_explain_names_the_fields_and_shows_their_values(scorer):
    user, ad = LOG.value_counts(["user", "ad_id"]).idxmax()
    values = {each.name: each.value for each in scorer.explain({"ad_id": ad}, {"user": user}).contributions}
    assert (values["ad.category"], values["ad.price"]) == tuple(ADS.loc[ad, ["category", "price"]])
    shown = LOG.value_counts(["user", "ad_id"]).max()
    assert values["$history.user_item.impressions_2d"] == pytest.approx(shown, rel=0.01)


def test_the_cap_goes_by_the_history_unless_a_candidate_says_what_was_seen(scorer):
    seen = LOG[LOG.user == "user-1"].ad_id.value_counts()
    candidates = [{"ad_id": ad, "bid": 1.0} for ad in range(30)]

    def entrants(candidates, **options):
        placed = scorer.rank(candidates, {"user": "user-1"}, slots=30, position_field="", cap=3, **options)
        return {each.index for each in placed}

    capped = set(seen.index[seen >= 3])
    assert entrants(candidates) == set(range(30)) - capped
    assert 0 < len(capped) < 30
    assert entrants([each | {"seen": 3 * (each["ad_id"] > 4)} for each in candidates]) == set(range(5))
    assert entrants(candidates, seen=[0] * 30) == set(range(30))


def test_a_model_file_has_the_tables_and_the_history(scorer, tmp_path):
    scorer.save(tmp_path / "model")
    assert Scorer.load(tmp_path / "model").score_many(REQUESTS) == scorer.score_many(REQUESTS)


def test_a_mapped_file_follows_updates_in_place_and_new_arrays(scorer, tmp_path):
    log = Log(shop.config())
    log.publish(START_MS)
    replica = log.replica()
    source = Scorer(scorer.model.with_lookups(replica.lookups))
    with keeping(tmp_path / "file", source):
        reader = Scorer.load(tmp_path / "file")
        answers = set()
        files = set()
        for step in range(1, 9):
            log.put([record(step, {"category": "shoes"})])
            log.show(ROWS[100 * step : 100 * step + 100])
            log.publish(ROWS[100 * step + 100]["time"])
            replica.apply(log.updates[-1])
            source._swap(ServedModels(source.model.with_lookups(replica.lookups), {}))
            wait_until(lambda: reader.score_many(REQUESTS) == source.score_many(REQUESTS))
            answers.add(tuple(reader.score_many(REQUESTS)))
            files.add(reader._mapping.status.st_mtime_ns)
    assert len(answers) == 8
    assert 1 < len(files) < 8


def test_rows_of_any_allowed_size_fit_a_large_request(scorer):
    log = Log(shop.config())
    log.put([record(0, {"category": "shoes", "text": "x" * 16_000})])
    log.publish(START_MS)
    model = scorer.model.with_lookups(log.replica().lookups)
    assert set(model.score_many([{"ad_id": 0}] * 2000)) == {model.score({"ad_id": 0})}


@pytest.mark.slow
def test_a_backtest_shows_what_they_add_and_names_them():
    plain = {"features": {"categorical": ["ad_id", "user"], "bits": 14}}
    result = streamer.evaluate(
        LOG, SETTINGS, tables={"ad": ADS}, compare={"plain": plain}, ablate=True, **READING
    )
    assert result.comparisons[0]["models"]["blend"]["ne"] > result.compared["models"]["blend"]["ne"] + 0.01
    assert {row["name"] for row in result.ablation} == {
        "ad.category",
        "ad.price",
        *shop.config().history.features,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tables": {}}, r"'ad.category' comes from the table 'ad'. Give its rows with --table ad=FILE"),
        ({"tables": {"ad": ADS, "user": ADS}}, r"no \[tables.user\]"),
        ({"tables": {"ad": ADS.rename(columns={"ad_id": "number"})}}, r"no column 'ad_id' for tables.ad.id"),
        ({"tables": {"ad": pd.concat([ADS, ADS])}}, r"an earlier row has the same id. Set tables.ad.time"),
        ({"data": LOG.drop(columns="user")}, r"no column 'user' for a table's key or \[history\]"),
        (
            {
                "data": LOG.assign(label=LOG.clicked_at.notna()).drop(columns=["time", "clicked_at"]),
                "label": "label",
                "time": None,
                "click_time": None,
            },
            r"\[history\] needs the impressions' times",
        ),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(StreamerError, match=message):
        streamer.train(config=SETTINGS, **{"data": LOG, "tables": {"ad": ADS}, **READING, **changes})


@pytest.mark.slow
def test_files_go_from_init_to_an_exported_model(tmp_path):
    LOG.assign(clicked=LOG.clicked_at.notna()).astype({"clicked_at": "Int64"}).to_csv(
        tmp_path / "log.csv", index=False
    )
    versions = pd.concat(
        [
            ADS.assign(updated="2020-01-01 00:00:00"),
            ADS[:1].assign(updated="2024-01-01 00:00:00", category="books"),
        ]
    )
    versions.rename(columns={"ad_id": "Number"}).to_csv(tmp_path / "ads.csv", index=False, sep=";")
    proposed = command(tmp_path, "init", "log.csv", "--table", "ad=ads.csv").stdout
    config = load_config(tmp_path / "streamer.toml")
    table = config.tables["ad"]
    assert (table.key, table.id, table.time) == ("ad_id", "Number", "updated")
    assert (config.history.user, config.history.item) == ("user", "ad_id")
    assert "ad.category" in config.features.categorical

    reading = proposed.splitlines()[-1].split()[3:]
    assert (
        json.loads(command(tmp_path, "evaluate", *reading, "--json").stdout)["as_served"]["models"]["blend"][
            "ne"
        ]
        < 0.92
    )
    command(tmp_path, "train", *reading)
    assert "$history.user_item.impressions_2d" in command(tmp_path, "models", "inspect").stdout
    command(tmp_path, "models", "export", "model")
    explained = Scorer.load(tmp_path / "model").explain({"ad_id": 0})
    assert {each.name: each.value for each in explained.contributions}["ad.category"] == "books"
