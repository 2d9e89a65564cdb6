"""The keys of a table's records, as producers write them."""

import numpy as np

from streamer.events.batch import Batch
from streamer.ingest.table_keys import plain_keys
from streamer.kafka.columns import RecordKeys


def test_a_key_is_the_id_that_it_stands_for():
    ids = {
        b"1234": b"1234",
        "\u00f6l1".encode(): "\u00f6l1".encode(),
        b'"ad-7"': b"ad-7",
        b'{"schema": {}, "payload": {"id": 7}}': b"7",
        (7).to_bytes(4): b"7",
        (20_000_000).to_bytes(4): b"20000000",
        (-7).to_bytes(8, signed=True): b"-7",
        (1541815603606036480).to_bytes(8): b"1541815603606036480",
    }
    keys = plain_keys(RecordKeys(Batch.of(list(ids)), np.zeros(len(ids), bool)), None)
    assert list(keys.data) == list(ids.values())
