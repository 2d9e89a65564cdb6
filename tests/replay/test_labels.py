import numpy as np

from streamer.compiled.kernels import kernel
from streamer.events.labels import LabelWindow, in_window, in_window_sql
from streamer_replay.database import TemporaryDatabase
from tests.replay.reading import configured


def test_numpy_kernels_and_sql_agree_on_both_ends_of_the_window():
    window = LabelWindow.of(configured(join={"early": "1s", "window": "5s"}).join)
    delays_ms = [-1001, -1000, 0, 5000, 5001]
    expected = [False, True, True, True, False]
    assert in_window(np.array(delays_ms), window).tolist() == expected
    compiled = kernel(in_window)
    assert [compiled(delay_ms, window) for delay_ms in delays_ms] == expected
    with TemporaryDatabase() as database:
        assert [database.value(f"SELECT {in_window_sql(each, window)}") for each in delays_ms] == expected
