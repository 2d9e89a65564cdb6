import os

import pytest

from tests.simulation.data_story import run


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMER_TEST_SEEDS", 15))))
def test_no_fault_in_the_data_gives_a_wrong_label_with_any_number_of_joiners(seed):
    assert run(seed)
