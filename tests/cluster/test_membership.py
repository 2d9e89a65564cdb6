import ctypes
from contextlib import closing

import pytest
from confluent_kafka import KafkaError, cimpl

from benchmarks.rig import until
from streamer.broker.node import free_port
from streamer.kafka import librdkafka, membership
from streamer.kafka.errors import BrokerError


def test_a_client_that_never_gets_into_its_group_is_replaced(pipeline, monkeypatch, caplog):
    pipeline.create_topics(2, 1)
    config = pipeline.config
    properties = {"bootstrap.servers": f"127.0.0.1:{free_port()}"}
    with closing(membership.Membership(properties, config.join_group, config.impressions.topic)) as member:
        properties |= config.kafka
        assert member.poll() is None
        with monkeypatch.context() as patch:
            patch.setattr(membership, "_OUTSIDE_S", 0)
            until(lambda: member.poll() or "afresh" in caplog.text)
        assert until(lambda: member.poll(0.1)).partitions == {0, 1}


@pytest.fixture
def open_member(pipeline):
    pipeline.create_topics()
    config = pipeline.config
    return lambda more: membership.Membership(
        config.kafka | more, config.join_group, config.impressions.topic
    )


def test_processes_with_one_instance_id_share_the_partitions(open_member):
    static = {"group.instance.id": "from a shared file"}
    with closing(open_member(static)) as first, closing(open_member(static)) as second:
        until(first.poll)

        def shares():
            leases = [member.poll(0.05) for member in (first, second)]
            return sorted(sorted(lease.partitions) for lease in leases if lease)

        until(lambda: shares() == [[0], [1]], 30)


#: Closing a client after a fatal error never ends, and would keep a core busy for all later tests.
UNCLOSED = []


def test_a_member_whose_client_has_failed_for_good_says_so(open_member):
    member = open_member({})
    UNCLOSED.append(member)
    until(member.poll)
    handle = ctypes.c_void_p(librdkafka._handle_address(member._consumer))
    ctypes.CDLL(cimpl.__file__).rd_kafka_test_fatal_error(
        handle, KafkaError.FENCED_INSTANCE_ID, b"on purpose"
    )
    with pytest.raises(BrokerError, match=r"no longer be in the group.*on purpose"):
        until(lambda: not member.poll(0.05), 10)
