"""Rules that hold whatever the settings."""

import itertools

import msgspec
import numpy as np
import pytest

from streamer.config.models import AdPredictor, Ftrl
from tests.models.served import serve
from tests.models.streams import (
    HOUR,
    SETUPS,
    START_MS,
    measure,
    new_model,
    of_events,
    state_bytes,
    varied,
)

STREAM = varied(3000)


@pytest.fixture(params=SETUPS)
def setup(request):
    return SETUPS[request.param]


def test_it_learns(setup):
    predictions = new_model(**setup).learn(*STREAM)[1000:]
    assert measure(predictions, STREAM.labels[1000:]).max() < 0.95
    assert measure(predictions, STREAM.labels[1000:], "calibration") == pytest.approx(1, abs=0.1)


def test_batch_cuts_and_restarts_change_no_bit(setup):
    whole = new_model(**setup)
    expected = whole.learn(*STREAM)
    model = new_model(**setup)
    parts = []
    for start, stop in itertools.pairwise([0, 0, 1, 31, 127, 128, 129, 256, 1000, 1777, 3000]):
        stored = model
        model = new_model(**setup)
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(stored.settings)) == model.settings
        model.table[:] = stored.table
        model.changed[:] = stored.changed
        for name, array in stored.dense.items():
            model.dense[name][...] = array
        parts.append(model.learn(*STREAM.cut(start, stop)))
    assert np.concatenate(parts).tobytes() == expected.tobytes()
    assert state_bytes(model) == state_bytes(whole)


def test_predicting_changes_nothing_and_is_what_learning_reports_without_a_delay(setup):
    model = new_model(delay_ms=0, **setup)
    model.learn(*STREAM.cut(0, 2000))
    before = state_bytes(model)
    model.changed[:] = 0
    predicted = model.predict(STREAM.cut(2000, 3000).features)
    assert state_bytes(model) == before
    assert not model.changed.any()
    assert (model.learn(*STREAM.cut(2000, 3000))[0] == predicted[0]).all()


def test_every_written_row_is_marked_and_counted(setup):
    model = new_model(**setup)
    for start in range(0, 3000, 100):
        before = model.table.copy()
        model.changed[:] = 0
        model.learn(*STREAM.cut(start, start + 100))
        assert (model.changed[(model.table != before).any(axis=1)] == 0xFF).all()
        assert model.fill()["used"] == model.table.any(axis=1).sum()


EXTREMES = {
    **SETUPS,
    "wild": {"ftrl": Ftrl(1e6, 0.0), "adpredictor": AdPredictor(1e-6, 1e6)},
    "wild and forgetful": {
        "ftrl": Ftrl(1e6, 0.0, half_life=HOUR),
        "adpredictor": AdPredictor(1e-6, 1e6, HOUR),
    },
    "frozen": {"ftrl": Ftrl(1e-6, 1e9, 1e9, 1e9), "adpredictor": AdPredictor(1e6, 1e-6)},
}


@pytest.mark.parametrize("name", EXTREMES)
def test_no_stream_gives_a_number_that_is_not_finite(name):
    usual = [(1, 0, np.nan), (2, 3, 1.0)]
    odd = [[], [(7, 2, np.nan)] * 4096, [(8, 3, 1023.9)], [(9, 3, -1022.0)] * 50, usual]
    events = [usual] * 4000 + odd * 40
    labels = [0] * 2000 + [1] * 2000 + [0, 1] * 100
    times = np.r_[START_MS + np.arange(3600), [-(2**62)] * 300, [2**62] * 300]
    stream = of_events(events, labels, times)
    model = new_model(**EXTREMES[name])
    predictions = [model.learn(*stream)]
    for exact in (True, False):
        rows = model.serving_rows(np.arange(len(model.table)), exact)
        predictions.append(serve(model.head(), rows, stream.features))
    assert all(((p > 0) & (p < 1)).all() for p in predictions)
    assert all(np.isfinite(array).all() for array in (model.table, *model.dense.values()))


def test_features_and_labels_must_be_as_many():
    with pytest.raises(ValueError, match="10 events have 5 labels"):
        new_model().learn(STREAM.cut(0, 10).features, STREAM.cut(0, 5).examples)


def test_only_the_rates_bind_a_stored_state():
    assert new_model().settings == new_model(ftrl=Ftrl(half_life=HOUR)).settings
    assert new_model().settings != new_model(ftrl=Ftrl(alpha=0.1)).settings
