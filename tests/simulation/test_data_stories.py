import pytest

from tests.simulation.data_story import run
from tests.tiers import seeds


@pytest.mark.parametrize("seed", seeds(quick=2, in_all=30))
def test_no_fault_in_the_data_gives_a_wrong_label_with_any_number_of_joiners(seed):
    assert run(seed)
