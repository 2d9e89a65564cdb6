"""Synthetic examples with known click probabilities, and models learned from them without Kafka."""

from dataclasses import replace

import msgpack
import numpy as np

from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.examples import NO_DELAY, Examples
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.examples import Block
from streamer.kafka.ports import Outgoing
from streamer.kafka.transactions import KafkaWriter
from streamer.training.trainer import Trainer

FEATURES = {
    "categorical": ["ad", "position", "tags"],
    "numeric": ["price"],
    "text": ["query"],
    "crosses": [["ad", "position"]],
    "bits": 12,
}
START_MS = 1_430_000_000_000


def events(count, seed=0, first=0):
    """Ads with higher numbers, the first position and low prices draw more clicks."""
    random = np.random.default_rng(seed)
    ads, positions, prices = (
        random.integers(0, 10, count),
        random.integers(1, 4, count),
        random.lognormal(3, 1, count),
    )
    odds = 0.03 * 1.45**ads / positions * (prices / 20) ** -0.3
    made = [
        {
            "id": i,
            "time": START_MS + 10 * i,
            "ad": ad,
            "position": position,
            "price": price,
            "tags": [i % 3, i % 5],
            "query": f"red w{i % 11}",
        }
        for i, (ad, position, price) in enumerate(
            zip(ads.tolist(), positions.tolist(), prices.tolist(), strict=True), first
        )
    ]
    return made, (random.random(count) < odds / (1 + odds)).astype(np.uint8)


def examples(made, labels):
    return Examples(
        Batch.of(list(map(msgpack.packb, made))), np.array([event["time"] for event in made]), labels
    )


def block(count, seed=0, first=0, clicked=None):
    made, labels = events(count, seed, first)
    labels = labels if clicked is None else np.full(count, clicked, np.uint8)
    return Block(examples(made, labels), "source", np.zeros(count, np.int32), np.arange(first, first + count))


def scripted_block(count, first):
    """A script clicks every impression after half a second."""
    made = block(count, first=first, clicked=1)
    return replace(made, examples=replace(made.examples, delay_ms=np.full(count, 500)))


def timed_block(count, seed, first):
    """Its clicks have people's delays."""
    made = block(count, seed, first)
    delay_ms = np.random.default_rng(seed).lognormal(10, 1.2, count).astype(np.int64)
    delay_ms[made.examples.labels == 0] = NO_DELAY
    return replace(made, examples=replace(made.examples, delay_ms=delay_ms))


def send_blocks(pipeline, *blocks):
    """Write to the examples topic as a joiner would."""
    messages = [
        Outgoing(pipeline.config.topic("examples"), value) for each in blocks for value in each.encode()
    ]
    KafkaWriter(pipeline.config.kafka, f"{pipeline.config.name}.tests").commit(messages)


def predict(trainer, made):
    return trainer.model.predict(trainer.extractor.extract(Batch.of(list(map(msgpack.packb, made))))[0])


class Publishing:
    """A learner, and the snapshots that it would publish."""

    def __init__(self, features=FEATURES, **settings):
        self.trainer = Trainer(parse_config({"features": features, **settings}))
        self.snapshots = []

    def learn(self, count):
        self.trainer.learn(block(count, self.trainer.examples, self.trainer.examples).examples)
        return self

    def publish(self, full=False, full_offset=0):
        full, version = full or not self.snapshots, len(self.snapshots) + 1
        parent = None if full else self.snapshots[-1].digest
        label = SnapshotMetadata(
            model="default",
            version=version,
            newest_version=version,
            parent=parent,
            full_offset=full_offset,
            created_ms=0,
            examples=self.trainer.examples,
        )
        self.snapshots.append(
            EncodedSnapshot.wrap(
                label, self.trainer.snapshot(full).encode(self.trainer.config.snapshots.exact)
            )
        )
        return self.snapshots[-1]
