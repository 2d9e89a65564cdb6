"""The defaults find their own rates."""

import math

import numpy as np
import pytest

from streamer.config.models import AdPredictor, Ftrl
from streamer.models.blend import blend_inputs, new_blend, update_blend
from streamer.models.inspect import summarise
from streamer.models.state import INVERSE_ALPHA, PRECISION, RIDGE
from tests.models.streams import clicks, measure, new_model, of_columns, of_events, varied

THREE = {"categorical": ("a", "b", "c")}


def one_informative_field(log_odds, spread, count=40_000):
    random = np.random.default_rng(1)
    values = random.integers(0, (300, 3000, 5), (count, 3))
    return of_columns(values, clicks(random, log_odds + random.normal(0, spread, 300)[values[:, 0]]))


@pytest.mark.parametrize(("prior", "learner"), [(RIDGE, 0), (INVERSE_ALPHA, 0), (PRECISION, 1)])
def test_tuning_follows_the_true_gradient_of_the_loss(prior, learner):
    stream = varied(322)
    model = new_model(delay_ms=0)
    model.learn(*stream.cut(0, 321))
    last = stream.cut(321, 322)
    priors = model.dense["priors"]
    expected = []
    for term in [*range(len(priors)), slice(model.setup.first_place, None), slice(None)]:
        losses = []
        original = priors.copy()
        for step in (1e-5, -1e-5):
            priors[term, prior] *= math.exp(step)
            losses.append(-math.log(abs(1 - last.labels[0] - model.predict(last.features)[0, learner])))
            priors[:] = original
        expected.append((losses[0] - losses[1]) / 2e-5)
    model.learn(*last)
    np.testing.assert_allclose(model.dense["tuning"][:, 3 + prior], expected, atol=1e-8)


@pytest.mark.parametrize(("log_odds", "spread"), [(-1, 0.3), (-1, 2), (-5, 0.5), (-6, 2.5)])
def test_the_defaults_match_the_best_fixed_setting_in_hindsight(log_odds, spread):
    stream = one_informative_field(log_odds, spread)
    fixed = [
        {"ftrl": Ftrl(alpha=a), "adpredictor": AdPredictor(prior_variance=a * a)} for a in (0.03, 0.1, 0.3, 1)
    ]
    ours, *others = (measure(new_model(14, THREE, **s).learn(*stream), stream.labels) for s in [{}, *fixed])
    assert ours[2] < np.array(others)[:, :2].min()


def test_a_prior_variance_approaches_the_true_one():
    random = np.random.default_rng(2)
    values = random.integers(0, 2000, (100_000, 3))
    labels = random.normal(size=100_000) < random.normal(0, 0.5, 2000)[values[:, 0]] - 1
    # A found cross would take a part of the field's variance.
    model = new_model(14, THREE, discover=0)
    model.learn(*of_columns(values, labels))
    informative, *idle = 1 / model.dense["priors"][:3, PRECISION]
    assert informative == pytest.approx(0.25, rel=0.25)
    assert max(idle) < 0.01


def test_a_long_list_of_noise_costs_little():
    random = np.random.default_rng(3)
    values = np.c_[random.integers(0, 30, (5000, 2)), random.integers(0, 3000, (5000, 500))]
    labels = clicks(random, random.normal(-1.5, 1, 30)[values[:, 0]])
    plain = of_columns(values[:, :3], labels)
    noisy = of_columns(values, labels, groups=[0, 1] + [2] * 500)
    without, with_noise = (measure(new_model(14, THREE).learn(*s), labels) for s in (plain, noisy))
    assert (with_noise < without * 1.01).all()


def test_a_number_counts_by_its_value_in_a_bucket_never_seen():
    random = np.random.default_rng(4)
    sizes = random.normal(10, 3, 3000)
    model = new_model()
    model.learn(*of_events([[(1, 3, size)] for size in sizes], clicks(random, (sizes - 13) / 3)))
    small, large = model.predict(of_events([[(2, 3, 5.0)], [(3, 3, 15.0)]], [0, 0]).features)
    assert (large > 4 * small).all()


@pytest.mark.parametrize(
    ("bad", "good"), [({"ftrl": Ftrl(alpha=30.0)}, 1), ({"adpredictor": AdPredictor(0.01, 100.0)}, 0)]
)
def test_the_blend_leaves_a_badly_set_learner_behind(bad, good):
    stream = one_informative_field(-2, 1)
    ne = measure(new_model(14, THREE, **bad).learn(*stream), stream.labels)
    assert ne[2] < ne[good] * 1.005 < ne[1 - good]


def test_the_blend_takes_a_kalman_step():
    blend = new_blend()
    x = np.array(blend_inputs((-3.0, -2.0, 0.4), -2.5))
    p = 0.3
    covariance = np.linalg.inv(np.linalg.inv(blend[1:]) + p * (1 - p) * np.outer(x, x))
    coefficients = blend[0] - covariance @ x * p
    update_blend(blend, tuple(x), p, 0.0, False, np.empty(len(x)))
    np.testing.assert_allclose(blend, [coefficients, *covariance], atol=1e-6)


def test_the_summary_names_the_field_that_carries_weight():
    model = new_model(14, THREE, discover=0)
    model.learn(*one_informative_field(-2, 1))
    summary = summarise(model)
    first = summary["groups"][0]
    assert (first["name"], first["used"]) == ("a", 300)
    assert first["share"] > 0.9
    assert first["spread"] == pytest.approx(1, abs=0.25)
    assert summary["served"] < summary["used"] == sum(group["used"] for group in summary["groups"]) == 3305


def test_the_summary_of_a_new_model_is_empty():
    summary = summarise(new_model())
    assert (summary["used"], summary["advice"]) == (0, None)
    assert [group["share"] for group in summary["groups"]] == [0] * 4
