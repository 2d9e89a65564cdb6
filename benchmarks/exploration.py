"""Thompson sampling against greedy ranking, in a synthetic closed loop where new ads keep arriving.

    python -m benchmarks.exploration

The scorer's ranking decides what is shown, and the learner sees only that.
Exits 1 unless sampling earns more in the busier traffic. In thin traffic, ads leave before it pays off.
"""

import sys

import numpy as np

from benchmarks.rig import Checks, report
from streamer.config import parse_config
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import Examples
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.serving.model import ServedModel
from streamer.training.trainer import Trainer

#: One lucky ad can decide a run, so it takes many to tell.
SEEDS = 30
#: Student's t for 95%, with 29 degrees of freedom.
STUDENTS_T = 2.045
#: A round has this many rankings, each of which answers several requests.
ROUNDS = 300
RANKINGS = 40
#: Every fourth round a new ad replaces the oldest. A ranking chooses among a random CANDIDATES of the ADS.
ADS = 40
CANDIDATES = 20


def clicks_earned(seed: int, explore: bool, requests: int) -> int:
    """Both ways of ranking meet the same ads, requests and luck."""
    world = np.random.default_rng(seed)
    ranking_random = np.random.default_rng([seed, 1])
    trainer = Trainer(parse_config({"features": {"categorical": ["ad", "site"], "bits": 14}}))
    metadata = SnapshotMetadata(model="", version=0, newest_version=0, created_ms=0, examples=0)
    ad_effects = world.normal(-3.2, 0.7, ADS + ROUNDS)
    site_effects = world.normal(0, 0.3, 5)
    clicks = 0
    for round_ in range(ROUNDS):
        model = ServedModel.of(
            EncodedSnapshot.wrap(metadata, trainer.snapshot(full=True).encode(exact=False))
        )
        shown = []
        for site in world.integers(0, 5, RANKINGS).tolist():
            ads = [{"ad": round_ // 4 + ad, "bid": 1} for ad in world.permutation(ADS)[:CANDIDATES].tolist()]
            (winner,) = model.rank(ads, {"site": site}, explore=explore, seed=ranking_random)
            shown += [{"ad": winner.candidate["ad"], "site": site}] * (requests // RANKINGS)
        log_odds = np.array([ad_effects[event["ad"]] + site_effects[event["site"]] for event in shown])
        labels = (world.logistic(size=requests) < log_odds).astype(np.uint8)
        trainer.learn(
            Examples(Batch.of(list(map(from_python, shown))), np.full(requests, round_ * 60_000), labels)
        )
        clicks += int(labels.sum())
    return clicks


def compare(requests: int) -> tuple[str, bool]:
    greedy, sampled = np.array(
        [[clicks_earned(seed, explore, requests) for seed in range(SEEDS)] for explore in (False, True)]
    )
    gains = (sampled - greedy) / greedy.mean()
    margin = STUDENTS_T * gains.std(ddof=1) / np.sqrt(SEEDS)
    text = (
        f"{4 * requests:,} requests for each new ad: greedy {greedy.mean():.0f} clicks, Thompson "
        f"{gains.mean():+.1%} ± {margin:.1%} (95%), ahead in {np.count_nonzero(gains > 0)} of {SEEDS} seeds"
    )
    return text, gains.mean() > margin


def checks() -> Checks:
    yield compare(1000)
    print("      ", compare(200)[0])


if __name__ == "__main__":
    sys.exit(not report(checks()))
