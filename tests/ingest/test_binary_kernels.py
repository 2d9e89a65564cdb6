"""The Avro and Protobuf kernels give the libraries' events, and decline only what they do not cover."""

import json
import os
import random
import subprocess
import sys
from itertools import product
from pathlib import Path

import msgpack
import numpy as np
import pytest
from google.protobuf import struct_pb2, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from streamer.events.batch import Batch
from streamer.events.encoding import MALFORMED_EVENT, from_python
from streamer.events.limits import MAX_EVENT_BYTES
from streamer.ingest import framing
from streamer.ingest.avro import AvroTranscoder
from tests.cluster.registry import Registry
from tests.cluster.test_avro import decimal, logical, record
from tests.cluster.test_protobuf import REQUEST, decoder_of, serialize
from tests.ingest import random_avro, random_protobuf
from tests.ingest.random_values import varint, zigzag
from tests.protos import DESCRIPTOR_SET, BidRequest, Click

ODD_FILE = """
name: "odd.proto" dependency: "google/protobuf/struct.proto"
enum_type { name: "Closed" value { name: "A" number: 0 } }
message_type {
  name: "Odd"
  field { name: "next" number: 1 type: TYPE_MESSAGE type_name: ".Odd" }
  field { name: "closed" number: 2 type: TYPE_ENUM type_name: ".Closed" }
  field { name: "items" number: 3 label: LABEL_REPEATED type: TYPE_INT32 }
  field { name: "left" number: 4 type: TYPE_INT32 oneof_index: 0 }
  field { name: "right" number: 5 type: TYPE_INT32 oneof_index: 0 }
  field { name: "free" number: 6 type: TYPE_MESSAGE type_name: ".google.protobuf.Struct" }
  field { name: "pairs" number: 7 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "PairsEntry" }
  field { name: "group" number: 8 type: TYPE_GROUP type_name: "Group" }
  oneof_decl { name: "side" }
  nested_type { name: "Group" }
  nested_type {
    name: "PairsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_INT32 } field { name: "value" number: 2 type: TYPE_INT32 }
  }
}
"""


@pytest.fixture
def left_to_library(monkeypatch):
    messages = []
    transcode = framing.transcode

    def noting(message, read):
        messages.append(message)
        return transcode(message, read)

    monkeypatch.setattr(framing, "transcode", noting)
    return messages


@pytest.mark.parametrize("module", [random_avro, random_protobuf], ids=["avro", "protobuf"])
def test_random_messages_of_random_schemas_are_covered_and_equal_the_librarys(module):
    rng = random.Random(0)
    for _ in range(80):
        assert not any(module.random_case(rng, 8).declined())


@pytest.mark.slow
def test_damaged_messages_never_reach_out_of_bounds_or_give_another_event(request):
    env = os.environ | {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_OPT": "0",  # Optimising would take longer than the run.
        "NUMBA_CACHE_DIR": str(request.config.cache.mkdir("checked_binary")),
    }
    command = [sys.executable, "-m", "tests.ingest.fuzz_binary", "1", "40"]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert len(outcomes) == 4
    assert min(outcomes.values()) > 1000


def test_a_float_is_the_shortest_number_that_gives_its_bits():
    rng = np.random.default_rng(0)
    # Below a power of two, floats lie twice as close as above it.
    powers = (np.arange(512) << 23)[:, None] + [0, 1, 2**22, 2**23 - 1]
    floats = np.concatenate([rng.integers(2**32, size=40_000), powers.ravel()]).astype("<u4").view("<f4")
    declined = np.array(random_avro.case_of("float", [each.tobytes() for each in floats]).declined())
    assert not declined[(abs(floats) > 1e-4) & (abs(floats) < 1e5)].any()
    assert declined[(abs(floats) > 1e-13) & (abs(floats) < 1e21)].mean() < 0.01


def test_exactly_the_valid_utf8_is_taken():
    edges = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    firsts = [0x80, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5]
    texts = [bytes(each) for size in range(4) for each in product(firsts, *[edges] * size)]
    declined = random_avro.case_of("string", [zigzag(len(text)) + text for text in texts]).declined()
    assert declined == [text.decode(errors="ignore").encode() != text for text in texts]


def test_long_texts_and_lists_get_their_longer_headers():
    sizes = [255, 256, 65_535, 65_536]
    for kind in ("string", "bytes"):
        assert not any(random_avro.case_of(kind, [zigzag(size) + bytes(size) for size in sizes]).declined())
    messages = [BidRequest(imp=[{"sizes": [1] * size}]).SerializeToString() for size in sizes]
    assert not any(random_protobuf.case_of(BidRequest.DESCRIPTOR, messages).declined())


NUMBERS = {"type": "map", "values": "int"}
NULLS = {"type": "array", "items": "null"}
#: A schema, a message that is covered, and one that is not.
AVRO_EDGES = {
    "a key twice": (NUMBERS, b"\x04\x02a\x02\x02b\x04\x00", b"\x04\x02a\x02\x02a\x04\x00"),
    "a second block": (NULLS, b"\x04\x00", b"\x02\x02\x00"),
    "a vast count": (NULLS, zigzag(2048) + b"\x00", zigzag(-(2**63)) + b"\x00\x00"),
    "a vast event": (
        {"type": "array", "items": NULLS},
        zigzag(100) + (zigzag(2048) + b"\x00") * 100 + b"\x00",
        zigzag(200) + (zigzag(2048) + b"\x00") * 200 + b"\x00",
    ),
    "deep nesting": (record("Link", next=["null", "Link"]), b"\x02" * 15 + b"\x00", b"\x02" * 16 + b"\x00"),
    "a record within itself": (["null", record("Loop", again="Loop")], b"\x00", b"\x02"),
    "a time of day": (["null", logical("int", "time-millis")], b"\x00", b"\x02\x02"),
    "the year 0": (logical("int", "date"), zigzag(-719_162), zigzag(-719_163)),
    "the year 10000": (logical("int", "date"), zigzag(2_932_896), zigzag(2_932_897)),
    "a uuid without hyphens": (logical("string", "uuid"), zigzag(31) + b"a" * 31, zigzag(32) + b"a" * 32),
    "a decimal of 65 bits": (decimal(0), b"\x10\x80" + bytes(7), b"\x12\x00\x80" + bytes(7)),
    "a fraction of 54 bits": (decimal(1), b"\x0e\x20" + bytes(6), b"\x0e\x20" + bytes(5) + b"\x01"),
    "a field twice": (
        ["null", {"type": "record", "name": "R", "fields": [{"name": "a", "type": "null"}] * 2}],
        b"\x00",
        b"\x02",
    ),
}


@pytest.mark.parametrize("edge", AVRO_EDGES)
def test_unusual_avro_is_declined(edge):
    schema, *messages = AVRO_EDGES[edge]
    assert random_avro.case_of(schema, messages).declined() == [False, True]


def nested(depth):
    message = b""
    for _ in range(depth):
        message = b"\x0a" + varint(len(message)) + message
    return message


def pairs(keys):
    entries = [b"\x08" + varint(key) for key in keys]
    return b"".join(b"\x3a" + varint(len(entry)) + entry for entry in entries)


#: A message that is covered, and one that is not.
PROTOBUF_EDGES = {
    "deep nesting": (nested(15), nested(16)),
    "a field twice": (nested(1), nested(1) * 2),
    "a number that a closed enum lacks": (b"\x10\x00", b"\x10\x01"),
    "a list in two parts": (b"\x18\x01\x18\x02\x10\x00", b"\x18\x01\x10\x00\x18\x02"),
    "a packed list in two parts": (b"\x1a\x02\x01\x02", b"\x1a\x01\x01\x1a\x01\x02"),
    "a packed list cut short": (b"\x1a\x02\x81\x02", b"\x1a\x02\x01\x82"),
    "both of a oneof": (b"\x28\x01", b"\x20\x01\x28\x01"),
    "another wire type": (b"\x20\x01", b"\x22\x00"),
    "a Struct": (b"", b"\x32\x00"),
    "a group": (b"", b"\x43\x44"),
    "a key twice": (pairs([0, 1]), pairs([0]) + b"\x3a\x00"),
    "a large map": (pairs(range(256)), pairs(range(257))),
    "more in an entry": (b"\x3a\x02\x10\x01", b"\x3a\x02\x18\x01"),
}


@pytest.mark.parametrize("edge", PROTOBUF_EDGES)
def test_unusual_protobuf_is_declined(edge):
    pool = DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(ODD_FILE, FileDescriptorProto()))
    case = random_protobuf.case_of(pool.FindMessageTypeByName("Odd"), PROTOBUF_EDGES[edge])
    assert case.declined() == [False, True]


def test_a_batch_of_several_schemas_keeps_its_order_and_only_odd_messages_reach_the_library(left_to_library):
    with Registry() as registry:
        # This key is far longer than its messages, so the kernel runs out of room and resumes.
        numbers = registry.header(record("Number", **{"n" * 5000: "int"}))
        texts = registry.header(record("Text", t="string"))
        covered = {numbers + zigzag(n): from_python({"n" * 5000: n}) for n in range(50)}
        covered[texts + b"\x02a"] = from_python({"t": "a"})
        too_large = texts + zigzag(MAX_EVENT_BYTES) + bytes(MAX_EVENT_BYTES)
        odd = {
            texts + b"\x02\xff": from_python({"t": "\ufffd"}),
            texts: MALFORMED_EVENT,
            (9).to_bytes(5) + b"\x00": MALFORMED_EVENT,
            b"{}": MALFORMED_EVENT,
            b"": b"",
            too_large: too_large,
        }
        messages = [*covered, *odd] * 3
        random.Random(0).shuffle(messages)
        decode = AvroTranscoder({"url": registry.url}, "events")
        events = decode(Batch.of([b"before", *messages]).slice(1, len(messages) + 1))
    assert list(events) == [(covered | odd)[message] for message in messages]
    assert left_to_library == [message for message in messages if message in odd]
    assert len(decode(Batch.of([]))) == 0


def test_protobuf_reaches_the_kernel_with_any_usual_prefix(tmp_path, left_to_library):
    originals = [REQUEST, Click(), BidRequest.Imp(tagid=3), REQUEST]
    (tmp_path / "rtb.desc").write_bytes(DESCRIPTOR_SET)
    described = decoder_of(tmp_path, descriptor="rtb.desc", message="rtb.BidRequest")
    with Registry() as registry:
        framed = [serialize(registry, message) for message in originals]
        assert decoder_of(tmp_path, registry)(framed) == list(map(from_python, originals))
    assert described([framed[0], REQUEST.SerializeToString()]) == [from_python(REQUEST)] * 2
    assert not left_to_library
    # An index of two bytes, and a path through three types.
    unusual = [framed[0][:5] + path + b"\x0a\x01a" for path in (b"\x02\x80\x01", b"\x06\x00\x00\x00")]
    assert list(map(msgpack.unpackb, described(unusual))) == [{"id": "a"}] * 2
    assert left_to_library == unusual
