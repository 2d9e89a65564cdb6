"""Makes the updates of the tables and the history from the user's topics, and decides their stamps.

*Live*, an update is made every period, and stamped by the wall clock. So when the writer is late, the stamps
say so, and training sees the same stale values that scorers had.

Until the impressions have once reached the present, there is a backlog or a replay, which no scorer has been
served from. The writer then makes the updates that it would have made had it been running, stamped by the
events' own times.
"""

from collections.abc import Iterator

from streamer.config import Config
from streamer.formats.lookups import LEAD_MS, Reading, Update, heap_part
from streamer.formats.positions import NEVER, Position
from streamer.formats.topic_ids import same_topic
from streamer.join.feeder import Feeder
from streamer.join.feeds import TopicExtent
from streamer.join.in_order import EventsInOrder
from streamer.join.start import find_start
from streamer.lookups.replica import Lookups
from streamer.lookups.writer import CellWriter, update_period_ms
from streamer.service.join_ports import LookupTopics
from streamer.service.table_reader import TableReader

_WAIT_S = 0.25
#: Events are counted at least this often, and as soon as no more fit.
_COUNT_MS = 1000
_BACKLOG_COUNT_MS = 250
#: Kafka compacts a deletion away after a day by default, so after a longer stop than this one may be missed.
_TOMBSTONES_MS = 3_600_000


class LookupsWriter:
    """It goes on from the update `last`, which left these cells. If a method raises, drop the writer."""

    def __init__(
        self, config: Config, topics: LookupTopics, stored: Lookups, last: Update, now_ms: int
    ) -> None:
        self._config = config
        self._topics = topics
        self._period_ms = update_period_ms(config)
        readings = last.writer.readings
        parts = dict(stored.parts)
        for name, feed in topics.tables.items():
            section = f"tables.{name}"
            goes_on = _goes_on(readings.get(section), feed.extent(), config, section) and name in parts
            if not goes_on or now_ms - last.writer.written_ms > _TOMBSTONES_MS:
                # Its rows are read again, and replace the present ones at once.
                readings[section] = Reading(rules=config.reading_rules(section))
                parts.pop(name, None)
                parts.pop(heap_part(name), None)
        self._cells = CellWriter(config, parts, last)
        self.state = self._cells.state
        self._tables = [
            TableReader(
                config,
                name,
                feed,
                self._cells.tables[name],
                readings[f"tables.{name}"],
                self.state.tables[name],
            )
            for name, feed in topics.tables.items()
        ]
        self._events = EventsInOrder(config)
        self._feeder = Feeder(config, topics, self._events)
        self._open_events(now_ms)
        #: No update is made until the tables have once been read, or it could have old versions of their
        #: rows.
        self._has_tables = False
        self._asked_ms = self._counted_ms = self._updated_ms = -NEVER
        self._newest_counted_ms = -NEVER
        self._note_ends()

    @property
    def stamp_ms(self) -> int:
        return self._cells.stamp_ms

    @property
    def may_rest(self) -> bool:
        """It has read all there was. Fetching each record as it comes would cost far more than a batch."""
        is_read = self._events.read_past_ms == NEVER and all(table.is_read for table in self._tables)
        return self.state.is_live and is_read

    def fetch(self) -> None:
        unread = [table for table in self._tables if not table.is_read]
        for table in self._tables:
            table.fetch(_WAIT_S if table in unread[:1] else 0)
            if self.state.is_live:
                table.apply_all()
        self._has_tables |= not unread
        if self._feeder.has_room:
            self._feeder.fetch(0 if unread else _WAIT_S)

    def hurry(self) -> None:
        """Have an update made next time, however recent the last one is."""
        self._updated_ms = -NEVER

    def is_due(self, now_ms: int) -> bool:
        """Whether it is time for `updates`."""
        every_ms = _COUNT_MS if self.state.is_live else _BACKLOG_COUNT_MS
        is_time = now_ms - self._counted_ms >= every_ms or now_ms - self._updated_ms >= self._period_ms
        return is_time or self._is_full

    def updates(self, offset: int, now_ms: int) -> Iterator[Update]:
        """Count what has come, and make any updates that are due. Encode each before taking the next."""
        if not self._has_tables:
            return
        self._counted_ms = now_ms
        if not self.state.is_live:
            self._note_ends()
            yield from self._updates_of_backlog(offset, now_ms)
        read_past_ms = self._events.read_past_ms
        is_idle = read_past_ms == NEVER and self._events.head.is_empty
        is_due = now_ms - self._updated_ms >= self._period_ms
        if self.state.is_live:
            self._count(read_past_ms)
        elif self._events.head.is_empty and (is_due or self._is_full):
            # Scorers need the latest rows and clicks, although no impression has moved the time on.
            self._count(read_past_ms)
            for table in self._tables if is_idle else ():
                table.apply_all()
        if is_due:
            if read_past_ms == NEVER:
                self.state.read_until_ms = self._asked_ms
            stamp_ms = now_ms + LEAD_MS if self.state.is_live else 0
            yield self._update(stamp_ms, offset, now_ms)
            self._note_ends()

    def _updates_of_backlog(self, offset: int, now_ms: int) -> Iterator[Update]:
        """One for each period that has an impression, and one that counts it."""
        # A successor reads some rows again, and must bring them up to where they were.
        for table in self._tables:
            table.apply_until(self.stamp_ms - LEAD_MS - 1)
        read_past_ms = self._events.read_past_ms if all(table.is_read for table in self._tables) else -NEVER
        while not (head := self._events.head).is_empty and not self.state.is_live:
            stamp_ms = self._next_stamp_ms(head.next_ms)
            until_ms = min(stamp_ms - LEAD_MS - 1, read_past_ms)
            for table in self._tables:
                table.apply_if_loaded_for(head.next_ms, head.next_arrival_ms)
                table.apply_until(until_ms)
            self._count(until_ms)
            if stamp_ms > now_ms:
                self.state.is_live = True
                self.hurry()
            elif until_ms == read_past_ms:
                return
            else:
                yield self._update(stamp_ms, offset, now_ms)
        if now_ms - self.stamp_ms < self._config.join.grace and read_past_ms == NEVER:
            self.state.is_live = True

    def _next_stamp_ms(self, time_ms: int) -> int:
        """The next one from that of an impression's period to the first that counts it."""
        period_ms = self._period_ms
        counting_ms = (time_ms + LEAD_MS) // period_ms * period_ms + period_ms
        stamps_ms = range(time_ms // period_ms * period_ms, counting_ms + 1, period_ms)
        return next((each for each in stamps_ms if each > self.stamp_ms), self.stamp_ms)

    @property
    def _is_full(self) -> bool:
        events = self._events
        has_full_clicks = len(events.wanted_click_partitions()) < len(events.clicks.clocks)
        return has_full_clicks or not self._feeder.has_room_for_impressions

    def _count(self, until_ms: int) -> None:
        if impressions := self._events.take_impressions(until_ms):
            self._cells.add_impressions(*impressions)
            self._newest_counted_ms = max(self._newest_counted_ms, int(impressions.time_ms.max()))
        clicks = self._events.take_clicks(until_ms)
        self._cells.add_clicks(clicks.ids, clicks.trusted_ms)

    def _update(self, stamp_ms: int, offset: int, now_ms: int) -> Update:
        """Stamps never fall, and no impression may find itself in its own history."""
        stamp_ms = max(stamp_ms, self.stamp_ms, self._newest_counted_ms + 1)
        self._updated_ms = now_ms
        self._events.note_progress(self.state.readings)
        return self._cells.update(stamp_ms, offset, now_ms)

    def _note_ends(self) -> None:
        ends = self._topics.end_offsets()
        for number in ends.impressions.keys() - self._events.waiting.keys():
            self._topics.impressions.also_read(number, 0)
            self._events.open(number, 0)
        self._feeder.note_ends(ends if self._config.history.paths else ends._replace(clicks={}))
        for table in self._tables:
            table.note_ends()
        self._asked_ms = ends.asked_ms

    def _open_events(self, now_ms: int) -> None:
        """A first writer starts where the joiners stand, so that they need not wait for it."""
        config = self._config
        topics = self._topics
        readings = self.state.readings
        extents = {"impressions": topics.impressions.extent(), "clicks": topics.clicks.extent()}
        if stale := [
            name for name, extent in extents.items() if not _goes_on(readings.get(name), extent, config, name)
        ]:
            partitions = extents["impressions"].first_offsets
            start = find_start(
                config,
                partitions,
                topics.joiners_positions(),
                extents["impressions"],
                extents["clicks"],
                now_ms,
            )
            first_offsets = {"impressions": _next_offsets(start.positions), "clicks": start.click_offsets}
            for name in stale:
                readings[name] = Reading(
                    extents[name].topic_id, config.reading_rules(name), first_offsets[name]
                )
        offsets = {
            name: {
                number: max(readings[name].offsets.get(number, 0), first)
                for number, first in extent.first_offsets.items()
            }
            for name, extent in extents.items()
        }
        topics.impressions.read_from(offsets["impressions"])
        for number, offset in offsets["impressions"].items():
            self._events.open(number, offset, readings["impressions"].places.get(number, 0))
        click_offsets = offsets["clicks"] if config.history.paths else {}
        topics.clicks.read_from(click_offsets)
        for number, offset in click_offsets.items():
            self._events.clicks.open(number, offset)


def _goes_on(reading: Reading | None, extent: TopicExtent, config: Config, section: str) -> bool:
    """Whether the topic is still the one that was read, and is to be read in the same way."""
    return bool(
        reading
        and reading.offsets
        and same_topic(reading.topic_id, extent.topic_id)
        and reading.rules == config.reading_rules(section)
    )


def _next_offsets(positions: dict[int, Position]) -> dict[int, int]:
    return {number: position.next_offset for number, position in positions.items()}
