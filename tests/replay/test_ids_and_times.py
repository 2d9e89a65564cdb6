"""Files and topics agree on what an id and a time are."""

import struct
import uuid
from datetime import UTC, datetime, timedelta, timezone

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from streamer.config.sources import Impressions
from streamer.events.batch import Batch
from streamer.events.limits import Problem
from streamer.events.times import to_ms
from streamer.prepare.keys import KeyReader
from streamer_replay.pairs import open_pair
from streamer_replay.tables import TableError, TableOptions
from tests.replay.reading import configured, decoded, read, write

T = 1_710_316_800
UUIDS = [uuid.uuid5(uuid.NAMESPACE_OID, str(i)) for i in range(4)]
SPELLINGS = [
    "{utc:%Y-%m-%d %H:%M:%S} UTC",
    "{utc:%Y/%m/%d %H:%M:%S}",
    "{utc:%Y%m%dT%H%M%S}Z",
    "{utc:%Y-%m-%dT%H:%M:%S}Z[UTC]",
    "{local:%Y-%m-%dT%H:%M:%S}.000+01:00[Europe/Berlin]",
    "{local:%Y-%m-%d %H:%M:%S %z} CET",
    "{local:%d/%b/%Y:%H:%M:%S %z}",
    "{utc:%a, %d %b %Y %H:%M:%S} GMT",
    "{utc:%a %b %d %H:%M:%S} UTC {utc:%Y}",
    "{utc:%a %b} {utc.day:2} {utc:%H:%M:%S %Y}",
]

pytestmark = pytest.mark.slow


def keys(ids=None, times=None):
    events = [{"id": each, "time": T} for each in ids] if ids else [{"id": 1, "time": each} for each in times]
    return KeyReader(Impressions()).read(Batch.of(list(map(msgpack.packb, events))))


def spelled(spelling, moment):
    return spelling.format(utc=moment, local=moment.astimezone(timezone(timedelta(hours=1))))


def hash_of_text(content):
    return xxhash.xxh64_intdigest(struct.pack("<Q", xxhash.xxh64_intdigest(content)))


def labels(folder, shown, clicked, delay_s=5):
    impressions = write(folder, "id,time,ad\n" + "".join(f"{id},{T},1\n" for id in shown))
    clicks = folder / "clicks.parquet"
    pq.write_table(pa.table({"id": clicked, "time": [T + delay_s] * len(clicked)}), clicks)
    with open_pair(impressions, clicks, TableOptions(), configured()) as pair:
        return [label for _, label in decoded(pair, configured())]


@given(st.uuids(version=4))
def test_a_uuid_is_one_id_in_either_case_and_as_bytes(id):
    text = str(id)
    forms = [text, text.upper(), text[:-2] + text[-2:].upper(), id.bytes]
    assert set(keys(forms).ids.tolist()) == {hash_of_text(text.encode())}


def test_other_ids_of_those_lengths_keep_their_hashes():
    upper = str(UUIDS[0]).upper()
    others = [upper[:-1] + "G", upper.replace("-", "_"), upper.replace("-", "A"), "Sixteen letters!"]
    expected = [hash_of_text(text.encode()) for text in others]
    assert keys(others).ids.tolist() == keys([text.encode() for text in others]).ids.tolist() == expected


@pytest.mark.parametrize("form", [lambda id: str(id).upper(), lambda id: id.bytes])
def test_files_join_a_uuid_in_any_form(tmp_path, form):
    assert labels(tmp_path, [*UUIDS, str(UUIDS[0]).upper()], list(map(form, UUIDS[1:3]))) == [0, 1, 1, 0]


LONG = [7_000_000_000_000_000_000 + 10**15 * i + 12_345 for i in range(5)]


@pytest.mark.parametrize(
    ("shown", "clicked", "message"),
    [
        (LONG, list(map(float, LONG)), f"no click matches.*'{LONG[0]}'.*'7.0000000000000.*e.18'.*rounded"),
        (LONG, [LONG[0], *(id + 1 for id in LONG[1:])], "only 1 of 5 clicks match.*rounded"),
        (LONG, ["7.00001E+18"], "no click matches.*rounded"),
        (["007", "008"], [7], "leading zeros"),
        (["ab", "cd"], ["AB"], "letter case"),
    ],
)
def test_clicks_that_match_nothing_are_refused_with_the_likely_cause(tmp_path, shown, clicked, message):
    with pytest.raises(TableError, match=message):
        labels(tmp_path, shown, clicked)


def test_clicks_that_do_not_count_are_reported(tmp_path, caplog):
    assert labels(tmp_path, ["a", "b"], ["a", "z"], delay_s=7200) == [0, 0]
    assert "1 of 2 clicks match no impression" in caplog.text
    assert "The median delay is 2 h" in caplog.text


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_files_and_topics_read_the_same_times(tmp_path, spelling):
    moments = [datetime(2024, 3, 5, 8, 0, 7, tzinfo=UTC), datetime(2024, 12, 31, 23, 30, tzinfo=UTC)]
    texts = [spelled(spelling, moment) for moment in moments]
    events = read(tmp_path, "time;ad;click\n" + "".join(f"{text};7;0\n" for text in texts))
    expected = list(map(to_ms, moments))
    assert [event["time"] for event, _ in events] == keys(times=texts).time_ms.tolist() == expected


@given(st.datetimes(datetime(1974, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)))
def test_a_topic_reads_any_moment_in_each_spelling(moment):
    seconds = to_ms(moment) // 1000
    fluentd = msgpack.ExtType(0, struct.pack(">II", seconds, 250_000_000))
    found = keys(times=[fluentd, *(spelled(spelling, moment) for spelling in SPELLINGS)])
    assert found.time_ms.tolist() == [1000 * seconds + 250, *[1000 * seconds] * len(SPELLINGS)]


@given(st.sampled_from(SPELLINGS), st.integers(0, 45), st.binary(max_size=4))
def test_a_damaged_time_is_read_the_same_whatever_follows_it(spelling, cut, junk):
    text = spelled(spelling, datetime.fromtimestamp(T, UTC)).encode()[:cut] + junk
    events = [msgpack.packb({"id": 1, "time": text, key: 0}) for key in (0x30, 0x20, 0x5D, 0x63)]
    assert len(set(KeyReader(Impressions()).read(Batch.of(events)).time_ms.tolist())) == 1


def test_a_time_whose_zone_is_in_doubt_is_refused():
    times = [
        "2024-03-13 09:00:00 CET",
        "2024-03-13T09:00:00[Europe/Berlin]",
        "Wed Mar 13 09:00:00 CST 2024",
        "13 Mar 2024 09:00:00 PM",
        "31/Feb/2024:09:00:00 +0100",
        msgpack.ExtType(0, struct.pack(">II", T, 10**9)),
        msgpack.ExtType(1, bytes(8)),
    ]
    assert set(keys(times=times).problems.tolist()) == {Problem.BAD_TIME}
