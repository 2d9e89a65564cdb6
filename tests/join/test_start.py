import pytest

from streamer.config import parse_config
from streamer.formats.positions import Position
from streamer.formats.topic_ids import NO_ID
from streamer.join.feeds import TopicExtent
from streamer.join.start import find_start


@pytest.mark.parametrize(("stored_id", "offset"), [("now", 900), ("", 900), (NO_ID, 900), ("deleted", 0)])
def test_offsets_into_an_impression_topic_that_was_deleted_are_dropped(stored_id, offset):
    config = parse_config({"features": {"categorical": ["ad"]}})
    committed = {0: Position(next_offset=900, reread_offset=900, impressions_topic_id=stored_id)}
    extent = TopicExtent("now", {0: 0}, lambda _: {0: 0})
    position = find_start(config, [0], committed, extent, extent, now_ms=0).positions[0]
    assert (position.next_offset, position.reread_offset) == (offset, offset)
    assert Position.decode(offset, position.encode()).impressions_topic_id == "now"
