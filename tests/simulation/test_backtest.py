"""A backtest against the service itself: a joiner, a learner and a scorer, under a moved clock."""

from random import Random

import numpy as np
import pytest

from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.examples import NO_DELAY, Examples
from streamer_replay.evaluation.backtest import Backtest
from tests.simulation.test_first_look import Site
from tests.simulation.world import NOW, SECOND

EVERY_MS = 2 * SECOND
#: Enough for a backtest to learn final labels before every snapshot, as the service does.
PER_SNAPSHOT = 300
SNAPSHOTS = 150


def synthetic_log():
    random = np.random.default_rng(0)
    count = PER_SNAPSHOT * SNAPSHOTS
    # No impression is so near a snapshot's time that a millisecond decides on which side it falls.
    snapshot, place = np.divmod(np.arange(count), PER_SNAPSHOT)
    time_ms = NOW + snapshot * EVERY_MS + 250 + 5 * place
    ad, site = random.integers(12, size=(2, count))
    price = random.lognormal(3, 1, count)
    rate = 0.03 * np.where((ad + site) % 2, 3, 1) * (1 + ad / 6) * (price / 20) ** -0.2
    labels = random.random(count) < rate
    delay_ms = random.lognormal(np.log(1500), 1, count).clip(2, 39_000).astype(np.int64)
    columns = {"id": np.arange(count), "time": time_ms, "ad": ad, "site": site, "price": price}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    events = [dict(zip(columns, row, strict=True)) for row in rows]
    batch = Batch.of(list(map(from_python, events)))
    return events, Examples(
        batch, time_ms, labels.astype(np.uint8), delay_ms=np.where(labels, delay_ms, NO_DELAY)
    )


class PromptCluster(Random):
    """In place of the simulation's luck: every fetch brings all that there is."""

    def random(self):
        return 0.4

    def randint(self, least, most):
        return most


def catch_up(site):
    """Move on to the next snapshot. The joiner has time to commit what is due before the learner's turn."""
    for step_ms in (EVERY_MS - 240, 240):
        site.world.turn(step_ms)
        site.world.run(0, turns=3)
    site.move_on(0)


def served_and_predicted(folder, first_look, **snapshots):
    site = Site(
        folder,
        impressions=1,
        features={"categorical": ["ad", "site"], "numeric": ["price"], "bits": 14},
        join={"window": "40s", "grace": "4s", "first_look": first_look},
        snapshots={"every": "2s", **snapshots},
    )
    site.world.cluster.random = PromptCluster()
    events, log = synthetic_log()
    clicked = np.flatnonzero(log.labels).tolist()
    site.world.live(events, [{"id": i, "time": int(log.time_ms[i] + log.delay_ms[i])} for i in clicked])
    served = np.full((len(log), 3), np.nan)
    for start in range(0, len(log), PER_SNAPSHOT):
        shown = slice(start, start + PER_SNAPSHOT)
        if site.scorer:
            served[shown] = site.scorer.predict(events[shown])
        catch_up(site)
    site.crash_learner()
    assert site.scorer.found_crosses

    backtest = Backtest(site.world.config, has_click_times=True)
    predicted = backtest.run(log, backtest.trainer.extractor.extract_examples(log)[0])
    backtest.close()
    assert np.isnan(served).mean() < 0.2
    return served, predicted


@pytest.mark.slow
@pytest.mark.parametrize(("first_look", "full_every"), [("0s", "1h"), ("4s", "2s")])
def test_a_backtest_predicts_what_a_scorer_of_the_service_does(tmp_path, first_look, full_every):
    served, predicted = served_and_predicted(tmp_path, first_look, exact=True, full_every=full_every)
    np.testing.assert_allclose(predicted, served, rtol=1e-12)


@pytest.mark.slow
def test_a_scorer_whose_rounded_rows_came_in_deltas_is_close_to_it(tmp_path):
    served, predicted = served_and_predicted(tmp_path, "4s")
    assert np.array_equal(np.isnan(served), np.isnan(predicted))
    assert np.nanmean(np.abs(predicted / served - 1)) < 0.001
