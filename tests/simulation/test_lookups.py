"""Writers, joiners and a scorer's replica on the in-memory cluster. The traffic is synthetic."""

from collections import deque
from contextlib import suppress

import msgpack
import pytest
from confluent_kafka import KafkaException

from streamer.features.rules import Rules
from streamer.formats.chunks import Assembler
from streamer.formats.lookups import Update
from streamer.formats.positions import Position, Wait
from streamer.join import past_lookups
from streamer.kafka.lookups import read_replica
from streamer.lookups.enriching import Enricher
from streamer.lookups.replica import Replica
from streamer.service.lookups_loop import LookupsLoop
from tests.lookups import shop
from tests.lookups.shop import decoded, examples_of, record
from tests.lookups.test_cells import same_cells
from tests.lookups.test_values import replayed
from tests.simulation.cluster import Feed, Group, GroupMember, JoinerPorts, Topic
from tests.simulation.world import HOUR, MINUTE, NOW, SECOND, YEAR_2015, World


class TableFeed(Feed):
    def end_offsets(self):
        return self.ends()


class LookupPorts(JoinerPorts):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.tables = {"ad": TableFeed(cluster, "ads")}

    def joiners_positions(self):
        return {
            number: Position.decode(each.offset, each.metadata) for number, each in self.committed().items()
        }

    def close(self):
        pass


class Site:
    def __init__(self, seed=0, joiners=1, **settings):
        self.world = World(seed, joiners=joiners, **shop.SETTINGS | settings)
        cluster = self.world.cluster
        cluster.topics["ads"] = Topic(2)
        self.group = Group(cluster, lambda: 1)
        cluster.groups.append(self.group)
        cluster.observers.append(self._observe)
        self.writers = {}
        self.updates = []
        self.scorer = Replica(0)
        #: By id, each impression with the fields that a scorer gave it.
        self.served = {}
        self._assembler = Assembler()
        self._not_yet_due = deque()
        self._enricher = Enricher(Rules.of(self.world.config))
        self.start_writer()

    def start_writer(self):
        world = self.world
        member = GroupMember(self.group)
        self.group.join(member)
        ports = lambda: LookupPorts(world.cluster)  # noqa: E731
        self.writers[member] = LookupsLoop(
            world.config, world.cluster.own, member.lease, ports, lambda: world.now
        )

    def crash_writers(self):
        for member in self.writers:
            self.group.expel(member)
        self.writers = {}

    def change(self, ad, row, time_ms=None):
        time_ms = time_ms or self.world.now
        self.world.cluster.topics["ads"].logs[ad % 2].append(
            (msgpack.packb(record(ad, row, time_ms)), time_ms)
        )

    def turn(self, step_ms):
        self.world.turn(step_ms)
        for loop in self.writers.values():
            with suppress(KafkaException):
                loop.turn()

    def run(self, duration_ms, turns=200):
        for _ in range(turns):
            self.turn(duration_ms // turns)

    def look_up(self, event, time_ms):
        while self._not_yet_due and self._not_yet_due[0].stamp_ms <= time_ms:
            self.scorer.apply(self._not_yet_due.popleft())
        return decoded(self._enricher.enrich(examples_of([event]), self.scorer.lookups).examples.events)[0]

    def serve(self, rows, disturb=lambda: None):
        """Each impression is scored at its time, and reaches its topic up to 20 s later."""
        world = self.world
        for row in rows:
            while world.now < row["time"]:
                self.turn(min(row["time"] - world.now, SECOND))
            (impression,), clicks = shop.events_of([row])
            self.served[row["id"]] = self.look_up(impression, row["time"])
            world.send(
                "impressions", [impression], lambda event: event["time"] + world.random.choice([0, 0, 20_000])
            )
            world.send("clicks", clicks, lambda event: event["time"])
            disturb()

    def examples(self):
        events = decoded(event for block in self.world.cluster.blocks for event in block.examples.events)
        return {event["id"]: event for event in events}

    def _observe(self, messages):
        for message in messages:
            if message.topic == "ads.lookups" and (whole := self._assembler.add(message.value)):
                self.updates.append(Update.decode(whole))
                self._not_yet_due.append(self.updates[-1])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_examples_have_the_values_that_a_scorer_had_whatever_fails(seed):
    site = Site(seed, joiners=2, join={"window": "1m"}, examples={"negatives": 0.5})
    world = site.world
    rng = world.random
    rows = shop.traffic(900, every_ms=SECOND, start_ms=NOW + SECOND, users=20, seed=seed)
    site.serve(rows[:40])
    world.cluster.failure_rate = 0.005

    def disturb():
        match rng.randrange(150):
            case 0:
                site.crash_writers()
            case 1 | 2 | 3 if len(site.writers) < 2:
                site.start_writer()
            case 4:
                world.restart()
            case 5:
                world.start_joiner()
            case number if number < 30:
                site.change(rng.randrange(30), rng.choice([None, *shop.ads()]))

    site.serve(rows[40:], disturb)
    world.cluster.failure_rate = 0
    site.start_writer()
    site.run(10 * MINUTE)
    examples = site.examples()
    assert world.ledger()["read"] == len(rows)
    # Until the first impression has come, no writer can know that the traffic is live.
    compared = [row["id"] for row in rows[40:] if row["id"] in examples]
    assert [examples[id_] for id_ in compared] == [site.served[id_] for id_ in compared]
    assert len({examples[id_].get("ad.price") for id_ in compared}) > 10
    # No impression was counted twice, or missed.
    last = site.look_up(rows[-1], world.now)["$history"]["user_item.impressions_2d"]
    shown = sum((row["user"], row["ad_id"]) == (rows[-1]["user"], rows[-1]["ad_id"]) for row in rows)
    assert last == pytest.approx(shown, rel=0.01)


def test_a_click_and_a_change_reach_scorers_within_15_seconds():
    site = Site()
    site.serve(shop.traffic(30, every_ms=SECOND, start_ms=NOW + SECOND))
    time_ms = site.world.now
    impression = {"id": "mine", "time": time_ms, "user": "me", "ad_id": 1}
    # The click overtakes its impression, and comes twice.
    site.world.send("clicks", [{"id": "mine", "time": time_ms}] * 2)
    site.run(2 * SECOND, turns=8)
    site.world.send("impressions", [impression] * 2)
    site.change(1, {"price": 5})
    site.run(15 * SECOND, turns=60)
    found = site.look_up(impression, site.world.now)
    assert found["ad.price"] == 5
    assert [round(found["$history"][f"user_item.{name}_2d"], 2) for name in ("impressions", "clicks")] == [
        1,
        1,
    ]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_backlog_gets_the_values_of_a_backtest(crashes):
    site = Site()
    rows = shop.traffic(2500, every_ms=700, start_ms=YEAR_2015, users=30)
    records = [
        record(i % 30, {"category": i % 3, "price": i}, YEAR_2015 + 7000 * (i - 32)) for i in range(250)
    ]
    for each in records:
        site.change(each["$key"], {"category": each["category"], "price": each["price"]}, each["$timestamp"])
    impressions, clicks = shop.events_of(rows)
    site.world.send("impressions", impressions)
    site.world.send("clicks", sorted(clicks, key=lambda click: click["time"]))
    site.world.cluster.largest_fetch = 100
    for _ in range(4 * crashes):
        site.run(3 * SECOND, turns=12)
        site.crash_writers()
        site.start_writer()
    site.run(30 * SECOND, turns=120)
    site.run(HOUR)
    examples = site.examples()
    for expected in replayed(site.world.config, rows, records):
        example = examples[expected["id"]]
        numbers = example.pop("$history")
        for name, number in expected.pop("$history").items():
            # A successor misses the clicks of the impressions that were counted before it.
            if not (crashes and "click" in name):
                assert numbers[name] == (number and pytest.approx(number, rel=1e-4))
        assert example == expected


def test_a_table_that_was_loaded_before_a_replay_is_that_replays():
    site = Site()
    for ad in shop.ads():
        site.change(ad["ad_id"], ad)
    site.world.cluster.now_ms += SECOND
    impressions, clicks = shop.events_of(shop.traffic(500, start_ms=YEAR_2015))
    site.world.send("impressions", impressions)
    site.world.send("clicks", clicks)
    site.run(HOUR)
    assert [event["ad.price"] for event in site.examples().values()] == [
        event["ad_id"] + 1 for event in site.examples().values()
    ]
    assert len(site.examples()) == 500


def test_updates_too_large_to_hold_ahead_stop_no_impressions_that_are_out_of_order(monkeypatch):
    monkeypatch.setattr(past_lookups, "_AHEAD_BYTES", 0)
    site = Site()
    rows = shop.traffic(400, every_ms=SECOND, start_ms=YEAR_2015)
    impressions, _ = shop.events_of(rows)
    site.world.random.shuffle(impressions)
    site.world.send("impressions", sorted(impressions, key=lambda event: event["time"] // (25 * SECOND)))
    site.run(HOUR)
    assert len(site.examples()) == 400


def test_a_deletion_that_was_compacted_away_during_a_stop_is_not_missed():
    site = Site()
    site.change(1, {"price": 5})
    site.change(2, {"price": 6})
    site.serve(shop.traffic(30, every_ms=SECOND, start_ms=NOW + SECOND))
    assert site.look_up({"ad_id": 1}, site.world.now)["ad.price"] == 5
    site.crash_writers()
    site.world.cluster.topics["ads"].logs[1].clear()
    site.world.cluster.now_ms += 25 * HOUR
    site.start_writer()
    site.run(MINUTE)
    assert [site.look_up({"ad_id": ad}, site.world.now).get("ad.price") for ad in (1, 2)] == [None, 6]


def test_a_joiner_waits_for_a_missing_writer_and_says_so():
    site = Site(join={"window": "1m"})
    site.crash_writers()
    site.serve(shop.traffic(100, every_ms=SECOND, start_ms=NOW + SECOND))
    site.run(10 * MINUTE)
    assert not site.examples()
    assert {position.waiting_for for position in site.world.positions()} == {Wait.LOOKUPS}
    site.start_writer()
    site.run(MINUTE)
    assert len(site.examples()) == 100


@pytest.mark.slow
def test_the_topic_is_trimmed_but_never_past_what_a_joiner_needs():
    site = Site(join={"window": "1m", "late": "2m"})
    world = site.world
    first_offsets = world.cluster.own.first_offsets
    rows = shop.traffic(1200, every_ms=3 * SECOND, start_ms=NOW + SECOND, users=20)
    # No writer lasts as long as an update is needed.
    for start in range(0, 500, 50):
        site.serve(rows[start : start + 50])
        site.crash_writers()
        site.start_writer()
    assert first_offsets["ads.lookups"] > 0
    for member in list(world.loops):
        world.crash(member)
    site.serve(rows[500:])
    held_offset = first_offsets["ads.lookups"]
    world.start_joiner()
    site.run(20 * MINUTE, turns=400)
    assert first_offsets["ads.lookups"] > held_offset + 100
    examples = site.examples()
    assert [examples[row["id"]] for row in rows[20:]] == [site.served[row["id"]] for row in rows[20:]]
    site.look_up({}, world.now + MINUTE)
    replica, _ = read_replica(world.cluster.own.open("lookups"))
    assert replica.is_whole
    assert same_cells(replica.lookups, site.scorer.lookups)
