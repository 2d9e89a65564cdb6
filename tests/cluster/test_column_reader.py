"""Reading librdkafka's messages directly gives what `consume()` gives, and is refused where it is unsafe."""

import ctypes
import logging
import socket
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack

import confluent_kafka
import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException

from streamer.events.batch import Batch
from streamer.events.encoding import from_python, to_python
from streamer.ingest.record_fields import RecordFields
from streamer.kafka import clients, librdkafka, topics
from streamer.kafka.cluster import Cluster
from streamer.kafka.column_reader import ColumnReader
from streamer.kafka.columns import Parts
from streamer.kafka.librdkafka import Handle
from tests.cluster.fatal import UNCLOSED, fail_for_good

STAMP_MS = 1_430_000_000_000
KEYS = [None, b"", "ключ".encode(), b"\xff" * 16, b"k" * 32, b"k" * 300, b"\xfe" * 300]
VALUES = [b"a", None, b"", b"b" * 70_000, b"\0", b"c", b"d"]
#: Each partition has these, a marker, an aborted record and its marker, and these and a marker again.
END_OFFSET = 2 * len(KEYS) + 4
RECORDS = [
    (first + i, value or b"", STAMP_MS - 7 * i, key)
    for first in (0, len(KEYS) + 3)
    for i, (key, value) in enumerate(zip(KEYS, VALUES, strict=True))
]


@pytest.fixture(scope="module")
def cluster(kafka):
    return Cluster.connect({"bootstrap.servers": kafka})


@pytest.fixture(scope="module")
def topic(cluster):
    name = topics.create_topic(cluster, f"t{uuid.uuid4().hex[:10]}", 2, {"retention.ms": -1}).name
    producer = clients.producer(cluster.properties, transactional_id=name)
    producer.init_transactions(30)
    for count in (len(KEYS), 1, len(KEYS)):
        producer.begin_transaction()
        for i in range(count):
            for partition in (0, 1):
                headers = {"kind": "ad", "secret": "x"}
                producer.produce(
                    name, VALUES[i], KEYS[i], partition, timestamp=STAMP_MS - 7 * i, headers=headers
                )
        producer.flush(30)
        (producer.abort_transaction if count == 1 else producer.commit_transaction)(30)
    while set(cluster.committed_end_offsets(cluster.topic(name)).values()) != {END_OFFSET}:
        time.sleep(0.02)
    return name


@pytest.fixture(params=["direct", "consume"])
def open_reader(request, cluster, monkeypatch):
    if request.param == "consume":
        monkeypatch.setattr(librdkafka, "_library", lambda: None)

    def opened(name, properties=()):
        reader = ColumnReader({**cluster.properties, **dict(properties)}, name, "tests", {}, Parts.KEYS)
        assert bool(reader.handle) == (request.param == "direct")
        return readers.enter_context(reader)

    with ExitStack() as readers:
        yield opened


def read_to_the_end(reader, partitions, count=5):
    found = defaultdict(list)
    ends = {}
    while ends.keys() != partitions:
        columns, new_ends = reader.read_columns(count, 0.1)
        assert sum(len(each.offsets) for each in columns.values()) <= count
        for number, each in columns.items():
            keys = [
                None if null else key for key, null in zip(each.keys.data, each.keys.is_null, strict=True)
            ]
            found[number] += zip(each.offsets, each.values, each.timestamps_ms, keys, strict=True)
        ends |= new_ends
    assert set(ends.values()) == {END_OFFSET}
    return found


def read_until(reader, condition):
    while not condition():
        reader.read_columns(10, 0.02)


@pytest.mark.parametrize("count", [1, 5, 1000])
def test_records_have_exact_offsets_stamps_and_keys_across_transactions(open_reader, topic, count):
    reader = open_reader(topic)
    reader.read_from({0: 0, 1: 3})
    assert read_to_the_end(reader, {0, 1}, count) == {0: RECORDS, 1: RECORDS[3:]}
    assert reader.read_columns(count, 0.01) == ({}, {})


def test_a_pause_a_new_start_and_a_new_client_lose_and_repeat_nothing(open_reader, topic):
    reader = open_reader(topic)
    reader.read_from({0: 0, 1: 0})
    while not (columns := reader.read_columns(1, 0.1)[0]):
        pass
    (begun,) = columns
    reader.pause_only({begun})
    assert read_to_the_end(reader, {1 - begun}) == {1 - begun: RECORDS}
    reader.pause_only({1 - begun})
    assert read_to_the_end(reader, {begun}) == {begun: RECORDS[1:]}
    reader.read_from({0: 2})
    assert read_to_the_end(reader, {0}) == {0: RECORDS[2:]}
    was_direct = bool(reader.handle)
    reader.reconnect({1: 4})
    assert read_to_the_end(reader, {1}) == {1: RECORDS[4:]}
    assert bool(reader.handle) == was_direct


def test_an_offset_out_of_range_is_raised(open_reader, topic):
    reader = open_reader(topic)
    reader.read_from({0: 1000})
    with pytest.raises(KafkaException, match="out of range") as raised:
        read_until(reader, lambda: False)
    assert raised.value.args[0].code() == KafkaError._AUTO_OFFSET_RESET


def test_a_deleted_topic_reaches_the_error_callback(open_reader, cluster):
    """The client puts this error among the partition's records, and not with its other errors."""
    errors = []
    name = topics.create_topic(cluster, f"t{uuid.uuid4().hex[:10]}", 1).name
    alert = {"topic.metadata.propagation.max.ms": 0, "topic.metadata.refresh.interval.ms": 100}
    reader = open_reader(name, alert | {"error_cb": errors.append})
    reader.read_from({0: 0})
    while reader.read_columns(10, 0.1) != ({}, {0: 0}):
        pass
    cluster.admin.delete_topics([name])[name].result()
    read_until(reader, lambda: errors)
    assert errors[0].code() == KafkaError._UNKNOWN_PARTITION


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield {"bootstrap.servers": f"127.0.0.1:{unused.getsockname()[1]}"}


def test_a_broker_that_is_away_reaches_the_error_callback_which_may_raise(open_reader, closed_port):
    def refuse(error):
        # "All brokers are down" follows, and may be heard in the same call.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            raise LookupError(error.code(), error.str())

    with pytest.raises(LookupError, match="Connection refused") as raised:
        read_until(open_reader("any", closed_port | {"error_cb": refuse}), lambda: False)
    assert raised.value.args[0] == KafkaError._TRANSPORT


def test_tokens_are_renewed_and_a_failure_to_get_one_is_reported(open_reader, closed_port):
    asked = []

    def token(_):
        asked.append(1)
        if len(asked) > 2:
            raise OSError("no more")
        return "token", time.time() + 0.5

    errors = []
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", "oauth_cb": token}
    reader = open_reader("any", closed_port | login | {"error_cb": errors.append})
    read_until(reader, lambda: KafkaError._AUTHENTICATION in [error.code() for error in errors])
    assert len(asked) >= 3


def test_a_fatal_error_is_raised_with_its_cause(open_reader, topic, monkeypatch):
    monkeypatch.setattr(clients, "close", UNCLOSED.append)
    reader = open_reader(topic)
    reader.read_from({0: 0})
    fail_for_good(reader._consumer, "on purpose")
    with pytest.raises(KafkaException, match="on purpose") as raised:
        read_to_the_end(reader, {0, 1})
    assert raised.value.args[0].code() == KafkaError._FATAL


def test_a_closed_reader_raises(open_reader, topic):
    reader = open_reader(topic)
    reader.close()
    with pytest.raises(RuntimeError, match="closed"):
        reader.read_columns(1, 0)


@pytest.mark.parametrize(
    "callback",
    [{"stats_cb": len, "statistics.interval.ms": 10}, {"throttle_cb": id}, {"logger": logging.Logger("any")}],
)
def test_a_client_with_other_callbacks_is_read_through_python(cluster, topic, callback):
    with ColumnReader({**cluster.properties, **callback}, topic, "tests", {}, Parts.KEYS) as reader:
        assert reader.handle is None
        reader.read_from({0: 0})
        assert read_to_the_end(reader, {0}) == {0: RECORDS}


@pytest.mark.parametrize(("name", "value"), [("__version__", "9.0.0"), ("libversion", lambda: ("9.0.0", 0))])
def test_a_version_that_was_not_tested_is_read_through_python(cluster, topic, monkeypatch, name, value):
    monkeypatch.setattr(confluent_kafka, name, value)
    reader = ColumnReader(cluster.properties, topic, "tests", {}, Parts.KEYS)
    assert reader.handle is None
    reader.close()


def test_a_word_that_is_not_the_consumers_handle_is_refused_without_a_crash(cluster, monkeypatch):
    assert Handle.of(object()) is None
    assert Handle.of(Consumer.__new__(Consumer)) is None
    zeros = ctypes.create_string_buffer(1 << 16)
    producer = clients.producer(cluster.properties)
    with (
        clients.consumer(cluster.properties, "a") as consumer,
        clients.consumer(cluster.properties, "b") as other,
    ):
        handles = list(map(librdkafka._handle_address, (producer, other)))
        for word in (0, 1, 4096, 2**47 - 8, 2**63, 2**64 - 1, ctypes.addressof(zeros), id(None), *handles):
            monkeypatch.setattr(librdkafka, "_handle_address", lambda _, word=word: word)
            assert Handle.of(consumer) is None


@pytest.mark.parametrize("headers", [[], ["$headers.kind"]])
def test_keys_stamps_and_named_headers_become_fields(cluster, topic, headers):
    fields = RecordFields(["$key", "$timestamp", *headers])
    with ColumnReader(cluster.properties, topic, "tests", {}, fields.parts) as reader:
        reader.read_from({0: 0})
        events = []
        while len(events) < len(KEYS):
            for columns in reader.read_columns(len(KEYS) - len(events), 0.1)[0].values():
                values = Batch.of([from_python({"a": 1})] * len(columns.offsets))
                events += map(to_python, fields.add(values, columns, empty_is_event=False))
    keys = [None, "", "ключ", b"\xff" * 16, "k" * 32, "k" * 300, b"\xfe" * 300]
    more = {"$headers": {"kind": "ad"}} if headers else {}
    assert events == [
        {"a": 1, "$key": key, "$timestamp": STAMP_MS - 7 * i} | more for i, key in enumerate(keys)
    ]
