"""What forgetting, sampling, admission and sharding cost and gain, by the learner's own stale predictions."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from benchmarks.rig import Checks
from streamer.compiled.kernels import F64, U8
from streamer.config import Config, Duration, FeatureSpec
from streamer.config.models import Admission, AdPredictor, Ftrl
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.models import NAMES
from streamer.models.metrics import Metrics
from streamer.models.model import Model
from streamer.models.parallel import ShardedUpdates
from streamer_replay.avito import open_avito, ready_config
from streamer_replay.encode import to_examples
from streamer_replay.log import LogRows

BLEND = NAMES.index("blend")
NEVER_FORGET = {"ftrl": Ftrl(half_life=Duration(0)), "adpredictor": AdPredictor(half_life=Duration(0))}


def measure(metrics: Metrics, what: str = "ne") -> F64:
    """One figure for each of `NAMES`."""
    return np.array([metrics.summary()["models"][name][what] for name in NAMES])


def ne(predictions: F64, labels: U8) -> F64:
    metrics = Metrics()
    metrics.add(predictions, labels)
    return measure(metrics)


def shift() -> Checks:
    """A synthetic year at a 2% click rate. After ten months, every ad's effect is drawn afresh.

    A found cross also gives the ads new weights, which would hide what forgetting does. So the search is off
    for that comparison.
    """
    random = np.random.default_rng(0)
    count = 6_000_000
    at = 5_000_000
    sizes = {"ad": 5000, "site": 2000, "user": 500_000, "hour": 24}
    spreads = (0.6, 0.4, 0.4, 0.2)
    fields = {name: (size ** random.random(count)).astype(np.int32) for name, size in sizes.items()}
    effects = [random.normal(0, s, sizes[name])[fields[name]] for name, s in zip(sizes, spreads, strict=True)]
    effects[0][at:] = random.normal(0, spreads[0], sizes["ad"])[fields["ad"][at:]]
    labels = (random.logistic(size=count) < sum(effects) - 4.2).astype(np.uint8)
    time_ms = 1_700_000_000_000 + np.arange(count) * (365 * 86_400_000 // count)
    default = Config(features=FeatureSpec(categorical=tuple(sizes)))
    config = Config(features=FeatureSpec(categorical=tuple(sizes), discover=0))
    rows = LogRows(pa.record_batch(fields), pa.array(np.arange(count)), time_ms, labels, time_ms)
    examples = to_examples(rows, config)
    features, _ = Extractor(config.features).extract(examples.events)

    def before_and_after(setup: Config) -> list[float]:
        run = Model(setup).learn(features, examples)
        return [ne(run[part], labels[part])[BLEND] for part in (slice(at), slice(at, None))]

    steady, shifted = before_and_after(config)
    steady_kept, shifted_kept = before_and_after(replace(config, **NEVER_FORGET))
    crossed_steady, crossed_shifted = before_and_after(default)
    crossed_steady_kept, crossed_shifted_kept = before_and_after(replace(default, **NEVER_FORGET))
    cost = max(steady / steady_kept, crossed_steady / crossed_steady_kept) - 1
    yield f"steady months: NE {crossed_steady:.4f}, {cost:+.3%} against never forgetting", cost < 0.002
    most_ne = shifted_kept * 0.995
    yield (
        f"two months after the shift: NE {shifted:.4f}, and {shifted_kept:.4f} without forgetting",
        shifted < most_ne,
    )
    yield (
        f"with found crosses: NE {crossed_shifted:.4f}, against {shifted_kept:.4f} with neither; "
        f"found crosses alone give {crossed_shifted_kept:.4f}",
        crossed_shifted < most_ne,
    )


def deciles(name: str, batches: list[tuple[F64, U8]], negatives: float) -> tuple[str, bool]:
    """The calibration of each tenth of the traffic, in order of prediction."""
    predictions, labels = (np.concatenate(column) for column in zip(*batches, strict=True))
    order = np.argsort(predictions)
    weights = np.where(labels, 1, 1 / negatives)
    decile = np.minimum(np.cumsum(weights[order]) * 10 // weights.sum(), 9).astype(np.int64)
    expected = np.bincount(decile, (predictions * weights)[order])
    clicks = np.bincount(decile, labels[order])
    overall = expected.sum() / clicks.sum()
    ratios = expected / clicks
    text = f"{name}: calibration {overall:.4f}; by decile {ratios.round(3)}, from {clicks[0]:.0f} clicks up"
    return text, abs(overall - 1) <= 0.02 and np.abs(ratios - 1).max() <= 0.1


def on_avito(folder: Path) -> Checks:
    config = ready_config()
    log = open_avito(folder, batch_rows=262_144)
    random = np.random.default_rng(0)
    extractor = Extractor(config.features)
    model = Model(config)
    admit_all = Model(replace(config, admission=Admission(probability=1.0)))
    sampled = Model(config)
    sharded = ShardedUpdates(Model(config), workers=2, shards=8)
    metrics = {name: Metrics() for name in ("default", "all", "sampled", "sharded")}
    whole = []
    thinned = []
    seen = 0
    for rows in log:
        examples = to_examples(rows, config)
        (features, _) = extractor.extract(examples.events)
        labels = examples.labels
        seen += len(labels)
        kept = np.flatnonzero(labels | (random.random(len(labels)) < 0.1))
        tenth = examples.take(kept)
        tenth = Examples(tenth.events, tenth.time_ms, tenth.labels, negatives=0.1)
        from_tenth = sampled.learn(extractor.extract(tenth.events)[0], tenth)
        predictions = model.learn(features, examples)
        metrics["default"].add(predictions, labels)
        metrics["all"].add(admit_all.learn(features, examples), labels)
        metrics["sampled"].add(from_tenth, tenth.labels, tenth.negatives)
        metrics["sharded"].add(sharded.learn(features, examples), labels)
        whole.append((predictions[:, BLEND].copy(), labels))
        thinned.append((from_tenth[:, BLEND], tenth.labels))

    name = f"{seen:,} {'synthetic ' if log.synthetic else ''}Avito impressions"
    ours, every, sampled_ne, shards = (measure(each) for each in metrics.values())
    yield (
        f"{name}: NE {ours[BLEND]:.5f} (FTRL {ours[0]:.5f}, adPredictor {ours[1]:.5f})",
        ours[BLEND] <= min(ours),
    )
    yield deciles("all negatives", whole, 1.0)
    yield deciles(f"a tenth of the negatives (NE {sampled_ne[BLEND]:.5f})", thinned, 0.1)
    used = (model.fill()["used"], admit_all.fill()["used"])
    cost = ours[BLEND] / every[BLEND] - 1
    yield (
        f"admission: {used[0]:,} rows for {used[1]:,}, {cost:+.3%} of NE",
        used[0] <= used[1] / 2 and cost < 0.001,
    )
    yield f"8 shards: {shards[BLEND] / ours[BLEND] - 1:+.3%} of NE", shards[BLEND] <= ours[BLEND] * 1.005
