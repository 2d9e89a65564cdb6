"""An in-memory stand-in for Kafka, with its awkward habits and its faults."""

import json
import random
from collections import Counter
from concurrent.futures import Future

import numpy as np
from confluent_kafka import KafkaException

from streamer.events.batch import Batch
from streamer.formats.control import Live
from streamer.formats.examples import Block
from streamer.formats.positions import MAX_METADATA_BYTES
from streamer.join.feeds import EndOffsets, FeedBatch, TopicExtent, TopicReplaced
from streamer.kafka.control import Control
from streamer.kafka.errors import no_answer
from streamer.kafka.ports import Lease
from streamer.prepare.keys import KeyReader
from streamer.prepare.records import Records
from tests.simulation.logs import MemoryPipeline


class Topic:
    """One of the user's: partitions of (value, arrival). A value of None stands for a transaction marker."""

    def __init__(self, partitions):
        self.id = "first"
        self.logs = [[] for _ in range(partitions)]
        self.firsts = Counter()

    def ends(self):
        return {number: len(log) for number, log in enumerate(self.logs)}

    def offsets_at(self, time_ms):
        return {
            number: next((i for i in range(self.firsts[number], len(log)) if log[i][1] >= time_ms), len(log))
            for number, log in enumerate(self.logs)
        }


class Group:
    def __init__(self, cluster, count_partitions):
        self.cluster = cluster
        self.count_partitions = count_partitions
        self.members = []
        self.leases = {}

    def join(self, member):
        self.members.append(member)
        self.rebalance()

    def expel(self, member):
        """The group gives up on a member, which may well run on."""
        if member in self.members:
            self.members.remove(member)
            self.rebalance()

    def rebalance(self):
        """Deal the partitions out at random, as any assignor might."""
        owners = [self.cluster.random.choice(self.members or [None]) for _ in range(self.count_partitions())]
        self.leases = {
            member: Lease(frozenset(n for n, owner in enumerate(owners) if owner is member), object())
            for member in self.members
        }


class GroupMember:
    """It hears of a rebalance late, or never if it is `deaf`, and so may act on a lease that has ended."""

    def __init__(self, group):
        self.group = group
        self.cluster = group.cluster
        self.known = None
        self.deaf = False

    def lease(self, timeout_s=0):
        if not self.deaf and self.cluster.random.random() < 0.5:
            self.known = self.group.leases.get(self)
        if timeout_s:
            self.cluster.now_ms += 1
        return self.known


class Cluster:
    def __init__(self, config, seed, impressions, clicks):
        self.config = config
        self.random = random.Random(seed)
        self.topics = {"impressions": Topic(impressions), "clicks": Topic(clicks)}
        self.own = MemoryPipeline(self)
        self.joiners = Group(self, lambda: len(self.topics["impressions"].logs))
        self.groups = [self.joiners]
        self.now_ms = 0
        #: What the joiners have committed.
        self.commits = {}
        self.blocks = []
        self.rejects = []
        self.committed_ms = []
        #: Names of topics whose fetches bring nothing, and how often a call fails.
        self.stalled = set()
        self.failure_rate = 0.0
        self.largest_fetch = 10_000
        self.fences = True
        #: How many records have been fetched from each of the user's topics.
        self.fetched = Counter()
        #: Each is called with the messages of every transaction that is committed.
        self.observers = []
        self._times_ms = {}

    def rebalance(self):
        self.joiners.rebalance()

    def holds(self, lease):
        return any(held is lease for group in self.groups for held in group.leases.values())

    def maybe_fail(self, what):
        if self.failure_rate and self.random.random() < self.failure_rate:
            raise no_answer(what)

    def committed(self, messages, commits):
        for observe in self.observers:
            observe(messages)
        for message in messages:
            if message.topic == self.config.topic("examples"):
                self.blocks.append(Block.decode(message.value))
                self.committed_ms += [self.now_ms] * len(self.blocks[-1])
            elif message.topic == self.config.topic("rejects"):
                self.rejects.append(json.loads(message.value))
        for commit in commits:
            assert len(commit.metadata) <= MAX_METADATA_BYTES
            if commit.topic == self.config.impressions.topic:
                self.commits[commit.partition] = commit

    def impression_times_ms(self):
        """As a bisection sees them: a time that is ahead of its record counts as the record's."""
        for number, log in enumerate(self.topics["impressions"].logs):
            done, times_ms = self._times_ms.get(number, (0, np.empty(0, np.int64)))
            new = [record for record in log[done:] if record[0]]
            items = KeyReader(self.config.impressions).items(Batch.of([value for value, _ in new]))
            arrivals_ms = np.array([at for _, at in new], np.int64)[items.message_of]
            new_ms = np.minimum(items.keys.time_ms, arrivals_ms)[items.keys.problems == 0]
            self._times_ms[number] = len(log), np.concatenate([times_ms, new_ms])
        return np.concatenate([times_ms for _, times_ms in self._times_ms.values()])


class Feed:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.topic = cluster.topics[name]
        self.known_id = self.topic.id
        self.read_from({})

    def read_from(self, offsets):
        self.offsets = dict(offsets)
        self.paused = set()
        self.said_end = {}

    def also_read(self, partition, offset):
        self.offsets[partition] = offset

    def pause_only(self, partitions):
        self.paused = set(partitions)

    def extent(self):
        self.cluster.maybe_fail("a look-up")
        self.known_id = self.topic.id
        firsts = {number: self.topic.firsts[number] for number in self.topic.ends()}
        return TopicExtent(self.topic.id, firsts, self.topic.offsets_at)

    def ends(self):
        if self.known_id != self.topic.id:
            raise TopicReplaced(self.name)
        return self.topic.ends()

    def fetch(self, count, timeout_s):
        cluster = self.cluster
        fetched = FeedBatch([], {})
        if self.name in cluster.stalled:
            return fetched
        for number, offset in self.offsets.items():
            if number in self.paused or cluster.random.random() < 0.3:
                continue
            log = self.topic.logs[number]
            if not self.topic.firsts[number] <= offset <= len(log):
                raise no_answer("offset out of range")
            stop = min(offset + cluster.random.randint(1, cluster.largest_fetch), len(log))
            self.offsets[number] = stop
            if found := [i for i in range(offset, stop) if log[i][0] is not None]:
                values, arrivals = zip(*(log[i] for i in found), strict=True)
                records = Records(Batch.of(values), np.array(found), np.array(arrivals))
                fetched.records.append((number, records))
                cluster.fetched[self.name] += len(found)
            if stop == len(log) and self.said_end.get(number) != stop:
                fetched.ends[number] = self.said_end[number] = stop
        return fetched


class JoinerPorts(GroupMember):
    """One joiner's view of the cluster."""

    def __init__(self, cluster):
        super().__init__(cluster.joiners)
        self.impressions = Feed(cluster, "impressions")
        self.clicks = Feed(cluster, "clicks")
        self.control = Control(cluster.own.open("control"))
        self.counts = 0

    def take_over(self, lease):
        self.writer = self.cluster.own.writer(f"join.{min(lease.partitions)}")

    def committed(self):
        self.cluster.maybe_fail("the commits")
        return dict(self.cluster.commits)

    def end_offsets(self):
        self.cluster.maybe_fail("the ends")
        return EndOffsets(self.cluster.now_ms, self.impressions.ends(), self.clicks.ends())

    def count_impressions(self, start_ms, end_ms):
        self.cluster.maybe_fail("a count")
        self.counts += 1
        times_ms = self.cluster.impression_times_ms()
        return int(((times_ms >= start_ms) & (times_ms < end_ms)).sum())

    def sample_impressions(self, start_ms, end_ms, count, partition):
        self.cluster.maybe_fail("a count")
        reader = KeyReader(self.cluster.config.impressions)
        logs = self.cluster.topics["impressions"].logs
        messages = [
            value for log in (logs if partition is None else [logs[partition]]) for value, _ in log if value
        ]
        items = reader.items(Batch.of(messages))
        within = np.unique(items.message_of[(items.keys.time_ms >= start_ms) & (items.keys.time_ms < end_ms)])
        return reader.items(Batch.of([messages[i] for i in within[:: len(within) // count + 1]]))

    def resumes(self):
        self.control.sync()
        live = self.control.get(Live)
        return live.resumes if live else 0

    def commit(self, messages, lease, commits):
        """Its outcome is known only later, while the joiner has gone on."""
        outcome = Future()
        outcome.done = lambda: self.cluster.random.random() < 0.5
        try:
            outcome.set_result(self.writer.commit(messages, lease, commits))
        except KafkaException as error:
            outcome.set_exception(error)
        return outcome
