"""With explicit settings, the learners are the papers' algorithms."""

import math

import mpmath
import numpy as np
import pytest
from scipy.special import ndtr
from vowpalwabbit import Workspace

from streamer.config.models import AdPredictor, Ftrl
from streamer.models.adpredictor import likelihood_derivatives
from streamer.models.links import truncation
from tests.models import reference
from tests.models.streams import new_model, of_events, varied

STREAM = varied(1500)


def inputs(bits):
    return [reference.coordinates(event, bits) for event in STREAM.events()]


@pytest.mark.parametrize("bits", [4, 16])
@pytest.mark.parametrize("settings", [(0.1, 1.0, 0.0, 0.0), (0.5, 0.1, 1.5, 2.0), (0.3, 0.0, 0.2, 0.0)])
def test_ftrl_agrees_with_a_plain_reference(bits, settings):
    ours = new_model(bits, ftrl=Ftrl(*settings), delay_ms=0).learn(*STREAM)[:, 0]
    np.testing.assert_allclose(ours, list(reference.ftrl(inputs(bits), STREAM.labels, *settings)), rtol=1e-9)


def test_ftrl_without_penalties_is_gradient_descent():
    ours = new_model(ftrl=Ftrl(alpha=0.2, beta=0.5), delay_ms=0).learn(*STREAM)[:, 0]
    np.testing.assert_allclose(
        ours, list(reference.gradient_descent(inputs(12), STREAM.labels, 0.2, 0.5)), rtol=1e-9
    )


def test_ftrl_agrees_with_vowpal_wabbit():
    ours = new_model(16, ftrl=Ftrl(alpha=0.2, beta=1.0, l1=0.5, l2=1.0), delay_ms=0).learn(*STREAM)[:, 0]
    peer = Workspace(
        "--quiet --ftrl --ftrl_alpha 0.2 --ftrl_beta 1 --l1 0.5 --l2 1 "
        "--loss_function logistic --link logistic"
    )
    theirs = []
    for x, label in zip(inputs(16), STREAM.labels, strict=True):
        text = " ".join(f"{slot}:{value}" for slot, value in x.items() if slot != "bias")
        example = peer.parse(f"{1 if label else -1} | {text}")
        peer.learn(example)
        theirs.append(example.get_simplelabel_prediction())
        peer.finish_example(example)
    peer.finish()
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("bits", [4, 16])
@pytest.mark.parametrize("settings", [(1.0, 0.1), (0.1, 4.0)])
def test_adpredictor_agrees_with_a_plain_reference(bits, settings):
    ours = new_model(bits, adpredictor=AdPredictor(*settings), delay_ms=0).learn(*STREAM)[:, 1]
    expected = list(reference.adpredictor(inputs(bits), STREAM.labels, *settings))
    np.testing.assert_allclose(ours, expected, rtol=1e-8, atol=1e-15)


@pytest.mark.parametrize("t", [-1e6, -300, -40, -8.01, -7.99, -3, 0, 2, 9, 30])
def test_the_update_agrees_with_numerical_integration_far_into_the_tails(t):
    with mpmath.workdps(30):
        # Integration by parts gives v as the density at the cut, which does not cancel for a large t.
        peak = max(t, 0)
        unit = 1 / mpmath.mpf(max(-t, 1))
        cuts = sorted({0, *(max(peak + k * unit, 0) for k in (-12, -4, 0, 4, 12, 80))})

        def density(x):
            return mpmath.exp(x * t - x * x / 2 - peak**2 / 2)

        mass = mpmath.quad(density, cuts)
        v = density(mpmath.mpf(0)) / mass
        mean = mpmath.quad(lambda x: x * density(x), cuts) / mass
        assert truncation(float(t)) == pytest.approx((float(v), float(v * mean)), rel=1e-10, abs=0)


@pytest.mark.parametrize("clicked", [False, True])
@pytest.mark.parametrize("mean", [-4.0, -2.5, -1.0])
def test_sampling_uses_the_likelihood_of_a_kept_example(mean, clicked):
    def log_likelihood(at):
        p = ndtr(at / math.sqrt(1.5))
        return math.log((p if clicked else 0.1 * (1 - p)) / (p + 0.1 * (1 - p)))

    below, here, above = (log_likelihood(mean + step) for step in (-1e-4, 0, 1e-4))
    gradient, curvature = likelihood_derivatives(mean, 1.5, ndtr(mean / math.sqrt(1.5)), clicked, 0.1)
    assert gradient == pytest.approx((above - below) / 2e-4, rel=1e-6)
    assert curvature == pytest.approx(np.clip((2 * here - above - below) / 1e-8, 0, 1 / 1.5), abs=1e-5)


def test_two_features_in_one_slot_are_one_coordinate_of_value_two():
    model = new_model(4, ftrl=Ftrl(alpha=1.0), adpredictor=AdPredictor(1.0, 1.0))
    model.learn(*of_events([[(5, 0, np.nan), (16 + 5, 1, np.nan)]], [1]))
    z, n, tau, _, _ = model.table[5]
    assert (z, n) == (-1.0, 1.0)
    # The variances are 1 of noise, 1 of bias and 2^2 of this weight; at t = 0, w is 2 / pi.
    assert 1 / (1 + tau) == pytest.approx(1 - 4 / 6 * 2 / math.pi)


def test_the_delay_of_labels_changes_nothing_that_a_papers_algorithm_learns():
    settings = {"ftrl": Ftrl(alpha=0.2, l1=0.5), "adpredictor": AdPredictor(prior_variance=0.1)}
    at_once, delayed = (new_model(delay_ms=delay_ms, **settings) for delay_ms in (0, 60_000))
    at_once.learn(*STREAM)
    delayed.learn(*STREAM)
    assert delayed.table.tobytes() == at_once.table.tobytes()
