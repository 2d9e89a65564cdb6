import json
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro
import pytest
from confluent_kafka import KafkaException

from benchmarks.rig import until
from streamer.admin.rejects import read_rejects
from streamer.config import Source, parse_config
from streamer.doctor.examination import examine
from streamer.errors import StreamerError
from streamer.events.batch import Batch
from streamer.events.encoding import from_json, to_python
from streamer.events.limits import Problem
from streamer.ingest.avro import AvroTranscoder
from streamer.ingest.avro_schemas import reader_of
from streamer.ingest.decoders import decoder
from streamer.ingest.framing import UnreadableSchemaError
from streamer.prepare.keys import KeyReader
from streamer.run import Service
from streamer_replay.init.topics import propose_from_topics
from streamer_replay.topics import prepare_topics
from tests.cluster.registry import Registry
from tests.pipeline import read_examples


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def decimal(scale, **more):
    return {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": scale, **more}


SIMPLE = record("Event", id="string", time={"type": "long", "logicalType": "timestamp-millis"}, ad="int")
RICH = record(
    "Impression",
    id=decimal(0),
    time={"type": "long", "logicalType": "timestamp-micros"},
    day={"type": "int", "logicalType": "date"},
    session={"type": "string", "logicalType": "uuid"},
    device={"type": "enum", "name": "Device", "symbols": ["phone", "desk"]},
    user=[
        "null",
        record("User", country=["null", "string"], age=["int", "string"], other=["null", "Device"]),
    ],
    price=["null", decimal(2)],
    floor=decimal(3, type="fixed", name="Floor", size=16),
    scores={"type": "array", "items": ["null", "float"]},
    extra={"type": "map", "values": "double"},
)


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


@pytest.fixture
def transcode(registry):
    decode = AvroTranscoder({"url": registry.url, "max.retries": 0}, "events")
    return lambda messages: list(decode(Batch.of(messages)))


def problems(events):
    return [Problem(each) for each in KeyReader(Source(topic="t")).read(Batch.of(events)).problems]


def stored(kind, value):
    body = BytesIO()
    fastavro.schemaless_writer(body, kind, value)
    return body.getvalue()


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def fixed(size, **more):
    return {"type": "fixed", "name": "Fixed", "size": size, **more}


def enum(*symbols, **more):
    return {"type": "enum", "name": "Enum", "symbols": symbols, **more}


def with_field(registry, field, body):
    """A good event, with one more field in front."""
    schema = record("Event", id="string", time="long")
    schema["fields"].insert(0, {"name": "odd", **field})
    return registry.header(schema) + body + stored("string", "a") + stored("long", 1_700_000_000_000)


def test_avro_gives_the_very_bytes_that_json_gives(registry, transcode):
    plain = {
        "id": 2**70 + 1,
        "time": 1_700_000_000_123_456,
        "day": "2023-11-14",
        "session": str(UUID(int=7)),
        "device": "desk",
        "user": {"country": "Ελλάδα", "age": 41, "other": "phone"},
        "price": 19.99,
        "floor": -0.125,
        "scores": [0.1, None, 1234.56],
        "extra": {"a": 0.3},
    }
    typed = plain | {
        "id": Decimal(plain["id"]),
        "time": datetime(2023, 11, 14, 22, 13, 20, 123456, UTC),
        "day": date(2023, 11, 14),
        "session": UUID(int=7),
        "price": Decimal("19.99"),
        "floor": Decimal("-0.125"),
    }
    empty = {"user": None, "price": None, "scores": []}
    from_avro = transcode(registry.serialize(RICH, [typed, typed | empty]))
    assert from_avro == from_json([json.dumps(event).encode() for event in (plain, plain | empty)])
    assert problems(from_avro) == [Problem.NONE] * 2


def test_each_message_is_read_with_its_own_schema_and_its_references(registry, transcode):
    registry.header(record("Place", city="string"), "place")
    place = {"name": "Place", "subject": "place", "version": 1}
    registry.header(record("Visit", home="Place"), "visit", references=[place])
    either = registry.header(
        ["Place", "Visit"], references=[{**place, "name": "Visit", "subject": "visit"}, place]
    )
    events = transcode([either + b"\x02\x08Oslo", registry.header(record("Old", n="int")) + b"\x0e"])
    assert list(map(to_python, events)) == [{"home": {"city": "Oslo"}}, {"n": 7}]


ODD_VALUES = {
    "empty uuid": (logical("string", "uuid"), b"\x00", ""),
    "no uuid": (logical("string", "uuid"), stored("string", "n/a"), "n/a"),
    "uuid in capitals": (logical("string", "uuid"), stored("string", "A" * 32), str(UUID("a" * 32))),
    "fixed uuid": (fixed(16, logicalType="uuid"), UUID(int=7).bytes, str(UUID(int=7))),
    "short fixed uuid": (fixed(2, logicalType="uuid"), b"ab", b"ab"),
    "last time of day": (logical("int", "time-millis"), stored("int", 86_399_999), "23:59:59.999000"),
    "24:00": (logical("int", "time-millis"), stored("int", 86_400_000), None),
    "negative time of day": (logical("long", "time-micros"), stored("int", -1), None),
    "late date": (logical("int", "date"), stored("int", 2**31 - 1), None),
    "year 0": (logical("int", "date"), stored("int", -719_163), None),
    "late timestamp": (logical("long", "timestamp-millis"), stored("long", 2**63 - 1), 2**63 - 1),
    "duration": (fixed(12, logicalType="duration"), struct.pack("<III", 1, 2, 3000), "P32DT3S"),
    "long duration": (fixed(12, logicalType="duration"), b"\xff" * 12, None),
    "short duration": (fixed(2, logicalType="duration"), b"ab", b"ab"),
    "date as text": (logical("string", "date"), stored("string", "today"), "today"),
    "unknown logical type": (logical("int", ["colour"]), b"\x0e", 7),
    "decimal in a long": (logical("long", "decimal", scale=2), b"\x0e", 7),
    "decimal past its precision": (decimal(1, precision=0), stored("bytes", b"\x7b"), 12.3),
    "negative scale": (decimal(-2), stored("bytes", b"\x07"), 700),
    "scale in words": (decimal("two"), stored("bytes", b"\x07"), b"\x07"),
    "vast scale": (decimal(-(10**9)), stored("bytes", b"\x07"), b"\x07"),
    "vast decimal": (decimal(0), stored("bytes", b"\x07" * 100_000), None),
    "decimal beyond a float": (decimal(1), stored("bytes", b"\x07" * 500), None),
    "infinite float": ("float", stored("float", float("inf")), float("inf")),
    "bad text": ("string", stored("bytes", b"\xff"), "\ufffd"),
    "bad key": ({"type": "map", "values": "int"}, b"\x02\x02\xff\x0e\x00", {"\ufffd": 7}),
    "odd symbols": (enum("1st", "1st", "é-é", default="none"), b"\x04", "é-é"),
    "no such symbol": (enum("a"), b"\x04", None),
    "negative symbol": (enum("a"), b"\x01", None),
    "fixed of no size": (fixed(0), b"", b""),
    "wrapped type": ({"type": {"type": ["null", "int"]}}, b"\x02\x0e", 7),
    "odd names": (record("my-type 1", **{"a-b": "int"}) | {"namespace": None}, b"\x0e", {"a-b": 7}),
    "a name used twice": (record("Event", n="int"), b"\x0e", {"n": 7}),
    "a name before its type": (record("Pair", a="Enum", b=enum("x")), b"\x00\x00", {"a": "x", "b": "x"}),
    "namespaces": (
        record("ns.Outer", a=enum("x"), b=enum("y", namespace="other"), c="Enum", d="other.Enum"),
        b"\x00" * 4,
        {"a": "x", "b": "y", "c": "x", "d": "y"},
    ),
}


def test_an_odd_value_or_type_rejects_no_event(registry, transcode):
    messages = [with_field(registry, {"type": kind}, body) for kind, body, _ in ODD_VALUES.values()]
    events = transcode(messages)
    assert dict(zip(ODD_VALUES, problems(events), strict=True)) == dict.fromkeys(ODD_VALUES, Problem.NONE)
    found = {case: to_python(event)["odd"] for case, event in zip(ODD_VALUES, events, strict=True)}
    assert found == {case: expected for case, (_, _, expected) in ODD_VALUES.items()}


def test_what_does_not_change_the_bytes_is_ignored(registry, transcode):
    field = {"type": "int", "default": "none", "aliases": "old", "order": 3, "doc": []}
    assert problems(transcode([with_field(registry, field, b"\x0e")])) == [Problem.NONE]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"schema": "{"}, "not JSON"),
        ({"schema": "[" * 100_000}, "cannot be parsed"),
        ({"schema": "syntax", "schemaType": "PROTOBUF"}, "PROTOBUF, not Avro"),
        ({"schema": json.dumps(record("Event", at="Place"))}, "define the type 'Place'"),
        ({"schema": json.dumps(fixed(-1))}, "the size -1"),
        ({"schema": '{"type": "array"}'}, "no valid 'items'"),
        (
            {"schema": '"Place"', "references": [{"name": "Place", "subject": "gone", "version": 1}]},
            "does not have version 1 of 'gone'",
        ),
    ],
)
def test_an_unreadable_schema_gives_rejects_and_logs_why_once(registry, transcode, caplog, entry, cause):
    bad = registry.add(entry, "events-value").to_bytes(5) + b"\x00"
    good = with_field(registry, {"type": "null"}, b"")
    for _ in range(2):
        assert problems(transcode([bad, good])) == [Problem.MALFORMED, Problem.NONE]
    (logged,) = [each.entry for each in caplog.records if each.name.startswith("streamer")]
    assert (logged["topic"], logged["schema_id"]) == ("events", 1)
    assert cause in logged["cause"]


def test_a_schema_that_is_registered_late_is_found(registry, transcode):
    message = (1).to_bytes(5) + b"\x0e"
    assert problems(transcode([message])) == [Problem.MALFORMED]
    registry.header(record("Late", n="int"))
    assert to_python(transcode([message])[0]) == {"n": 7}


def test_a_damaged_schema_gives_a_reader_or_a_cause():
    seeded = random.Random(0)
    junk = [None, True, -1, 1.5, "", "User", "record", "fixed", "enum", "map", "null", [], {}, [[]], [{}]]

    def damaged(schema):
        if seeded.random() < 0.02:
            return seeded.choice(junk)
        if isinstance(schema, dict):
            return {key: damaged(value) for key, value in schema.items() if seeded.random() > 0.01}
        return list(map(damaged, schema)) if isinstance(schema, list) else schema

    readers = []
    for _ in range(2000):
        with suppress(UnreadableSchemaError):
            readers.append(reader_of([json.dumps(damaged(RICH))]))
    assert 100 < len(readers) < 1900


@pytest.mark.parametrize(
    ("subject", "path", "settings"),
    [
        (":.eu:events-value", "", {}),
        (":.eu:events-value", "/contexts/.eu", {}),
        (":.eu:com.shop.Visit", "/contexts/.eu", {}),
        (":.eu:com.shop.Visit", "", {"subject": {"events": ":.eu:", "others": ":.us:"}}),
    ],
)
def test_an_id_and_its_references_are_read_in_the_topics_context(registry, subject, path, settings):
    references = [{"name": "Place", "subject": "place", "version": 1}]
    registry.header(record("Place", wrong="int"), "place")
    other = registry.header(record("Other", wrong="Place"), "others-value", references=references)
    registry.header(record("Place", zone="int"), ":.eu:place")
    header = registry.header(record("Visit", home="Place"), subject, references=references)
    assert header == other
    config = parse_config(
        {
            "features": {"categorical": ["ad"]},
            "impressions": {"topic": "events", "format": "avro"},
            "schema_registry": {"url": registry.url + path, **settings},
        }
    )
    (event,) = decoder(config, config.impressions)(Batch.of([header + b"\x0e"]))
    assert to_python(event) == {"home": {"zone": 7}}


@pytest.mark.parametrize("subject", ["com.shop.Visit", "events-com.shop.Visit"])
def test_subjects_may_be_named_after_records(registry, transcode, subject):
    (event,) = transcode([registry.header(record("com.shop.Visit", n="int"), subject) + b"\x0e"])
    assert to_python(event) == {"n": 7}


@pytest.mark.parametrize("path", ["/schemas/ids/2/versions", "/subjects/"])
def test_an_outage_among_the_references_rejects_nothing(registry, transcode, path):
    registry.header(record("Place", zone="int"), "place")
    header = registry.header("Place", references=[{"name": "Place", "subject": "place", "version": 1}])
    registry.failure = 503
    registry.failing_path = path
    with pytest.raises(KafkaException, match="schema registry"):
        transcode([header + b"\x0e"])
    registry.failure = None
    assert to_python(transcode([header + b"\x0e"])[0]) == {"zone": 7}


def test_bad_messages_are_rejected_and_their_neighbours_are_not(registry, transcode):
    (good,) = registry.serialize(SIMPLE, [{"id": "a", "time": 1_700_000_000_000, "ad": 1}])
    protobuf = registry.header("syntax", schemaType="PROTOBUF") + b"\x00"
    bad = [
        good[:-1],
        good + b"\x00",
        b"\x01" + good[1:],
        (99).to_bytes(5) + good[5:],
        protobuf,
        b"{}",
        b"\x00",
    ]
    assert problems(transcode([good, *bad, b"", good])) == [
        Problem.NONE,
        *[Problem.MALFORMED] * len(bad),
        Problem.EMPTY,
        Problem.NONE,
    ]


def test_a_small_message_cannot_exhaust_the_stack_or_the_memory(registry, transcode):
    chain = registry.header(record("Link", next=["null", "Link"]))
    nulls = registry.header(record("Nulls", items={"type": "array", "items": "null"}))
    messages = [chain + b"\x02" * 200_000 + b"\x00", chain + b"\x02\x00", nulls + b"\xfe" * 7 + b"\x01\x00"]
    assert problems(transcode([*messages, nulls + b"\x04\x00"])) == [
        Problem.TOO_DEEP,
        Problem.NO_ID,
        Problem.MALFORMED,
        Problem.NO_ID,
    ]


@pytest.mark.slow
def test_a_small_schema_cannot_either(registry, transcode):
    lists = [{"type": "array", "items": empty} for empty in (record("Empty"), fixed(0), {"type": "null"})]
    messages = [registry.header(each) + stored("long", 2**50) + b"\x00" for each in lists]
    doubling = [record("R0"), *(record(f"R{n + 1}", a=f"R{n}", b=f"R{n}") for n in range(60))]
    messages.append(registry.header(doubling) + stored("int", 60))
    chain = [record("R0"), *(record(f"R{n + 1}", a=f"R{n}") for n in range(3000))]
    messages.append(registry.header(chain) + stored("int", 3000))
    assert problems(transcode(messages)) == [*[Problem.MALFORMED] * 4, Problem.TOO_DEEP]


def test_random_bytes_are_malformed_exactly_when_they_do_not_fit_the_layout(registry, transcode):
    def bare(part):
        return "int" if part.get("type") == "enum" else {k: v for k, v in part.items() if k != "logicalType"}

    layout = json.loads(json.dumps(RICH).replace('"Device"]', '"int"]'), object_hook=bare)
    parsed = fastavro.parse_schema(layout)

    def fits(message):
        body = BytesIO(message[5:])
        with suppress(EOFError, LookupError, ValueError):
            fastavro.schemaless_reader(body, parsed, handle_unicode_errors="replace")
            return not body.read()
        return False

    header, seeded = registry.header(RICH), random.Random(0)
    alphabet = [0, 0, 0, 0, 2, 2, 4, 1, 48, 128, 254, 255]
    messages = [header + bytes(seeded.choices(alphabet, k=seeded.randrange(60))) for _ in range(5000)]
    assert [each != Problem.MALFORMED for each in problems(transcode(messages))] == list(map(fits, messages))


@pytest.mark.parametrize("failure", [500, 503, 401, 404, 403, 429, 200, "empty", "hang up"])
def test_a_registry_in_trouble_rejects_nothing(registry, transcode, failure):
    messages = registry.serialize(SIMPLE, [{"id": "a", "time": 1_700_000_000_000, "ad": 1}])
    registry.failure = failure
    with pytest.raises(KafkaException, match="schema registry"):
        transcode(messages)
    registry.failure = None
    assert problems(transcode(messages)) == [Problem.NONE]


def test_the_join_waits_out_a_registry_that_is_down(pipeline, registry):
    events = [{"id": f"i{i}", "time": 1_700_000_000_000 + 1000 * i, "ad": i % 5} for i in range(300)]
    pipeline.create_topics(1, 1)
    unreadable = registry.header(record("Event", at="Undefined")) + b"\x00"
    pipeline.send("impressions", [*registry.serialize(SIMPLE, events), b"\x00junk", unreadable])
    pipeline.send("clicks", registry.serialize(SIMPLE, events[::10]))
    findings = list(examine(pipeline.config))
    assert any('format = "avro"' in finding.fix for finding in findings), str(findings)
    avro = {"format": "avro"}
    config = pipeline.configure(impressions=avro, clicks=avro, schema_registry={"url": registry.url})
    found = propose_from_topics(
        config.kafka["bootstrap.servers"],
        config.impressions.topic,
        config.clicks.topic,
        registry=registry.url,
    )
    assert (found.live.clicks.format, found.live.clicks.id_paths, found.features) == (
        "avro",
        ("id",),
        {"ad": "categorical"},
    )
    with pytest.raises(StreamerError, match="does not write Avro"):
        prepare_topics(config)

    registry.failure = 503
    assert [finding.check for finding in examine(config) if finding.level == "fault"] == ["registry"]
    asked = registry.asked
    with ThreadPoolExecutor() as pool:
        running = pool.submit(Service(config, ["join"], drain=True).run)
        until(lambda: registry.asked >= asked + 3)
        registry.failure = None
        running.result()
    labels = [(example["id"], example["time"], example["label"]) for example in read_examples(config)]
    assert labels == [(event["id"], event["time"], int(i % 10 == 0)) for i, event in enumerate(events)]
    assert read_rejects(config)["total"] == 2
