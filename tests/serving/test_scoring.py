import math
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer import EventError
from streamer.serving.engine.settling import WINNER, settle
from streamer.serving.model import ServedModel
from tests.learning import FEATURES, Publishing, events

EVENTS = events(50, seed=5)[0]
CONTEXT = {"price": 20, "tags": [1, 2], "query": "red w3"}
ADS = [{"ad": 2, "bid": 4.0}, {"ad": 9, "bid": 1.0}, {"ad": 8, "bid": 1.1}, {"ad": 0, "bid": 0.2}]


def test_context_fills_in_what_an_event_lacks(model):
    candidates = [{"ad": 1}, {"ad": 2, "price": 500}, {"ad": 3, "tags": None}]
    assert model.score_many(candidates, CONTEXT) == [model.score({**CONTEXT, **each}) for each in candidates]
    assert model.score_many([], CONTEXT) == model.estimate_many([]) == []


def test_a_bad_event_is_named(model):
    with pytest.raises(EventError, match="over 2048 items") as caught:
        model.score_many([{}, {"tags": [0] * 5000}], CONTEXT)
    assert caught.value.index == 1
    for bad in ([1], {"ad": object()}):
        with pytest.raises(EventError):
            model.score(bad)
    with pytest.raises(ValueError, match="ftrl, adpredictor, blend"):
        model.score({}, model="best")


def test_threads_get_the_scores_that_one_would(model):
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda count: model.score_many(EVENTS[:count]), list(range(50)) * 20))
    assert found == [model.score_many(EVENTS)[:count] for count in range(50)] * 20


@pytest.mark.parametrize("name", ["ftrl", "adpredictor", "blend"])
def test_contributions_add_up_to_the_score_with_a_base_that_is_the_models_own(model, name):
    found = [model.explain({**CONTEXT, "ad": ad, "position": 1}, model=name) for ad in (0, 9)]
    for explanation, ad in zip(found, (0, 9), strict=True):
        total = explanation.base + sum(each.log_odds for each in explanation.contributions)
        assert 1 / (1 + math.exp(-total)) == pytest.approx(
            model.score({"ad": ad, "position": 1}, CONTEXT, model=name)
        )
    worst, best = ({each.name: each for each in explanation.contributions} for explanation in found)
    assert worst["ad"].log_odds < -0.3 < 0.3 < best["ad"].log_odds
    assert (best["ad × position"].value, best["query"].value) == ([9, 1], "red w3")
    assert abs(best["tags"].log_odds) < 0.2
    if name == "ftrl":
        assert found[0].base == pytest.approx(found[1].base) == model._head.bias.w


@pytest.mark.parametrize("bits", [4, 12])
def test_the_interval_is_that_of_the_posterior_which_adpredictor_predicts_from(bits):
    model = ServedModel.of(Publishing({**FEATURES, "bits": bits}).learn(2000).publish())
    normal = NormalDist()
    for estimate in model.estimate_many(EVENTS, level=0.9):
        low = normal.inv_cdf(estimate.low)
        high = normal.inv_cdf(estimate.high)
        spread = (high - low) / 2 / normal.inv_cdf(0.95)
        assert normal.cdf((low + high) / 2 / math.hypot(1, spread)) == pytest.approx(estimate.adpredictor)


def test_an_unseen_ad_is_less_certain_than_a_known_one(model):
    known, new = (model.estimate({"ad": ad, "position": 1}, CONTEXT) for ad in (5, "new"))
    assert new.high - new.low > 2 * (known.high - known.low) > 0
    assert new.uncertainty > 2 * known.uncertainty > 0
    assert known.blend == model.score({"ad": 5, "position": 1}, CONTEXT)


def settled(bids, probabilities, slots, reserve):
    offers = np.column_stack([bids, [reserve] * len(bids), probabilities])
    winners = np.zeros(min(slots, len(bids)), WINNER)
    settle(offers, np.arange(len(bids)), winners)
    return winners


def test_second_prices():
    winners = settled(bids=[2, 1, 4, 1], probabilities=[0.1, 0.3, 0.025, 0.01], slots=3, reserve=0.5)
    assert winners["index"].tolist() == [1, 0, 2]
    assert winners["price"] == pytest.approx([0.2 / 0.3, 0.1 / 0.1, 0.5])


@given(st.lists(st.tuples(st.floats(0.1, 100), st.floats(0, 1)), max_size=8), st.integers(0, 9))
def test_a_price_lies_between_the_reserve_and_the_bid(entrants, slots):
    bids = [bid for bid, _ in entrants]
    probabilities = [p for _, p in entrants]
    winners = settled(bids, probabilities, slots, 0.1)
    assert all(0.1 <= won["price"] <= bids[won["index"]] for won in winners)
    best_first = np.argsort(-np.multiply(bids, probabilities), kind="stable")
    assert winners["index"].tolist() == best_first[:slots].tolist()


@pytest.mark.parametrize("value", [object(), msgspec.msgpack.Ext(-5, b"reserved"), [0] * 5000])
def test_a_bad_candidate_is_named_among_good_ones(model, value):
    candidates = [{"ad": 1, "bid": 0}, {"ad": value, "bid": 1}, {"ad": 2, "bid": 1}]
    with pytest.raises(EventError) as raised:
        model.rank(candidates, reserve=0.5)
    assert raised.value.index == 1
    with pytest.raises(EventError) as raised:
        model.rank(ADS, {"tags": value})
    assert raised.value.index is None


def test_a_request_that_outgrows_its_workspace_is_scored_as_its_events_are_alone(model):
    many = [{"ad": i % 10, "tags": list(range(i % 40))} for i in range(20_000)]
    alone = [model.estimate(event, CONTEXT) for event in many[:40]]
    assert model.estimate_many(many, CONTEXT) == alone * 500
    assert model.score_many(many, CONTEXT) == [each.blend for each in alone] * 500


def test_ads_are_ranked_at_one_position_and_then_scored_at_their_own(model):
    winners = model.rank([{**ad, "position": 3} for ad in ADS], {**CONTEXT, "position": 2}, slots=3)
    at_top = [ad["bid"] * model.score({**ad, "position": 1}, CONTEXT) for ad in ADS]
    assert [each.index for each in winners] == np.argsort(at_top)[::-1][:3].tolist()
    for position, each in enumerate(winners, 1):
        assert (each.position, each.score) == (position, at_top[each.index])
        assert each.probability == model.score({**ADS[each.index], "position": position}, CONTEXT)
    assert winners[0].price == pytest.approx(winners[1].score / winners[0].probability)


def test_the_reserve_and_the_cap_keep_ads_out(model):
    winners = model.rank(ADS, CONTEXT, slots=[1, 3, 7], reserve=0.5, cap=3, seen=[0, 3, 2, 0])
    assert ({each.index for each in winners}, winners[-1].price, winners[-1].position) == ({0, 2}, 0.5, 3)
    assert model.rank(ADS, reserve=99) == model.rank([]) == model.rank(ADS, slots=0) == []


@pytest.mark.parametrize("bid", [None, -1, math.nan, math.inf, "1", True, 10**400])
def test_a_bad_bid_is_refused(model, bid):
    with pytest.raises(EventError, match="'bid' must be a number") as caught:
        model.rank([*ADS, {"ad": 1, "bid": bid}])
    assert caught.value.index == 4


def test_thompson_sampling_is_seeded_tries_new_ads_and_draws_each_weight_once(model):
    ads = [{"ad": 6, "bid": 1}, {"ad": "new", "bid": 1}, {"ad": "new", "bid": 1}]
    draws = [model.rank(ads, CONTEXT, slots=3, explore=True, seed=seed) for seed in range(600)]
    assert model.rank(ads, CONTEXT, slots=3, explore=True, seed=0) == draws[0] != draws[1]
    sampled = np.array([[each.score for each in sorted(draw, key=lambda each: each.index)] for draw in draws])
    np.testing.assert_array_equal(sampled[:, 1], sampled[:, 2])
    assert 0.05 < (sampled[:, 1] > sampled[:, 0]).mean() < 0.6
    posterior = model.estimate({"ad": "new", "position": 1}, CONTEXT, level=0.8)
    assert ((posterior.low < sampled[:, 1]) & (sampled[:, 1] < posterior.high)).mean() == pytest.approx(
        0.8, abs=0.05
    )
