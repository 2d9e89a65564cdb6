import math

import numpy as np
import pytest

from streamer.training.slices import Slices
from tests.evaluation.logs import examples_of


def add(slices, values, negatives=1.0):
    rows = [{"zone": value, "ad": 7, "time": 0, "click": i == 0} for i, value in enumerate(values)]
    slices.add(examples_of(rows, negatives), np.full((len(rows), 1), 0.25))


def test_values_past_the_limit_share_a_row_and_labels_stay_apart():
    slices = Slices(["zone", "ad"], predictors=["blend"], max_values=3, half_life_examples=math.inf)
    add(slices, ["(other)", "(other)", None])
    add(slices, ["rare", "common", "common"], negatives=0.5)
    rows = slices.summary()
    assert [(row["field"], row["value"], row["impressions"], row["clicks"]) for row in rows] == [
        ("zone", "(other) #0", 2, 1),
        ("zone", "(missing)", 1, 0),
        ("zone", "common", 4, 0),
        ("zone", "(other)", 1, 1),
        ("ad", "7", 8, 2),
    ]
    assert rows[0]["models"]["blend"] == pytest.approx(
        {"log_loss": -math.log(0.1875) / 2, "calibration": 0.5}
    )


def test_older_examples_fade():
    slices = Slices(["zone"], predictors=["blend"], half_life_examples=4)
    add(slices, ["old"] * 4)
    add(slices, ["new"] * 4)
    assert {row["value"]: row["impressions"] for row in slices.summary()} == {"old": 2, "new": 4}
