import json

import msgpack
import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer.frames.packing import pack
from streamer.prepare.keys import KeyReader
from streamer_replay.encode import to_events, to_examples, to_json
from streamer_replay.log import Events, LogRows
from streamer_replay.records import merge_logs, merge_rows
from tests.replay.reading import configured

T = 1_700_000_000_000
SCALARS = {
    "signed": (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(-40, 70_000)),
    "small": (pa.int8(), st.integers(-128, 127)),
    "unsigned": (pa.uint64(), st.integers(0, 2**64 - 1)),
    "real": (pa.float64(), st.floats(allow_nan=False)),
    "flag": (pa.bool_(), st.booleans()),
    "text": (pa.string(), st.text(max_size=40)),
}
MEMBERS = {name: st.none() | values for name, (_, values) in SCALARS.items()}
INNER = pa.struct({name: kind for name, (kind, _) in SCALARS.items()})
OUTER = pa.struct({"inner": INNER, "maps": pa.list_(INNER), "words": pa.large_list(pa.string())})
VALUES = st.none() | st.fixed_dictionaries(
    {
        "inner": st.none() | st.fixed_dictionaries(MEMBERS),
        "maps": st.none() | st.lists(st.none() | st.fixed_dictionaries(MEMBERS), max_size=2),
        "words": st.none() | st.lists(MEMBERS["text"], max_size=20),
    }
)


def without_nulls(value):
    if isinstance(value, dict):
        members = {key: without_nulls(member) for key, member in value.items()}
        return {key: member for key, member in members.items() if member is not None} or None
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def rows(times, click_times):
    ids = pa.array([f"i{time}" for time in times])
    labels = np.array([time is not None for time in click_times], np.uint8)
    clicked = np.array([T + (time or 0) for time in click_times])
    return LogRows(pa.record_batch({"ad": times}), ids, T + np.array(times), labels, clicked)


def order(batches):
    return [
        (time - T, "click" if is_click else "shown")
        for records in batches
        for time, is_click in zip(records.time_ms, records.is_click, strict=True)
    ]


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=5), st.integers(0, 2))
def test_packed_values_are_what_the_msgpack_library_reads_back(values, offset):
    packed = pack(pa.array(values, OUTER).slice(min(offset, len(values))))
    assert [msgpack.unpackb(one) if one else None for one in packed] == without_nulls(values[offset:])


def test_long_texts_and_lists_get_wide_lengths():
    for size in (15, 16, 31, 32, 65_535, 65_536):
        for value in ("x" * size, [1] * size):
            assert msgpack.unpackb(pack(pa.array([value])).event(0)) == value


def test_nested_and_compound_ids_go_where_the_configuration_says():
    source = {"id": ["search.id", "slot"], "time": "meta.at"}
    config = configured(impressions=source, clicks=source)
    fields = pa.RecordBatch.from_pylist([{"search": {"query": "tv"}, "user.age": 30}])
    ids = pa.array([{"first": "007", "second": 2}])
    examples = to_examples(
        LogRows(fields, ids, np.array([T]), np.ones(1, np.uint8), np.array([T + 5])), config
    )
    expected = {"search": {"query": "tv", "id": "007"}, "user": {"age": 30}, "slot": 2, "meta": {"at": T}}
    assert msgpack.unpackb(examples.events.event(0)) == expected
    assert [json.loads(text) for text in to_json(examples.events)] == [expected]


def test_times_of_1970_are_not_taken_for_seconds():
    source = configured().impressions
    time_ms = np.array([0, 1001, 86_400_000, T + 1])
    events = to_events(None, pa.array([1, 2, 3, 4]), time_ms, source)
    assert KeyReader(source).read(events).time_ms.tolist() == time_ms.tolist()


def test_a_click_waits_for_the_impressions_before_it():
    merged = merge_rows([rows([0, 10], [25, 10]), rows([20, 30], [None, 99])], configured())
    assert order(merged) == [
        *[(0, "shown"), (10, "shown"), (10, "click"), (20, "shown")],
        *[(25, "click"), (30, "shown"), (99, "click")],
    ]


@settings(max_examples=40)
@given(*[st.lists(st.integers(0, 9), max_size=9).map(sorted)] * 2)
def test_two_logs_merge_by_time_however_they_are_batched(shown, clicked):
    def batches(times):
        parts = np.array_split(np.array(times, np.int64), 3)
        return [Events(None, pa.array(part), T + part) for part in parts]

    merged = order(merge_logs(batches(shown), batches(clicked), configured()))
    assert [time for time, _ in merged] == sorted(shown + clicked)
    assert [time for time, kind in merged if kind == "click"] == clicked
