"""In a backlog, fetches, decodes and checks the next impressions on a second core while the last are joined.

A fetch that comes back full shows a backlog, and starts the next one in a thread. In live traffic fetches are
not full, so no thread runs and nothing is delayed.

Invariant: one thread at a time uses the feed's reader, and the caller gets each partition's records in order,
none while it is paused, and none from before `read_from`.
"""

from concurrent.futures import Future, wait
from dataclasses import replace

from streamer.events.keys import KeyReader
from streamer.join.ports import Feed, Fetched
from streamer.join.start import Extent
from streamer.threads import in_thread


class ReadAhead:
    """A `Feed` around another."""

    def __init__(self, feed: Feed, keys: KeyReader) -> None:
        self._feed = feed
        self._keys = keys
        self._coming: Future[None] | None = None
        #: Fetched, and not handed over yet.
        self._held: list[Fetched] = []
        self._paused: set[int] = set()

    def extent(self) -> Extent:
        self.settle()
        return self._feed.extent()

    def read_from(self, offsets: dict[int, int]) -> None:
        self.settle()
        self._coming = None
        self._held = []
        self._paused = set()
        self._feed.read_from(offsets)

    def also_read(self, partition: int, offset: int) -> None:
        self.settle()
        self._feed.also_read(partition, offset)

    def pause_only(self, partitions: set[int]) -> None:
        if partitions != self._paused:
            self.settle()
            self._feed.pause_only(partitions)
            self._paused = set(partitions)

    def fetch(self, count: int, timeout_s: float) -> Fetched:
        coming = self._coming
        self._coming = None
        if coming is not None:
            coming.result()
        fetched = self._hand_over()
        if not (fetched.records or fetched.ends):
            fetched = self._feed.fetch(count, timeout_s)
        if sum(len(records.offsets) for _, records in fetched.records) >= count:
            self._coming = in_thread("read ahead", lambda: self._fetch_ahead(count))
        return fetched

    def settle(self) -> None:
        """Wait until the feed is not in use. If the fetch ahead failed, the next `fetch` raises that."""
        if self._coming is not None:
            wait([self._coming])

    def _fetch_ahead(self, count: int) -> None:
        records, ends = self._feed.fetch(count, 0)
        checked = [(number, replace(each, items=self._keys.items(each.events))) for number, each in records]
        self._held.append(Fetched(checked, ends))

    def _hand_over(self) -> Fetched:
        """What is held of the partitions that are not paused."""
        ready = Fetched([], {})
        kept = Fetched([], {})
        for records, ends in self._held:
            for number, each in records:
                (kept if number in self._paused else ready).records.append((number, each))
            for number, end_offset in ends.items():
                (kept if number in self._paused else ready).ends[number] = end_offset
        self._held = [kept]
        return ready
