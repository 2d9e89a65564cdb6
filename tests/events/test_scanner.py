"""The compiled scanner against the msgpack, xxhash and datetime libraries."""

import json
from datetime import UTC, datetime, timedelta, timezone

import msgpack
import pytest
import xxhash
from hypothesis import example, given
from hypothesis import strategies as st

from streamer.config.sources import Impressions
from streamer.events.batch import Batch
from streamer.events.encoding import from_json, to_json, to_python
from streamer.events.hashing import hash_text
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_ITEMS, Problem
from streamer.events.redact import Redactor
from streamer.events.times import to_ms
from streamer.prepare.keys import KeyReader
from tests.strategies import EVENTS


def read(*events, **source):
    packed = [event if isinstance(event, bytes) else msgpack.packb(event) for event in events]
    return KeyReader(Impressions(**source)).read(Batch.of(packed))


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@given(st.text(max_size=150))
def test_the_hash_is_xxh64(text):
    assert hash_text(text) == xxhash.xxh64_intdigest(text.encode())


@given(EVENTS, st.data())
def test_the_scanner_accepts_what_msgpack_wrote_and_no_shorter_or_longer_bytes(event, data):
    packed = msgpack.packb({**event, "id": 1, "time": 2}, use_single_float=False)
    cut = data.draw(st.integers(1, len(packed) - 1))
    assert read(packed, packed[:cut], packed + b"\0").problems.tolist() == [
        0,
        Problem.MALFORMED,
        Problem.MALFORMED,
    ]


def test_an_id_is_the_same_as_integer_float_and_text():
    keys = read(
        *({"id": id_, "time": 1} for id_ in (7, 7.0, "7", b"7", "07", 2**64 - 1, str(2**64 - 1), -7, "-7"))
    )
    assert [keys.ids.tolist().index(id_) for id_ in keys.ids] == [0, 0, 0, 0, 4, 5, 5, 7, 7]
    assert not keys.problems.any()


def test_a_compound_id_keeps_its_parts_apart_and_reaches_into_maps():
    events = [
        {"a": "ab", "b": {"c": "c"}},
        {"a": "a", "b": {"c": "bc"}},
        {"b.c": "c", "a": "ab"},
        {"a": "ab"},
    ]
    keys = read(*({**event, "time": 1} for event in events), id=("a", "b.c"))
    assert keys.ids[0] == keys.ids[2] != keys.ids[1]
    assert keys.problems.tolist() == [0, 0, 0, Problem.NO_ID]


@given(st.datetimes(datetime(1974, 1, 1), datetime(2200, 1, 1)), st.integers(-720, 840))
@example(datetime(2107, 1, 1, microsecond=999), 0)
def test_every_spelling_of_a_time_gives_the_same_millisecond(naive, zone_minutes):
    moment = naive.replace(tzinfo=UTC)
    micros = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    local = moment.astimezone(timezone(timedelta(minutes=zone_minutes)))
    spellings = [
        *(micros / 1e6, micros // 1000, float(micros // 1000), str(micros // 1000), micros, micros * 1000),
        *(naive.isoformat(), naive.isoformat(" "), naive.isoformat() + "Z", local.isoformat()),
        *(local.strftime("%Y%m%dT%H%M%S,%f%z"), msgpack.Timestamp.from_unix_nano(micros * 1000)),
    ]
    assert read(*({"id": 1, "time": each} for each in spellings)).time_ms.tolist() == [to_ms(moment)] * len(
        spellings
    )


@pytest.mark.parametrize(
    ("event", "problem"),
    [
        (b"", Problem.EMPTY),
        (b"\xc1", Problem.MALFORMED),
        (b"\xdf\xff\xff\xff\xff", Problem.TOO_MANY_ITEMS),
        (b"\x81\xdb\xff\xff\xff\xff", Problem.MALFORMED),
        (b'{"id": 1, "time": 1}', Problem.NOT_A_MAP),
        ({"id": 1, "time": 1, "a": "x" * MAX_EVENT_BYTES}, Problem.TOO_LARGE),
        ({"id": 1, "time": 1, "a": nested(MAX_DEPTH - 1)}, Problem.NONE),
        ({"id": 1, "time": 1, "a": nested(MAX_DEPTH)}, Problem.TOO_DEEP),
        ({"id": 1, "time": 1, "a": [0] * MAX_ITEMS}, Problem.NONE),
        ({"id": 1, "time": 1, "a": [0] * (MAX_ITEMS + 1)}, Problem.TOO_MANY_ITEMS),
        *(({"id": id_, "time": 1}, Problem.NO_ID) for id_ in (None, "")),
        *(({"id": id_, "time": 1}, Problem.BAD_ID) for id_ in (1.5, True, [1], float("nan"), float("inf"))),
        ({"id": 1}, Problem.NO_TIME),
        *(
            ({"id": 1, "time": time}, Problem.BAD_TIME)
            for time in (
                -1,
                True,
                [],
                2**64 - 1,
                1e308,
                float("nan"),
                "soon",
                "2015-02-29",
                "2015-05-18T24:00",
                "01/02/2024",
            )
        ),
    ],
    ids=lambda value: value.reason if isinstance(value, Problem) else "",
)
def test_a_bad_event_is_named_and_its_neighbours_are_untouched(event, problem):
    good = {"id": 1, "time": 1}
    assert read(good, event, good).problems.tolist() == [0, problem, 0]


def test_json_has_the_same_faults_and_takes_what_python_writes():
    lines = [b"", b"{", b"\xff", b"[1]", b"[" * 100_000, b" " * (MAX_EVENT_BYTES + 1)]
    lines += [
        json.dumps({"id": id_, "time": 1, "x": float("nan"), "y": "\ud83d"}).encode()
        for id_ in (10**30, str(10**30))
    ]
    keys = read(*from_json(lines))
    reasons = ["empty", "malformed", "malformed", "not_a_map", "too_deep", "too_large", "none", "none"]
    assert [Problem(problem).reason for problem in keys.problems] == reasons
    assert keys.ids[-1] == keys.ids[-2]


def test_any_accepted_event_can_be_printed_as_json():
    event = {1: b"\xff", None: msgpack.Timestamp(0), "x": float("inf"), "e": msgpack.ExtType(5, b"a")}
    assert json.loads(to_json(to_python(msgpack.packb(event)))) == {
        "1": "/w==",
        "None": "1970-01-01T00:00:00.000Z",
        "x": None,
        "e": [5, "YQ=="],
    }


def without(value, names):
    if isinstance(value, list):
        return [without(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {
        key: [name.removeprefix(f"{key}.") for name in names if name.startswith(f"{key}.")] for key in value
    }
    kept = [key for key in value if not any(f"{key}.".startswith(f"{name}.") for name in names)]
    return {key: without(value[key], inner[key]) for key in kept}


@given(st.lists(EVENTS, max_size=3), st.integers(0, 300))
def test_dropped_fields_are_gone_and_the_rest_is_as_it_was(events, padding):
    events = [
        {**event, "a.z": 1, "b.c.z": 2, "ab.z": 3, **{f"pad{i}": i for i in range(padding)}}
        for event in events
    ]
    names = ["a", "b.c", "c.a.b"]
    redacted = Redactor(names).redact(Batch.of(list(map(msgpack.packb, events))))
    assert [repr(to_python(raw)) for raw in redacted] == [repr(without(event, names)) for event in events]
