"""Writes the conformance kit from synthetic events: python -m tests.conformance.make"""

import json
from pathlib import Path

import numpy as np

from streamer import Scorer
from streamer.formats.model_files import write_model_file
from streamer.models import NAMES
from streamer.serving.split import challenger_for
from tests.learning import START_MS, Publishing, examples

KIT = Path(__file__).parents[2] / "schemas/conformance"
FEATURES = {
    "categorical": ["ad", "position", "tags", "site", "user.*", "hour(time)", "host(url)", "lower(city)"],
    "numeric": ["price", "dot(taste, style)"],
    "text": ["query"],
    "vectors": ["style"],
    "crosses": [["ad", "position"], ["tags", "query"]],
    "timezone": "Europe/Berlin",
    # So few that features share slots.
    "bits": 11,
}
ODD_EVENTS = [
    {},
    {"ad": "3", "position": 1.0, "price": "19.90", "site": True},
    {"ad": 3.5, "site": "TRUE", "price": -2, "tags": [1, 1, None, "x"]},
    {"ad": None, "site": "", "price": 0, "tags": {"a": 1, "b": 2}, "user": {"a": {"b": [1, 2]}}},
    {"price": [1e-9, 1e9], "query": "Straße ÉTÉ 東京都 😀 a-b", "city": "İSTANBUL"},
    {"url": "HTTPS://me@Shop.Example.com.:8443/a?b", "user.age": 3, "time": "2024-03-31T01:30:00Z"},
    {"style": [0.0, 0.0, 0.0], "taste": [1, 2], "price": "free"},
]
SPLITS = [{"next": 0.05}, {"next": 0.5}, {"a": 0.25, "b": 0.5}]


def traffic(count, seed):
    """The ad and the site matter together, which no configured cross can say."""
    random = np.random.default_rng(seed)
    events = []
    labels = []
    for i in range(count):
        ad, site, position, word = random.integers(1, (7, 5, 4, 9)).tolist()
        event = {
            "time": START_MS + 60_000 * (seed * count + i),
            "ad": ad,
            "site": f"s{site}",
            "position": position,
            "tags": random.integers(4, size=i % 3).tolist(),
            "user": {"age": i % 5, "country": ["de", "pl"][i % 2]},
            "url": f"https://s{site}.example.com/{i % 7}",
            "city": ["Köln", "KÖLN", "Łódź"][i % 3],
            "price": round(random.lognormal(3, 1), 2),
            "query": f"Red w{word}",
            "style": random.normal(size=3).round(2).tolist(),
            "taste": random.normal(size=3).round(2).tolist(),
        }
        events.append(event)
        labels.append(random.logistic() < 2 * ((ad + site) % 2) - position / 2 - np.log(event["price"]) / 3)
    return events, np.array(labels, np.uint8)


def requests():
    events, _ = traffic(30, seed=9)
    # Without a time, `hour` would take the present.
    yield from ({"event": {"time": None} | event} for event in ODD_EVENTS)
    yield from ({"event": event} for event in events[:20])
    for context in events[20:]:
        yield {"event": {"ad": 2, "price": None, "user": {"age": 1}, "style": [1, 0, -1]}, "context": context}


def auctions():
    """Bodies of POST /rank."""
    events, _ = traffic(12, seed=11)
    ads = [{"ad": 1 + i % 6, "bid": 1 + i % 3 / 4, "seen": i % 4, "deal": {"floor": i / 8}} for i in range(8)]
    options = [
        {"slots": 3},
        {},
        {"slots": 10, "reserve": 1.1},
        {"slots": 2, "reserve": "deal.floor", "model": "ftrl"},
        {"slots": [2, "3"], "reserve": [0, 0, 2, 0, 1, 1, 0, 0]},
        {"slots": 3, "reference_position": 2, "model": "adpredictor"},
        {"slots": 3, "cap": 2},
        {"slots": 2, "position_field": ""},
        {"slots": 2, "position_field": "user.age"},
        {"slots": 0},
        {"reserve": 5},
        {"slots": 2, "candidates": [ad | {"position": 3} for ad in ads]},
    ]
    for context, own in zip(events, options, strict=True):
        yield {"candidates": ads, "context": context} | own


def winners(scorer, request):
    unlisted = ("candidate", "model", "version")
    return [
        {key: value for key, value in vars(won).items() if key not in unlisted}
        for won in scorer.rank(**request)
    ]


def cases(name):
    return list(map(json.loads, (KIT / name).read_text(encoding="utf-8").splitlines()))


def write(name, rows):
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (KIT / name).write_text("".join(lines), encoding="utf-8")


def main():
    source = Publishing(FEATURES)
    for seed, count in enumerate((8000, 500)):
        source.trainer.learn(examples(*traffic(count, seed * 16)))
        source.publish()
    write_model_file(KIT / "model", "ads.snapshots", source.snapshots)
    scorer = Scorer.load(KIT / "model")
    write(
        "scores.jsonl",
        (each | {name: scorer.score(**each, model=name) for name in NAMES} for each in requests()),
    )
    write("auctions.jsonl", ({"request": each, "winners": winners(scorer, each)} for each in auctions()))
    keys = [*map(str, range(30)), "", "Łódź"]
    write(
        "splits.jsonl", ({"split": s, "key": k, "model": challenger_for(k, s)} for s in SPLITS for k in keys)
    )


if __name__ == "__main__":
    main()
