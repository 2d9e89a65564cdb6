"""Synthetic examples, given directly as features so that tests can choose their slots."""

from typing import NamedTuple

import numpy as np

from streamer.config import Config, Duration, FeatureSpec
from streamer.config.models import AdPredictor, Ftrl
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.models.metrics import Metrics
from streamer.models.model import Model

START_MS = 1_700_000_000_000
HOUR_MS = 3_600_000
HOUR = Duration(HOUR_MS)
NEVER = Duration(0)
#: Groups 0 to 2 are categories, of which the last is a list. Group 3 is a number.
FIELDS = {"categorical": ("a", "b", "tags"), "numeric": ("price",)}
SETUPS = {
    "default": {},
    "papers": {"ftrl": Ftrl(alpha=0.2, l1=0.5, l2=1.0), "adpredictor": AdPredictor(prior_variance=0.1)},
    "mixed": {"ftrl": Ftrl(alpha=0.2)},
    "forgetful": {"ftrl": Ftrl(half_life=HOUR), "adpredictor": AdPredictor(beta=1.0, half_life=HOUR)},
}


def new_model(bits=12, fields=FIELDS, discover=12, delay_ms=None, **sections):
    return Model(Config(features=FeatureSpec(**fields, bits=bits, discover=discover), **sections), delay_ms)


class Stream(NamedTuple):
    features: Features
    examples: Examples

    @property
    def labels(self):
        return self.examples.labels

    def cut(self, start, stop):
        bounds = self.features.bounds[start : stop + 1]
        columns = (column[bounds[0] : bounds[-1]] for column in self.features[1:])
        return Stream(Features(bounds - bounds[0], *columns), self.examples.slice(start, stop))

    def events(self):
        """Each as a list of (hash, group, magnitude)."""
        flat = list(zip(*(column.tolist() for column in self.features[1:]), strict=True))
        return [flat[a:b] for a, b in zip(self.features.bounds[:-1], self.features.bounds[1:], strict=True)]


def _stream(sizes, hashes, groups, magnitudes, labels, time_ms, negatives=1.0):
    time_ms = np.full(len(sizes), START_MS) if time_ms is None else np.asarray(time_ms, np.int64)
    features = Features(
        np.cumsum(np.r_[0, sizes]).astype(np.int64),
        np.array(hashes, np.uint64),
        np.array(groups, np.uint16),
        np.array(magnitudes, np.float32),
    )
    events = Batch.from_sizes(b"", np.zeros(len(sizes), np.int64))
    return Stream(features, Examples(events, time_ms, np.array(labels, np.uint8), negatives))


def of_events(events, labels, time_ms=None):
    flat = [feature for event in events for feature in event]
    columns = [[feature[i] for feature in flat] for i in range(3)]
    return _stream([len(event) for event in events], *columns, labels, time_ms)


def of_columns(values, labels, time_ms=None, negatives=1.0, groups=None):
    """A column of small integers for each feature. Different groups never share a hash."""
    count, width = values.shape
    groups = np.arange(width) if groups is None else np.array(groups)
    hashes = (values * (groups.max() + 1) + groups).ravel().astype(np.uint64)
    # The low bits, which give the slot, stay as they are. The high ones are mixed, as a real hash's are.
    hashes |= hashes * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) << np.uint64(32)
    magnitudes = np.full(values.size, np.nan)
    return _stream([width] * count, hashes, np.tile(groups, count), magnitudes, labels, time_ms, negatives)


def varied(count, seed=0):
    """Lists, repeats, missing numbers, and hashes that collide in a small table. Ten seconds apart."""
    random = np.random.default_rng(seed)
    events = []
    labels = []
    hashes = random.integers(0, 2**64, (4, 200), np.uint64).tolist()
    for _ in range(count):
        a = random.integers(8)
        b = random.integers(200)
        price = float(np.float32(random.normal(3, 2)))
        event = [(hashes[0][a], 0, np.nan), (hashes[1][b], 1, np.nan)]
        event += [
            (hashes[2][tag], 2, np.nan) for tag in sorted(random.integers(20, size=random.integers(1, 6)))
        ]
        event += [(hashes[3][int(price) + 20], 3, price if b % 5 else np.nan)] * (1 + (b % 7 == 0))
        events.append(event)
        labels.append(random.logistic() < a / 3 + price / 4 - 3.5)
    return of_events(events, labels, START_MS + 10_000 * np.arange(count))


def clicks(random, log_odds):
    return (random.logistic(size=len(log_odds)) < log_odds).astype(np.uint8)


def measure(predictions, labels, what="ne", negatives=1.0):
    metrics = Metrics()
    metrics.add(predictions, labels, negatives)
    return np.array([figures[what] for figures in metrics.summary()["models"].values()])


def state_bytes(model):
    return [array.tobytes() for array in (model.table, *model.dense.values())]
