import json
from dataclasses import replace

import numpy as np
import pytest

from streamer.errors import StreamerError
from streamer.formats.examples import Block
from streamer.training.blocks import learn_blocks
from streamer.training.trainer import Trainer
from streamer_replay import sources
from streamer_replay.evaluation import EvaluationPlan, evaluate
from tests.evaluation.logs import (
    FEATURES,
    backtest,
    configuration,
    examples_of,
    learner_without_delay,
    write_csv,
)

SHARED = ("examples", "clicks")


def test_a_table_the_examples_topic_and_the_service_give_the_same_figures(pipeline, rows):
    config = pipeline.configure(features={**FEATURES, "text": ["query"]}, examples={"negatives": 0.5})
    log = [row | {"query": "a " * 5000 if row["id"] % 500 == 3 else "b"} for row in rows]
    table = write_csv(pipeline.folder / "log.csv", log)
    # One partition keeps the table's order.
    pipeline.create_topics(impressions=1)
    pipeline.run("replay", "table", table, "--label", "click")
    pipeline.run("run", "--drain")
    status = json.loads(pipeline.run("status", "--json").stdout)
    results = json.loads(pipeline.run("evaluate", "--json").stdout), backtest(table, config)
    assert results[0]["models"] == results[1]["models"]
    for result in results:
        assert [result[key] for key in SHARED] == [status[key] for key in SHARED]
        assert result["refused"]["too_many_features"] > 0
    # The learner's figures are as stale as a scorer's, so they are worse than with every label at once.
    ours, at_once = (each["models"]["blend"]["log_loss"] for each in (status, results[0]))
    assert at_once < ours < 1.02 * at_once
    assert status["clicks"] < status["examples"] < 4000


@pytest.fixture
def blocks(rows, monkeypatch):
    """What the examples topic holds."""
    held = [
        Block(
            examples_of(rows[i : i + 500]),
            "a",
            np.arange(500, dtype=np.int32) % 2,
            np.arange(i, i + 500) // 2,
        )
        for i in range(0, 3000, 500)
    ]
    monkeypatch.setattr(sources, "read_blocks", lambda config: iter(held))
    return held


def test_repeats_and_changes_of_sampling_in_the_topic_are_taken_as_the_learner_takes_them(blocks):
    first, second, third, fourth, *_ = blocks
    sampled = replace(fourth, examples=replace(fourth.examples, negatives=0.5))
    blocks[:] = [
        first,
        second.take(np.arange(99)),
        first,
        second,
        third,
        sampled,
        replace(first, source_id="b"),
    ]
    trainer = learner_without_delay(configuration())
    learn_blocks(trainer, list(enumerate(blocks)))
    result = evaluate(None, configuration())
    assert {key: result[key] for key in (*SHARED, "models")} == trainer.metrics.summary()
    assert result["examples"] == 2500


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"impressions": {"unless": {"ad": [3, 4]}}}, lambda row: row["ad"] not in (3, 4)),
        ({"impressions": {"where": {"position": 1}}}, lambda row: row["position"] == 1),
        # The joiner has applied this rule, and then removed its field.
        ({"impressions": {"where": {"type": "view"}}, "examples": {"drop": ["type"]}}, lambda row: True),
    ],
)
def test_where_and_unless_hold_for_examples_that_were_joined_without_them(blocks, rows, settings, counts):
    config = configuration(**settings)
    expected = sum(map(counts, rows[: sum(map(len, blocks))]))
    trainer = Trainer(config)
    learn_blocks(trainer, list(enumerate(blocks)))
    assert trainer.examples == evaluate(None, config)["examples"] == expected
    assert trainer.journal.passed_over.get("left_out", 0) == sum(map(len, blocks)) - expected


def test_later_passes_ignore_new_examples_but_notice_deleted_ones(blocks, monkeypatch):
    def over(*passes):
        extents = iter(passes)
        monkeypatch.setattr(sources, "read_blocks", lambda config: iter(blocks[next(extents)]))
        return evaluate(None, configuration(), plan=EvaluationPlan(ablate=True))

    assert over(slice(4), slice(6)) == over(slice(4), slice(4))
    with pytest.raises(StreamerError, match="changed between two passes"):
        over(slice(4), slice(1, 6))


def test_an_empty_topic_is_named(blocks):
    blocks.clear()
    with pytest.raises(StreamerError, match=r"ads\.examples has no examples"):
        evaluate(None, configuration())
