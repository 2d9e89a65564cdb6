import random
import time

import numpy as np
import pytest
from confluent_kafka import KafkaException

from streamer.config.sources import Impressions
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.join.feeds import FeedBatch
from streamer.kafka.errors import no_answer
from streamer.prepare.records import Records
from streamer.service.read_ahead import ReadAhead

END_OFFSET = 40


class Partitions:
    """A feed whose events have their offset as their time, in seconds."""

    def __init__(self):
        self.fetches = 0
        self.failing_fetch = None

    def read_from(self, offsets):
        self.offsets = dict(offsets)
        self.paused = set()

    def pause_only(self, partitions):
        self.paused = set(partitions)

    def fetch(self, count, timeout_s):
        self.fetches += 1
        if self.fetches == self.failing_fetch:
            raise no_answer("away")
        unread = [
            number for number, at in self.offsets.items() if at < END_OFFSET and number not in self.paused
        ]
        if not unread:
            return FeedBatch([], {})
        number = min(unread, key=self.offsets.get)
        offsets = np.arange(self.offsets[number], END_OFFSET)[:count]
        self.offsets[number] += len(offsets)
        events = Batch.of([from_python({"id": number, "time": offset + 1}) for offset in offsets])
        ends = {number: END_OFFSET} if self.offsets[number] == END_OFFSET else {}
        return FeedBatch([(number, Records(events, offsets, offsets))], ends)


def reading_ahead(offsets):
    partitions = Partitions()
    feed = ReadAhead(partitions, Impressions())
    feed.read_from(offsets)
    return partitions, feed


@pytest.mark.parametrize("seed", range(10))
def test_records_come_once_and_in_order_through_pauses_and_rereads(seed):
    rng = random.Random(seed)
    expected = dict.fromkeys(range(3), 0)
    _, feed = reading_ahead(expected)
    ended = set()
    checked_ahead = 0
    while len(ended) < len(expected):
        if rng.random() < 0.03:
            expected = {number: rng.randrange(END_OFFSET) for number in expected}
            ended = set()
            feed.read_from(expected)
        paused = {number for number in expected if rng.random() < 0.2}
        if rng.random() < 0.7:
            time.sleep(0.001)  # Lets the thread get ahead.
        feed.pause_only(paused)
        fetched = feed.fetch(3, 0)
        for number, records in fetched.records:
            assert number not in paused
            assert records.offsets[0] == expected[number]
            expected[number] += len(records.offsets)
            if records.items:
                checked_ahead += 1
                assert (records.items.keys.time_ms == 1000 * (records.offsets + 1)).all()
        assert all(expected[number] == end for number, end in fetched.ends.items())
        ended |= fetched.ends.keys()
    assert checked_ahead


def test_nothing_is_read_ahead_without_a_backlog():
    partitions, feed = reading_ahead({0: END_OFFSET - 2})
    feed.fetch(3, 0)
    feed.close()
    assert partitions.fetches == 1


def test_a_failure_ahead_is_raised_by_the_next_fetch():
    partitions, feed = reading_ahead({0: 0, 1: 0})
    partitions.failing_fetch = 2
    feed.fetch(3, 0)
    with pytest.raises(KafkaException):
        feed.fetch(3, 0)
    feed.read_from({0: 7})
    assert feed.fetch(3, 0).records[0][1].offsets[0] == 7
