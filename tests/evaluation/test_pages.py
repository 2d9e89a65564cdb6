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
    assert "understates" in repr(streamer.evaluate(log, config, label="click", page="page"))
    log["time"] = pd.date_range("2027-01-01", periods=8000, freq="1s")
    methods = streamer.evaluate(log, config, label="click", page="page").pages["methods"]
    assert methods["constant"]["auc"] == pytest.approx(0.5, abs=0.04)
    assert methods["blend"]["auc"] > 0.6
