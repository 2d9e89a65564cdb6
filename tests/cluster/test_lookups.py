"""No answer from Kafka that is partial, stale or a sentinel is taken for a fact. The clients are a script."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID, KafkaError, KafkaException

from streamer.formats.topic_ids import NO_ID, same_topic
from streamer.kafka import clients
from streamer.kafka import cluster as cluster_module
from streamer.kafka.cluster import Cluster, Topic
from streamer.kafka.errors import BrokerError, MissingTopic

TOPIC = Topic("clicks", "first", range(2))
PATIENCE_S = 30
BROKERS = {1: SimpleNamespace(host="127.0.0.1", port=1), 2: SimpleNamespace(host="::1", port=2)}


def failure(code):
    return KafkaException(KafkaError(code))


def described(topic_id="first", partitions=2):
    return SimpleNamespace(name="clicks", topic_id=topic_id, partitions=[None] * partitions)


def commits(*offsets_and_errors):
    return [
        SimpleNamespace(partition=number, offset=offset, error=error)
        for number, (offset, error) in enumerate(offsets_and_errors)
    ]


def answered(value):
    future = Future()
    future.set_exception(value) if isinstance(value, Exception) else future.set_result(value)
    return future


class Script:
    """The clients, and the clock. Each request gets the next answer, and the last one repeats."""

    def __init__(self):
        self.answers = []
        self.now_s = 0.0
        self.clients = 0

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds

    def connect(self, *_, **__):
        self.clients += 1
        return self

    def poll(self, timeout_s):
        pass

    def list_topics(self, timeout):
        return SimpleNamespace(brokers=BROKERS)

    def list_offsets(self, asked, **_):
        return {
            partition: answered(each if isinstance(each, Exception) else SimpleNamespace(offset=each))
            for partition, each in zip(asked, self._next(), strict=False)
        }

    def describe_topics(self, *_, **__):
        return {"clicks": answered(self._next())}

    delete_records = describe_topics

    def committed(self, *_):
        return self._next()

    def __exit__(self, *_):
        pass

    def _next(self):
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]


@pytest.fixture
def script(monkeypatch):
    made = Script()
    monkeypatch.setattr(clients, "admin", made.connect)
    monkeypatch.setattr(clients, "consumer", made.connect)
    monkeypatch.setattr(cluster_module, "time", made)
    return made


@pytest.fixture
def cluster(script):
    return Cluster({"bootstrap.servers": "127.0.0.1:1"}, PATIENCE_S)


@pytest.mark.parametrize(
    "look_up",
    [
        Cluster.first_offsets,
        Cluster.end_offsets,
        Cluster.committed_end_offsets,
        lambda *given: Cluster.offsets_at(*given, 5),
    ],
)
@pytest.mark.parametrize(
    "partial",
    [
        [7, OFFSET_INVALID],
        [7],
        [7, failure(KafkaError.NOT_LEADER_FOR_PARTITION)],
        [7, failure(KafkaError.OFFSET_NOT_AVAILABLE)],
        [7, RuntimeError("too few results")],
        [7, TimeoutError()],
    ],
)
@pytest.mark.slow
def test_offsets_are_asked_for_until_every_partition_has_one(script, cluster, look_up, partial):
    script.answers = [partial, partial, [7, 9]]
    assert look_up(cluster, TOPIC) == {0: 7, 1: 9}
    script.answers = [partial]
    with pytest.raises(KafkaException):
        look_up(cluster, TOPIC)


def test_a_time_after_every_record_means_the_end_but_a_silent_leader_does_not(script, cluster):
    script.answers = [[7, 9], [OFFSET_INVALID, -1], [3, -1]]
    assert cluster.offsets_at(TOPIC, 5) == {0: 3, 1: 9}


def test_failures_that_go_on_bring_a_new_client_that_knows_every_broker(script, cluster):
    script.answers = [failure(KafkaError._TIMED_OUT)] * 5 + [described()]
    assert cluster.topic("clicks") == TOPIC
    assert script.clients == 2
    assert cluster.properties["bootstrap.servers"] == "127.0.0.1:1,[::1]:2"


def test_an_end_that_goes_back_is_believed_only_once_it_has_lasted(script, cluster):
    script.answers = [[7, 9], [7, 4], [7, 4], [8, 9]]
    assert [cluster.end_offsets(TOPIC) for _ in range(2)] == [{0: 7, 1: 9}, {0: 8, 1: 9}]
    script.answers = [[8, 9], [8, 12]]
    assert cluster.end_offsets(TOPIC, at_least={1: 10}) == {0: 8, 1: 12}
    script.answers = [[8, 4]]
    assert cluster.end_offsets(TOPIC) == {0: 8, 1: 4}
    assert script.now_s > 9


@pytest.mark.parametrize(
    "stale",
    [
        failure(KafkaError.UNKNOWN_TOPIC_OR_PART),
        described("older"),
        described(partitions=1),
        described(partitions=0),
    ],
)
def test_a_broker_that_is_behind_does_not_change_a_known_topic(script, cluster, stale):
    script.answers = [described(), *[stale] * 20, described()]
    assert cluster.topic("clicks") == cluster.topic("clicks") == TOPIC


def test_a_topic_that_stays_replaced_or_missing_is_so(script, cluster):
    script.answers = [described(), described("second")]
    assert [cluster.topic("clicks").id for _ in range(2)] == ["first", "second"]
    script.answers = [failure(KafkaError.UNKNOWN_TOPIC_OR_PART)]
    with pytest.raises(MissingTopic):
        cluster.topic("clicks")


def test_a_doubt_does_not_age_while_nobody_answers(script, cluster):
    script.answers = [[7, 9], [7, 4], *[[7, OFFSET_INVALID]] * 300, [7, 4], [7, 9]]
    assert cluster.end_offsets(TOPIC) == cluster.end_offsets(TOPIC) == {0: 7, 1: 9}


def test_a_topic_that_gets_its_first_id_is_the_same_topic(script, cluster):
    script.answers = [described(NO_ID), described("first"), described(NO_ID)]
    ids = [cluster.topic("clicks").id for _ in range(3)]
    assert script.now_s == 0
    assert same_topic(*ids[:2])
    assert same_topic(*ids[1:])
    assert not same_topic("first", "second")


def test_a_commit_that_could_not_be_looked_up_is_not_a_missing_commit(script, cluster):
    unstable = KafkaError(KafkaError.UNSTABLE_OFFSET_COMMIT)
    script.answers = [
        commits((5, None), (OFFSET_INVALID, unstable), (OFFSET_INVALID, None)),
        commits((5, None), (6, None), (OFFSET_INVALID, None)),
    ]
    found = cluster.group_offsets("group", TOPIC)
    assert {number: commit.offset for number, commit in found.items()} == {0: 5, 1: 6}


def test_a_deletion_counts_only_once_the_leader_confirms_it(script, cluster):
    script.answers = [SimpleNamespace(low_watermark=OFFSET_INVALID)]
    with pytest.raises(KafkaException, match="did not confirm"):
        cluster.delete_before(TOPIC, 5)


def test_a_refusal_is_not_asked_about_again(script, cluster):
    script.answers = [failure(KafkaError.TOPIC_AUTHORIZATION_FAILED), described()]
    with pytest.raises(BrokerError, match="lacks Read"):
        cluster.topic("clicks")
