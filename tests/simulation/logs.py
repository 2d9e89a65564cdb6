"""A pipeline's own topics in memory: transactions, their markers, fencing, and calls that fail."""

from collections import Counter, defaultdict

from streamer.kafka.errors import no_answer
from streamer.kafka.ports import Extent, Fetched, Record


class MemoryLog:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        #: None stands for a transaction's marker.
        self.records = cluster.own.records[name]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def extent(self, known_end_offset=0):
        self.cluster.maybe_fail("a look-up")
        return Extent(f"id of {self.name}", self.cluster.own.first_offsets[self.name], len(self.records))

    def committed_end_offset(self):
        return self.extent().end_offset

    def offset_at(self, arrival_ms):
        found = (record.offset for record in self.records if record and record.arrival_ms >= arrival_ms)
        return next(found, len(self.records))

    def read(self, offset, count, timeout_s):
        self.cluster.maybe_fail("a fetch")
        if offset < self.cluster.own.first_offsets[self.name]:
            raise no_answer("offset out of range")
        stop = min(offset + self.cluster.random.randint(0, count), len(self.records))
        return Fetched(list(filter(None, self.records[offset:stop])), stop, stop == len(self.records))

    def scan(self, start_offset, end_offset):
        self.cluster.maybe_fail("a scan")
        assert start_offset >= min(self.cluster.own.first_offsets[self.name], end_offset)
        return filter(None, self.records[start_offset:end_offset])

    def delete_before(self, offset):
        self.cluster.own.first_offsets[self.name] = offset


class MemoryWriter:
    def __init__(self, cluster, transactional_id):
        cluster.maybe_fail("a new writer")
        self.cluster = cluster
        self.transactional_id = transactional_id
        cluster.own.writers[transactional_id] = self

    def commit(self, messages, lease=None, commits=()):
        cluster = self.cluster
        messages = list(messages)
        cluster.maybe_fail("a commit that did not happen")
        is_replaced = cluster.own.writers[self.transactional_id] is not self
        if cluster.fences and (is_replaced or (lease and not cluster.holds(lease))):
            raise no_answer("fenced")
        for message in messages:
            records = cluster.own.records[message.topic]
            records.append(Record(len(records), (message.key or "").encode(), message.value, cluster.now_ms))
        for topic in {message.topic for message in messages}:
            cluster.own.records[topic].append(None)
        cluster.committed(messages, commits)
        cluster.maybe_fail("a commit that did happen")


class MemoryPipeline:
    def __init__(self, cluster):
        self.cluster = cluster
        self.records = defaultdict(list)
        self.first_offsets = Counter()
        self.writers = {}

    def open(self, kind):
        return MemoryLog(self.cluster, self.cluster.config.topic(kind))

    def open_challenger(self, model, create=False):
        name = self.cluster.config.challenger_topic(model)
        return MemoryLog(self.cluster, name) if create or name in self.records else None

    def delete_challenger(self, model):
        self.records.pop(self.cluster.config.challenger_topic(model), None)

    def writer(self, transactional_id):
        return MemoryWriter(self.cluster, transactional_id)
