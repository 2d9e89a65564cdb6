"""`each`, `where`, `unless` and a shared topic keep every promise for each item, across crashes."""

import random
from unittest.mock import patch

import msgpack
import pytest

from streamer.config import parse_config
from streamer.errors import ConfigError
from streamer.training.blocks import learn_blocks
from streamer.training.trainer import Trainer
from tests.simulation.world import MINUTE, NOW, SECOND, YEAR_2015, World

PAGES = {
    "sources": {
        "impressions": {
            "each": "ads",
            "id": ["page", "ads.slot"],
            "unless": {"is_bot": True, "ads": {"test": [1, 2]}},
        },
        "clicks": {"id": ["page", "slot"]},
    },
    "features": {"categorical": ["ads.ad", "user"], "bits": 8},
    "examples": {"drop": ["email", "ads.secret"]},
}


class Killed(Exception):
    """In place of `kill -9`, in the middle of a turn."""


def send_pages(world, count, start_ms, rng):
    """Returns the labels of the items that count, and how many do not."""
    labels = {}
    left_out = 0
    for number in range(count):
        time_ms = start_ms + number * SECOND
        ads = [
            {"slot": slot, "ad": slot % 5, "secret": 7, "test": rng.choice([0] * 20 + [2])}
            for slot in range(rng.randint(0, 12))
        ]
        page = {
            "page": number,
            "time": time_ms,
            "user": number % 3,
            "email": "x",
            "is_bot": rng.random() < 0.15,
            "ads": ads,
        }
        world.schedule("impressions", msgpack.packb(page), max(time_ms, NOW), number % 2)
        left_out += page["is_bot"] and not ads
        for ad in ads:
            clicked = rng.random() < 0.1
            if clicked:
                click = {"page": number, "slot": ad["slot"], "time": time_ms + 5 * SECOND}
                world.schedule("clicks", msgpack.packb(click), max(click["time"], NOW))
            if page["is_bot"] or ad["test"]:
                left_out += 1
            else:
                labels[number, ad["slot"]] = int(clicked)
    return labels, left_out


def items_of(world):
    return [
        (block.examples.to_python(index), label)
        for block in world.cluster.blocks
        for index, label in enumerate(block.examples.labels.tolist())
    ]


def test_only_the_kept_fields_of_items_and_contexts_reach_the_examples():
    world = World(**PAGES | {"examples": {"keep": ["ads.ad", "user"]}})
    labels, _ = send_pages(world, 60, YEAR_2015, random.Random(0))
    world.settle()
    items = items_of(world)
    assert {(item["page"], item["ads"]["slot"]): label for item, label in items} == labels
    assert {(*sorted(item), *sorted(item["ads"])) for item, _ in items} == {
        ("ads", "page", "time", "user", "ad", "slot")
    }


@pytest.mark.parametrize("start_ms", [NOW, YEAR_2015])
@pytest.mark.slow
def test_each_item_is_labelled_once_through_crashes_that_cut_pages(start_ms):
    rng = random.Random(0)
    world = World(joiners=2, **PAGES)
    world.step_bytes = 700
    world.cluster.largest_fetch = 20
    world.cluster.failure_rate = 0.03
    labels, left_out = send_pages(world, 900, start_ms, rng)
    world.schedule("impressions", b"\xc1", NOW)
    cut_pages = 0
    commit = world.cluster.committed

    def commit_and_die_in_a_page(messages, commits):
        commit(messages, commits)
        if any(position.next_place for position in world.positions()):
            raise Killed

    with patch.object(world.cluster, "committed", commit_and_die_in_a_page):
        for _ in range(400):
            try:
                world.turn(6 * SECOND)
            except Killed:
                cut_pages += 1
                world.restart()
    world.cluster.failure_rate = 0
    world.settle()

    items = items_of(world)
    assert sorted(((item["page"], item["ads"]["slot"]), label) for item, label in items) == sorted(
        labels.items()
    )
    assert not any("email" in item or "secret" in item["ads"] for item, _ in items)
    ledger = world.ledger()
    assert (ledger["read"], ledger["rejected"], ledger["left_out"]) == (len(labels) + 1, 1, left_out)
    assert ledger["clicks"]["matched_share"] > 0.98
    assert cut_pages or start_ms == NOW

    trainer = Trainer(world.config)
    learn_blocks(trainer, list(enumerate(world.cluster.blocks * 2)))
    assert (trainer.examples, trainer.journal.passed_over) == (len(labels), {"repeated": len(labels)})


@pytest.mark.parametrize("joiners", [1, 3])
def test_one_topic_holds_impressions_clicks_and_other_kinds(joiners):
    shared = {"topic": "events"}
    world = World(
        impressions=3,
        joiners=0,
        sources={
            "impressions": shared | {"where": {"type": ["shown", "Shown"]}, "unless": {"bot": "true"}},
            "clicks": shared | {"where": {"type": "click"}},
        },
    )
    world.cluster.topics["clicks"] = world.cluster.topics["impressions"]
    for _ in range(joiners):
        world.start_joiner()
    rng = random.Random(1)
    labels = {}
    for number in range(3000):
        event = {"id": number, "time": NOW + number * 300, "ad": 1, "bot": rng.random() < 0.15}
        clicked = rng.random() < (0.9 if event["bot"] else 0.1)
        kinds = ["shown", "seen"] + ["click"] * clicked
        for later_ms, kind in enumerate(kinds):
            world.schedule(
                "impressions",
                msgpack.packb(event | {"type": kind}),
                event["time"] + later_ms,
                rng.randrange(3),
            )
        if not event["bot"]:
            labels[number] = int(clicked)
    world.schedule("impressions", b"\xc1", NOW)
    world.schedule("impressions", msgpack.packb({"type": "login"}), NOW)
    world.run(40 * MINUTE)
    assert world.labels() == labels
    assert [reject["reason"] for reject in world.cluster.rejects] == ["malformed"]
    assert world.ledger()["clicks"]["matched_share"] == 1
    assert not world.alarms()


def test_a_filter_that_leaves_everything_out_is_named(caplog):
    world = World(sources={"impressions": {"where": {"type": "impresion"}}})
    world.send("impressions", [{"id": number, "time": NOW, "type": "impression"} for number in range(1500)])
    world.run(5 * SECOND, turns=20)
    assert "check each, where and unless under [impressions]" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"impressions": {"topic": "a"}, "clicks": {"topic": "a"}}, "give each a filter"),
        ({"impressions": {"where": {"type": []}}}, "needs a text, a number"),
        ({"impressions": {"id": "$header.id"}}, "not part of a record"),
        ({"clicks": {"time": "$Timestamp"}}, "not part of a record"),
        ({"clicks": {"each": "ads"}}, "unknown key"),
    ],
)
def test_mistakes_in_a_source_are_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        parse_config({"features": {"categorical": ["ad"]}, **settings})
