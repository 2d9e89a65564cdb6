import threading
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaException

from streamer.kafka import transactions
from streamer.kafka.errors import raise_if_lasting
from streamer.kafka.ports import Commit, Lease


@pytest.mark.parametrize("call", ["init_transactions", "send_offsets_to_transaction", "commit_transaction"])
@pytest.mark.slow
def test_a_call_that_ignores_its_timeout_is_given_up_and_counts_as_a_passing_failure(call, monkeypatch):
    released = threading.Event()
    producer = Mock(**{call: Mock(side_effect=lambda *_: released.wait())})
    monkeypatch.setattr(transactions, "transactional_producer", lambda *_: producer)
    monkeypatch.setattr(transactions, "REQUEST_TIMEOUT_S", 0)

    def write():
        writer = transactions.KafkaWriter({"transaction.timeout.ms": 0}, "ads.join.0")
        writer.commit([], Lease(frozenset([0]), None), [Commit("impressions", 0, 7, "")])

    with pytest.raises(KafkaException, match="did not answer") as failure:
        write()
    released.set()
    raise_if_lasting(failure.value)
