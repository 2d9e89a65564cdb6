"""Limits, positions, prices, splits and absent fields."""

import tracemalloc
from collections import Counter

import pytest

from streamer import EventError
from streamer.serving.model import ServedModel
from streamer.serving.split import challenger_for
from tests.learning import FEATURES, Publishing, events

ADS = [{"ad": 2, "bid": 4.0}, {"ad": 9, "bid": 1.0}, {"ad": 8, "bid": 1.1}]


def model_of(**features):
    return ServedModel.of(Publishing(FEATURES | features).learn(20_000).publish())


def test_a_context_that_would_multiply_the_work_is_refused_before_it_is_done():
    model = model_of(crosses=[["ad", "query"], ["tags", "query"]])
    context = {"query": " ".join(f"w{i}" for i in range(300)), "tags": [1, 2]}
    assert len(model.score_many([{"ad": 1}] * 10, context)) == 10
    tracemalloc.start()
    for call in (model.score_many, model.estimate_many, model.rank):
        with pytest.raises(EventError, match="features"):
            call([{"ad": 1, "bid": 1}] * 5000, context)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 << 20


def test_a_context_that_a_dot_reads_for_each_event_is_bounded():
    model = model_of(numeric=["price", "dot(style, taste)"])
    ads = [{"style": [1]}] * 5000
    assert len(model.score_many(ads, {"taste": [0.5] * 256})) == 5000
    with pytest.raises(EventError, match="context is too large"):
        model.score_many(ads, {"taste": ["1." + "0" * 100_000]})


@pytest.mark.parametrize("other", [[[0] * 2000] * 125, {"k" * 100_000: [0] * 2000}], ids=["lists", "name"])
def test_an_explanation_that_would_take_long_to_show_is_refused(model, other):
    with pytest.raises(ValueError, match="explain: this model explains"):
        model.explain({"ad": 1}, {"other": other})


@pytest.mark.parametrize("option", ["slots", "reference_position"])
def test_a_long_position_is_refused(model, option):
    long = "x " * 5000
    with pytest.raises(ValueError, match=f"{option}: a position may take"):
        model.rank(ADS, **{option: [long] if option == "slots" else long})


@pytest.mark.parametrize("option", ["position_field", "reserve", "bids"])
def test_a_long_name_of_a_field_is_refused(model, option):
    with pytest.raises(ValueError, match=f"{option}: a field's name may have"):
        model.rank(ADS, **{option: "ad." + "x" * 5000})


def test_the_model_knows_its_position_field_whatever_it_is_called():
    publishing = Publishing({"categorical": ["ad", "tags"], "position": "tags", "bits": 12}).learn(5000)
    model = ServedModel.of(publishing.publish())
    for won in model.rank(ADS, slots=3):
        assert won.probability == model.score({"ad": won.candidate["ad"], "tags": won.position})


def test_several_slots_without_a_position_field_do_not_pass_for_right():
    model = model_of(categorical=["ad"], crosses=[])
    with pytest.raises(ValueError, match=r"Set features\.position"):
        model.rank(ADS, slots=2)
    assert len(model.rank(ADS)) == 1
    assert len(model.rank(ADS, slots=2, position_field="")) == 2


def test_a_placement_says_what_set_its_price(model):
    first, second, last = model.rank(ADS, slots=3, reserve=0.01)
    assert (first.runner_up, first.runner_up_score) == (second.index, second.score)
    assert (last.runner_up, last.runner_up_score, last.price) == (None, None, 0.01)
    assert (first.model, first.version) == ("default", 1)


def test_a_reserve_can_differ_by_candidate(model):
    (plain,) = model.rank(ADS)
    floors = [ad["bid"] - 0.001 if index == plain.index else 0.0 for index, ad in enumerate(ADS)]
    with_field = [ad | {"floor": floor} for ad, floor in zip(ADS, floors, strict=True)]
    for (won,) in (model.rank(ADS, reserve=floors), model.rank(with_field, reserve="floor")):
        assert (won.index, won.price, won.runner_up) == (plain.index, floors[plain.index], None)
    assert [won.index for won in model.rank(ADS, slots=3, reserve=[9, 0, 9])] == [1]


def test_a_split_gives_each_model_its_share_and_keeps_its_keys_as_it_grows():
    keys = range(40_000)
    shares = Counter(challenger_for(key, {"a": 0.05, "b": 0.3}) for key in keys)
    assert [shares[name] / len(keys) for name in ("a", "b", None)] == pytest.approx(
        [0.05, 0.3, 0.65], abs=0.007
    )
    small = [key for key in keys if challenger_for(key, {"a": 0.05})]
    assert all(challenger_for(str(key), {"a": 0.2}) == "a" for key in small)
    assert {challenger_for(key, {"a": 0.5, "b": 0.5}) for key in keys} == {"a", "b"}


def test_absent_fields_are_counted_against_their_share_in_training():
    model = model_of()
    model.score_many([event | {"ad": None} if i % 2 else event for i, event in enumerate(events(3000)[0])])
    assert model.absences["ad"] == (pytest.approx(0.5, abs=0.01), 0)
    assert [name for name, absence in model.absences.items() if absence.is_skewed] == ["ad"]
    assert model.empty_share == 0
    model.score({"advert": 1})
    assert model.empty_share > 0
