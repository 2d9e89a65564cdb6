"""Feeds a trainer the blocks of an examples topic.

Invariant: an impression is learned once, even if a joiner group that was reset has written it twice.
"""

from collections.abc import Sequence

import numpy as np

from streamer.batching import in_runs
from streamer.compiled.kernels import I32, I64, U8, U16, Mask, kernel
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.formats.control import Resume
from streamer.formats.examples import Block
from streamer.formats.rejects import Reject
from streamer.formats.topic_ids import same_topic
from streamer.threads import one_ahead
from streamer.training.journal import Journal
from streamer.training.trainer import Trainer

#: Blocks, with their offsets in the examples topic.
Run = Sequence[tuple[int, Block]]
# After each kernel a learner must win the GIL back from the joiner, which costs too much for a single block.
_RUN_EXAMPLES = 12_000


def learn_blocks(trainer: Trainer, blocks: Run, resumes: Sequence[Resume] = ()) -> list[tuple[int, Reject]]:
    """Returns the refused examples, with their blocks' offsets.

    Each of `resumes` is obeyed at its own offset, so that a replay holds back the same examples.
    """
    journal = trainer.journal
    rejects = []
    for resume in resumes:
        if resume.number <= journal.resumes:
            continue
        earlier = [(offset, block) for offset, block in blocks if offset < resume.offset]
        blocks = blocks[len(earlier) :]
        rejects += _learn(trainer, earlier)
        if not blocks and max(journal.next_offset, journal.read_offset) < resume.offset:
            break
        journal.resumes = resume.number
        trainer.guard.accept()
    return rejects + _learn(trainer, blocks)


def _learn(trainer: Trainer, blocks: Run) -> list[tuple[int, Reject]]:
    def extract(run: Run) -> tuple[Run, Examples, Features, U8]:
        examples = Examples.concatenate([block.examples for _, block in run])
        return run, examples, *trainer.extractor.extract_examples(examples)

    admitted = [(offset, block) for offset, whole in blocks if (block := _admit(trainer, offset, whole))]
    runs = in_runs(
        admitted, lambda each: len(each[1]), _RUN_EXAMPLES, kind=lambda each: each[1].examples.negatives
    )
    rejects = []
    for run, examples, features, problems in one_ahead(map(extract, runs)):
        trainer.learn_extracted(examples, features, problems)
        for offset, block in run if problems.any() else ():
            own, problems = np.split(problems, [len(block)])
            for i in np.flatnonzero(own):
                where = int(block.partitions[i]), int(block.offsets[i]), int(own[i])
                rejects.append((offset, Reject(trainer.config.impressions.topic, *where)))
    return rejects


def _admit(trainer: Trainer, offset: int, block: Block) -> Block | None:
    """The block's examples that count."""
    journal = trainer.journal
    journal.next_offset = offset + 1
    new = find_new(journal, block)
    if not new.all():
        journal.pass_over("repeated", len(block) - int(new.sum()))
        block = block.take(np.flatnonzero(new))
    if any(start <= offset < stop for start, stop in journal.struck):
        journal.pass_over("struck_out", len(block))
        return None
    if (chosen := trainer.selection.chosen(block.examples)) is not None:
        journal.pass_over("left_out", len(block) - len(chosen))
        block = block.take(chosen)
    return block


def find_new(journal: Journal, block: Block) -> Mask:
    """Which examples lie beyond the journal's place in their impression partitions. It moves on past them."""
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
    journal.source_places = {number: place for number, place in enumerate(expected_places.tolist()) if place}
    return new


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
