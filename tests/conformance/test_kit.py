"""Streamer and the standalone scorer both pass the conformance kit."""

import msgpack
import pytest

from examples import standalone_scorer
from streamer import Scorer
from streamer.models import NAMES
from streamer.serving.split import challenger_for
from tests.conformance.make import KIT, cases, winners


def test_both_give_the_kits_scores():
    scorer = Scorer.load(KIT / "model")
    model = standalone_scorer.assemble(msgpack.unpackb((KIT / "model").read_bytes())["chunks"])
    assert all([model["parent"], model["head"]["found"], model["head"]["network"], model["head"]["slopes"]])
    for case in cases("scores.jsonl"):
        request = case["event"], case.get("context")
        expected = pytest.approx({name: case[name] for name in NAMES}, rel=1e-6)
        assert {name: scorer.score(*request, model=name) for name in NAMES} == expected
        assert standalone_scorer.score(model, *request) == expected


def test_both_split_as_the_kit_does():
    for case in cases("splits.jsonl"):
        for choose in (challenger_for, standalone_scorer.challenger):
            assert choose(case["key"], case["split"]) == case["model"]


def test_streamer_runs_the_kits_auctions():
    scorer = Scorer.load(KIT / "model")
    for case in cases("auctions.jsonl"):
        assert winners(scorer, case["request"]) == [pytest.approx(won, rel=1e-6) for won in case["winners"]]
