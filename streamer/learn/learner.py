"""Learns blocks of examples, each once."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from streamer.config import Config
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.events.selection import Selection
from streamer.faults.guard import Guard
from streamer.features.absence import count_absent, missing_hashes
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.features.rules import FEATURES_FORMAT, Rules
from streamer.features.survey import FieldNotes, FieldWatch
from streamer.formats.control import Resume, Span
from streamer.formats.examples import Block
from streamer.formats.rejects import Reject
from streamer.formats.topic_ids import same_topic
from streamer.kernels import I32, I64, U8, U16, Mask, kernel
from streamer.learn.arms import ArmCounter, Experiment
from streamer.learn.changes import changed_slots
from streamer.learn.looks.schedule import with_delays_of
from streamer.learn.slices import Slices
from streamer.learn.teaching import teach
from streamer.models.metrics import Metrics
from streamer.models.model import Model
from streamer.threads import one_ahead

#: Blocks, with their offsets in the examples topic.
Run = Sequence[tuple[int, Block]]
# After each kernel a learner must win the GIL back from the joiner, which costs too much for a single block.
_RUN_EXAMPLES = 12_000
#: Once every field has been seen, absent ones are counted in only so many examples of each run.
_SAMPLED_EXAMPLES = 1024
_ABSENCE_HALF_LIFE_EXAMPLES = 100_000


class Journal(msgspec.Struct, kw_only=True):
    """What a learner has done, besides changing the model."""

    #: Empty until a trained or detached state first meets an examples topic.
    topic_id: str = ""
    next_offset: int = 0
    #: If this is higher, only transaction markers and aborted blocks lie between the two.
    read_offset: int = 0
    #: Empty for a model that began from nothing; otherwise it names the warm start.
    origin: str = ""
    #: The offsets of the examples topic that an operator has struck out.
    struck: list[Span] = []
    source_id: str = ""
    #: The next offset expected of each impression partition.
    source_offsets: list[int] = []
    #: For the partitions that are within a page: the next place expected in the page at that offset.
    source_places: dict[int, int] = {}
    #: Examples that were not learned, by reason.
    passed_over: dict[str, int] = {}
    #: Offsets of the examples topic that were deleted before they were learned.
    lost_offsets: int = 0
    #: For each field, 1 once it has had a value.
    present: list[int] = []
    fields: FieldNotes = msgspec.field(default_factory=FieldNotes)
    newest_event_ms: int = 0
    #: What the examples have stood for, those that the guard left out too.
    labelled_clicks: int = 0
    labelled_impressions: float = 0.0
    #: The last `streamer models resume` that the guard has obeyed.
    resumes: int = 0
    #: Sampled examples, and then those of them that lacked each group. Older ones count for less.
    absent: list[float] = []
    #: Of the latest clicks that were learned.
    delays_ms: list[int] = []
    #: `Rules.aliases` of the table that a warm start has learned.
    aliases: tuple[tuple[str, str], ...] = ()
    experiment: Experiment = msgspec.field(default_factory=Experiment)


def _cut_runs(blocks: Run) -> Iterator[Run]:
    start = count = 0
    for stop, (_, block) in enumerate(blocks):
        if count >= _RUN_EXAMPLES or block.examples.negatives != blocks[start][1].examples.negatives:
            yield blocks[start:stop]
            start = stop
            count = 0
        count += len(block)
    if blocks:
        yield blocks[start:]


class Learner:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = Model(config)
        self.guard = Guard(config)
        self.metrics = Metrics()
        self.slices = Slices(config.monitoring.slices, rules=Rules.of(config))
        self.use_features_format(FEATURES_FORMAT)
        groups = config.features.groups
        self.journal = Journal(present=[0] * len(groups))
        self._missing_hashes = missing_hashes(config.features)
        self.arms = ArmCounter(config)
        self.selection = Selection(config)

    def use_features_format(self, features_format: int) -> None:
        """A stored model goes on in the features format that it began with."""
        rules = msgspec.structs.replace(Rules.of(self.config), format=features_format)
        self.extractor = Extractor(self.config.features, rules)
        self._field_watch = FieldWatch(self.extractor)

    @property
    def definition(self) -> dict[str, Any]:
        """What must be equal for a stored state to be this model's."""
        spec = self.config.features
        return {
            "features": [spec.describe(group) for group in spec.groups],
            "bits": spec.bits,
            "features_format": self.extractor.rules.format,
            "settings": msgspec.msgpack.decode(msgspec.msgpack.encode(self.model.settings)),
        }

    @property
    def examples(self) -> int:
        return int(self.metrics.dense["seen"][0])

    @property
    def absent_fields(self) -> list[str]:
        """The configured fields that no example so far has had."""
        groups = zip(self.config.features.groups, self.journal.present, strict=True)
        present = {group.name for group, has_had_value in groups if has_had_value}
        return [name for name in self.journal.fields.unseen or () if name not in present]

    @property
    def absent_shares(self) -> tuple[float, ...]:
        """For each group, the share of recent examples that had no value for it."""
        events, *absent = self.journal.absent or [0.0]
        return tuple(round(count / events, 4) for count in absent) if events else ()

    def learn_blocks(self, blocks: Run, resumes: Sequence[Resume] = ()) -> list[tuple[int, Reject]]:
        """Returns the refused examples, with their blocks' offsets.

        Each of `resumes` is obeyed at its own offset, so that a replay holds back the same examples.
        """
        rejects = []
        for resume in resumes:
            if resume.number <= self.journal.resumes:
                continue
            earlier = [(offset, block) for offset, block in blocks if offset < resume.offset]
            blocks = blocks[len(earlier) :]
            rejects += self._learn_blocks(earlier)
            if not blocks and max(self.journal.next_offset, self.journal.read_offset) < resume.offset:
                break
            self.journal.resumes = resume.number
            self.guard.accept()
        return rejects + self._learn_blocks(blocks)

    def _learn_blocks(self, blocks: Run) -> list[tuple[int, Reject]]:
        admitted = [(offset, block) for offset, whole in blocks if (block := self._admit(offset, whole))]
        rejects = []
        for run, examples, features, problems in one_ahead(map(self._extract, _cut_runs(admitted))):
            self._learn(examples, features, problems)
            for offset, block in run if problems.any() else ():
                own, problems = np.split(problems, [len(block)])
                for i in np.flatnonzero(own):
                    where = int(block.partitions[i]), int(block.offsets[i]), int(own[i])
                    rejects.append((offset, Reject(self.config.impressions.topic, *where)))
        return rejects

    def learn(self, examples: Examples) -> U8:
        """Predict, record the loss, and update. Returns each example's `Problem`."""
        features, problems = self.extractor.extract_examples(examples)
        self._learn(examples, features, problems)
        return problems

    def changed_slots(self, bit: int) -> I64:
        """The slots with this bit set, in rising order. It is cleared, unless it is TOUCHED."""
        return changed_slots(self.model.changed, bit)

    def _admit(self, offset: int, block: Block) -> Block | None:
        """The examples that count. They must be new, so that a reset joiner group teaches nothing twice."""
        journal = self.journal
        journal.next_offset = offset + 1
        if not same_topic(block.source_id, journal.source_id):
            journal.source_offsets = []
            journal.source_places = {}
        journal.source_id = block.source_id
        expected = np.zeros(max(len(journal.source_offsets), block.partitions.max() + 1), np.int64)
        expected[: len(journal.source_offsets)] = journal.source_offsets
        new = np.empty(len(block), np.bool_)
        expected_places = np.zeros_like(expected)
        expected_places[list(journal.source_places)] = list(journal.source_places.values())
        places = np.empty(0, np.uint16) if block.places is None else block.places
        _mark_new((block.partitions, block.offsets, places), expected, expected_places, new)
        journal.source_offsets = expected.tolist()
        journal.source_places = {
            number: place for number, place in enumerate(expected_places.tolist()) if place
        }
        if not new.all():
            self._pass_over("repeated", len(block) - int(new.sum()))
            block = block.take(np.flatnonzero(new))
        if any(start <= offset < stop for start, stop in journal.struck):
            self._pass_over("struck_out", len(block))
            return None
        if (chosen := self.selection.chosen(block.examples)) is not None:
            self._pass_over("left_out", len(block) - len(chosen))
            block = block.take(chosen)
        return block

    def _extract(self, run: Run) -> tuple[Run, Examples, Features, U8]:
        examples = Examples.concatenate([block.examples for _, block in run])
        return run, examples, *self.extractor.extract_examples(examples)

    def _learn(self, examples: Examples, features: Features, problems: U8) -> None:
        if problems.any():
            for problem in problems[problems != 0]:
                self._pass_over(Problem(problem).reason, 1)
            good = np.flatnonzero(problems == 0)
            examples = examples.take(good)
            features = features._replace(bounds=np.append(features.bounds[good], features.bounds[-1]))
        if not len(examples):
            return
        journal = self.journal
        taught = teach(self.model, self.guard, features, examples)
        for reason, count in taught.left_out.items():
            self._pass_over(reason, count)
        if len(taught.examples):
            self.metrics.add(taught.predictions, taught.examples.labels, examples.negatives)
            self.slices.add(taught.examples, taught.predictions)
            journal.delays_ms = with_delays_of(taught.examples, journal.delays_ms)
        self.arms.add(journal.experiment, examples)
        clicks = int(np.count_nonzero(examples.labels))
        journal.labelled_clicks += clicks
        journal.labelled_impressions += clicks + (len(examples) - clicks) / examples.negatives
        journal.newest_event_ms = int(examples.time_ms[-1])
        self.note_fields(examples, features)

    def note_fields(self, examples: Examples, features: Features | None = None) -> None:
        """Record which fields the examples have, and which they have in a form that is of no use."""
        journal = self.journal
        self._field_watch.update(journal.fields, examples)
        if features is None:
            if all(journal.present):
                examples = examples.slice(0, _SAMPLED_EXAMPLES)
            features, _ = self.extractor.extract_examples(examples)
        elif all(journal.present):
            features = features.slice(0, _SAMPLED_EXAMPLES)
        events, absent = count_absent(features, self._missing_hashes)
        journal.present = ((absent < events) | np.array(journal.present, np.bool_)).astype(int).tolist()
        counts = np.append(events, absent)
        if journal.absent:
            counts = counts + np.array(journal.absent) * 0.5 ** (events / _ABSENCE_HALF_LIFE_EXAMPLES)
        journal.absent = counts.tolist()

    def _pass_over(self, reason: str, count: int) -> None:
        self.journal.passed_over[reason] = self.journal.passed_over.get(reason, 0) + count


@kernel
def _mark_new(origins: tuple[I32, I64, U16], expected: I64, expected_places: I64, new: Mask) -> None:
    partitions, offsets, places = origins
    for i in range(len(offsets)):
        partition = partitions[i]
        place = places[i] if len(places) else 0
        new[i] = (offsets[i], place) >= (expected[partition], expected_places[partition])
        if new[i]:
            # More items of a page may follow at the same offset.
            expected[partition] = offsets[i] if len(places) else offsets[i] + 1
            expected_places[partition] = place + 1 if len(places) else 0
