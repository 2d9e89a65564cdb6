"""Synthetic logs in which email is a tenth of the traffic, and a sixth of its clicks come 40 minutes late."""

import numpy as np
import pytest

from streamer.config import Duration, load_config, parse_config
from streamer.faults.lateness import Delays, find_late_part, propose_window
from streamer_replay.init import propose, write_config
from streamer_replay.sources import SourceOptions, open_source
from streamer_replay.tables import TableOptions

MINUTE_MS = 60_000
WINDOW = Duration(15 * MINUTE_MS)


def write_logs(folder, is_pair):
    random = np.random.default_rng(0)
    shown = ["id,time,surface,ad" + ("" if is_pair else ",click,clicked_at")]
    clicks = ["id,time"]
    for i in range(20_000):
        time_s = 1_700_000_000 + 3 * i
        is_email = random.random() < 0.1
        click_s = time_s + int(random.exponential(30)) + 2400 * (is_email and random.random() < 1 / 6)
        is_clicked = random.random() < 0.1
        outcome = "" if is_pair else f",1,{click_s}" if is_clicked else ",0,"
        shown.append(f"v{i},{time_s},{'email' if is_email else 'web'},a{i % 11}{outcome}")
        clicks += [f"v{i},{click_s}"] * is_clicked
    (folder / "log.csv").write_text("\n".join(shown))
    (folder / "clicks.csv").write_text("\n".join(clicks))
    return folder / "log.csv", folder / "clicks.csv" if is_pair else None


@pytest.mark.parametrize("is_pair", [False, True])
def test_the_report_names_the_part_and_init_picks_a_window_that_holds_it(tmp_path, is_pair):
    log, clicks = write_logs(tmp_path, is_pair)
    table = TableOptions() if is_pair else TableOptions(label="click", click_time="clicked_at")
    options = SourceOptions(table=table, clicks=clicks)
    with open_source(log, parse_config({"features": {"categorical": ["ad"]}}), options) as source:
        assert "of the clicks of surface = email" in source.late_part

    write_config(propose(log, TableOptions(), clicks), tmp_path / "streamer.toml")
    config = load_config(tmp_path / "streamer.toml")
    assert config.join.window == 45 * MINUTE_MS
    with open_source(log, config, options) as source:
        assert source.late_part is None


@pytest.mark.parametrize("late_share", [0.01, 0.08, 0.3])
def test_parts_that_are_as_late_as_the_rest_are_not_named(late_share):
    random = np.random.default_rng(0)
    for clicks in (200, 2000, 10_000):
        delay_ms = np.where(random.random(clicks) < late_share, 40 * MINUTE_MS, 1000)
        fields = {f"f{size}": random.integers(size, size=clicks).astype(str) for size in range(1, 25)}
        delays = Delays(delay_ms, np.ones(clicks), fields)
        assert find_late_part(delays, WINDOW) is None
        assert propose_window(WINDOW, delays) == propose_window(WINDOW, delays._replace(fields={}))
