"""Synthetic ad traffic: events of 16 fields, which give 24 features and are clicked about 1% of the time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import Producer

from streamer.compiled.kernels import I64, U8
from streamer.config import Config, Source
from streamer.config.sources import Impressions
from streamer.events.batch import Batch
from streamer.kafka import clients
from streamer_replay.encode import to_events, to_json

#: How many values each field has. Low values are far more common than high ones.
_NUMBERS = {"ad": 50_000, "campaign": 3000, "user": 2_000_000, "position": 8, "hour": 24, "city": 3000}
_TEXTS = {"site": 20_000, "slot": 500, "country": 60, "device": 6, "os": 30, "browser": 20}
_CROSSED = ("site", "position", "country", "device", "slot")
FEATURES: dict[str, Any] = {
    "categorical": [*_NUMBERS, *_TEXTS],
    "numeric": ["price", "seen"],
    "crosses": [[first, second] for first in ("ad", "campaign") for second in _CROSSED],
}
#: In a page, each ad has these of its own, and shares the other fields.
_OF_AN_AD = ("ad", "campaign", "position", "price", "seen")
PAGE_ADS = 10


def _in_page(names: list[Any]) -> list[Any]:
    return [
        _in_page(name) if isinstance(name, list) else "ads." * (name in _OF_AN_AD) + name for name in names
    ]


#: The settings under which the traffic is sent as pages.
PAGES: dict[str, Any] = {
    "impressions": {"each": "ads", "id": "ads.id", "time": "ads.time"},
    "features": {use: _in_page(names) for use, names in FEATURES.items()},
}
_EFFECTS = {
    name: np.random.default_rng(size).normal(0, 0.45, size)
    for name, size in (_NUMBERS | _TEXTS).items()
    if name in ("ad", "campaign", "site", "position", "user", "device")
}


class Stretch(NamedTuple):
    """Some impressions in a row, and the clicks that come meanwhile. Ids are the impressions' numbers."""

    numbers: I64
    time_ms: I64
    fields: pa.RecordBatch
    labels: U8
    click_numbers: I64
    click_time_ms: I64

    def impressions(self, source: Source) -> Batch:
        """One message for each, or with `each` for every PAGE_ADS."""
        if source.list_path is None:
            return to_events(self.fields, _ids(self.numbers), self.time_ms, source)
        ads = to_events(self.fields.select(_OF_AN_AD), _ids(self.numbers), self.time_ms, Impressions())
        firsts = range(0, len(ads), PAGE_ADS)
        contexts = self.fields.drop_columns(_OF_AN_AD).take(pa.array(firsts, pa.int64())).to_pylist()
        items = list(map(msgspec.Raw, map(bytes, ads)))
        pages = (
            context | {"ads": items[first : first + PAGE_ADS]}
            for first, context in zip(firsts, contexts, strict=True)
        )
        return Batch.of(list(map(msgspec.msgpack.encode, pages)))


@dataclass(frozen=True)
class Traffic:
    count: int
    start_ms: int
    per_second: int = 1000
    #: A click comes up to this long after its impression.
    delay_ms: int = 120_000
    #: Every impression has a user who was never seen before.
    ever_new: bool = False
    #: Events also have fields that no feature reads, which bring their JSON to about 1 KB.
    padded: bool = False

    def time_ms(self, numbers: I64) -> I64:
        return self.start_ms + numbers * 1000 // self.per_second

    def numbers(self, time_ms: I64) -> I64:
        """The inverse of `time_ms`, for up to 1000 impressions a second."""
        return (time_ms - self.start_ms) * self.per_second // 1000

    def stretches(self, size: int = 50_000) -> Iterator[Stretch]:
        pending = np.empty((2, 0), np.int64)
        for first in range(0, self.count, size):
            numbers, random = np.arange(first, min(first + size, self.count)), np.random.default_rng(first)
            fields, labels = self._draw(numbers, random)
            time_ms, clicked = self.time_ms(numbers), np.flatnonzero(labels)
            delay_ms = (self.delay_ms * random.random(len(clicked)) ** 3).astype(np.int64)
            pending = np.hstack([pending, [numbers[clicked], time_ms[clicked] + delay_ms]])
            pending = pending[:, np.argsort(pending[1])]
            due = (pending[1] <= time_ms[-1]) | (first + size >= self.count)
            yield Stretch(numbers, time_ms, fields, labels, *pending[:, due])
            pending = pending[:, ~due]

    def _draw(self, numbers: I64, random: np.random.Generator) -> tuple[pa.RecordBatch, U8]:
        count = len(numbers)
        values = {
            name: np.exp(np.log(size + 1) * random.random(count)).astype(np.int64) - 1
            for name, size in (_NUMBERS | _TEXTS).items()
        }
        seen = random.geometric(0.2, count)
        log_odds = sum(effects[values[name]] for name, effects in _EFFECTS.items()) - 0.3 * np.log(seen) - 4.7
        fields: dict[str, Any] = {name: values[name] for name in _NUMBERS}
        for name in _TEXTS:
            fields[name] = pc.binary_join_element_wise(name[:4], pa.array(values[name]).cast("str"), "-")
        fields |= {"price": (random.lognormal(3, 1, count)).round(2), "seen": seen}
        if self.ever_new:
            fields["user"] = numbers
        labels = (random.logistic(size=count) < log_odds).astype(np.uint8)
        if self.padded:
            fields |= _unused_fields(values, random)
        return pa.record_batch(fields), labels


def _unused_fields(values: dict[str, I64], random: np.random.Generator) -> dict[str, Any]:
    """What a bid request brings along: long texts that repeat, tokens that do not, nested maps and a list."""
    count = len(values["ad"])

    def text(*parts: str | I64) -> pa.Array:
        pieces = [part if isinstance(part, str) else pa.array(part).cast("str") for part in parts]
        return pc.binary_join_element_wise(*pieces, "")

    def below(limit: int) -> I64:
        return random.integers(limit, size=count)

    page = text("https://www.site-", values["site"], ".example/articles/", below(10**6), "/index.html")
    agent = "Mozilla/5.0 (Linux; Android ", values["os"], ") AppleWebKit/537.36 (KHTML, like Gecko) Chrome/"
    segments = random.integers(5000, size=(count, 12))
    return {
        "request.id": text("req-", below(2**62)),
        "request.url": page,
        "request.referrer": text("https://search.example/results?q=term-", below(10**5), "&source=web"),
        "request.agent": text(*agent, values["browser"] + 100, ".0.0.0 Mobile Safari/537.36"),
        "request.ip": text("10.", below(256), ".", below(256), ".", below(256)),
        "request.language": text("en-US,en;q=0.", below(10)),
        "request.secure": below(10) > 0,
        "geo.lat": random.uniform(-90, 90, count).round(5),
        "geo.lon": random.uniform(-180, 180, count).round(5),
        "geo.region": text("region-", values["city"] // 10),
        "screen.width": 320 + 40 * below(40),
        "screen.height": 480 + 40 * below(40),
        "auction.floor": random.lognormal(0, 1, count).round(3),
        "auction.score": random.random(count),
        "auction.currency": pa.repeat("USD", count),
        "auction.bidders": below(30),
        "creative.title": text("Save on product ", values["ad"], " – free delivery, this week only"),
        "creative.landing": text(
            "https://shop.example/p/", values["ad"], "?utm_campaign=", values["campaign"]
        ),
        "consent": text("CP", below(2**62), "AAAAAAAAAAAAAAAAAAAA.YAAAAAAAAAAA"),
        "segments": pa.array(segments.tolist()),
    }


def _ids(numbers: I64) -> pa.Array:
    return pc.utf8_lpad(pa.array(numbers).cast("str"), 12, "0")


Encode = Callable[[Batch], Batch]


class Sender:
    """With `stamped`, a record's timestamp is its event's time, which is what stream processors join by.

    `encode` brings impressions from msgpack to a format that has a schema.
    """

    def __init__(self, config: Config, stamped: bool = False, encode: Encode | None = None) -> None:
        self._config, self._stamped = config, stamped
        self._encode = encode
        self._producer: Producer = clients.producer({**config.kafka, "linger.ms": 20, "error_cb": str})

    def send(self, stretch: Stretch) -> None:
        config, numbers, time_ms = self._config, stretch.click_numbers, stretch.click_time_ms
        if len(numbers):
            clicks = to_events(None, _ids(numbers), time_ms, config.clicks)
            self._produce(config.clicks, clicks, numbers, time_ms)
        shown = stretch.impressions(config.impressions)
        if self._encode:
            shown = self._encode(shown)
        step = PAGE_ADS if config.impressions.each else 1
        self._produce(config.impressions, shown, stretch.numbers[::step], stretch.time_ms[::step])

    def flush(self) -> None:
        if self._producer.flush(300):
            raise RuntimeError("the broker did not take the traffic")

    def _produce(self, source: Source, events: Batch, numbers: I64, time_ms: I64) -> None:
        values, produce = to_json(events) if source.format == "json" else events, self._producer.produce
        stamps = (time_ms * self._stamped).tolist()
        while len(self._producer) > 30_000:
            self._producer.poll(0.005)
        for value, key, stamp in zip(values, _ids(numbers).to_pylist(), stamps, strict=True):
            produce(source.topic, value, key, -1, None, None, stamp)


def load(config: Config, traffic: Traffic, stamped: bool = False, encode: Encode | None = None) -> U8:
    """Send it all, flat out. Returns the labels."""
    sender, labels = Sender(config, stamped, encode), []
    for stretch in traffic.stretches():
        sender.send(stretch)
        labels.append(stretch.labels)
    sender.flush()
    return np.concatenate(labels)
