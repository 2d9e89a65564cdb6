"""A learner tunes and measures itself on what a scorer could have known. All the streams are synthetic."""

import numpy as np

from streamer.models.state import PRECISION
from tests.models.streams import START_MS, measure, new_model, of_columns

TWO = {"categorical": ("page", "position")}


def pages(count=40_000):
    """Pages of ten rows, a second apart. A page's rows share their label, and nothing else predicts it."""
    page = np.arange(count) // 10
    labels = (np.random.default_rng(0).random(count // 10) < 0.2)[page]
    return of_columns(np.c_[page, np.arange(count) % 10], labels, START_MS + 1000 * page)


def test_what_the_rest_of_a_page_gives_away_is_neither_reported_nor_trusted():
    stream = pages()
    stale, fresh = (new_model(18, TWO, delay_ms=delay_ms) for delay_ms in (60_000, 0))
    stale_ne, fresh_ne = (
        measure(each.learn(*stream)[20_000:], stream.labels[20_000:]) for each in (stale, fresh)
    )
    assert fresh_ne[2] < 0.5
    assert 0.97 < stale_ne[2] < 1.02
    assert stale.dense["priors"][0, PRECISION] > 10 * fresh.dense["priors"][0, PRECISION]


def test_a_label_is_about_one_delay_late():
    # A new ad, which is always clicked, comes once a second among others that seldom are.
    random = np.random.default_rng(1)
    lags_s = []
    for start_s in range(4000, 4120, 12):
        seconds = np.arange(43_000) // 10
        is_new = (np.arange(len(seconds)) % 10 == 0) & (seconds >= start_s)
        ads = np.where(is_new, 100, random.integers(0, 50, len(seconds)))
        labels = is_new | (random.random(len(seconds)) < 0.02 + ads / 400)
        stream = of_columns(ads[:, None], labels, START_MS + 1000 * seconds)
        ftrl = new_model(10, {"categorical": ("ad",)}, delay_ms=60_000).learn(*stream)[is_new, 0]
        lags_s.append(np.argmax(ftrl > 1.1 * ftrl[0]))
    assert max(lags_s) <= 121
    assert 45 < np.mean(lags_s) < 75
