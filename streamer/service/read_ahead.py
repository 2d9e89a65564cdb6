"""In a backlog, fetches, decodes and checks the next impressions on a second core while the last are joined.

A fetch that comes back full shows a backlog, and starts the next few in a thread. In live traffic fetches are
small, so that thread rests and nothing is delayed.

Invariant: one thread at a time uses the feed's reader, and the caller gets each partition's records in order,
none while it is paused, and none from before `read_from`.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cached_property

from streamer.config import Source
from streamer.join.feeds import FeedBatch, TopicExtent, TopicFeed
from streamer.prepare.keys import KeyReader

#: Large events fill the client's queue before they fill a fetch, so this much shows a backlog too.
_BACKLOG_BYTES = 1 << 20
#: About what a joiner's step takes, so that the thread has work for as long as the step lasts.
_AHEAD_BYTES = 12 << 20
_MOST_FETCHES_AHEAD = 4


class ReadAhead:
    """A `TopicFeed` around another. Close it before that one."""

    def __init__(self, feed: TopicFeed, source: Source) -> None:
        self._feed = feed
        self._source = source
        self._thread = ThreadPoolExecutor(1, "read ahead")
        self._coming: deque[Future[FeedBatch]] = deque()
        #: What had been fetched of partitions when they were paused.
        self._held = FeedBatch([], {})
        self._paused: set[int] = set()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def extent(self) -> TopicExtent:
        self._stop_fetching()
        return self._feed.extent()

    def read_from(self, offsets: dict[int, int]) -> None:
        self._stop_fetching()
        self._coming.clear()
        self._held = FeedBatch([], {})
        self._paused = set()
        self._feed.read_from(offsets)

    def also_read(self, partition: int, offset: int) -> None:
        self._stop_fetching()
        self._feed.also_read(partition, offset)

    def pause_only(self, partitions: set[int]) -> None:
        if partitions != self._paused:
            self._stop_fetching()
            self._feed.pause_only(partitions)
            self._paused = set(partitions)

    def fetch(self, count: int, timeout_s: float) -> FeedBatch:
        """A failure ahead is raised in its turn."""
        if self._coming:
            fetched = self._coming.popleft().result()
        else:
            held_numbers = {number for number, _ in self._held.records} | self._held.ends.keys()
            fetched = FeedBatch([], {}) if held_numbers - self._paused else self._feed.fetch(count, timeout_s)
        size_bytes = sum(len(records.events.used) for _, records in fetched.records)
        is_full = sum(len(records.offsets) for _, records in fetched.records) >= count
        if is_full or size_bytes >= _BACKLOG_BYTES:
            while len(self._coming) <= min(_AHEAD_BYTES // (size_bytes + 1), _MOST_FETCHES_AHEAD - 1):
                self._coming.append(self._thread.submit(self._fetch_ahead, count))
        return self._unpaused(fetched)

    @cached_property
    def _keys(self) -> KeyReader:
        """It is made late, since making it loads a kernel."""
        return KeyReader(self._source)

    def _fetch_ahead(self, count: int) -> FeedBatch:
        records, ends = self._feed.fetch(count, 0)
        checked = [(number, replace(each, items=self._keys.items(each.events))) for number, each in records]
        return FeedBatch(checked, ends)

    def _stop_fetching(self) -> None:
        """Call off the fetches that have not begun, the last first, and wait for the one that has."""
        while self._coming and self._coming[-1].cancel():
            self._coming.pop()
        wait(self._coming)

    def _unpaused(self, fetched: FeedBatch) -> FeedBatch:
        """What is held and what has come, less what must be held for paused partitions."""
        records = self._held.records + fetched.records
        ends = self._held.ends | fetched.ends
        self._held = FeedBatch([], {})
        ready = FeedBatch([], {})
        for number, each in records:
            (self._held if number in self._paused else ready).records.append((number, each))
        for number, end_offset in ends.items():
            (self._held if number in self._paused else ready).ends[number] = end_offset
        return ready
