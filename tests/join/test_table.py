import numpy as np

from streamer.config.schema import Join
from streamer.events.labels import LabelWindow
from streamer.formats.positions import NEVER
from streamer.join.table import ClickTable
from streamer.prepare.entries import Entries

GRACE_MS = 300


def test_questions_about_time_have_the_answers_that_a_pass_over_all_clicks_gives():
    rng = np.random.default_rng(1)
    table = ClickTable(LabelWindow.of(Join()))
    time_ms, trusted_ms, arrival_ms = np.empty((3, 0), np.int64)
    for step in range(60):
        count = int(rng.integers(1, 700))
        arrived_ms = step * 200 + np.sort(rng.integers(200, size=count))
        stated_ms = arrived_ms - rng.integers(rng.choice([10, 400, 5000]), size=count)
        zeros = np.zeros(count, np.uint8)
        ids = rng.integers(2**63, size=count, dtype=np.uint64)
        table.add(0, Entries(ids, stated_ms, stated_ms, arrived_ms, np.arange(count), zeros, zeros))
        time_ms = np.append(time_ms, stated_ms)
        trusted_ms = np.append(trusted_ms, stated_ms)
        arrival_ms = np.append(arrival_ms, arrived_ms)
        if step % 7 == 6:
            stopped_ms = rng.choice(time_ms, 500)
            table.retime(stopped_ms.tolist())
            trusted_ms = np.where(np.isin(time_ms, stopped_ms), arrival_ms, trusted_ms)
        if step % 20 == 19:
            table.evict(step * 100)
            time_ms, trusted_ms, arrival_ms = np.array([time_ms, trusted_ms, arrival_ms])[
                :, trusted_ms >= step * 100
            ]
        for moment_ms, floor_ms in rng.integers(-500, step * 200 + 500, (20, 2)).tolist():
            assert table.count_before(moment_ms) == np.count_nonzero(trusted_ms < moment_ms)
            reach_ms = trusted_ms - GRACE_MS * (arrival_ms - trusted_ms > GRACE_MS)
            oldest_ms = reach_ms[(arrival_ms > moment_ms) & (trusted_ms >= floor_ms)].min(initial=NEVER)
            assert table.oldest_arriving_ms(moment_ms, floor_ms, GRACE_MS) == oldest_ms
