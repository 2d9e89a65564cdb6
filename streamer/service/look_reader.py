"""Reads the user's two topics near their ends, and brings the impressions that are due to a `Lookout`.

As in the joiner, clicks are held and impressions wait in their topic. Unlike it, this joins no group and
commits nothing. At its start it reads back as far as the final labels, within a limit. If it falls behind, or
the topics hold an old log, it jumps to their ends.

Invariant: no impression is looked at until every click partition has been read past the look's age.
"""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np

from streamer.compiled.kernels import I64, U64
from streamer.config import Config
from streamer.events.examples import NO_DELAY, Examples
from streamer.events.keys import KeyReader
from streamer.events.labels import LabelWindow
from streamer.features.extractor import Extractor
from streamer.ingest.records import Records
from streamer.join.entries import Entries
from streamer.join.joiner import EndOffsets
from streamer.join.ports import Feed, Fetched
from streamer.join.table import ClickTable
from streamer.training.looks.provisional import ProvisionalLabels

_FETCH_RECORDS = 20_000
#: A call reads at most about this many records of each topic, so that the learner gets its turns.
_CALL_RECORDS = 100_000
#: A start reads back at most this many impressions.
_READ_BACK_RECORDS = 500_000
#: Partitions whose waiting impressions take their part of this are paused.
_WAITING_BYTES = 64 << 20
#: While less than this waits, reading on costs nothing, and shows where the partitions end.
_SPARE_BYTES = 4 << 20
#: The delay with which clicks reach their topic is taken as this quantile of the last so many.
_LAG_QUANTILE = 0.9
_LAG_CLICKS = 200
#: Clicks are evicted from the table this often.
_EVICT_MS = 30_000


class UserTopics(Protocol):
    """The part of `JoinTopics` that only reads."""

    @property
    def impressions(self) -> Feed: ...
    @property
    def clicks(self) -> Feed: ...
    def end_offsets(self) -> EndOffsets: ...
    def close(self) -> None: ...


class FellBehind(Exception):
    """The impressions that are read are too old to be looked at. Start again from the topics' ends."""


class _Waiting(NamedTuple):
    entries: Entries
    examples: Examples
    bytes: int


class LookReader:
    """If a method raises, drop the reader. `from_ms` is the arrival time from which it reads."""

    def __init__(
        self,
        config: Config,
        topics: UserTopics,
        provisional: ProvisionalLabels,
        extractor: Extractor,
        from_ms: int,
    ) -> None:
        self._join = config.join
        self._topics = topics
        self._provisional = provisional
        self._extractor = extractor
        self._impression_keys = KeyReader(config.impressions)
        self._click_keys = KeyReader(config.clicks)
        self._table = ClickTable(LabelWindow.of(config.join))
        self._lags_ms = deque([0], _LAG_CLICKS)
        self._evicted_ms = from_ms
        #: Impressions in a row that were too old.
        self._too_old = 0

        extents = topics.impressions.extent(), topics.clicks.extent()
        ends = topics.end_offsets()
        most = _READ_BACK_RECORDS // len(ends.impressions)
        offsets = extents[0].offsets_at(from_ms)
        offsets = {
            number: max(offsets.get(number, end), end - most) for number, end in ends.impressions.items()
        }
        topics.impressions.read_from(offsets)
        self._impression_offsets = offsets
        self._waiting = {number: deque[_Waiting]() for number in offsets}
        #: An impression from before this may have had a click that is not read.
        self._from_ms = from_ms
        self._click_offsets = extents[1].offsets_at(from_ms - config.join.early)
        topics.clicks.read_from(self._click_offsets)
        #: Ends of the click topic that reading has yet to reach, and when the last one reached was asked for.
        self._ends = ends
        self._confirmed_ms = 0
        self._has_new_ends = True

    def advance(self, settled_ms: int) -> bool:
        """Read on, and take the looks that are due. Returns whether there is more to read at once."""
        if not self._has_new_ends:
            self._note_ends()
        if not self._read_clicks():
            return True
        self._has_new_ends = False
        self._confirmed_ms = self._ends.asked_ms
        lag_ms = min(int(np.quantile(self._lags_ms, _LAG_QUANTILE)), int(self._join.grace))
        now_ms = self._ends.asked_ms - max(lag_ms, 0)
        oldest_ms = max(self._from_ms, settled_ms, now_ms - self._join.window)
        has_more = self._read_impressions(oldest_ms, now_ms - self._join.first_look)
        self._bring_due(now_ms - self._join.first_look)
        self._match_again(now_ms)
        self._provisional.look(now_ms)
        self._evict(now_ms)
        return has_more

    def _note_ends(self) -> None:
        self._ends = self._topics.end_offsets()
        self._has_new_ends = True
        for number in self._ends.clicks.keys() - self._click_offsets.keys():
            self._topics.clicks.also_read(number, 0)
            self._click_offsets[number] = 0
        for number in self._ends.impressions.keys() - self._waiting.keys():
            self._topics.impressions.also_read(number, 0)
            self._waiting[number] = deque()

    def _read_clicks(self) -> bool:
        """Returns whether every partition has been read to the end that was last noted."""
        for _ in range(_CALL_RECORDS // _FETCH_RECORDS):
            fetched = self._topics.clicks.fetch(_FETCH_RECORDS, 0)
            for number, records in fetched.records:
                self._hold_clicks(number, records)
            _move_on(self._click_offsets, fetched)
            if not fetched.records:
                break
        return all(self._click_offsets[number] >= end for number, end in self._ends.clicks.items())

    def _hold_clicks(self, partition: int, records: Records) -> None:
        entries, _ = _usable(self._click_keys, records)
        if self._confirmed_ms:
            # A click that was read only now had not come when the topic was last read to its end.
            came_ms = np.maximum(entries.arrival_ms, self._confirmed_ms)
            self._lags_ms.extend((came_ms - entries.trusted_ms)[-_LAG_CLICKS:].tolist())
        entries = entries.rows(entries.trusted_ms >= self._from_ms - self._join.early)
        if entries.size:
            self._table.add(partition, entries)

    def _read_impressions(self, oldest_ms: int, due_ms: int) -> bool:
        """Read until each partition has an impression that is not due. Returns whether that takes more."""
        feed = self._topics.impressions
        for _ in range(_CALL_RECORDS // _FETCH_RECORDS):
            early_bytes = {
                number: sum(part.bytes for part in parts if part.entries.trusted_ms[-1] > due_ms)
                for number, parts in self._waiting.items()
            }
            if all(early_bytes.values()) and sum(early_bytes.values()) > _SPARE_BYTES:
                return False
            most_bytes = _WAITING_BYTES // len(early_bytes)
            feed.pause_only({number for number, size in early_bytes.items() if size > most_bytes})
            fetched = feed.fetch(_FETCH_RECORDS, 0)
            _move_on(self._impression_offsets, fetched)
            if not fetched.records:
                return any(not early_bytes[number] and self._is_unread(number) for number in early_bytes)
            for number, records in fetched.records:
                self._wait(number, records, oldest_ms)
        return True

    def _is_unread(self, partition: int) -> bool:
        return self._impression_offsets.get(partition, 0) < self._ends.impressions.get(partition, 0)

    def _wait(self, partition: int, records: Records, oldest_ms: int) -> None:
        entries, examples = _usable(self._impression_keys, records)
        is_recent = entries.trusted_ms > oldest_ms
        if not is_recent.any():
            self._too_old += entries.size
            if self._too_old > _READ_BACK_RECORDS:
                raise FellBehind
            return
        self._too_old = 0
        if not is_recent.all():
            entries = entries.rows(is_recent)
            examples = examples.take(np.flatnonzero(is_recent))
        self._waiting[partition].append(_Waiting(entries, examples, len(records.events.used)))

    def _bring_due(self, due_ms: int) -> None:
        parts = [part for waiting in self._waiting.values() for part in _take_due(waiting, due_ms)]
        if not parts:
            return
        entries = Entries.concatenate([part.entries for part in parts])
        order = np.argsort(entries.trusted_ms, kind="stable")
        entries = entries.rows(order)
        delay_ms = self._delays_ms(entries.ids, entries.time_ms, entries.trusted_ms)
        chosen, records = self._provisional.pending.sample(entries.trusted_ms, delay_ms)
        records["id"] = entries.ids[chosen]
        records["stated_ms"] = entries.time_ms[chosen]
        examples = Examples.concatenate([part.examples for part in parts]).take(order[chosen])
        features, problems = self._extractor.extract_examples(examples)
        if problems.any():
            good = np.flatnonzero(problems == 0)
            records = records[good]
            features = features.take(good)
            examples = examples.take(good)
        self._provisional.add(records, features, examples.to_python)

    def _match_again(self, now_ms: int) -> None:
        pending = self._provisional.pending
        impressions = pending.queue.impressions
        due = pending.due_for_later_looks(now_ms)
        keys = (impressions[column][due] for column in ("id", "stated_ms", "time_ms"))
        impressions["delay_ms"][due] = self._delays_ms(*keys)

    def _delays_ms(self, ids: U64, time_ms: I64, trusted_ms: I64) -> I64:
        matches = self._table.match(ids, time_ms, trusted_ms)
        return np.where(matches.clicked, matches.delay_ms, NO_DELAY)

    def _evict(self, now_ms: int) -> None:
        if now_ms - self._evicted_ms < _EVICT_MS and len(self._table) < self._join.max_clicks:
            return
        self._evicted_ms = now_ms
        self._from_ms = max(self._from_ms, now_ms - self._join.window)
        self._table.evict(self._from_ms - self._join.early)
        if len(self._table) >= self._join.max_clicks:
            raise FellBehind


def _move_on(offsets: dict[int, int], fetched: Fetched) -> None:
    offsets |= {number: int(records.offsets[-1]) + 1 for number, records in fetched.records}
    offsets |= {number: max(end, offsets.get(number, 0)) for number, end in fetched.ends.items()}


def _usable(keys: KeyReader, records: Records) -> tuple[Entries, Examples]:
    items = keys.items(records.events)
    arrival_ms = records.arrival_ms[items.message_of]
    time_ms = items.keys.time_ms
    problems = items.keys.problems
    trusted_ms = np.minimum(time_ms, arrival_ms)
    offsets = records.offsets[items.message_of]
    entries = Entries(items.keys.ids, time_ms, trusted_ms, arrival_ms, offsets, items.places, problems)
    if not problems.any():
        return entries, items.examples
    good = np.flatnonzero(problems == 0)
    return entries.rows(good), items.examples.take(good)


def _take_due(waiting: deque[_Waiting], due_ms: int) -> list[_Waiting]:
    """Remove a partition's impressions up to the first that is not due."""
    taken = []
    while waiting and waiting[0].entries.trusted_ms.max() <= due_ms:
        taken.append(waiting.popleft())
    if waiting and (count := int(np.argmax(waiting[0].entries.trusted_ms > due_ms))):
        entries, examples, size = waiting[0]
        size_left = size - size * count // entries.size
        taken.append(_Waiting(entries.rows(slice(count)), examples.slice(0, count), size - size_left))
        waiting[0] = _Waiting(
            entries.rows(slice(count, None)), examples.slice(count, entries.size), size_left
        )
    return taken
