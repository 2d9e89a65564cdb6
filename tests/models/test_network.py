"""The network learns what a sum of weights cannot. All the streams are synthetic."""

import numpy as np
import pytest

from streamer.config.models import Blend
from streamer.models.network import BIAS, OUTPUT, correction
from tests.models.streams import clicks, measure, new_model, of_columns, varied

TWO = {"categorical": ("a", "b")}


def with_and_without(stream, **settings):
    models = [new_model(16, discover=0, blend=Blend(network=on), **settings) for on in (True, False)]
    return [model.learn(*stream) for model in models]


def test_it_learns_that_an_item_wears_out():
    random = np.random.default_rng(0)
    # Each item is shown a thousand times, and its appeal falls all the while.
    position = np.arange(60_000)
    values = np.c_[position // 1000, random.integers(0, 5, len(position))]
    stream = of_columns(values, clicks(random, -(position % 1000) / 300))
    # With a delay, these short-lived items would be gone before their evidence came.
    runs = with_and_without(stream, fields=TWO, delay_ms=0)
    with_it, without = (measure(each, stream.labels)[2] for each in runs)
    assert with_it < without * 0.97


def test_it_does_no_harm_on_a_small_log_and_leaves_the_learners_alone():
    stream = varied(3000)
    with_it, without = with_and_without(stream)
    assert measure(with_it, stream.labels)[2] < measure(without, stream.labels)[2] * 1.002
    assert (with_it[:, :2] == without[:, :2]).all()


def test_turned_off_it_is_not_published():
    assert not new_model(blend=Blend(network=False)).head().network


@pytest.mark.parametrize("units", [1, 3, 4, 6, 16])
def test_the_output_is_that_of_the_formula_for_any_count_of_units(units):
    random = np.random.default_rng(units)
    weights = random.normal(0, 0.2, (units, 16))
    by_unit = random.normal(0, 0.2, (2, units))
    inputs = random.normal(0, 1, 16)
    expected = np.maximum(weights @ inputs + by_unit[BIAS], 0)
    activations = np.empty(units)
    assert correction(weights, by_unit, inputs, activations) == pytest.approx(expected @ by_unit[OUTPUT])
    assert activations == pytest.approx(expected)
