"""Records in the journal which of the configured fields the examples have."""

import numpy as np

from streamer.events.examples import Examples
from streamer.features.absence import count_absent, missing_hashes
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.features.survey import FieldWatch
from streamer.training.journal import Journal

#: Once every field has been seen, absent ones are counted in only so many examples of each batch.
_SAMPLED_EXAMPLES = 1024
_ABSENCE_HALF_LIFE_EXAMPLES = 100_000


class FieldRecorder:
    def __init__(self, extractor: Extractor) -> None:
        self._groups = extractor.spec.groups
        self._field_watch = FieldWatch(extractor)
        self._missing_hashes = missing_hashes(extractor.spec)

    def add(self, journal: Journal, examples: Examples, features: Features) -> None:
        self._field_watch.update(journal.fields, examples)
        if all(journal.present):
            features = features.slice(0, _SAMPLED_EXAMPLES)
        events, absent = count_absent(features, self._missing_hashes)
        journal.present = ((absent < events) | np.array(journal.present, np.bool_)).astype(int).tolist()
        counts = np.append(events, absent)
        if journal.absent:
            counts = counts + np.array(journal.absent) * 0.5 ** (events / _ABSENCE_HALF_LIFE_EXAMPLES)
        journal.absent = counts.tolist()

    def never_seen(self, journal: Journal) -> list[str]:
        groups = zip(self._groups, journal.present, strict=True)
        present = {group.name for group, has_had_value in groups if has_had_value}
        return [name for name in journal.fields.unseen or () if name not in present]

    def absent_shares(self, journal: Journal) -> tuple[float, ...]:
        """For each group, the share of recent examples that had no value for it."""
        events, *absent = journal.absent or [0.0]
        return tuple(round(count / events, 4) for count in absent) if events else ()
