"""Admission, the table's fill, and learning from sampled negatives."""

import itertools

import numpy as np
import pytest

from streamer.config.models import Admission, Ftrl
from streamer.models.state import Z
from tests.models.streams import SETUPS, clicks, measure, new_model, of_columns, state_bytes

TWO = {"categorical": ("ad", "visitor")}


def one_off_visitors(count):
    random = np.random.default_rng(0)
    ads = random.integers(0, 200, count)
    return np.c_[ads, np.arange(count)], clicks(random, random.normal(-4.5, 0.8, 200)[ads])


def test_admission_keeps_one_off_ids_out_at_no_cost():
    stream = of_columns(*one_off_visitors(300_000))
    default = new_model(20, TWO)
    everything = new_model(20, TWO, admission=Admission(1.0))
    ours, full = (measure(model.learn(*stream), stream.labels) for model in (default, everything))
    assert default.fill()["used"] < everything.fill()["used"] / 3
    assert (ours < full * 1.001).all()


def test_a_learner_that_follows_its_paper_admits_everything():
    model = new_model(18, TWO, ftrl=Ftrl(alpha=0.1))
    model.learn(*of_columns(*one_off_visitors(100_000)))
    assert model.fill()["used"] == 100_200


def test_admission_leaves_the_sum_of_gradients_unbiased():
    stream = of_columns(*one_off_visitors(100_000))
    model = new_model(18, TWO, discover=0, delay_ms=0, admission=Admission(0.1))
    predictions = model.learn(*stream)[:, 0]
    visitors = model.table[1:200_000:2]
    quiet = stream.labels == 0
    assert visitors[~quiet].any(axis=1).all()
    assert visitors[quiet].any(axis=1).mean() == pytest.approx(0.1, abs=0.005)
    assert visitors[quiet, Z].sum() == pytest.approx(predictions[quiet].sum(), rel=0.05)


def test_admission_does_not_depend_on_batch_cuts():
    stream = of_columns(*one_off_visitors(3000))
    whole, pieces = (new_model(14, TWO, admission=Admission(0.2)) for _ in range(2))
    whole.learn(*stream)
    for start, stop in itertools.pairwise([0, 7, 1000, 3000]):
        pieces.learn(*stream.cut(start, stop))
    assert state_bytes(pieces) == state_bytes(whole)


def test_a_full_table_advises_more_bits():
    stream = of_columns(*one_off_visitors(400))
    full = new_model(10, TWO)
    roomy = new_model(12, TWO)
    full.learn(*stream)
    roomy.learn(*stream)
    assert "bits = 12" in full.fill()["advice"]
    assert roomy.fill()["advice"] is None


@pytest.mark.parametrize("name", ["default", "papers"])
def test_sampled_negatives_give_the_probabilities_of_the_whole_traffic(name):
    values, labels = one_off_visitors(400_000)
    values[:, 1] %= 5
    model = new_model(12, TWO, **SETUPS[name])
    draws = np.random.default_rng(1).random(len(labels))
    everything = of_columns(values, labels)
    # The rate changes under a live model.
    for part, negatives in ((slice(300_000), 0.1), (slice(300_000, None), 0.3)):
        kept = (labels[part] == 1) | (draws[part] < negatives)
        model.learn(*of_columns(values[part][kept], labels[part][kept], negatives=negatives))
        predictions = model.predict(everything.features)
        assert measure(predictions, labels, "calibration") == pytest.approx(1, abs=0.08)
        assert measure(predictions, labels).max() < 0.96
