import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from streamer.serving.packing import pack

from streamer import EventError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python_many

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.datetimes(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=20))
def test_events_packed_together_have_the_bytes_that_they_have_alone(events):
    assert list(Batch(*pack(events))) == from_python_many(events)


@pytest.mark.parametrize("value", [object(), msgspec.msgpack.Ext(-5, b"reserved")])
def test_a_bad_candidate_is_named_among_good_ones(model, value):
    candidates = [{"ad": 1, "bid": 1}, {"ad": value, "bid": 1}, {"ad": 2, "bid": 1}]
    with pytest.raises(EventError) as raised:
        model.rank(candidates)
    assert raised.value.index == 1
