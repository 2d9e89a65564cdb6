"""Records in the journal which of the configured fields the examples lack, or have in a form of no use."""

import numpy as np

from streamer.events.examples import Examples
from streamer.features.absence import EVENTS, AbsenceCounter
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.features.survey import Survey
from streamer.training.journal import FieldNotes, Journal

#: While every field has values, absent ones are counted in only so many examples of each batch.
_COUNTED_EXAMPLES = 1024
_ABSENCE_HALF_LIFE_EXAMPLES = 100_000
#: So many examples of a batch are surveyed. That is done at the 1st, 2nd, 4th batch and so on, and then at
#: every `_SURVEY_PERIOD`th, which keeps the cost under a hundredth of the learning.
_SURVEYED_EXAMPLES = 512
_SURVEY_PERIOD = 64


class FieldRecorder:
    def __init__(self, extractor: Extractor) -> None:
        self._spec = extractor.spec
        self._counter = AbsenceCounter(extractor.spec)
        self._survey = Survey(extractor.spec, extractor.rules)
        self._batches = 0

    def add(self, journal: Journal, examples: Examples, features: Features) -> None:
        seen = self._count(journal, features)
        self._batches += 1
        if self._batches.bit_count() == 1 or self._batches % _SURVEY_PERIOD == 0:
            seen |= self._note_unusable(journal.fields, examples)
        unseen = self._spec.fields if journal.fields.unseen is None else journal.fields.unseen
        journal.fields.unseen = [name for name in unseen if name not in seen]

    def absent_shares(self, journal: Journal) -> tuple[float, ...]:
        """For each group, the share of recent examples that had no value for it. Empty if there were none."""
        shares = self._counter_of(journal).shares.tolist() if journal.absent else []
        return tuple(round(share, 4) for share in shares)

    def _counter_of(self, journal: Journal) -> AbsenceCounter:
        """The counts are kept in the journal, which a restore replaces."""
        self._counter.counts[EVENTS:] = journal.absent or 0
        return self._counter

    def _count(self, journal: Journal, features: Features) -> set[str]:
        """Returns the names that have had values."""
        counter = self._counter_of(journal)
        if journal.absent and counter.shares.max() < 1:
            features = features.slice(0, _COUNTED_EXAMPLES)
        counter.fade(0.5 ** ((len(features.bounds) - 1) / _ABSENCE_HALF_LIFE_EXAMPLES))
        counter.add(features)
        journal.absent = counter.counts[EVENTS:].tolist()
        return {
            name for name, share in zip(counter.names, counter.shares.tolist(), strict=False) if share < 1
        }

    def _note_unusable(self, notes: FieldNotes, examples: Examples) -> set[str]:
        """Returns the names that a sample has, usable or not. Unlike the counter, it looks into crosses."""
        sample = examples.take(np.arange(0, len(examples), len(examples) // _SURVEYED_EXAMPLES + 1))
        reports = [report for report in self._survey.report(sample) if not report.is_absent]
        names = {report.name for report in reports}
        notes.unusable = {name: why for name, why in notes.unusable.items() if name not in names}
        notes.unusable |= {report.name: report.why for report in reports if report.is_unusable}
        return names
