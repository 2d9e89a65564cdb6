"""Runs real join loops on the in-memory cluster, under a clock that the test moves."""

import heapq
import itertools
import zlib
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import msgpack
from confluent_kafka import KafkaException

from streamer.config import parse_config
from streamer.formats.alarms import merged
from streamer.formats.ledger import ledger, total_counts
from streamer.formats.positions import Position
from streamer.join.feeder import Feeder
from streamer.join.joiner import Joiner
from streamer.kafka.ports import Commit
from streamer.service.join_loop import JoinLoop
from tests.simulation.cluster import Cluster, JoinerPorts

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
NOW = 1_800_000_000_000
YEAR_2015 = 1_430_000_000_000


def offline_join(impressions, clicks, join):
    """The oracle: each id's label, from its first impression."""
    click_times = defaultdict(list)
    for click in clicks:
        click_times[click["id"]].append(click["time"])
    labels = {}
    for event in impressions:
        hit = any(-join.early <= at - event["time"] <= join.window for at in click_times.get(event["id"], ()))
        labels.setdefault(event["id"], int(hit))
    return labels


def traffic(start_ms, count, every_ms, one_in=20, delay_ms=5 * SECOND, prefix="i"):
    """Evenly spaced impressions, and a click for about one in `one_in`."""
    impressions = [{"id": f"{prefix}{i}", "time": start_ms + i * every_ms, "ad": i % 7} for i in range(count)]
    clicked = [event for event in impressions if zlib.crc32(event["id"].encode()) % one_in == 0]
    return impressions, [{"id": event["id"], "time": event["time"] + delay_ms} for event in clicked]


class World:
    def __init__(self, seed=0, impressions=2, clicks=2, joiners=1, sources=None, **settings):
        """`impressions` and `clicks` are numbers of partitions. `sources` has the tables of those names."""
        settings |= sources or {}
        self.config = parse_config({"features": {"categorical": ["ad"], "bits": 8}, **settings})
        self.cluster = Cluster(self.config, seed, impressions, clicks)
        self.cluster.now_ms = NOW
        self.random = self.cluster.random
        self.sent = {"impressions": [], "clicks": []}
        self.loops = {}
        self.lookahead_bytes = Joiner.lookahead_bytes
        self.step_bytes = Joiner.step_bytes
        self.most_clicks_held = self.most_bytes_waiting = 0
        self._due, self._order = [], itertools.count()
        for _ in range(joiners):
            self.start_joiner()

    @property
    def now(self):
        return self.cluster.now_ms

    def send(self, topic, events, arrive=None, partition=None):
        """`arrive` gives each event's arrival time; by default now. Dicts count for the oracle."""
        for event in events:
            if isinstance(event, dict):
                self.sent[topic].append(event)
            self.schedule(topic, event, arrive(event) if arrive else self.now, partition)
        self._deliver()

    def schedule(self, topic, event, arrival_ms, partition=None):
        heapq.heappush(self._due, (arrival_ms, next(self._order), topic, partition, event))

    def live(self, impressions, clicks):
        """Each event arrives at its own time."""
        self.send("impressions", impressions, lambda event: event["time"])
        self.send("clicks", clicks, lambda event: event["time"])

    def start_joiner(self, drain=False):
        member = JoinerPorts(self.cluster)
        self.loops[member] = loop = JoinLoop(self.config, member, lambda: self.now, drain)
        loop.commit_bytes = 4000
        self.cluster.joiners.join(member)
        return member

    def crash(self, member):
        del self.loops[member]
        self.cluster.joiners.expel(member)

    def restart(self, drain=False):
        for member in list(self.loops):
            self.crash(member)
        return self.start_joiner(drain)

    def turn(self, step_ms):
        self.cluster.now_ms += step_ms
        self._deliver()
        for loop in self.loops.values():
            with suppress(KafkaException), self._small_buffers():
                loop.turn()
            if loop._assignment:
                joiner = loop._assignment.joiner
                self.most_clicks_held = max(self.most_clicks_held, len(joiner.clicks.table))
                self.most_bytes_waiting = max(
                    self.most_bytes_waiting, sum(w.bytes for w in joiner.waiting.values())
                )

    def run(self, duration_ms, turns=200):
        for _ in range(turns):
            self.turn(duration_ms // turns)

    def settle(self, turns=200):
        """Long enough for everything that has arrived to ripen."""
        self.run(2 * self.config.join.window + 6 * self.config.join.grace, turns)

    def drain(self):
        loop = self.loops[self.restart(drain=True)]
        for _ in range(20_000):
            self.turn(100)
            if loop.finished:
                return
        raise AssertionError("the drain never ended")

    def examples(self):
        return [
            (msgpack.unpackb(event), label)
            for block in self.cluster.blocks
            for event, label in zip(block.examples.events, block.examples.labels.tolist(), strict=True)
        ]

    def labels(self):
        examples = self.examples()
        assert not [id_ for id_, n in Counter(event["id"] for event, _ in examples).items() if n > 1], (
            "doubled"
        )
        return {event["id"]: label for event, label in examples}

    def oracle(self):
        return offline_join(self.sent["impressions"], self.sent["clicks"], self.config.join)

    def commit_by_hand(self, partition, offset, metadata):
        self.cluster.commits[partition] = Commit(self.config.impressions.topic, partition, offset, metadata)

    def positions(self):
        return [Position.decode(each.offset, each.metadata) for each in self.cluster.commits.values()]

    def alarms(self):
        """By cause, as `status` shows them."""
        found = merged(alarm for position in self.positions() for alarm in position.alarms)
        return {alarm.cause: alarm for alarm in found}

    def lasting_alarms(self):
        return {cause: alarm for cause, alarm in self.alarms().items() if alarm.until_ms is None}

    def ledger(self):
        positions = self.positions()
        found = ledger(total_counts(positions), sum(position.waiting_clicks for position in positions))
        parts = ("examples", "duplicates", "rejected", "skipped", "sampled_out")
        assert found["read"] == sum(found[part] for part in parts)
        assert found["examples"] == sum(map(len, self.cluster.blocks))
        return found

    @contextmanager
    def _small_buffers(self):
        """So that a few thousand events meet the limits that a real backlog does."""
        usual = Feeder.spare_bytes, Feeder.pause_bytes, Joiner.lookahead_bytes, Joiner.step_bytes
        Feeder.spare_bytes, Feeder.pause_bytes = 20_000, 0
        Joiner.lookahead_bytes, Joiner.step_bytes = self.lookahead_bytes, self.step_bytes
        try:
            yield
        finally:
            Feeder.spare_bytes, Feeder.pause_bytes, Joiner.lookahead_bytes, Joiner.step_bytes = usual

    def _deliver(self):
        while self._due and self._due[0][0] <= self.now:
            arrival_ms, _, name, partition, event = heapq.heappop(self._due)
            logs = self.cluster.topics[name].logs
            if partition is None:
                key = zlib.crc32(str(event["id"]).encode()) // 64 if isinstance(event, dict) else 0
                partition = key % len(logs) if name == "impressions" else self.random.randrange(len(logs))
            logs[partition].append((msgpack.packb(event) if isinstance(event, dict) else event, arrival_ms))
            if self.random.random() < 0.02:
                logs[partition].append((None, arrival_ms))
