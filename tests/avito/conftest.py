import random

import pytest

from streamer_replay.avito import generate, open_avito
from tests.avito.folders import read_table, write_folder


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    """A generated folder, with a fifth of its ads clicked so that click history has something to count."""
    folder = generate(tmp_path_factory.mktemp("small"), searches=2500, seed=3)
    rng = random.Random(0)
    rows = [
        [*list(row.values())[:-1], row["IsClick"] and int(rng.random() < 0.2)]
        for row in read_table(folder, "trainSearchStream")
    ]
    return write_folder(folder, trainSearchStream=rows)


@pytest.fixture(scope="session")
def small_log(small_folder):
    return open_avito(small_folder)
