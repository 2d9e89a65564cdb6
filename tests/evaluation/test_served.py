"""Predictions as served know only what a scorer could have known. The logs are synthetic."""

import csv
from dataclasses import replace

import numpy as np
import pytest

import streamer
from streamer.events.examples import NO_DELAY
from streamer.features.extractor import Extractor
from streamer.models.model import Model
from streamer_replay.evaluation import waiting
from streamer_replay.evaluation.backtest import Backtest
from tests.evaluation.logs import FEATURES, configuration, examples_of, traffic, write_csv

COUNT = 12_000
GAP_MS = 400


@pytest.fixture(scope="module")
def log():
    examples = examples_of(traffic(COUNT, gap_ms=GAP_MS))
    delay_ms = (
        np.random.default_rng(0).lognormal(np.log(30_000), 1.3, COUNT).clip(0, 890_000).astype(np.int64)
    )
    return replace(examples, delay_ms=np.where(examples.labels, delay_ms, NO_DELAY))


def serve(examples, config=None, batch=COUNT):
    config = config or configuration()
    extractor = Extractor(config.features)
    served = Backtest(config, has_click_times=examples.delay_ms is not None)
    parts = [
        examples.slice(start, min(start + batch, len(examples))) for start in range(0, len(examples), batch)
    ]
    predictions = np.vstack([served.run(part, extractor.extract(part.events)[0]) for part in parts])
    served.close()
    return predictions


@pytest.mark.parametrize("row", [300, 1500, 2600, 9000])
def test_no_prediction_depends_on_a_click_that_had_not_come(log, row):
    now_ms = log.time_ms[row]
    has_come = (log.labels == 1) & (log.delay_ms <= now_ms - log.time_ms)
    # The clicks still to come are taken away, and every other impression that could still get one does.
    is_new = (log.labels == 0) & (now_ms - log.time_ms < 899_000)
    late_ms = np.maximum(now_ms - log.time_ms + 1, 0)
    delay_ms = np.where(has_come, log.delay_ms, np.where(is_new, late_ms, NO_DELAY))
    other = replace(log, labels=(has_come | is_new).astype(np.uint8), delay_ms=delay_ms)
    before = serve(log)
    after = serve(other)
    np.testing.assert_array_equal(before[: row + 1], after[: row + 1])
    assert not np.isnan(before[row]).any()
    assert (before[row + 1 : row + 100] != after[row + 1 : row + 100]).any()


@pytest.mark.parametrize("row", [300, 2600, 9000])
def test_no_prediction_depends_on_a_later_row(log, row):
    np.testing.assert_array_equal(serve(log.slice(0, row)), serve(log)[:row])


def test_batches_and_spilling_to_disk_change_nothing(log, monkeypatch):
    whole = serve(log)
    monkeypatch.setattr(waiting, "_MEMORY_BYTES", 20_000)
    np.testing.assert_array_equal(serve(log, batch=700), whole)


def test_without_click_times_it_knows_the_labels_that_are_a_window_and_a_grace_old():
    config = configuration(snapshots={"exact": True}, join={"first_look": "0s"})
    examples = examples_of(traffic(900, gap_ms=7000))
    extractor = Extractor(config.features)
    model = Model(config)
    expected = []
    learned = 0
    for i, time_ms in enumerate(examples.time_ms):
        while examples.time_ms[learned] + 960_000 <= time_ms // 60_000 * 60_000:
            due = examples.slice(learned, learned + 1)
            model.learn(extractor.extract(due.events)[0], due)
            learned += 1
        features, _ = extractor.extract(examples.events.slice(i, i + 1))
        expected.append(model.predict(features)[0] if learned else [np.nan] * 3)
    np.testing.assert_allclose(serve(examples, configuration(snapshots={"exact": True})), expected, rtol=1e-5)


@pytest.fixture
def timed_table(log, tmp_path):
    rows = traffic(COUNT, gap_ms=GAP_MS)
    for row, delay_ms in zip(rows, log.delay_ms.tolist(), strict=True):
        row["clicked_at"] = row["time"] + delay_ms if row["click"] else ""
    return write_csv(tmp_path / "log.csv", rows)


def test_the_predictions_file_has_what_the_figures_are_made_of(timed_table, log, tmp_path):
    path = tmp_path / "predictions.csv"
    result = streamer.evaluate(
        timed_table, configuration(), label="click", click_time="clicked_at", predictions=path
    )
    with path.open(newline="") as file:
        lines = list(csv.DictReader(file))
    assert [(int(line["id"]), int(line["label"])) for line in lines] == list(enumerate(log.labels.tolist()))
    p = np.array([float(line["blend"] or "nan") for line in lines])
    np.testing.assert_allclose(p, serve(log)[:, -1])
    loss = -np.nanmean(np.log(np.where(log.labels, p, 1 - p)))
    assert result["as_served"]["models"]["blend"]["log_loss"] == pytest.approx(loss)
    assert 50 < np.isnan(p).sum() == COUNT - result["as_served"]["examples"] < 400


def test_windows_are_compared_on_the_clicks_of_the_longest(timed_table):
    short = {"features": FEATURES, "join": {"window": "30s"}}
    result = streamer.evaluate(
        timed_table, configuration(), label="click", click_time="clicked_at", compare={"short": short}
    )
    assert result["comparisons"][0]["models"]["blend"]["calibration"] == pytest.approx(0.5, abs=0.07)


def test_the_table_is_not_dropped_in_silence(table):
    result = streamer.evaluate(table, configuration(join={"window": "1d"}), label="click")
    assert "as_served" not in result
    assert "ends before a scorer would have had a model" in result["not_served"]
    assert "ends before a scorer" in repr(result)
