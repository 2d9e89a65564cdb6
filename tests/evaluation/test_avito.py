import csv
from pathlib import Path

import numpy as np
import pytest

from streamer.config import parse_config
from streamer.errors import StreamerError
from streamer_replay.avito import generate, open_avito, ready_config
from streamer_replay.evaluation import EvaluationPlan, evaluate, tables
from streamer_replay.evaluation.submission import write_submission
from streamer_replay.sources import SourceOptions, config_for

PLANTED = ["AdID", "PositionFactor", "UserImpressions"]
#: The generator gives the hour no effect.
CONFIG = parse_config(
    {
        "features": {
            "categorical": ["AdID", "PositionFactor", "Hour"],
            "numeric": ["UserImpressions"],
            "bits": 16,
        }
    }
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("avito"), searches=100_000, seed=1)


@pytest.fixture(scope="module")
def contest(folder):
    return evaluate(folder, CONFIG, plan=EvaluationPlan(contest=True))


def test_evaluation_recovers_the_planted_effects_and_stays_above_the_best_loss(folder):
    result = evaluate(folder, CONFIG, plan=EvaluationPlan(ablate=True, slices=("Position",)))
    gaps = {row["name"]: row["differences"]["blend"] for row in result["ablation"]}
    assert all(gaps[name]["low"] > 0 for name in PLANTED), gaps
    assert gaps["Hour"]["low"] < 0
    rates = {row["value"]: row["clicks"] / row["impressions"] for row in result["slices"]["Position"]}
    assert rates["1"] > rates["7"]

    above = result["above_best"]
    assert 0 < above["blend"]["low"] < above["blend"]["high"] < above["constant"]["log_loss"]
    assert result["references"]["truth"]["calibration"] == pytest.approx(1, abs=0.1)
    assert result["references"]["given"]["calibration"] == pytest.approx(1.7, abs=0.3)


def test_the_contest_scores_the_hold_out_and_learns_the_rest(folder, contest):
    log = open_avito(folder)
    assert contest["examples"] == len(log.part("held_out")) == len(log) - contest["learned"]
    assert contest["clicks"] == sum(rows.labels.sum() for rows in log.part("held_out"))
    assert contest["references"]["constant"]["auc"] == 0.5
    assert "as_served" not in contest


def test_the_ladder_has_both_rungs_whether_or_not_the_configuration_lists_position_factor(folder, contest):
    lacking = parse_config(
        {"features": {"categorical": ["AdID", "Hour"], "numeric": ["UserImpressions"], "bits": 16}}
    )
    rungs = tables.ladder(contest).rows
    assert tables.ladder(evaluate(folder, lacking, plan=EvaluationPlan(contest=True))).rows == rungs
    assert [rung[0] for rung in rungs[:3]] == [
        "HistCTR",
        "FTRL without PositionFactor",
        "FTRL with PositionFactor",
    ]
    assert rungs[1][1] != rungs[2][1]


def test_the_contests_figures_never_stand_beside_synthetic_ones(contest):
    assert "synthetic" in tables.ladder(contest).title
    assert "0.04212" not in str(tables.ladder(contest))
    assert tables.ladder(contest | {"synthetic": False}).rows[2][-1] == "0.04212"


def test_a_contest_without_a_hold_out_is_refused(folder):
    with pytest.raises(StreamerError, match="no held-out impressions"):
        evaluate(folder, CONFIG, SourceOptions(stop="2015-05-01"), EvaluationPlan(contest=True))


def test_a_submission_has_every_context_ad_of_the_test_set_even_from_a_share_of_the_users(folder, tmp_path):
    with (folder / "testSearchStream.tsv").open(encoding="utf-8") as file:
        test = {row["ID"]: row for row in csv.DictReader(file, delimiter="\t") if row["ObjectType"] == "3"}
    target = tmp_path / "submission.csv"
    assert write_submission(folder, CONFIG, SourceOptions(user_share=0.5), "ftrl", target) == len(test)
    header, *lines = (line.split(",") for line in target.read_text().splitlines())
    assert header == ["ID", "IsClick"]
    assert sorted(key for key, _ in lines) == sorted(test)
    top, low = (np.mean([float(p) for key, p in lines if test[key]["Position"] == place]) for place in "17")
    assert 0.02 > top > 1.2 * low > 0.002


def test_a_folder_needs_no_configuration_file(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert config_for(folder, Path("streamer.toml")).features == ready_config().features
    assert not list(tmp_path.iterdir())
