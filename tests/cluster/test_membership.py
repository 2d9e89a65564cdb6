from contextlib import closing

import pytest

from benchmarks.rig import until
from streamer.broker.node import free_port
from streamer.kafka import membership
from streamer.kafka.errors import BrokerError
from tests.cluster.fatal import UNCLOSED, fail_for_good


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


def test_a_member_whose_client_has_failed_for_good_says_so(open_member):
    member = open_member({})
    UNCLOSED.append(member)
    until(member.poll)
    fail_for_good(member._consumer, "on purpose")
    with pytest.raises(BrokerError, match=r"no longer be in the group.*on purpose"):
        until(lambda: not member.poll(0.05), 10)
