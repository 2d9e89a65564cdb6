"""Synthetic traffic whose clicks depend on an ad's row and on a user's history."""

import math
import random
from collections import Counter

import msgpack
import numpy as np

from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.lookups.changes import ChangeReader, Changes

START_MS = 1_700_000_000_000
SETTINGS = {
    "tables": {"ad": {"topic": "ads", "key": "ad_id"}},
    "history": {"user": "user", "item": "ad_id", "by": ["ad.category"]},
    "features": {"categorical": ["ad.category"], "numeric": ["ad.price"], "bits": 14},
}
RATES = {"shoes": 0.4, "books": 0.05, "games": 0.15}


def config(**changes):
    return parse_config(SETTINGS | changes)


def ads(count=30):
    return [{"ad_id": ad, "category": list(RATES)[ad % 3], "price": 1 + ad} for ad in range(count)]


def traffic(count, every_ms=200, start_ms=START_MS, users=200, seed=0):
    """Rows of a labelled log. A user tires of an ad with each time that it is shown."""
    rng = random.Random(seed)
    seen = Counter()
    rows = []
    for i in range(count):
        user, ad, time_ms = f"user-{rng.randrange(users)}", rng.randrange(30), start_ms + i * every_ms
        clicked = rng.random() < list(RATES.values())[ad % 3] * 0.6 ** seen[user, ad]
        seen[user, ad] += 1
        clicked_at = time_ms + rng.randrange(500, 25_000) if clicked else None
        rows.append({"id": f"i{i}", "time": time_ms, "user": user, "ad_id": ad, "clicked_at": clicked_at})
    return rows


def events_of(rows):
    """The impressions and the clicks."""
    impressions = [{key: value for key, value in row.items() if key != "clicked_at"} for row in rows]
    return impressions, [{"id": row["id"], "time": row["clicked_at"]} for row in rows if row["clicked_at"]]


def examples_of(events, context=None, labels=None):
    time_ms = np.array([event.get("time", 0) for event in events], np.int64)
    labels = np.zeros(len(events), np.uint8) if labels is None else np.array(labels, np.uint8)
    shared = () if context is None else (Batch.of([msgpack.packb(context)]), np.zeros(len(events), np.int32))
    return Examples(Batch.of(list(map(msgpack.packb, events))), time_ms, labels, 1.0, *shared)


def record(key, row, time_ms=1):
    """As the topic's reader gives it. No row makes a tombstone."""
    return (row or {}) | {"$key": key, "$timestamp": time_ms}


def changes_of(config, records, name="ad"):
    changes, refused = ChangeReader(config, name).read(Batch.of(list(map(msgpack.packb, records))))
    assert not refused
    return Changes.in_order_of_time([changes])


def decoded(events):
    """With None for a missing number, so that equal events compare equal."""
    events = [msgpack.unpackb(event) for event in events]
    for event in events:
        history = event.get("$history", {})
        history |= {name: None for name, number in history.items() if math.isnan(number)}
    return events
