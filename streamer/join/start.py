"""Where a new assignment begins to read, given what was committed and what the topics still hold."""

import json
import zlib
from collections.abc import Collection
from typing import NamedTuple

from streamer.config.schema import Config, Join
from streamer.errors import ConfigError
from streamer.events.times import to_ms
from streamer.formats.positions import MAX_CLICK_PARTITIONS, Position, Skip
from streamer.formats.topic_ids import same_topic
from streamer.join.feeds import TopicExtent


class Start(NamedTuple):
    impressions_topic_id: str
    impression_partitions: int
    positions: dict[int, Position]
    click_offsets: dict[int, int]
    #: Click partitions that have lost records which these impressions may need.
    truncated_click_partitions: set[int]


def find_start(
    config: Config,
    owned: Collection[int],
    committed: dict[int, Position],
    impressions: TopicExtent,
    clicks: TopicExtent,
    now_ms: int,
) -> Start:
    """`committed` holds the whole group's positions."""
    if len(clicks.first_offsets) > MAX_CLICK_PARTITIONS:
        raise ConfigError(f"the click topic may have at most {MAX_CLICK_PARTITIONS} partitions")
    for position in committed.values():
        _bring_up_to_date(position, config, impressions, clicks, now_ms)
    positions = {number: committed[number] for number in owned if number in committed}
    if new := set(owned) - set(committed):
        positions |= _first_positions(config, new, committed, impressions, clicks, now_ms)
    for number, position in positions.items():
        first_offset = impressions.first_offsets[number]
        position.count("expired", max(first_offset - position.next_offset, 0))
        if position.next_offset < first_offset:
            position.next_offset = first_offset
            position.next_place = 0
        position.reread_offset = max(position.reread_offset, first_offset)
    needed = [_needed_click_offsets(config.join, position, clicks) for position in positions.values()]
    lowest = {number: min(offsets[number] for offsets in needed) for number in clicks.first_offsets}
    replaced = any(position.clicks_replaced for position in positions.values())
    return Start(
        impressions.topic_id,
        len(impressions.first_offsets),
        positions,
        {number: max(lowest[number], first) for number, first in clicks.first_offsets.items()},
        {number for number, first in clicks.first_offsets.items() if replaced or lowest[number] < first},
    )


def _bring_up_to_date(
    position: Position, config: Config, impressions: TopicExtent, clicks: TopicExtent, now_ms: int
) -> None:
    """Drop what no longer holds."""
    # Kafka deletes a topic's commits with it, but a joiner that has yet to notice commits them again.
    if position.impressions_topic_id and not same_topic(position.impressions_topic_id, impressions.topic_id):
        position.next_offset = 0
        position.reread_offset = 0
    position.impressions_topic_id = impressions.topic_id
    source = config.clicks
    filters = [] if source.is_plain else [source.required, source.excluded]
    reading = zlib.crc32(json.dumps([source.format, source.id_paths, source.time, *filters]).encode())
    if position.clicks_reading not in (0, reading):
        position.click_offsets = []  # What was passed over may be readable now.
    if position.clicks_topic_id and not same_topic(position.clicks_topic_id, clicks.topic_id):
        position.clicks_replaced = True
        position.click_offsets = []
        position.counted_click_offsets = []
    # Only `join.start` can lie ahead. Any other such floor was put there by wrong times, under format 1.
    if position.floor_ms > now_ms + config.join.late and position.floor_reason is not Skip.BEFORE_START:
        position.floor_ms = 0
        position.click_offsets = []
    position.initial_partitions = position.initial_partitions or len(impressions.first_offsets)
    position.clicks_reading = reading
    position.clicks_topic_id = clicks.topic_id


def _first_positions(
    config: Config,
    new: set[int],
    committed: dict[int, Position],
    impressions: TopicExtent,
    clicks: TopicExtent,
    now_ms: int,
) -> dict[int, Position]:
    """For partitions without a commit. They start where the group first did, or else at `join.start`."""
    join = config.join
    floor_ms = 0 if join.start in ("earliest", "latest") else max(to_ms(join.start_time()), 0)
    start_ms = now_ms if join.start == "latest" else max(floor_ms - join.late, 0)
    initial_partitions = len(impressions.first_offsets)
    if committed:
        start_ms = min(position.start_ms for position in committed.values())
        initial_partitions = min(position.initial_partitions for position in committed.values())
    offsets = impressions.offsets_at(start_ms) if start_ms else impressions.first_offsets
    positions = {}
    for number in new:
        position = Position(
            next_offset=offsets[number],
            reread_offset=offsets[number],
            start_ms=start_ms,
            initial_partitions=initial_partitions,
            floor_ms=floor_ms,
            floor_reason=Skip.BEFORE_START,
        )
        _bring_up_to_date(position, config, impressions, clicks, now_ms)
        if number >= initial_partitions:
            # Added while the group ran, it needs no older clicks than the partition furthest behind.
            furthest_behind = min(committed.values(), key=lambda each: each.floor_ms)
            position.raise_floor(furthest_behind.floor_ms, Skip.LATE)
            position.arrival_floor_ms = furthest_behind.arrival_floor_ms
            position.click_offsets = furthest_behind.click_offsets
            position.clicks_replaced = furthest_behind.clicks_replaced
        positions[number] = position
    return positions


def _needed_click_offsets(join: Join, position: Position, clicks: TopicExtent) -> dict[int, int]:
    """The offsets from which a position needs clicks. They may lie before the first that the topic has."""
    saved = dict(enumerate(position.click_offsets))
    if not saved and position.start_ms:
        found = clicks.offsets_at(position.start_ms - join.late - join.early - join.grace)
        # Where the search finds the very first record, older ones may have been needed and deleted.
        saved = {number: offset for number, offset in found.items() if offset > clicks.first_offsets[number]}
    return {number: saved.get(number, 0) for number in clicks.first_offsets}
