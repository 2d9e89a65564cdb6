"""Feeds a joiner from the two topics: as much as it needs, and no more than fits."""

from collections.abc import Callable

from streamer.config import Config
from streamer.events.keys import is_refused
from streamer.join.clock import State
from streamer.join.joiner import EndOffsets, Joiner
from streamer.join.notices import Notices
from streamer.join.ports import JoinTopics

FETCH_RECORDS = 20_000


class Feeder:
    """Lives as long as its joiner. If `fetch` raises, records were dropped, and so must the joiner be."""

    #: Beyond its look-ahead, a partition is read on until this much waits, or a quarter if there are many.
    spare_bytes = 2 << 20
    #: Partitions that are this far over that, together, are paused.
    pause_bytes = 96 << 20

    def __init__(
        self, config: Config, topics: JoinTopics, joiner: Joiner, notices: Notices, clock: Callable[[], int]
    ) -> None:
        self._config = config
        self._topics = topics
        self._joiner = joiner
        self._notices = notices
        self._clock = clock
        self._paused: set[int] = set()
        #: Clicks have come since the ends were last noted, so noting them again may move a watermark.
        self.has_new_clicks = False
        #: How many clicks have been read, and how many of them were refused.
        self.clicks_read = 0
        self.clicks_refused = 0

    @property
    def is_sated(self) -> bool:
        """Reading on would not let more impressions leave."""
        waiting = self._joiner.waiting
        return not any(waiting[number].clock.state is State.READING for number in self._hungry_partitions())

    def fetch(self, timeout_s: float) -> tuple[bool, int]:
        """Returns whether anything came, and how many impressions. Clicks are read first, and far ahead."""
        hungry = self._hungry_partitions()
        self._pause_full_partitions(hungry)
        wanted = self._joiner.wanted_click_partitions()
        got_clicks = bool(wanted) and self._fetch_clicks(wanted, 0 if hungry else timeout_s)
        if not hungry:
            if not wanted:
                self._topics.lease(timeout_s)
            return got_clicks, 0
        fetched = self._topics.impressions.fetch(FETCH_RECORDS, 0 if got_clicks else timeout_s)
        for number, records in fetched.records:
            problems = self._joiner.add_impressions(number, records)
            self._notices.refused(self._config.impressions, problems, self._clock())
        for number, end_offset in fetched.ends.items():
            self._joiner.waiting[number].clock.reached(end_offset)
        count = sum(len(records.offsets) for _, records in fetched.records)
        return got_clicks or bool(fetched.records or fetched.ends), count

    def note_ends(self, ends: EndOffsets) -> None:
        clicks = self._joiner.clicks
        for number in sorted(ends.clicks.keys() - clicks.clocks.keys()):
            self._topics.clicks.also_read(number, 0)
            clicks.open(number, 0)
        self._joiner.note_ends(ends)
        self.has_new_clicks = False

    def _fetch_clicks(self, wanted: set[int], timeout_s: float) -> bool:
        joiner = self._joiner
        self._topics.clicks.pause_only(joiner.clicks.clocks.keys() - wanted)
        # One fetch must not overfill the half of the table that is left.
        fetched = self._topics.clicks.fetch(min(FETCH_RECORDS, self._config.join.max_clicks // 8), timeout_s)
        for number, records in fetched.records:
            problems = joiner.add_clicks(number, records)
            self._notices.refused(self._config.clicks, problems, self._clock())
            refused = int(is_refused(problems).sum())
            self.clicks_read += refused + int((problems == 0).sum())
            self.clicks_refused += refused
        for number, end_offset in fetched.ends.items():
            joiner.clicks.clocks[number].reached(end_offset)
        self.has_new_clicks |= bool(fetched.records or fetched.ends)
        return bool(fetched.records or fetched.ends)

    def _wanted_bytes(self) -> int:
        partitions = len(self._joiner.waiting)
        return self._joiner.partition_lookahead() + self.spare_bytes // min(1 + partitions // 16, 4)

    def _hungry_partitions(self) -> list[int]:
        """A partition whose first record waits for voters is read on, however large its events are."""
        wanted_bytes = self._wanted_bytes()
        waiting = self._joiner.waiting
        return [number for number, each in waiting.items() if each.bytes < wanted_bytes or not len(each)]

    def _pause_full_partitions(self, hungry: list[int]) -> None:
        """A pause throws away what was prefetched, so it is the last resort. Mostly, not asking is enough."""
        waiting = self._joiner.waiting
        full_bytes = self._wanted_bytes() + max(self.pause_bytes // len(waiting), 3 * self.spare_bytes // 4)
        self._paused |= {number for number, each in waiting.items() if each.bytes > full_bytes}
        self._paused -= set(hungry)
        self._topics.impressions.pause_only(self._paused)
