"""What an event gets from a table and from the history."""

import json

import msgpack
import numpy as np
import pytest

from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer.events.encoding import merged, value_at
from streamer.features.rules import Rules
from streamer.ingest.source import EventSource
from streamer.kafka.columns import Columns, RecordKeys
from streamer.lookups.changes import ChangeReader
from streamer.lookups.enriching import Enricher
from streamer.lookups.writer import Tables
from streamer_replay.lookups import ReplayedLookups
from tests.lookups import shop
from tests.lookups.shop import START_MS, changes_of, decoded, examples_of, record


def tables_with(config, **records):
    tables = Tables(config)
    for name, own in records.items():
        changes = changes_of(config, own, name)
        tables[name].put(changes.keys, changes.rows)
    return tables


def enriched(config, tables, event, context=None):
    examples = Enricher(Rules.of(config)).enrich(examples_of([event], context), tables.lookups).examples
    return merged(decoded(examples.events)[0], context or {})


def replayed(config, rows, records=(), batch=500):
    replay = ReplayedLookups(config, {"ad": changes_of(config, records)} if records else {})
    events = []
    for start in range(0, len(rows), batch):
        own = rows[start : start + batch]
        examples = examples_of(shop.events_of(own)[0], labels=[bool(row["clicked_at"]) for row in own])
        events += decoded(replay.enrich(examples, np.array([row["clicked_at"] or 0 for row in own])).events)
    return events


@pytest.mark.parametrize(
    ("event", "context", "category"),
    [
        ({"ad_id": 7}, None, "shoes"),
        ({"ad_id": "7"}, None, "shoes"),
        ({"ad_id": 7.0, "ad": 7}, None, "shoes"),
        ({}, {"ad_id": 7}, "shoes"),
        ({"ad_id": 7, "ad": {"category": None}}, None, "shoes"),
        ({"ad_id": 7, "ad": {"category": "own"}}, None, "own"),
        ({"ad_id": 7, "ad.category": "own"}, None, "own"),
        ({"ad_id": 7}, {"ad": {"category": "the page's"}}, "the page's"),
    ],
)
def test_an_event_gets_the_fields_of_its_row_that_it_lacks(event, context, category):
    config = shop.config(history={})
    tables = tables_with(config, ad=[record("7", {"category": "shoes", "size": {"width": 3}})])
    whole = enriched(config, tables, event, context)
    assert (value_at(whole, "ad.category"), value_at(whole, "ad.size.width")) == (category, 3)
    assert enriched(config, tables, {"ad_id": 8}) == {"ad_id": 8}


def test_a_key_may_come_from_an_earlier_table():
    sections = {"ad": {"key": "ad_id"}, "shop": {"key": "ad.shop_id"}}
    config = shop.config(tables=sections, history={})
    tables = tables_with(config, ad=[record(1, {"shop_id": 5})], shop=[record(5, {"rating": 4.5})])
    assert enriched(config, tables, {"ad_id": 1})["shop.rating"] == 4.5
    with pytest.raises(ConfigError, match=r"put that first"):
        shop.config(tables=dict(reversed(sections.items())))


def from_topic(config, pairs):
    """The table after these keys and values, which go through the reader of a real topic's records."""
    keys, values = ([part or b"" for part in parts] for parts in zip(*pairs, strict=True))
    is_null = np.array([key is None for key, _ in pairs])
    offsets = np.arange(len(pairs))
    columns = Columns(Batch.of(values), offsets, START_MS + offsets, RecordKeys(Batch.of(keys), is_null))
    events = EventSource(config, config.tables["ad"]).records(columns, 2 * START_MS).events
    changes, refused = ChangeReader(config, "ad").read(events)
    tables = Tables(config)
    tables["ad"].put(changes.keys, changes.rows)
    rows = {key: enriched(config, tables, {"ad_id": key}) for key in range(6)}
    return {
        key: {name: value for name, value in row.items() if name != "ad_id"}
        for key, row in rows.items()
        if len(row) > 1
    }, refused


@pytest.mark.parametrize("id_field", ["$key", "id", "after.id"])
@pytest.mark.parametrize("with_schemas", [False, True])
def test_debeziums_changes_and_deletions(id_field, with_schemas):
    def encoded(payload):
        return json.dumps(
            {"schema": {"type": "struct"}, "payload": payload} if with_schemas else payload
        ).encode()

    def change(key, before, after):
        return encoded({"id": key}), encoded({"before": before, "after": after, "op": "u"})

    start = "payload." * with_schemas
    table = {
        "key": "ad_id",
        "format": "json",
        "value": f"{start}after",
        "id": id_field.replace("after", f"{start}after"),
    }
    one, two, three = ({"id": key, "price": key} for key in (1, 2, 3))
    pairs = [change(1, None, one), change(2, None, two), change(3, None, three)]
    pairs += [change(1, one, one | {"price": 9}), change(2, two, None), (encoded({"id": 3}), None)]
    assert from_topic(shop.config(tables={"ad": table}, history={}), pairs) == (
        {1: {"ad.id": 1, "ad.price": 9}},
        0,
    )


def test_usual_keys_name_their_rows_and_bad_records_change_nothing():
    row = msgpack.packb({"a": 1})
    pairs = [(b"1", row), (b'"2"', row), ((3).to_bytes(8), row), ((4).to_bytes(4), row)]
    pairs += [
        (None, row),
        (b"1", b"\xc1"),
        (b"2", msgpack.packb([1])),
        (b"3", msgpack.packb({"a": "x" * 20_000})),
    ]
    assert from_topic(shop.config(history={}), pairs) == ({key: {"ad.a": 1} for key in (1, 2, 3, 4)}, 4)


def test_rules_and_dropped_fields_apply_to_rows():
    table = {"key": "ad_id", "unless": {"state": "ended"}}
    config = shop.config(tables={"ad": table}, history={}, examples={"drop": ["ad.email"]})
    rows = [(1, "running"), (2, "running"), (2, "ended")]
    pairs = [(b"%d" % key, msgpack.packb({"state": state, "email": "a@b"})) for key, state in rows]
    assert from_topic(config, pairs) == ({1: {"ad.state": "running"}}, 0)


def by_definition(rows, row):
    """The history's numbers, from sums over all the events before the row's update."""
    stamp_ms = row["time"] // 10_000 * 10_000
    counted = [each for each in rows if each["time"] < stamp_ms - 2000]

    def sums(events, half_life_s):
        weights = [0.5 ** ((stamp_ms // 1000 - each["time"] // 1000) / half_life_s) for each in events]
        clicked = [bool(each["clicked_at"]) and each["clicked_at"] < stamp_ms - 2000 for each in events]
        return sum(weights), np.dot(weights, clicked)

    def rate(events, half_life_s):
        impressions, clicks = sums(events, half_life_s)
        all_impressions, all_clicks = sums(counted, half_life_s)
        return (clicks + 1) / (impressions * all_clicks / all_impressions + 1)

    def since_s(events, which):
        return stamp_ms // 1000 - events[which]["time"] // 1000 if events else 2**25

    of_user = [each for each in counted if each["user"] == row["user"]]
    of_item = [each for each in counted if each["ad_id"] == row["ad_id"]]
    of_both = [each for each in of_user if each["ad_id"] == row["ad_id"]]
    of_category = [each for each in of_user if each["ad_id"] % 3 == row["ad_id"] % 3]
    return {
        "user.idle_s": since_s(of_user, -1),
        "user.impressions_10m": sums(of_user, 600)[0],
        "user.click_rate_2h": rate(of_user, 7200),
        "item.age_s": since_s(of_item, 0),
        "item.impressions_10m": sums(of_item, 600)[0],
        "item.impressions_2h": sums(of_item, 7200)[0],
        "item.click_rate_10m": rate(of_item, 600),
        "item.click_rate_2h": rate(of_item, 7200),
        "user_item.idle_s": since_s(of_both, -1),
        "user_item.impressions_2d": sums(of_both, 172_800)[0],
        "user_item.clicks_2d": sums(of_both, 172_800)[1],
        "user_by.ad.category.click_rate_2d": rate(of_category, 172_800),
    }


def test_the_history_has_the_numbers_of_its_definition():
    rows = shop.traffic(3000, every_ms=500, users=20)
    events = replayed(shop.config(), rows, [record(ad["ad_id"], ad) for ad in shop.ads()])
    for index in range(700, 3000, 101):
        assert events[index]["$history"] == pytest.approx(by_definition(rows, rows[index]), rel=1e-4)


def test_an_event_without_a_user_has_no_numbers_of_one():
    (event,) = replayed(shop.config(), [{"id": 1, "time": START_MS, "ad_id": 1, "clicked_at": None}])
    assert {name.partition(".")[0] for name, number in event["$history"].items() if number is not None} == {
        "item"
    }


def test_no_value_depends_on_a_later_event():
    config = shop.config(history=shop.SETTINGS["history"])
    rows = shop.traffic(4000)
    records = [record(i % 30, {"category": i % 4, "price": i}, START_MS + 3000 * i) for i in range(250)]
    whole = replayed(config, rows, records)
    for stop in (1, 777, 2500):
        now_ms = rows[stop - 1]["time"]
        # Everything from that moment on is different: impressions, clicks that were still to come, and rows.
        past = [
            row | {"clicked_at": None} if (row["clicked_at"] or 0) >= now_ms else row for row in rows[:stop]
        ]
        future = shop.traffic(500, start_ms=now_ms, seed=1)
        earlier = [each for each in records if each["$timestamp"] < now_ms]
        later = [record(ad, {"category": "new"}, now_ms) for ad in range(30)]
        assert replayed(config, past + future, earlier + later, batch=333)[:stop] == whole[:stop]
    assert len({event.get("ad.price") for event in whole}) > 200


def test_lost_clicks_lower_no_click_rate():
    def mean_rate(rows):
        events = replayed(shop.config(tables={}, history={"item": "ad_id"}), rows)[-500:]
        return np.mean([event["$history"]["item.click_rate_10m"] for event in events])

    rows = shop.traffic(20_000, every_ms=500, users=100_000)
    lost = rows[:6000] + [row | {"clicked_at": None} for row in rows[6000:]]
    assert mean_rate(lost) == pytest.approx(mean_rate(rows), abs=0.05)
