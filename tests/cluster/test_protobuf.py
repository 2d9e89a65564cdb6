"""Protobuf gives the same events from a descriptor set, through a registry and in a scorer."""

import base64
import random

import msgpack
import pytest
from confluent_kafka import KafkaException
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import EDITION_2023, FeatureSet, FileDescriptorProto

from streamer.config import parse_config
from streamer.errors import ConfigError
from streamer.events.batch import Batch
from streamer.events.encoding import MALFORMED_EVENT, from_python
from streamer.ingest.decoders import decoder
from streamer.ingest.protobuf import detect_message
from tests.cluster.registry import Registry
from tests.protos import DESCRIPTOR_SET, FILES, BidRequest, Click

REQUEST = BidRequest(
    id="r1",
    imp=[
        {"id": "1", "tagid": 7, "bidfloor": 0.1, "pos": 0, "seen": {}, "bids": {"a": 0.3}, "sizes": [2**63]},
        {},
    ],
    device={},
    shown_at={"seconds": 1_773_388_800, "nanos": 250_000_000},
)
EVENT = {
    "id": "r1",
    "imp": [
        {"id": "1", "tagid": 7, "bidfloor": 0.1, "pos": 0, "seen": 0, "bids": {"a": 0.3}, "sizes": [2**63]},
        {"id": "", "tagid": 0, "bidfloor": 0},
    ],
    "device": {"devicetype": "PHONE"},
    "shown_at": 1_773_388_800_250,
}


def decoder_of(folder, registry=None, **source):
    settings = {
        "impressions": {"topic": "events", "format": "protobuf", **source},
        "schema_registry": {"url": registry.url} if registry else {},
        "features": {"categorical": ["ad"]},
    }
    config = parse_config(settings, folder)
    decode = decoder(config, config.impressions)
    return lambda messages: list(decode(Batch.of(messages)))


def serialize(registry, message):
    client = SchemaRegistryClient({"url": registry.url})
    serializer = ProtobufSerializer(type(message), client, {"subject.name.strategy.type": "TOPIC"})
    return serializer(message, SerializationContext("events", MessageField.VALUE))


@pytest.fixture
def described(tmp_path):
    (tmp_path / "rtb.desc").write_bytes(DESCRIPTOR_SET)
    return decoder_of(tmp_path, descriptor="rtb.desc", message="rtb.BidRequest")


@pytest.fixture
def registry():
    with Registry() as made:
        yield made


def test_zeros_are_present_unless_a_field_tracks_presence_and_a_scorer_agrees(described):
    (event,) = described([REQUEST.SerializeToString()])
    assert msgpack.unpackb(event) == EVENT
    assert from_python(REQUEST) == event


def test_the_registry_gives_each_message_its_own_type_with_its_imports(registry, described, tmp_path):
    messages = [REQUEST, Click(request_id="r1"), BidRequest.Imp(tagid=3)]
    framed = [serialize(registry, message) for message in messages]
    assert list(map(msgpack.unpackb, decoder_of(tmp_path, registry)(framed))) == [
        EVENT,
        {"request_id": "r1", "imp_id": "", "time_ms": 0},
        {"id": "", "tagid": 3, "bidfloor": 0},
    ]
    assert msgpack.unpackb(described(framed[:1])[0]) == EVENT


def register(registry, file, imported=None):
    """The header of its messages. `imported` is the name of a file that was registered before."""
    references = [{"name": imported, "subject": imported, "version": 1}] if imported else []
    schema = base64.b64encode(file.SerializeToString()).decode()
    entry = {"schema": schema, "schemaType": "PROTOBUF", "references": references}
    return registry.add(entry, file.name).to_bytes(5)


def test_a_schema_that_is_only_a_public_import_stands_for_that_file(registry, tmp_path):
    register(registry, FILES[0])
    register(registry, FILES[1], "device.proto")
    for name, imported in [("inner.proto", "request.proto"), ("outer.proto", "inner.proto")]:
        wrapper = FileDescriptorProto(name=name, dependency=[imported], public_dependency=[0])
        header = register(registry, wrapper, imported)
    click = Click(request_id="r1")
    framed = [header + b"\0" + REQUEST.SerializeToString(), header + b"\2\2" + click.SerializeToString()]
    assert decoder_of(tmp_path, registry)(framed) == [from_python(REQUEST), from_python(click)]


def test_an_import_may_be_missing_unless_a_field_needs_it(registry, tmp_path, caplog):
    # option features.(pb.go).api_level = API_OPAQUE;
    features = FeatureSet.FromString(b"\xd2\x3e\x02\x10\x03")
    for_go = FileDescriptorProto(
        name="go.proto",
        syntax="editions",
        edition=EDITION_2023,
        dependency=["google/protobuf/go_features.proto"],
        options={"features": features},
        message_type=[FILES[1].message_type[1]],
    )
    click = Click(request_id="r1").SerializeToString()
    framed = [register(registry, file) + b"\0" + click for file in (for_go, FILES[1])]
    assert decoder_of(tmp_path, registry)(framed) == [from_python({"request_id": "r1"}), MALFORMED_EVENT]
    assert "'device.proto', which is missing" in caplog.text


def test_a_registry_that_is_away_rejects_nothing_and_another_kind_of_schema_is_rejected(registry, tmp_path):
    framed = serialize(registry, REQUEST)
    avro = registry.header("int") + b"\0\2"
    decode = decoder_of(tmp_path, registry)
    registry.failure = 503
    with pytest.raises(KafkaException):
        decode([framed])
    registry.failure = None
    assert decode([framed, avro]) == [from_python(REQUEST), MALFORMED_EVENT]


def test_damaged_messages_are_rejected_or_read_and_never_raise(registry, described, tmp_path):
    framed = serialize(registry, REQUEST)
    rng = random.Random(0)
    damaged = []
    for _ in range(3000):
        body = bytearray(framed[5 : rng.randint(6, len(framed))])
        body[rng.randrange(len(body))] = rng.randrange(256)
        damaged.append(framed[:5] + body)
    for decode in (described, decoder_of(tmp_path, registry)):
        events = decode(damaged)
        readable = [event for event in events if event != MALFORMED_EVENT]
        assert 0 < len(readable) < len(events)
        assert all(isinstance(msgpack.unpackb(event), dict) for event in readable)


@pytest.mark.parametrize(
    ("content", "message", "advice"),
    [
        (None, "rtb.Click", "cannot read the descriptor set"),
        (b'syntax = "proto3";', "rtb.Click", "protoc --include_imports"),
        (DESCRIPTOR_SET, "Click", "one of: rtb.Device, rtb.BidRequest, rtb.BidRequest.Imp, rtb.Click"),
    ],
    ids=["missing", "source text", "wrong name"],
)
def test_a_wrong_descriptor_or_name_is_explained(tmp_path, content, message, advice):
    if content:
        (tmp_path / "rtb.desc").write_bytes(content)
    with pytest.raises(ConfigError, match=advice):
        decoder_of(tmp_path, descriptor="rtb.desc", message=message)


def test_the_message_type_is_found_from_a_sample(tmp_path):
    (path := tmp_path / "rtb.desc").write_bytes(DESCRIPTOR_SET)
    click = Click(request_id="r1", imp_id="1", time_ms=1_773_388_800_250)
    assert detect_message(path, [REQUEST.SerializeToString()]) == "rtb.BidRequest"
    assert detect_message(path, [click.SerializeToString()]) == "rtb.Click"
    assert detect_message(path, [b"\xff\xff"]) is None
