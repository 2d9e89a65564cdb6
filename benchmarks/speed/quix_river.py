"""A Quix Streams join that feeds River's FTRL. Arguments: broker, source topic, count, features as JSON.

Quix's left join cannot wait for a window to end: it emits an impression at once, and again with its click.
River learns both. That is less work than true labels take, so it favours this peer.
"""

import json
import math
import sys
import time
import uuid
from datetime import timedelta
from typing import Any

import msgpack
from quixstreams import Application
from river import linear_model, optim


def run(broker: str, source: str, count: int, spec: dict[str, Any]) -> dict[str, float]:
    app = Application(
        broker,
        consumer_group=f"quix-{uuid.uuid4().hex[:8]}",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        loglevel="WARNING",
    )
    model = linear_model.LogisticRegression(optim.FTRLProximal())
    shown, clicked, began_s = set(), set(), []

    def learn(event: dict[str, Any]) -> None:
        features = [f"{name}={event[name]}" for name in spec["categorical"]]
        features += [f"{name}={math.floor(2 * math.log2(event[name] or 1))}" for name in spec["numeric"]]
        features += [f"{first}={event[first]},{second}={event[second]}" for first, second in spec["crosses"]]
        model.learn_one(dict.fromkeys(features, 1), "clicked" in event)
        (clicked if "clicked" in event else shown).add(event["id"])
        if not began_s:
            began_s.append(time.perf_counter())
        if len(shown) >= count:
            began_s.append(time.perf_counter())
            app.stop()

    impressions, clicks = (
        app.dataframe(app.topic(name, value_deserializer="bytes")).apply(msgpack.unpackb)
        for name in (source, f"{source}-clicks")
    )
    impressions.join_interval(
        clicks.apply(lambda _: {"clicked": True}),
        how="left",
        backward_ms=timedelta(minutes=1),
        forward_ms=timedelta(minutes=15),
        grace_ms=timedelta(minutes=1),
    ).update(learn)
    app.run()
    return {"rate": count / (began_s[1] - began_s[0]), "clicked": sorted(map(int, clicked))}


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4]))))
