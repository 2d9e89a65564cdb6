import pytest

from tests.simulation.story import run
from tests.tiers import seeds


@pytest.mark.parametrize("seed", seeds(quick=4, in_all=250))
def test_any_crashes_and_commands_then_calm_give_the_oracles_labels_and_the_same_models(seed, tmp_path):
    ledger, _ = run(seed, tmp_path)
    assert ledger["examples"] > 0


@pytest.mark.slow
def test_the_stories_get_every_command_through(tmp_path):
    done = set()
    for seed in range(30):
        if done >= {"roll_back", "resume", "promote", "restore"}:
            return
        done.update(run(seed, tmp_path / str(seed))[1])
    raise AssertionError(f"only {done}")


def test_the_simulation_notices_when_zombies_are_not_fenced(tmp_path):
    with pytest.raises(AssertionError):
        [run(seed, tmp_path / str(seed), fences=False) for seed in range(30)]
