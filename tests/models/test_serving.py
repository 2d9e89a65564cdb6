"""A scorer gets the learner's predictions from the head and the rows."""

import msgspec
import numpy as np
import pytest

from streamer.config.models import Blend, Ftrl
from streamer.errors import FormatError
from streamer.formats.head import Head
from tests.models import reference
from tests.models.served import predict_from, serve
from tests.models.streams import SETUPS, measure, new_model, of_columns, of_events, varied

STREAM = varied(3000)
LATER = STREAM.cut(2400, 3000)


def trained(bits=12, **setup):
    model = new_model(bits, **setup)
    model.learn(*STREAM.cut(0, 2400))
    return model


def all_rows(model, exact=True):
    return model.serving_rows(np.arange(len(model.table)), exact)


@pytest.mark.parametrize("bits", [4, 14])
@pytest.mark.parametrize("name", SETUPS)
def test_learner_predictor_and_written_definition_agree(name, bits):
    model = trained(bits, **SETUPS[name])
    head = model.head()
    rows = all_rows(model)
    expected = model.predict(LATER.features)
    np.testing.assert_allclose(serve(head, rows, LATER.features), expected, atol=1e-6, rtol=0)
    listed = {slot: row for slot, row in enumerate(rows.tolist()) if any(row)}
    as_sent = msgspec.msgpack.decode(msgspec.msgpack.encode(head))
    by_hand = [reference.score(as_sent, listed, event) for event in LATER.events()[:200]]
    np.testing.assert_allclose(by_hand, expected[:200], atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", SETUPS)
def test_old_rows_with_only_the_changed_ones_replaced_score_as_the_learner(name):
    model = trained(**SETUPS[name])
    rows = all_rows(model)
    for start in range(2400, 3000, 50):
        model.changed[:] = 0
        model.learn(*STREAM.cut(start, start + 50))
        slots = np.flatnonzero(model.changed)
        rows[slots] = model.serving_rows(slots, exact=True)
        served = serve(model.head(), rows, STREAM.features)
        np.testing.assert_allclose(served, model.predict(STREAM.features), atol=1e-6, rtol=0)


def test_unseen_features_that_share_the_zero_row_stay_apart():
    model = trained(16, discover=0, blend=Blend(network=False))
    features = of_events([[(1, 0, np.nan), (2, 1, np.nan), (2, 2, np.nan)]], [0]).features
    served = predict_from(model.head(), np.zeros((1, 4), np.float32), np.zeros(3, np.int32), features)
    np.testing.assert_allclose(served, model.predict(features), rtol=1e-12)


@pytest.mark.parametrize("name", SETUPS)
def test_small_rows_fit_float16_and_cost_next_to_nothing(name):
    model = trained(**SETUPS[name])
    small = all_rows(model, exact=False)
    assert (small.astype(np.float16) == small).all()
    assert small[~model.table.any(axis=1)].tobytes().strip(b"\0") == b""
    ours = measure(serve(model.head(), small, LATER.features), LATER.labels)
    assert (ours < measure(model.predict(LATER.features), LATER.labels) * 1.001).all()


def test_pruning_drops_what_is_barely_known_but_not_what_is_known_to_be_average():
    model = new_model(16, {"categorical": ("ad", "visitor")}, discover=0)
    count = 20_000
    model.learn(*of_columns(np.c_[np.zeros(count, int), np.arange(count)], np.arange(count) % 200 == 0))
    kept = all_rows(model, exact=False).any(axis=1)
    assert kept[0]
    assert kept.sum() < count / 50


def test_a_weight_that_l1_returns_to_zero_is_served_as_zero():
    model = new_model(ftrl=Ftrl(alpha=0.1, l1=0.8))
    weights = []
    for label in (1, 1, 0):
        model.learn(*of_events([[(5, 0, np.nan)]], [label]))
        weights.append(all_rows(model)[5, 0])
    assert weights[0] == weights[2] == 0 < weights[1]


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 3},
        {"format": 1},
        {"blend": [0.0] * 5},
        {"found": [[0, 4, [1.0] * 3]], "network": b""},
        {"network": b"\0" * 8},
        {"network": b"\xff" * 4 * 15},
        {"bits": 64},
        {"priors": []},
        {"priors": [[1.0] * 4] * 4},
        {"priors": [[1.0, 1.0, 0.0]] * 4},
        {"bias": [float("nan"), 1.0, 0.0, 1.0]},
        {"slopes": [[0.0, 1.0, 0.0, 1.0, 4, 0.0, 1.0]]},
        {"noise": float("inf")},
        {"blend": "text"},
    ],
)
def test_a_damaged_head_is_refused(damage):
    with pytest.raises(FormatError, match="head"):
        Head.decode(msgspec.msgpack.encode(msgspec.structs.asdict(new_model().head()) | damage))


@pytest.mark.parametrize(
    ("rows", "row_of", "group"),
    [
        ([[0] * 4], [1], 0),
        ([[0] * 4], [-1], 0),
        ([[0] * 4], [], 0),
        ([[0] * 4], [0], 4),
        ([[0] * 3], [0], 0),
        ([[np.nan] * 4], [0], 0),
    ],
)
def test_rows_that_do_not_fit_are_refused(rows, row_of, group):
    features = of_events([[(1, group, np.nan)]], [0]).features
    assert (
        predict_from(new_model().head(), np.array(rows, np.float32), np.array(row_of, np.int32), features)
        is None
    )


def test_features_without_the_found_crosses_are_refused():
    model = trained()
    assert model.found_crosses()
    row_of = np.zeros(len(LATER.features.hashes), np.int32)
    assert predict_from(model.head(), all_rows(model), row_of, LATER.features) is None
