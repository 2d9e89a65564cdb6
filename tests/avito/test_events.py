"""What the events carry, and which of them are chosen."""

import shutil

import numpy as np
import pytest

from streamer.errors import StreamerError
from streamer_replay.avito import build, open_avito, ready_config
from streamer_replay.avito.history import click_delays_ms
from tests.avito.folders import (
    MAY_1,
    MAY_12,
    column,
    date,
    events,
    read_table,
    search,
    shown,
    write_folder,
)
from tests.avito.reference import expected_events


def place(event):
    return event["SearchID"], event["Position"]


@pytest.mark.parametrize(("part", "stream"), [("all", "trainSearchStream"), ("test", "testSearchStream")])
def test_events_equal_a_plain_join_of_the_text_files(small_folder, small_log, part, stream):
    clicks = {place(event): event["click_ms"] for event in events(small_log)}
    expected = expected_events(small_folder, stream, clicks)
    found = events(small_log.part(part))
    assert len(small_log.part(part)) == len(found) == len(expected) > 100
    assert [place(event) for event in found] == sorted(expected, key=lambda k: (expected[k]["time_ms"], k))
    for event in found:
        assert {name: event[name] for name in expected[place(event)]} == expected[place(event)]


@pytest.mark.slow
def test_the_number_of_parts_changes_nothing(small_folder, small_log, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "SEARCHES_PER_PART", 400)
    log = open_avito(small_folder, tmp_path, batch_rows=100)
    assert log.cache.counts["parts"] > 5
    assert {**log.cache.counts, "parts": 1} == small_log.cache.counts
    assert events(log) == events(small_log)
    assert events(log.part("test")) == events(small_log.part("test"))


@pytest.mark.slow
def test_changing_later_rows_changes_no_earlier_event(small_folder, small_log, tmp_path):
    before = events(small_log)
    # The cut falls inside a session, where a leak would be likeliest.
    cut_s = next(e["time_ms"] for e in before[len(before) // 2 :] if e["SecondsSinceLastSearch"] < 60) // 1000
    folder = tmp_path / "changed"
    shutil.copytree(small_folder, folder, ignore=shutil.ignore_patterns("streamer-cache"))
    searches = read_table(folder, "SearchInfo")
    at_cut = {row["SearchID"] for row in searches if row["SearchDate"] == date(cut_s)}
    later = {row["SearchID"] for row in searches if row["SearchDate"] > date(cut_s)}
    users = sorted({row["UserID"] for row in searches})
    stream = read_table(folder, "trainSearchStream")
    for row in stream:
        if row["IsClick"] and row["SearchID"] in later | at_cut:
            row["IsClick"] = 1 - int(row["IsClick"])
        if row["SearchID"] in later:
            row["AdID"] = before[0]["AdID"]

    def with_other_future(name, date_column):
        kept = [row.values() for row in read_table(folder, name) if row[date_column] < date(cut_s)]
        return kept + [[user, 1, 1, date(cut_s)] for user in users]

    write_folder(
        folder,
        trainSearchStream=[row.values() for row in stream] + [shown(10**6 + int(u), click=1) for u in users],
        SearchInfo=[row.values() for row in searches if row["SearchID"] not in sorted(later)[::2]]
        + [search(10**6 + int(user), cut_s + 1, user) for user in users],
        VisitsStream=with_other_future("VisitsStream", "ViewDate"),
        PhoneRequestsStream=with_other_future("PhoneRequestsStream", "PhoneRequestDate"),
    )

    def sent(log):
        """What reaches the impressions topic."""
        return [fields for rows in log for fields in rows.fields.to_pylist()]

    earlier = sum(event["time_ms"] <= cut_s * 1000 for event in before)
    old = sent(small_log)
    new = sent(open_avito(folder))
    assert new[:earlier] == old[:earlier]
    assert new[earlier] != old[earlier]


def test_a_click_is_history_only_after_its_simulated_time(tmp_path):
    searches = [search(n + 1, MAY_1 + n) for n in range(62)]
    stream = [shown(1, click=1), shown(1, ad=8, position=7), *(shown(n) for n in range(2, 63))]
    write_folder(tmp_path, SearchInfo=searches, trainSearchStream=stream)
    found = events(open_avito(tmp_path, window_ms=60_000))
    click_ms = found[0]["click_ms"]
    assert click_ms > found[2]["time_ms"]
    assert [event["UserClicks"] for event in found] == [int(e["time_ms"] > click_ms) for e in found]
    assert found[-1]["UserAdClicks"] == 1


@pytest.mark.parametrize("window_ms", [1, 5000, 900_000])
def test_click_delays_are_seeded_and_inside_the_window(window_ms):
    ids = np.arange(50_000)
    delays_ms = click_delays_ms(ids, 1, window_ms)
    assert 0 <= delays_ms.min() <= delays_ms.max() <= window_ms
    assert (click_delays_ms(ids[100:], 1, window_ms) == delays_ms[100:]).all()
    assert window_ms == 1 or (click_delays_ms(ids, 2, window_ms) != delays_ms).mean() > 0.99


@pytest.fixture(scope="module")
def sessions(tmp_path_factory):
    """User 1 has two sessions and then a test search. User 2's last session begins before 12 May."""
    times = {1: MAY_12, 2: MAY_12 + 1801, 3: MAY_12 + 3601, 4: MAY_12 + 9000}
    return open_avito(
        write_folder(
            tmp_path_factory.mktemp("sessions"),
            SearchInfo=[
                *(search(n, time_s) for n, time_s in times.items()),
                search(5, MAY_12 - 1, user=2),
                search(6, MAY_12 + 1000, user=2),
            ],
            trainSearchStream=[shown(n, click=1) for n in (1, 2, 3, 5, 6)],
            testSearchStream=[[71, 4, 3, 2, 1, ""], [72, 4, 9, 7, 3, 0.01]],
        )
    )


def test_the_hold_out_is_a_last_session_that_began_from_12_may(sessions):
    assert column(sessions.part("held_out"), "SearchID") == [2, 3]
    assert column(sessions.part("training"), "SearchID") == [5, 1, 6]
    assert [len(sessions.part(which)) for which in ("all", "training", "held_out")] == [5, 3, 2]


def test_held_out_rows_know_their_sessions_impressions_but_not_its_clicks(sessions):
    held_out = sessions.part("held_out")
    assert column(held_out, "UserClicks") == column(held_out, "UserAdClicks") == [1, 1]
    assert column(held_out, "UserImpressions") == [1, 2]
    assert column(held_out, "label") == [1, 1]
    assert [event["UserClicks"] for event in events(sessions) if event["held_out"]] == [1, 2]


def test_test_rows_have_submission_ids_and_all_training_clicks(sessions):
    (event,) = events(sessions.part("test"))
    assert (event["id"], event["UserClicks"], event["PositionFactor"]) == (72, 3, "7:01030")


def test_fields_hold_nothing_that_a_live_system_would_not_know(small_log):
    rows = next(iter(small_log))
    assert set(ready_config().features.fields) <= set(rows.fields.schema.names)
    assert not {"IsClick", "HeldOut", "TrueProbability", "TestID"} & set(rows.fields.schema.names)
    assert len(set(column(small_log, "id"))) == len(small_log)


def test_a_range_of_time_keeps_the_history_from_before_it(small_folder, small_log):
    everything = events(small_log)
    start_ms = everything[1000]["time_ms"]
    stop_ms = everything[3000]["time_ms"]
    log = open_avito(small_folder, start=date(start_ms // 1000), stop=date(stop_ms // 1000))
    assert events(log) == [event for event in everything if start_ms <= event["time_ms"] < stop_ms]
    assert len(log) == len(events(log))


def test_sampling_keeps_whole_users(small_folder, small_log):
    sample = events(open_avito(small_folder, user_share=0.5))
    users = {event["UserID"] for event in sample}
    assert sample == [event for event in events(small_log) if event["UserID"] in users]
    assert 0.35 < len(users) / len(set(column(small_log, "UserID"))) < 0.65
    assert set(column(open_avito(small_folder, user_share=0.5, seed=1), "UserID")) != users


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "12/05/2015"}, "not a time like"),
        ({"start": "2015-05-12", "stop": "2015-05-12"}, "must be before"),
        ({"user_share": 10}, "at most 1"),
    ],
)
def test_a_senseless_selection_is_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(StreamerError, match=message):
        open_avito(tmp_path, **options)
