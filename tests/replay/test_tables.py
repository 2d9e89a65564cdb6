import json
import time

import pytest

from streamer_replay.pairs import open_pair
from streamer_replay.tables import TableError, TableOptions, as_joined, open_table
from tests.replay.reading import configured, decoded, read, write

T = 1_700_000_000


def test_rows_of_one_time_keep_the_order_of_the_file(tmp_path):
    content = "ad,time,click\n" + "".join(f"{row},{T + row % 3},0\n" for row in range(20_000))
    assert [event["ad"] for event, _ in read(tmp_path, content)] == sorted(
        range(20_000), key=lambda row: row % 3
    )


@pytest.mark.parametrize("early_row", [None, 16_384, 299_999])
@pytest.mark.slow
def test_a_long_table_comes_in_order_of_time(tmp_path, early_row):
    """It is long enough for several threads to scan it. One early row may begin a batch, or end the last."""
    times = [T - 1 if row == early_row else T + row // 7 for row in range(300_000)]
    content = "ad,time,click\n" + "".join(f"{row},{each},0\n" for row, each in enumerate(times))
    with open_table(write(tmp_path, content), TableOptions(label="click"), configured()) as table:
        ads = [ad for rows in table for ad in rows.fields["ad"].to_pylist()]
    assert ads == sorted(range(len(times)), key=times.__getitem__)


def test_made_up_clicks_are_seeded_inside_the_window_and_in_the_past(tmp_path, caplog):
    path = write(tmp_path, "ad,click\n" + "7,1\n" * 500)
    config = configured(join={"window": "2s"})
    caplog.set_level("INFO")

    def delays(seed):
        with open_table(path, TableOptions(label="click", seed=seed), config) as table:
            (rows,) = table
        assert not table.real_times
        assert rows.click_time_ms.max() <= time.time() * 1000
        return (rows.click_time_ms - rows.time_ms).tolist()

    first = delays(0)
    assert 0 <= min(first) < max(first) <= 2000
    assert first == delays(0) != delays(1)
    assert all(f"{what} are made up" in caplog.text for what in ("ids", "times", "Click times"))


def test_made_up_ids_differ_between_files(tmp_path):
    events = read(tmp_path, "ad,click\n1,0\n1,0\n") + read(tmp_path, "ad,click\n2,0\n2,0\n")
    assert len({event["id"] for event, _ in events}) == 4


def test_no_row_is_lost_to_a_repeated_or_missing_id(tmp_path, caplog):
    events = read(tmp_path, "id,ad,click\n7,1,0\n7.0,2,1\n,3,0\n8,4,0\n")
    ids = [event["id"] for event, _ in events]
    assert (ids[0], ids[3], len(set(ids))) == ("7", "8", 4)
    assert "2 rows have no id or repeat one, first at line 3" in caplog.text


def test_the_part_of_an_id_that_is_a_feature_is_never_changed(tmp_path):
    config = configured(impressions={"id": ["ad", "search"]}, clicks={"id": ["ad", "search"]})
    (first, _), (second, _) = read(tmp_path, "search,ad,click\n1,7,0\n1,7,1\n", config)
    assert first["ad"] == second["ad"] == "7"
    assert first["search"] != second["search"]


def test_real_click_times_are_kept_and_the_window_can_be_applied(tmp_path):
    delays = [-61, -60, 900, 901]
    content = "ad,time,at,click\n" + "".join(f"7,{T},{T + delay},yes\n" for delay in delays) + f"7,{T},,NO\n"
    config = configured()
    with open_table(write(tmp_path, content), TableOptions(label="click", click_time="at"), config) as table:
        (rows,) = table
    assert table.columns == ("ad",)
    assert (rows.click_time_ms - rows.time_ms)[:4].tolist() == [1000 * delay for delay in delays]
    assert rows.labels.tolist() == [1, 1, 1, 1, 0]
    assert as_joined(rows, config).labels.tolist() == [0, 1, 1, 0, 0]


def test_without_a_label_a_click_time_says_whether_there_was_a_click(tmp_path):
    content = f"ad,time,at\n1,{T},0\n2,{T},{T + 5}\n3,{T},\n"
    assert [label for _, label in read(tmp_path, content, label=None, click_time="at")] == [0, 1, 0]


@pytest.mark.parametrize(
    ("features", "message"),
    [(["ad", "click"], "'click', which is the label"), (["add"], "none of the fields.*Did you mean 'ad'")],
)
def test_features_that_cannot_work_are_refused(tmp_path, features, message):
    with pytest.raises(TableError, match=message):
        read(tmp_path, "ad,click\n7,1\n", configured(features={"categorical": features}))


def test_a_feature_that_no_column_provides_is_named(tmp_path, caplog):
    read(tmp_path, "ad,click\n7,1\n", configured(features={"categorical": ["ad", "site"]}))
    assert "No column provides the feature 'site'" in caplog.text


def test_a_pair_joins_the_first_impression_of_an_id_to_clicks_in_its_window(tmp_path):
    shown = [(1, 2000), (1, 0), (2, 10), (3, 20), (4, 30)]
    clicked = [(1, 2001), (2, 910), (2, 911), (3, -40), (4, -31), (99, 0)]
    lines = "\n".join(json.dumps({"id": id, "time": T + at, "ad": at}) for id, at in shown)
    clicks = write(tmp_path, "of,at\n" + "".join(f"{id},{T + at}\n" for id, at in clicked))
    config = configured(clicks={"id": "of", "time": "at"})
    with open_pair(write(tmp_path, lines, "shown.jsonl"), clicks, TableOptions(), config) as pair:
        assert [(event["ad"], label) for event, label in decoded(pair, config)] == [
            (0, 0),
            (10, 1),
            (20, 1),
            (30, 0),
        ]
        assert (pair.count, pair.logged) == (4, 5)
        assert [id for events in pair.clicks() for id in events.ids.to_pylist()] == [
            "3",
            "4",
            "99",
            "2",
            "2",
            "1",
        ]


@pytest.mark.parametrize(("window", "positives"), [("15m", 13), ("1m", 10)])
def test_ipinyou_joins_to_its_known_labels(real_data, window, positives):
    source = {"id": "bid_id", "time": "at"}
    config = configured(
        impressions=source, clicks=source, join={"window": window}, features={"categorical": ["tags"]}
    )
    logs = [real_data / "ipinyou" / f"{name}.jsonl.gz" for name in ("impressions", "clicks")]
    with open_pair(*logs, TableOptions(), config) as pair:
        labels = [label for rows in pair for label in rows.labels.tolist()]
    assert (len(labels), sum(labels)) == (35_820, positives)
