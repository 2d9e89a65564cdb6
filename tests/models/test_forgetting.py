import numpy as np
import pytest

from streamer.config.models import AdPredictor, Ftrl
from streamer.models.forgetting import BLOCK
from streamer.models.state import NU, TAU, N
from tests.models.streams import (
    HOUR,
    HOUR_MS,
    NEVER,
    START_MS,
    clicks,
    measure,
    new_model,
    of_columns,
    state_bytes,
)

ONE = {"categorical": ("ad",)}
HOURLY = {"ftrl": Ftrl(half_life=HOUR), "adpredictor": AdPredictor(half_life=HOUR)}
YEAR_MS = 365 * 24 * HOUR_MS

pytestmark = pytest.mark.slow


def block(ad, time_ms, rate=0.25, blocks=1):
    count = BLOCK * blocks
    labels = np.arange(count) % round(1 / rate) == 0
    return of_columns(np.full((count, 1), ad), labels, np.broadcast_to(time_ms, count))


@pytest.mark.parametrize("blocks", [1, 8, 40])
def test_idle_evidence_halves_in_a_half_life_however_many_examples_pass(blocks):
    model = new_model(fields=ONE, **HOURLY)
    model.learn(*block(1, START_MS))
    before = model.table[1, [N, TAU, NU]]
    for i in range(1, blocks + 1):
        model.learn(*block(2, START_MS + HOUR_MS * i // blocks))
    np.testing.assert_allclose(model.table[1, [N, TAU, NU]], before / 2, rtol=0.045)


def test_a_forgotten_row_is_freed_and_the_base_rate_stays():
    model = new_model(fields=ONE, **HOURLY)
    model.learn(*block(1, START_MS, rate=0.02, blocks=20))
    model.learn(*block(1, START_MS + 100 * HOUR_MS, rate=0.02))
    assert model.fill()["used"] == 0
    assert model.predict(block(1, 0).features)[0] == pytest.approx(0.02, rel=0.25)


@pytest.mark.parametrize("first", [0, 200])
@pytest.mark.parametrize("wild_ms", [1, START_MS + YEAR_MS])
def test_a_burst_of_wild_times_changes_no_fading(first, wild_ms):
    times = np.full(4 * BLOCK, START_MS)
    steady = new_model(fields=ONE, delay_ms=0, **HOURLY)
    disturbed = new_model(fields=ONE, delay_ms=0, **HOURLY)
    steady.learn(*block(1, times, blocks=4))
    times[first : first + 50] = wild_ms
    disturbed.learn(*block(1, times, blocks=4))
    assert state_bytes(disturbed) == state_bytes(steady)


def test_forgetting_goes_on_after_the_clock_was_a_year_ahead():
    model = new_model(fields=ONE, **HOURLY)
    for time_ms in (START_MS + YEAR_MS, START_MS):
        model.learn(*block(1, time_ms))
    before = model.table[1, TAU]
    model.learn(*block(2, START_MS + HOUR_MS))
    assert model.table[1, TAU] == before / 2


@pytest.mark.parametrize("sections", [{}, {"ftrl": Ftrl(alpha=0.1), "adpredictor": AdPredictor(beta=1.0)}])
def test_unless_asked_a_pause_in_traffic_forgets_nothing(sections):
    model = new_model(fields=ONE, **sections)
    model.learn(*block(1, START_MS))
    before = model.table[1].copy()
    model.learn(*block(2, START_MS + YEAR_MS))
    assert (model.table[1] == before).all()


def test_the_defaults_follow_a_late_shift_and_lose_little_before_it():
    random = np.random.default_rng(0)
    count = 600_000
    at = 500_000
    ads = random.integers(0, 500, count)
    appeal = random.normal(-1.5, 0.7, (2, 500))
    labels = clicks(random, appeal[(np.arange(count) >= at).astype(int), ads])
    stream = of_columns(ads[:, None], labels, START_MS + np.arange(count) * (YEAR_MS // count))
    forgets = new_model(fields=ONE).learn(*stream)
    keeps = new_model(fields=ONE, ftrl=Ftrl(half_life=NEVER), adpredictor=AdPredictor(half_life=NEVER)).learn(
        *stream
    )
    assert measure(forgets[:at], labels[:at])[2] < measure(keeps[:at], labels[:at])[2] * 1.002
    assert measure(forgets[at:], labels[at:])[2] < measure(keeps[at:], labels[at:])[2] * 0.99
