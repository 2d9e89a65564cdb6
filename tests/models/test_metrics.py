import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import rankdata

from streamer.models.metrics import WINDOW, Metrics


def sample(log_odds, spread, count=200_000):
    random = np.random.default_rng(0)
    p = expit(random.normal(log_odds, spread, count))
    return p[:, None], (random.random(count) < p).astype(np.uint8)


def measured(*arguments):
    metrics = Metrics(["p"])
    metrics.add(*arguments)
    return metrics


@pytest.mark.parametrize(("log_odds", "spread"), [(0, 1), (-5, 0.05), (-11, 2.5), (4, 2)])
def test_measures_agree_with_their_definitions_at_any_click_rate(log_odds, spread):
    predictions, y = sample(log_odds, spread)
    p = predictions[:, 0]
    clicks = int(y.sum())
    rate = y.mean()
    loss = -np.log(np.where(y, p, 1 - p)).mean()
    auc = (rankdata(p)[y == 1].sum() - clicks * (clicks + 1) / 2) / clicks / (len(y) - clicks)
    figures = {
        "log_loss": pytest.approx(loss),
        "ne": pytest.approx(-loss / (rate * np.log(rate) + (1 - rate) * np.log(1 - rate))),
        "auc": pytest.approx(auc, abs=1e-3),
        "calibration": pytest.approx(p.sum() / clicks),
    }
    assert measured(predictions, y).summary() == {
        "examples": len(y),
        "clicks": clicks,
        "models": {"p": figures},
    }


def test_a_kept_negative_counts_for_those_sampled_out():
    p, y = sample(-2, 1, 5000)
    repeats = np.where(y, 1, 4)
    expected = measured(p.repeat(repeats, axis=0), y.repeat(repeats)).summary()["models"]["p"]
    assert measured(p, y, 0.25).summary()["models"]["p"] == pytest.approx(expected)


def test_batch_cuts_change_no_bit():
    p, y = sample(-2, 1, 5000)
    whole = measured(p, y)
    pieces = measured(p[:77], y[:77])
    pieces.add(p[77:], y[77:])
    assert all((pieces.dense[name] == array).all() for name, array in whole.dense.items())


def test_recent_figures_leave_the_distant_past_out():
    p, y = sample(-2, 1, 2 * WINDOW + 10)
    p[:WINDOW] /= 2
    metrics = measured(p, y)
    assert metrics.recent()["examples"] == WINDOW + 10
    assert metrics.recent()["models"]["p"]["calibration"] == pytest.approx(1, abs=0.02)
    assert metrics.summary()["models"]["p"]["calibration"] == pytest.approx(0.75, abs=0.02)


def test_what_is_undefined_is_none():
    assert set(Metrics().summary()["models"]["blend"].values()) == {None}
    figures = measured(np.array([[0.0], [1.0]]), np.zeros(2, np.uint8)).summary()["models"]["p"]
    assert figures == {
        "log_loss": pytest.approx(17.27, abs=0.01),
        "ne": None,
        "auc": None,
        "calibration": None,
    }


def test_a_prediction_that_is_not_a_number_is_refused():
    with pytest.raises(ValueError, match="finite"):
        measured(np.array([[np.nan]]), np.zeros(1, np.uint8))
