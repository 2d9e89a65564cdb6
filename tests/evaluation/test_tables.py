import json

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from streamer.errors import StreamerError
from streamer_replay.evaluation import EvaluationPlan, evaluate
from streamer_replay.evaluation.plan import variants
from streamer_replay.sources import SourceOptions
from streamer_replay.tables import TableOptions
from tests.evaluation.logs import (
    FEATURES,
    backtest,
    configuration,
    examples_of,
    learner_without_delay,
    traffic,
    write_csv,
)

pytestmark = pytest.mark.slow


def test_the_figures_are_the_learners_own_and_it_refuses_the_same_examples(rows, tmp_path):
    config = configuration(features={**FEATURES, "text": ["query"]})
    log = [row | {"query": "a " * 5000 if row["id"] % 700 == 3 else "b"} for row in rows]
    result = backtest(write_csv(tmp_path / "log.csv", log), config)
    learner = learner_without_delay(config)
    learner.learn(examples_of(log))
    assert {key: result[key] for key in ("examples", "clicks", "models")} == learner.metrics.summary()
    assert result["refused"] == {"too_many_features": 9}


def test_a_given_column_is_measured_as_scikit_learn_would(rows, table):
    labels, chances = ([row[key] for row in rows] for key in ("click", "chance"))
    result = backtest(table, given="Chance")
    assert result["references"]["given"]["log_loss"] == pytest.approx(log_loss(labels, chances))
    assert result["references"]["given"]["auc"] == pytest.approx(roc_auc_score(labels, chances), abs=1e-4)
    assert result["differences"]["given"]["high"] < 0 < result["differences"]["constant"]["low"]


def test_sampled_negatives_still_estimate_the_whole_logs_loss(table):
    whole = backtest(table, given="chance")
    sampled = backtest(
        table, configuration(examples={"negatives": 0.5}), given="chance", slices=("position",)
    )
    assert sampled["clicks"] == whole["clicks"]
    assert sampled["examples"] - whole["clicks"] == pytest.approx((6000 - whole["clicks"]) / 2, rel=0.05)
    for name, found in sampled["references"].items():
        assert found["log_loss"] == pytest.approx(whole["references"][name]["log_loss"], rel=0.03)
    assert sum(row["impressions"] for row in sampled["slices"]["position"]) == pytest.approx(
        whole["as_served"]["examples"], rel=0.05
    )


def test_a_click_after_the_window_does_not_count(tmp_path):
    delays_ms = [None, 5000, 900_000, 900_001]
    log = [row | {"at": (d := delays_ms[row["id"] % 4]) and row["time"] + d} for row in traffic(40)]
    options = SourceOptions(table=TableOptions(click_time="at"))
    assert evaluate(write_csv(tmp_path / "log.csv", log), configuration(), options)["clicks"] == 20


def test_a_short_lived_effect_is_worth_nothing_as_served(tmp_path):
    rng = np.random.default_rng(0)
    chances = rng.choice([0.05, 0.6], 60)
    log = [
        row | {"ad": row["id"] // 100, "click": int(rng.random() < chances[row["id"] // 100])}
        for row in traffic(6000)
    ]
    served = backtest(write_csv(tmp_path / "log.csv", log))["as_served"]
    assert served["at_once"]["blend"]["ne"] < 0.85
    assert served["models"]["blend"]["ne"] > 0.98
    assert served["differences"]["blend"]["low"] > 0


def test_made_up_times_give_no_loss_as_served(rows, tmp_path):
    log = [{key: value for key, value in row.items() if key != "time"} for row in rows]
    assert "as_served" not in backtest(
        write_csv(tmp_path / "log.csv", log), configuration(join={"window": "1s"})
    )


def test_ablation_tells_signal_from_noise_in_any_number_of_passes(table, monkeypatch):
    result = backtest(table, ablate=True)
    gaps = {row["name"]: row["differences"]["blend"] for row in result["ablation"]}
    assert min(gaps["ad"]["low"], gaps["position"]["low"]) > 0 > gaps["noise"]["low"]
    alone = backtest(table, configuration(features={**FEATURES, "categorical": ["position", "noise"]}))
    assert result["ablation"][0]["models"] == alone["as_served"]["models"]
    monkeypatch.setattr("streamer_replay.evaluation.variants._PASS_BYTES", 1)
    assert backtest(table, ablate=True) == result


def test_the_position_field_is_ablated_like_any_other(table):
    named = configuration(features={**FEATURES, "position": "position"})
    assert backtest(table, named, ablate=True)["ablation"] == backtest(table, ablate=True)["ablation"]


def test_a_field_is_left_out_together_with_its_crosses():
    config = configuration(features={"categorical": ["a", "b"], "crosses": [["a", "c"]]})
    left = {
        v.name: [group.name for group in v.config.features.groups]
        for v in variants(config, EvaluationPlan(ablate=True))
    }
    assert left == {"a": ["b"], "b": ["a", "a × c"], "c": ["a", "b"], "a × c": ["a", "b"]}
    assert not list(variants(configuration(features={"numeric": ["a"]}), EvaluationPlan(ablate=True)))


def test_configurations_are_compared_on_the_same_examples(table):
    config = configuration(features={"categorical": ["position"], "bits": 10})
    result = backtest(table, config, compare={"same": config, "more": configuration()}, warm_up=0.5)
    same, more = (row["differences"]["ftrl"] for row in result["comparisons"])
    assert same == {"log_loss": 0, "low": 0, "high": 0}
    assert more["high"] < 0
    assert result["examples"] == 3000


def test_slices_add_up_to_the_whole(rows, table):
    result = backtest(table, slices=("position", "chance"))
    first = next(row for row in result["slices"]["position"] if row["value"] == "1")
    served = result["as_served"]
    rows = rows[-served["examples"] :]
    assert first["clicks"] == sum(row["click"] for row in rows if row["position"] == 1)
    assert [row["value"] is None for row in result["slices"]["chance"]] == [False] * 12 + [True]
    for values in result["slices"].values():
        loss = sum(row["log_loss"] * row["impressions"] for row in values) / len(rows)
        assert loss == pytest.approx(served["models"]["blend"]["log_loss"])


@pytest.mark.parametrize("labels", [[0], [1], [0, 1], [0] * 50])
def test_a_tiny_or_one_sided_log_gives_valid_json(labels, tmp_path):
    log = [row | {"click": label} for row, label in zip(traffic(len(labels)), labels, strict=True)]
    result = backtest(write_csv(tmp_path / "log.csv", log), ablate=True, slices=None)
    json.dumps(result, allow_nan=False)
    assert (result["models"]["blend"]["ne"] is None) == (len(set(labels)) == 1)


def test_a_table_that_is_sorted_by_its_label_is_refused(rows, tmp_path):
    log = [row | {"time": 1_700_000_000} for row in sorted(rows, key=lambda row: row["click"])]
    with pytest.raises(StreamerError, match="sorted by its label"):
        backtest(write_csv(tmp_path / "log.csv", log))


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"given": "ad"}, "not a probability"),
        ({"given": "absent"}, "--given 'absent' names no column"),
        ({"given": "click"}, "which is the label"),
        ({"slices": ("absent",)}, "--slice 'absent' names no column"),
        ({"contest": True}, "needs an Avito folder"),
        ({"warm_up": 1.0}, "--warm-up is a share"),
        ({"baselines": True, "warm_up": 0.001}, "--baselines need 10 clicks"),
        ({"model": "best"}, "--model is one of"),
        ({"compare": {"b.toml": configuration(examples={"negatives": 0.5})}}, "b.toml has examples.neg"),
        ({"compare": {"b.toml": configuration(features={"numeric": ["click"]})}}, "which is the label"),
    ],
)
def test_a_plan_that_cannot_be_carried_out_is_refused_with_its_cause(plan, message, table):
    with pytest.raises(StreamerError, match=message):
        backtest(table, **plan)


def test_an_option_for_another_kind_of_source_is_not_ignored(table):
    with pytest.raises(StreamerError, match="need an Avito folder, not a table"):
        evaluate(table, configuration(), SourceOptions(table=TableOptions(label="click"), user_share=0.5))
    with pytest.raises(StreamerError, match="need a file, not the examples topic"):
        backtest(None)
