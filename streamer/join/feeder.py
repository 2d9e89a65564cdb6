"""Feeds a join from the two topics: as much as it needs, and no more than fits."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamer.compiled.kernels import U8
from streamer.config import Config, Source
from streamer.join.feeds import EndOffsets, UserTopics
from streamer.join.stream_join import StreamJoin
from streamer.join.watermarks import PartitionState

FETCH_RECORDS = 20_000


class Fed(NamedTuple):
    #: Whether a record came, or the end of a partition, of either topic.
    got_any: bool
    got_impressions: bool


class Feeder:
    """Lives as long as its join. If `fetch` raises, records were dropped, and so must the join be.

    `on_read` hears the `Problem` of each event that is read.
    """

    #: Beyond its look-ahead, a partition is read on until this much waits, or a quarter if there are many.
    spare_bytes = 2 << 20
    #: Partitions that are this far over that, together, are paused.
    pause_bytes = 96 << 20

    def __init__(
        self,
        config: Config,
        topics: UserTopics,
        join: StreamJoin[Any],
        on_read: Callable[[Source, U8], None] = lambda source, problems: None,
    ) -> None:
        self._config = config
        self._topics = topics
        self._join = join
        self._on_read = on_read
        self._paused: set[int] = set()
        #: Clicks have come since the ends were last noted, so noting them again may move a watermark.
        self.has_new_clicks = False

    @property
    def has_room(self) -> bool:
        """Without any, `fetch` returns at once."""
        return bool(self._join.wanted_click_partitions() or self._partitions_with_room())

    @property
    def has_read_enough(self) -> bool:
        """Reading on would not let more impressions leave."""
        queues = (self._join.waiting[number] for number in self._partitions_with_room())
        return not any(queue.clock.state is PartitionState.READING for queue in queues)

    def fetch(self, timeout_s: float) -> Fed:
        """Clicks are read first, and far ahead."""
        with_room = self._partitions_with_room()
        self._pause_full_partitions(with_room)
        wanted = self._join.wanted_click_partitions()
        got_clicks = bool(wanted) and self._fetch_clicks(wanted, 0 if with_room else timeout_s)
        if not with_room:
            return Fed(got_clicks, got_impressions=False)
        fetched = self._topics.impressions.fetch(FETCH_RECORDS, 0 if got_clicks else timeout_s)
        for number, records in fetched.records:
            self._on_read(self._config.impressions, self._join.waiting[number].add(records))
        for number, end_offset in fetched.ends.items():
            self._join.waiting[number].clock.reached(end_offset)
        return Fed(got_clicks or bool(fetched.records or fetched.ends), bool(fetched.records))

    def note_ends(self, ends: EndOffsets) -> None:
        clicks = self._join.clicks
        for number in sorted(ends.clicks.keys() - clicks.clocks.keys()):
            self._topics.clicks.also_read(number, 0)
            clicks.open(number, 0)
        self._join.note_ends(ends)
        self.has_new_clicks = False

    def _fetch_clicks(self, wanted: set[int], timeout_s: float) -> bool:
        clocks = self._join.clicks.clocks
        self._topics.clicks.pause_only(clocks.keys() - wanted)
        # One fetch must not overfill the half of the table that is left.
        fetched = self._topics.clicks.fetch(min(FETCH_RECORDS, self._config.join.max_clicks // 8), timeout_s)
        for number, records in fetched.records:
            self._on_read(self._config.clicks, self._join.add_clicks(number, records))
        for number, end_offset in fetched.ends.items():
            clocks[number].reached(end_offset)
        got_any = bool(fetched.records or fetched.ends)
        self.has_new_clicks |= got_any
        return got_any

    def _wanted_bytes(self) -> int:
        partitions = len(self._join.waiting)
        return self._join.partition_lookahead() + self.spare_bytes // min(1 + partitions // 16, 4)

    def _partitions_with_room(self) -> list[int]:
        """A partition whose first event is held for a check of its time is read on, however much waits."""
        wanted_bytes = self._wanted_bytes()
        waiting = self._join.waiting
        return [number for number, each in waiting.items() if each.bytes < wanted_bytes or not len(each)]

    def _pause_full_partitions(self, with_room: list[int]) -> None:
        """A pause throws away what was prefetched, so it is the last resort. Mostly, not asking is enough."""
        waiting = self._join.waiting
        full_bytes = self._wanted_bytes() + max(self.pause_bytes // len(waiting), 3 * self.spare_bytes // 4)
        self._paused |= {number for number, each in waiting.items() if each.bytes > full_bytes}
        self._paused -= set(with_room)
        self._topics.impressions.pause_only(self._paused)
