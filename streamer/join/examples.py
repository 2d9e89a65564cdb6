"""Turns leaving impressions into blocks of examples, and enters each in its partition's ledger."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64, Mask
from streamer.config import Config
from streamer.events.examples import NO_DELAY
from streamer.events.interleave import interleave
from streamer.events.labels import keeps_negative
from streamer.events.limits import Problem
from streamer.events.redact import Redactor
from streamer.formats.delays import count_delays, no_delays
from streamer.formats.examples import Block
from streamer.formats.positions import Position, Skip
from streamer.formats.rejects import Reject
from streamer.join.lateness import LateClicks
from streamer.join.table import ClickTable
from streamer.join.waiting import JoinerQueue, Leaving
from streamer.prepare.entries import REPEAT, Entries, has_wrong_clock
from streamer.prepare.keys import LEFT_OUT, OTHER_KIND, is_refused

#: About the size of a message in the rejects topic.
_REJECT_BYTES = 256


class _Labelled(NamedTuple):
    """For each of one partition's leaving impressions."""

    has_label: Mask
    clicked: Mask
    delay_ms: I64
    #: Whether it becomes an example: it has a label, and is not sampled out.
    kept: Mask


class ExampleMaker:
    """Collects what the next transaction will write."""

    def __init__(self, config: Config, source_id: str, table: ClickTable, late_clicks: LateClicks) -> None:
        self.blocks: list[bytes] = []
        self.rejects: list[Reject] = []
        self.bytes = 0
        #: Of every positive so far.
        self.delays = np.array(no_delays())
        self._config = config
        self._source_id = source_id
        self._table = table
        self._late_clicks = late_clicks
        self._redactor = Redactor(config.examples.drop, config.kept_paths)

    def take_output(self) -> tuple[list[bytes], list[Reject]]:
        output = self.blocks, self.rejects
        self.blocks = []
        self.rejects = []
        self.bytes = 0
        return output

    def add(self, waiting: dict[int, JoinerQueue], leaving: dict[int, Leaving]) -> I64:
        """Returns the times of the impressions that got a label."""
        labelled = [self._label(number, waiting[number], part) for number, part in leaving.items()]
        has_label, clicked, delay_ms, kept = map(np.concatenate, zip(*labelled, strict=True))
        entries = Entries.concatenate([part.entries for part in leaving.values()])
        if has_label.any():
            self._late_clicks.add(entries if has_label.all() else entries.rows(has_label), clicked[has_label])
        # Partitions are merged by time, but each keeps its own order, so that its offsets rise.
        order_ms = [
            np.maximum.accumulate(part.entries.trusted_ms[labels.kept])
            for part, labels in zip(leaving.values(), labelled, strict=True)
        ]
        rows = np.flatnonzero(kept)[np.argsort(np.concatenate(order_ms), kind="stable")]
        if len(rows):
            self._write(leaving, entries, np.where(clicked, delay_ms, NO_DELAY), rows)
        labelled_ms: I64 = entries.trusted_ms[has_label]
        return labelled_ms

    def count_clicks(self, position: Position, partition: int, clicks: Entries) -> None:
        good = clicks.problems == 0
        refused = is_refused(clicks.problems)
        position.count("clicks.read", np.count_nonzero(good | refused))
        position.count("clicks.left_out", np.count_nonzero(~(good | refused)))
        position.count(
            "clicks.wrong_clock", np.count_nonzero(has_wrong_clock(clicks.time_ms, clicks.trusted_ms) & good)
        )
        self._reject(position, "clicks.rejected", self._config.clicks.topic, partition, clicks.rows(refused))

    def _write(self, leaving: dict[int, Leaving], entries: Entries, delay_ms: I64, rows: I64) -> None:
        """`rows` are the examples among all that leave, in order."""
        delay_ms = delay_ms[rows]
        examples = replace(
            interleave([batch for part in leaving.values() for batch in part.events], rows),
            time_ms=entries.with_wrong_times_mended().time_ms[rows],
            labels=(delay_ms != NO_DELAY).view(np.uint8),
            delay_ms=delay_ms,
            negatives=self._config.examples.negatives,
        )
        contexts = None if examples.contexts is None else self._redactor.redact(examples.contexts)
        examples = replace(examples, events=self._redactor.redact(examples.events), contexts=contexts)
        sizes = [part.entries.size for part in leaving.values()]
        partitions = np.repeat(np.array(list(leaving), np.int32), sizes)[rows]
        places = None if contexts is None else entries.places[rows]
        blocks = list(Block(examples, self._source_id, partitions, entries.offsets[rows], places).encode())
        self.blocks += blocks
        self.bytes += sum(map(len, blocks))

    def _label(self, partition: int, waiting: JoinerQueue, leaving: Leaving) -> _Labelled:
        position = waiting.position
        entries = leaving.entries
        usable = waiting.usable(entries)
        has_label = usable & (leaving.exclusions == 0)
        left_out = (entries.problems == LEFT_OUT) | (entries.problems == OTHER_KIND)
        position.count("read", np.count_nonzero(~left_out))
        if left_out.any():
            self._count_left_out(position, entries.rows(left_out))
        if not has_label.all():
            self._count_unlabelled(partition, position, entries, usable, has_label)
        # An impression without a label must not match, or its clicks would be counted.
        matches = self._table.match(
            np.where(usable, entries.ids, np.uint64(0)), entries.time_ms, entries.trusted_ms
        )
        waiting.unmatched.advance(entries, usable, matches.clicked, matches.delay_ms, leaving.exclusions)
        clicked = matches.clicked & has_label
        kept = has_label & (clicked | keeps_negative(entries.ids, self._config.examples.negatives))
        self.delays += count_delays(matches.delay_ms[clicked])
        position.count("clicks.matched", matches.clicks)
        position.count("positives", np.count_nonzero(clicked))
        position.count("examples", np.count_nonzero(kept))
        position.count("sampled_out", np.count_nonzero(has_label & ~kept))
        position.count(
            "wrong_clock", np.count_nonzero(has_wrong_clock(entries.time_ms, entries.trusted_ms) & has_label)
        )
        return _Labelled(has_label, clicked, matches.delay_ms, kept)

    def _count_unlabelled(
        self, partition: int, position: Position, entries: Entries, usable: Mask, has_label: Mask
    ) -> None:
        repeated = entries.problems == REPEAT
        under_floor = (entries.problems == 0) & (entries.trusted_ms < position.floor_ms)
        under_arrival_floor = (entries.problems == 0) & ~usable & ~under_floor
        position.count("duplicates", np.count_nonzero(repeated))
        position.count(f"skipped.{position.floor_reason}", np.count_nonzero(under_floor))
        position.count(f"skipped.{Skip.CLICKS_EXPIRED}", np.count_nonzero(under_arrival_floor))
        position.count(f"skipped.{Skip.UNMATCHED}", np.count_nonzero(usable & ~has_label))
        refused = entries.rows(is_refused(entries.problems))
        self._reject(position, "rejected", self._config.impressions.topic, partition, refused)

    def _count_left_out(self, position: Position, left_out: Entries) -> None:
        """Their clicks are counted too, so that those do not look like clicks that failed to match."""
        position.count("left_out", left_out.size)
        # In a shared topic, the events of another kind include the clicks, which would match themselves.
        shown = left_out.rows(left_out.problems == LEFT_OUT) if self._config.shares_a_topic else left_out
        position.count(
            "clicks.of_left_out", self._table.match(shown.ids, shown.time_ms, shown.trusted_ms).clicks
        )

    def _reject(self, position: Position, key: str, topic: str, partition: int, refused: Entries) -> None:
        pairs = zip(refused.offsets.tolist(), refused.problems.tolist(), strict=True)
        self.rejects += [Reject(topic, partition, offset, problem) for offset, problem in pairs]
        self.bytes += _REJECT_BYTES * refused.size
        for problem, count in zip(*np.unique(refused.problems, return_counts=True), strict=True):
            position.count(f"{key}.{Problem(problem).reason}", count)
