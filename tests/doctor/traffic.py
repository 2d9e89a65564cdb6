"""Synthetic impressions and clicks, nested and with names of their own."""

import numpy as np

START_MS = 1_700_000_000_000
MINUTE_MS = 60_000
SETTINGS = {
    "impressions": {"format": "json", "id": "view.key", "time": "shown_at"},
    "clicks": {"format": "json", "id": "ref", "time": "at"},
    "features": {"categorical": ["ad", "user.country"], "numeric": ["price"], "bits": 16},
}


def traffic(count=4000, minutes=120, rate=0.1, delay_ms=MINUTE_MS, seed=0):
    """Both are in time order, and end together as live topics do. Each has a decoy counter called `id`."""
    random = np.random.default_rng(seed)
    shown_ms = START_MS + np.sort(random.integers(0, minutes * MINUTE_MS, count))
    impressions = [
        {
            "id": i,
            "view": {"key": f"v{i * 7919:x}"},
            "shown_at": time_ms,
            "ad": i % 17,
            "price": i % 53 + 0.5,
            "user": {"country": ["fr", "de", "jp"][i % 3], "email": f"u{i}@example.test"},
        }
        for i, time_ms in enumerate(shown_ms.tolist())
    ]
    click_ms = shown_ms + random.exponential(delay_ms, count).astype(int)
    clicked = np.flatnonzero((random.random(count) < rate) & (click_ms <= shown_ms[-1]))
    clicks = [
        {"id": number, "ref": impressions[i]["view"]["key"], "at": int(click_ms[i])}
        for number, i in enumerate(clicked[np.argsort(click_ms[clicked])])
    ]
    return impressions, clicks


def fill(pipeline, impressions, clicks, partitions=2):
    pipeline.configure(**SETTINGS)
    pipeline.create_topics(partitions, partitions)
    pipeline.send("impressions", impressions)
    pipeline.send("clicks", clicks)
