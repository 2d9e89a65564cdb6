import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from streamer.events.numbers import NumberReader
from streamer_replay.evaluation import EvaluationPlan, baselines
from streamer_replay.evaluation.methods import Methods
from streamer_replay.evaluation.naive_bayes import NaiveBayes, fit_isotonic
from tests.evaluation.logs import FEATURES, backtest, configuration, examples_of, step_of, traffic, write_csv


def flipped(rows):
    return [row | {"click": 1 - row["click"]} for row in rows]


def test_isotonic_regression_agrees_with_scikit_learn():
    bins = np.random.default_rng(0).integers(0, 30, (60, 2)) * np.linspace([3, 1], [1, 3], 60)
    rates = np.empty(60)
    sizes = bins.sum(axis=1) + 1.5
    fit_isotonic(bins, 1.0, 0.5, np.empty((60, 3)), rates)
    expected = IsotonicRegression().fit_transform(
        np.arange(60), (bins[:, 1] + 0.5) / sizes, sample_weight=sizes
    )
    assert rates == pytest.approx(expected)


def test_naive_bayes_stays_calibrated_when_its_features_repeat_one_another():
    copies = [f"copy{i}" for i in range(8)]
    rows = [row | dict.fromkeys(copies, row["ad"]) for row in traffic(20_000)]
    predictions = NaiveBayes(14).run(step_of(rows, configuration(features={"categorical": copies})))[10_000:]
    ads, chances = (np.array([row[key] for row in rows[10_000:]]) for key in ("ad", "chance"))
    for ad in range(12):
        assert predictions[ads == ad].mean() == pytest.approx(chances[ads == ad].mean(), abs=0.04)


def run(methods, step):
    return {name: each.at_once for name, each in methods.run(*methods.run_model(step)).items()}


def test_no_prediction_depends_on_its_own_label_or_a_later_one(rows):
    def predictions(log):
        return np.array(
            list(run(Methods(configuration(), EvaluationPlan(given="chance")), step_of(log)).values())
        )

    before = predictions(rows[:2000])
    after = predictions(rows[:1000] + flipped(rows[1000:2000]))
    assert np.array_equal(before[:, :1001], after[:, :1001])
    assert (before[:, -1] != after[:, -1]).sum() == 5


def test_no_method_sees_a_label_of_the_hold_out(rows):
    def predictions(held_out):
        methods = Methods(configuration(), EvaluationPlan(given="chance", baselines=True))
        run(methods, step_of(rows[:2000])._replace(scored=False))
        run(methods, step_of(held_out[:500], learned=False))
        return run(methods, step_of(held_out[500:], learned=False))

    before = predictions(rows[2000:3000])
    after = predictions(flipped(rows[2000:3000]))
    assert len(before) == 8
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_trees_that_are_fitted_on_a_sample_still_predict_the_whole_logs_rate(table, monkeypatch):
    monkeypatch.setattr(baselines, "_MAX_ROWS", 1000)
    result = backtest(table, given="chance", baselines=True)
    assert (result["examples"], result["learned"]) == (1200, 6000)
    best = result["references"]["given"]
    for name in ("random_forest", "gradient_boosting"):
        found = result["references"][name]
        assert found["calibration"] == pytest.approx(best["calibration"], abs=0.1)
        assert best["ne"] - 0.005 < found["ne"] < 0.96


def test_count_statistics_do_not_carry_an_examples_own_label(tmp_path):
    rows = [row | {"noise": row["id"]} for row in traffic(3000)]
    config = configuration(features={**FEATURES, "categorical": ["noise"]})
    result = backtest(write_csv(tmp_path / "log.csv", rows), config, baselines=True)
    assert result["references"]["gradient_boosting"]["ne"] == pytest.approx(1, abs=0.02)


def test_a_number_is_read_from_any_spelling_and_depth():
    values = [0.25, "0.5", 1, None, "", "none", [1]]
    events = examples_of([{"a": {"b": value}, "time": 0, "click": 0} for value in values]).events
    assert NumberReader("a.b").read(events) == pytest.approx([0.25, 0.5, 1, *[np.nan] * 4], nan_ok=True)
