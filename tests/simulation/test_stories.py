import os

import pytest

from tests.simulation.story import run


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMER_TEST_SEEDS", 250))))
def test_any_faults_then_calm_give_the_oracles_labels_and_the_same_model(seed, tmp_path):
    assert run(seed, tmp_path)["examples"] > 0


def test_the_simulation_notices_when_zombies_are_not_fenced(tmp_path):
    with pytest.raises(AssertionError):
        [run(seed, tmp_path / str(seed), fences=False) for seed in range(30)]
