"""A batch decodes to the same Python values as its events do one by one, whichever library reads it."""

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.events.batch import Batch
from streamer.events.encoding import to_python, to_python_many
from tests.strategies import EVENTS


def check(events):
    # By `repr`, since 1, 1.0 and True are equal, and NaN is not.
    assert repr(to_python_many(Batch.of(events))) == repr(list(map(to_python, events)))


@given(st.lists(EVENTS.map(msgpack.packb), max_size=3))
@pytest.mark.slow
def test_any_events(events):
    check(events)


@pytest.mark.parametrize(
    "value",
    [
        msgpack.packb([1, 1.0, True, None, "é", 2**64 - 1, -(2**63), float("nan")]),
        msgpack.packb(0.1, use_single_float=True),
        msgpack.packb(b"binary"),
        msgpack.packb({b"binary": 1}),
        msgpack.packb({7: 1}),
        msgpack.packb(msgpack.Timestamp(1_700_000_000, 5)),
        msgpack.packb(msgpack.ExtType(3, b"x")),
        msgpack.packb([[[[[[[msgpack.Timestamp(1)]]]]]]]),
        b"\xa2\xff\xfe",
        b"\x81\xa1\xff\x01",
        b"\x82\xa1a\x01\xa1a\x02",
    ],
)
def test_values_on_which_the_libraries_could_differ(value):
    check([b"\x81\xa1v" + value])
