"""The JSON kernel gives the bytes that msgspec gives, and gives up only what is unusual."""

import json
import random
import re
import struct
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.events.batch import Batch
from streamer.events.encoding import from_json
from streamer.events.json_events import json_to_events, scan
from streamer.events.limits import MAX_DEPTH, MAX_EVENT_BYTES, MAX_ITEMS
from streamer.ingest.decoders import decode_json
from tests.events.fuzz import JSON_SEEDS, mutate_json

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 10**19)
    | st.decimals(-1000, 1000, places=3).map(float)
    | st.text(max_size=40)
    | st.text('a"\\/\n\0é東😀', max_size=300),
    lambda inner: st.lists(inner, max_size=20) | st.dictionaries(st.text(max_size=12), inner, max_size=20),
    max_leaves=40,
)


def by_msgspec(message):
    try:
        return msgspec.msgpack.encode(msgspec.json.decode(message))
    except msgspec.DecodeError:
        if not re.search(rb"(?i)\\ud[89a-f]", message):
            raise
        return from_json([message])[0]  # Half of a surrogate pair is a "?" there too.


def count_taken(messages):
    """Whatever the kernel takes, msgspec must take too, and give the same bytes for."""
    taken = [
        (message, event) for message, event in zip(messages, scan(Batch.of(messages)), strict=True) if event
    ]
    for message, event in taken:
        assert event == by_msgspec(message), message
    return len(taken)


@given(st.lists(VALUES, max_size=3), st.booleans(), st.sampled_from([None, 0, 2, "\t\r"]))
@pytest.mark.slow
def test_plain_json_needs_no_fallback_however_it_is_spelled(values, ensure_ascii, indent):
    messages = [json.dumps(value, ensure_ascii=ensure_ascii, indent=indent).encode() for value in values]
    assert count_taken(messages) == len(messages)


def test_every_width_of_number_text_list_and_map_is_the_shortest():
    numbers = [sign * 2**bits + step for bits in range(63) for step in (-1, 0, 1) for sign in (1, -1)]
    values = [*numbers, -(2**63), 2**63, 10**19, *("x" * size for size in (31, 32, 255, 256, 65535, 65536))]
    for size in (0, 15, 16, 255, 256, MAX_ITEMS):
        values += [[0.5] * size, {f"key{i}": [i] for i in range(size)}]
    messages = [json.dumps({"a": value, "z": 1}).encode() for value in values]
    assert count_taken(messages) == len(messages)


def test_floats_are_exact_and_few_are_given_up():
    rng = random.Random(1)
    usual = [repr(rng.uniform(-1, 1) * 10 ** rng.randint(-40, 40)) for _ in range(30_000)]
    usual += [f"{rng.getrandbits(rng.randint(1, 63))}E{rng.randint(-70, 70):+}" for _ in range(30_000)]
    assert count_taken([text.encode() for text in usual]) > 0.99 * len(usual)
    # Rounding is hardest next to the middle between two floats.
    hard = [
        "0.0",
        "-0.0",
        "-0",
        "0e999",
        "1e22",
        "1e23",
        "9007199254740993.0",
        "9007199254740991.9",
        "5e-324",
    ]
    for _ in range(10_000):
        bits = rng.randrange(900 << 52, 1150 << 52) | rng.choice([0, 2**52 - 1])
        middle = sum(map(Decimal, struct.unpack("2d", struct.pack("2Q", bits, bits + 1)))) / 2
        hard += [f"{middle:.{digits}e}" for digits in (16, 17, 18)]
    assert count_taken([text.encode() for text in hard]) > len(hard) / 2


@pytest.mark.parametrize(
    "odd",
    [
        *(
            b"",
            b" ",
            b"{",
            b"{}}",
            b"{} {}",
            b"[1,]",
            b'{"a":1,}',
            b'{"a"}',
            b"{1:2}",
            b"[}",
            b"{}\0",
            b"nul",
        ),
        *(b"01", b"-", b"1.", b".5", b"+1", b"1e", b"1e+", b"NaN", b"-Infinity", b"1e999", b"1e" + b"9" * 19),
        *(b"18446744073709551616", b"-9223372036854775809", b"0." + b"1" * 30, b"\xef\xbb\xbf{}"),
        *(
            b'"\\u12g4"',
            b'"\\x"',
            b'"\n"',
            b'"a',
            b'"\\',
            b'"\xc3\\u00a9"',
        ),
        *(b'"\xff"', b'"\xc0\x80"', b'"\xed\xa0\x80"', b'"\xf4\x90\x80\x80"', b'"\xe2\x82"', b'"\x80"'),
        *(b'{"a":{"b":1},"c":{"d":2},"a":{}}', b'{"a":1,"\\u0061":2}'),
        pytest.param(b"[" * (MAX_DEPTH + 1) + b"]" * (MAX_DEPTH + 1), id="deep"),
        pytest.param(json.dumps([0] * (MAX_ITEMS + 1)).encode(), id="many"),
        pytest.param(json.dumps("x" * MAX_EVENT_BYTES).encode(), id="large"),
    ],
)
def test_anything_odd_is_left_to_the_fallback_and_spares_its_neighbours(odd):
    messages = [b'{"a":1}', odd, b'"b"']
    assert scan(Batch.of(messages)).sizes.tolist() == [4, 0, 2]
    assert list(json_to_events(Batch.of(messages))) == from_json(messages)


def test_half_of_a_surrogate_pair_is_a_question_mark():
    scanned = scan(Batch.of([b'"\\ud800"', b'"\\udc00\\ud800a"']))
    assert list(map(msgspec.msgpack.decode, scanned)) == ["?", "??a"]


def test_damaged_json_gives_what_it_gave_through_python():
    rng = random.Random(2)
    messages = [mutate_json(rng.choice(JSON_SEEDS), rng) for _ in range(30_000)]
    assert 3000 < count_taken(messages) < 27_000
    assert list(json_to_events(Batch.of(messages))) == from_json(messages)


def test_a_batch_that_grows_gets_the_room():
    messages = [b"[" + b"0.1," * 50 + b"1e1]"] * 100
    assert count_taken(messages) == len(messages)


def test_confluents_header_is_cut_off_only_where_there_is_one():
    messages = [b"skipped", b'\0\0\0\0\7{"a":1}', b'{"a":2}', b"", b"\0\0", b"\0\0\0\0\7"]
    payloads = [b'{"a":1}', b'{"a":2}', b"", b"\0\0", b""]
    assert list(decode_json(Batch.of(messages).slice(1, 6))) == from_json(payloads)
    assert not len(decode_json(Batch.of([])))
