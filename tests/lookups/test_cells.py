"""Hash tables, rows and their replicas, against dictionaries."""

import random

import msgpack
import numpy as np
import pytest

from streamer.errors import ConfigError, FormatError
from streamer.features.rules import Rules
from streamer.formats.lookups import HISTORY_PART, Update, WriterState
from streamer.lookups.enriching import Enricher
from streamer.lookups.replica import NO_LOOKUPS, Lookups, Replica, TimedReplica
from streamer.lookups.writer import CellWriter
from streamer.prepare.keys import KeyReader
from tests.lookups import shop
from tests.lookups.shop import START_MS, changes_of, decoded, examples_of, record


class Log:
    """A writer, and the updates that it has made. An update's offset is its index."""

    def __init__(self, config):
        self.config = config
        self.writer = CellWriter(config, {}, Update(0, 0, [], WriterState(origin=1)))
        self.updates = []

    def put(self, records):
        for one in records:
            changes = changes_of(self.config, [one])
            self.writer.tables["ad"].put(changes.keys, changes.rows)

    def show(self, impressions):
        examples = examples_of(impressions)
        ids = KeyReader(self.config.impressions).read(examples.events).ids
        self.writer.add_impressions(examples, ids, examples.time_ms)

    def publish(self, stamp_ms):
        update = self.writer.update(stamp_ms, len(self.updates), stamp_ms)
        self.updates.append(Update.decode(update.encode(0)))

    def replica(self, start=0):
        replica = Replica(start)
        for update in self.updates[start:]:
            replica.apply(update)
        return replica

    def take_over(self):
        self.writer = CellWriter(
            self.config, self.replica(self.updates[-1].full_offset).lookups.parts, self.updates[-1]
        )

    def look_up(self, events, lookups=None):
        enricher = Enricher(Rules.of(self.config))
        return decoded(
            enricher.enrich(examples_of(events), lookups or self.replica().lookups).examples.events
        )


def same_cells(first, second):
    return first.parts.keys() == second.parts.keys() and all(
        np.array_equal(cells, second.parts[name]) for name, cells in first.parts.items()
    )


def test_a_table_is_a_dictionary_through_growth_deletions_and_takeovers():
    rng = random.Random(1)
    log = Log(shop.config(history={}))
    follower = Replica(0)
    rows = {}
    for step in range(60):
        changed = {
            key: rng.choice([None, {"text": "x" * rng.randrange(300)}])
            for key in rng.sample(range(3000), 150)
        }
        changes = changes_of(log.config, [record(key, row) for key, row in changed.items()])
        log.writer.tables["ad"].put(changes.keys, changes.rows)
        rows |= changed
        log.publish(START_MS + step)
        follower.apply(log.updates[-1])
        if step % 7 == 0:
            log.take_over()
    found = log.look_up([{"ad_id": key} for key in range(3000)], follower.lookups)
    assert [event.get("ad.text") for event in found] == [
        (rows.get(key) or {}).get("text") for key in range(3000)
    ]
    assert log.updates[-1].writer.tables["ad"].rows == sum(map(bool, rows.values()))
    assert sum(part.is_whole for update in log.updates for part in update.parts) > 4


def test_a_new_reader_needs_only_about_twice_the_cells_and_is_whole_only_with_them_all():
    log = Log(shop.config())
    rows = shop.traffic(40_000, every_ms=10, users=100_000)
    for start in range(0, len(rows), 200):
        log.show(rows[start : start + 200])
        log.publish(rows[start + 199]["time"] + 1)
    start = log.updates[-1].full_offset
    late = log.replica(start)
    assert start > 0
    assert late.is_whole
    assert same_cells(late.lookups, log.replica().lookups)
    assert not log.replica(start + 1).is_whole
    cells_read = sum(len(part.indexes) for update in log.updates[start:] for part in update.parts)
    assert cells_read < 2.3 * log.updates[-1].writer.records


def test_a_timed_replica_goes_back_and_forth_across_new_arrays():
    log = Log(shop.config())
    rows = shop.traffic(3000, every_ms=10, users=5000)
    states = []
    for start in range(0, len(rows), 100):
        log.show(rows[start : start + 100])
        log.put([record(start % 7, {"price": start})])
        log.publish(rows[start + 99]["time"] + 1)
        states.append(log.replica().lookups)
    timed = TimedReplica(0, back_ms=8000)
    for update in log.updates:
        timed.add(update)
    assert timed.at(START_MS) is NO_LOOKUPS
    for index in (3, 0, 9, 2, 10, 20, 14, 29, 22):
        assert same_cells(timed.at(log.updates[index].stamp_ms + 5), states[index])


def test_a_full_history_keeps_its_size_and_its_newest_records():
    log = Log(shop.config(tables={}, history={"user": "user", "max_records": 2000}))
    rows = [{"id": i, "time": START_MS + 1000 * i, "user": i} for i in range(10_000)]
    for start in range(0, len(rows), 500):
        log.show(rows[start : start + 500])
        log.publish(rows[start + 499]["time"] + 1)
        assert len(log.replica().lookups.parts[HISTORY_PART]) <= 2000 / 0.75 + 1
    state = log.updates[-1].writer
    assert 1750 < state.records <= 2000
    is_known = [event["$history"]["user.idle_s"] < 20_000 for event in log.look_up(rows)]
    assert is_known == [row["time"] > state.dropped_until_ms for row in rows]


def test_records_expire_and_hold_no_id():
    log = Log(shop.config(history={"user": "user", "item": "ad_id", "keep": "1d"}))
    log.show([{"id": 1, "time": START_MS, "user": "ada@example.com", "ad_id": 3}])
    log.publish(START_MS + 86_000_000)
    assert log.updates[-1].writer.records == 3
    assert b"ada@" not in log.replica().lookups.encode()
    log.publish(START_MS + 90_000_000)
    assert log.updates[-1].writer.records == 0


def test_a_deleted_row_leaves_no_bytes_behind():
    log = Log(shop.config())
    log.put([record(1, {"name": "Ada Lovelace"}), record(2, {"name": "Alan Turing"})])
    log.publish(START_MS)
    log.put([record(1, None), record(2, {"name": "A. T."})])
    log.publish(START_MS + 1)
    heap = log.replica().lookups.parts["ad.rows"].tobytes()
    assert [name in heap for name in (b"Ada", b"Alan", b"A. T.")] == [False, False, True]


def test_a_table_past_its_limit_is_an_error_that_names_the_setting():
    log = Log(shop.config(tables={"ad": {"key": "ad_id", "max_megabytes": 1}}))
    changes = changes_of(log.config, [record(key, {"text": "x" * 1000}) for key in range(1000)])
    with pytest.raises(ConfigError, match=r"takes over 1 MB with 1,000 rows. Raise tables.ad.max_megabytes"):
        log.writer.tables["ad"].put(changes.keys, changes.rows)


def test_a_count_goes_on_rising_past_what_a_32_bit_float_can_add_one_to():
    log = Log(shop.config(tables={}, history={"item": "ad_id"}))
    log.show([{"id": "first", "time": START_MS, "ad_id": 1}])
    cells = log.writer._history.records.table.cells
    cells.view(np.float32)[cells[:, 0] != 0, 5::2] = 2.0**25
    log.show([{"id": i, "time": START_MS, "ad_id": 1} for i in range(50_000)])
    log.publish(START_MS)
    assert log.look_up([{"ad_id": 1}])[0]["$history"]["item.impressions_2h"] - 2**25 == pytest.approx(
        50_000, rel=0.1
    )


def test_damaged_lookups_are_refused_or_give_whole_events():
    log = Log(shop.config())
    log.put([record(ad["ad_id"], ad | {"tags": [1, {"a": "b"}]}) for ad in shop.ads()])
    rows = shop.traffic(300)
    log.show(rows)
    log.publish(START_MS + 100_000)
    whole = log.replica().lookups
    rng = np.random.default_rng(0)
    enricher = Enricher(Rules.of(log.config))
    for _ in range(300):
        data = bytearray(whole.encode())
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        damaged = Lookups({name: cells.copy() for name, cells in whole.parts.items()})
        for cells in damaged.parts.values():
            used = np.flatnonzero(cells.view(np.uint8))
            cells.reshape(-1).view(np.uint8)[rng.choice(used, 20)] = rng.integers(256, size=20)
        try:
            tried = [damaged, Lookups.decode(bytes(data))]
        except FormatError:
            tried = [damaged]
        for lookups in tried:
            events = enricher.enrich(examples_of(rows[:40]), lookups).examples.events
            for event in events:
                unpacker = msgpack.Unpacker()
                unpacker.feed(event)
                unpacker.skip()
                assert unpacker.tell() == len(event)
