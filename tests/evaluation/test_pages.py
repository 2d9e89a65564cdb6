"""Ranking within a page, on a synthetic log."""

import numpy as np
import pandas as pd
import pytest

import streamer


def test_the_constant_ranks_by_chance_and_a_model_does_better():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"page": np.arange(8000) // 4, "ad": random.integers(2, size=8000)})
    log["click"] = random.random(8000) < 0.05 + 0.4 * log["ad"]
    config = {"features": {"categorical": ["ad"]}}
    log["time"] = pd.date_range("2027-01-01", periods=8000, freq="1s")
    methods = streamer.evaluate(log, config, label="click", page="page").pages["methods"]
    assert methods["constant"]["auc"] == pytest.approx(0.5, abs=0.04)
    assert methods["blend"]["auc"] > 0.6


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.slow
def test_where_only_the_user_matters_every_method_ranks_by_chance(has_times):
    """Learning a click at once would raise the user's later impressions above it, for an AUC of 0.15."""
    random = np.random.default_rng(0)
    users = random.integers(1000, size=4000).repeat(6)
    log = pd.DataFrame(
        {"page": np.arange(24_000) // 6, "user": users, "ad": random.integers(50, size=24_000)}
    )
    log["click"] = random.random(24_000) < random.beta(1, 5, 1000)[users]
    if has_times:
        log["time"] = pd.date_range("2027-01-01", periods=4000, freq="5s").repeat(6)
    config = {"features": {"categorical": ["user", "ad"]}}
    result = streamer.evaluate(log, config, label="click", page="page")
    aucs = {name: method["auc"] for name, method in result.pages["methods"].items()}
    assert aucs == pytest.approx(dict.fromkeys(aucs, 0.5), abs=0.025)
    assert result.models == streamer.evaluate(log, config, label="click").models
