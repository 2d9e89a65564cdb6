"""Synthetic traffic with known labels, and the faults that real producers deal it.

An event is a `Sent`: what the producer writes, where, and when it reaches the broker.
"""

import zlib
from typing import NamedTuple

import msgpack
import numpy as np


class Sent(NamedTuple):
    event: dict
    partition: int
    arrival_ms: int

    def stamped(self, time_ms):
        return self._replace(event={**self.event, "time": time_ms})


class Traffic:
    """Impressions at random times, of ads with different rates. Click delays are log-normal."""

    def __init__(self, world, start_ms, span_ms, per_second, rate, median_delay_ms, seed=0):
        random = np.random.default_rng(seed)
        count = span_ms * per_second // 1000
        times_ms = np.sort(start_ms + random.integers(0, span_ms, count))
        ads = random.integers(0, 4, count)
        self.ad_rates = rate * np.array([0.4, 0.8, 1.2, 1.6])
        clicked = random.random(count) < self.ad_rates[ads]
        delays_ms = np.minimum(
            random.lognormal(np.log(median_delay_ms), 1.2, count), world.config.join.window * 2 / 3
        )
        self.world = world
        self.times_ms = dict(enumerate(times_ms.tolist()))
        self.labels = dict(enumerate(clicked.astype(int).tolist()))
        self.impressions = [
            self._sent("impressions", {"id": id_, "time": self.times_ms[id_], "ad": ad})
            for id_, ad in enumerate(ads.tolist())
        ]
        self.clicks = [
            self._sent("clicks", {"id": id_, "time": self.times_ms[id_] + int(delays_ms[id_])})
            for id_ in np.flatnonzero(clicked).tolist()
        ]

    def change(self, topic, during, how, partition=None):
        """`how` gives a changed event, or None to lose it."""

        def is_hit(sent):
            return sent.arrival_ms in during and partition in (None, sent.partition)

        changed = (how(sent) if is_hit(sent) else sent for sent in getattr(self, topic))
        setattr(self, topic, [sent for sent in changed if sent])

    def show_instead(self, ids, ad, clicks_kept):
        """These impressions are of another ad, which draws this share of their clicks."""
        random = np.random.default_rng(0)
        for id_ in sorted(ids):
            self.impressions[id_].event["ad"] = ad
            self.labels[id_] &= random.random() < clicks_kept
        self.clicks = [sent for sent in self.clicks if self.labels[sent.event["id"]]]

    def send(self):
        for topic in ("impressions", "clicks"):
            for event, partition, arrival_ms in getattr(self, topic):
                self.world.schedule(topic, msgpack.packb(event), arrival_ms, partition)

    def wrong_labels(self):
        return [id_ for id_, label in self.world.labels().items() if label != self.labels[id_]]

    def unlabelled_ms(self):
        labels = self.world.labels()
        return [time_ms for id_, time_ms in self.times_ms.items() if id_ not in labels]

    def _sent(self, topic, event):
        partitions = len(self.world.cluster.topics[topic].logs)
        return Sent(event, zlib.crc32(f"{topic}{event['id']}".encode()) // 64 % partitions, event["time"])


def silence(traffic, during):
    traffic.change("clicks", during, lambda sent: None)


def backfilled_silence(traffic, during):
    traffic.change("clicks", during, lambda sent: sent._replace(arrival_ms=during.stop))


def trickle(traffic, during):
    traffic.change("clicks", during, lambda sent: sent if sent.event["id"] % 40 == 0 else None)


def changed_ids(traffic, during):
    traffic.change(
        "clicks", during, lambda sent: sent._replace(event={**sent.event, "id": f"v2-{sent.event['id']}"})
    )


def dead_partition(traffic, during):
    traffic.change("clicks", during, lambda sent: None, partition=0)


def moved_partition(traffic, during):
    traffic.change("clicks", during, lambda sent: sent._replace(partition=1), partition=0)


def lagging_partition(traffic, during):
    def late(sent):
        return sent._replace(
            arrival_ms=min(sent.arrival_ms + 4 * traffic.world.config.join.window, during.stop)
        )

    traffic.change("clicks", during, late, partition=0)


def clock_ahead(topic, ahead_ms):
    def fault(traffic, during):
        traffic.change(topic, during, lambda sent: sent.stamped(sent.event["time"] + ahead_ms))

    return fault


def stopped_clock(topic):
    def fault(traffic, during):
        traffic.change(topic, during, lambda sent: sent.stamped(during.start), partition=0)

    return fault


def repeats(traffic, during):
    again_ms = traffic.world.config.join.grace // 2
    hit = [sent for sent in traffic.impressions[::7] if sent.arrival_ms in during]
    traffic.impressions += [sent._replace(arrival_ms=sent.arrival_ms + again_ms) for sent in hit]
