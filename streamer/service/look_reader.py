"""Feeds a provisional join from the ends of the user's topics, and hands what it finds to the looks."""

import numpy as np

from streamer.join.feeder import Feeder
from streamer.join.feeds import UserTopics
from streamer.join.provisional import READ_BACK_RECORDS, DueImpressions, ProvisionalJoin
from streamer.training.looks.provisional import ProvisionalLabels
from streamer.training.trainer import Trainer

#: A call fetches at most so often, so that the learner gets its turns.
_FETCHES = 5


class LookReader:
    """If a method raises, drop the reader. `from_ms` is the arrival time from which it reads."""

    def __init__(self, trainer: Trainer, looks: ProvisionalLabels, topics: UserTopics, from_ms: int) -> None:
        config = trainer.config
        self._extractor = trainer.extractor
        self._looks = looks
        self._topics = topics
        self._join = ProvisionalJoin(config, from_ms)
        self._feeder = Feeder(config, topics, self._join)
        self._needs_ends = True

        impressions = topics.impressions.extent()
        clicks = topics.clicks.extent()
        ends = topics.end_offsets().impressions
        most = READ_BACK_RECORDS // len(ends)
        found = impressions.offsets_at(from_ms)
        offsets = {number: max(found.get(number, end), end - most) for number, end in ends.items()}
        topics.impressions.read_from(offsets)
        for number, offset in offsets.items():
            self._join.open(number, offset)
        click_offsets = clicks.offsets_at(from_ms - config.join.early)
        topics.clicks.read_from(click_offsets)
        for number, offset in click_offsets.items():
            self._join.clicks.open(number, offset)

    def advance(self, settled_ms: int) -> bool:
        """Read on, and take the looks that are due. Returns whether there is more to read at once."""
        if self._needs_ends:
            self._note_ends()
        for _ in range(_FETCHES):
            if not self._feeder.fetch(0).got_any:
                break
        watermark_ms = self._join.watermark_ms()
        # Newer ends would keep moving away from a reader that has yet to reach these.
        self._needs_ends = watermark_ms is not None
        if watermark_ms is None:
            return True
        self._add(self._join.take_due(watermark_ms, settled_ms))
        self._looks.pending.renew_delays(watermark_ms, self._join.delays_ms)
        self._looks.look(watermark_ms)
        return self._join.has_unread_due

    def _note_ends(self) -> None:
        ends = self._topics.end_offsets()
        for number in ends.impressions.keys() - self._join.waiting.keys():
            self._topics.impressions.also_read(number, 0)
            self._join.open(number, 0)
        self._feeder.note_ends(ends)

    def _add(self, due: DueImpressions) -> None:
        """Only the impressions that are sampled have their features extracted."""
        entries = due.entries
        if not entries.size:
            return
        delay_ms = self._join.delays_ms(entries.ids, entries.time_ms, entries.trusted_ms)
        chosen, records = self._looks.pending.sample(entries.trusted_ms, delay_ms)
        records["id"] = entries.ids[chosen]
        records["stated_ms"] = entries.time_ms[chosen]
        examples = due.examples(chosen)
        features, problems = self._extractor.extract_examples(examples)
        if problems.any():
            good = np.flatnonzero(problems == 0)
            records = records[good]
            features = features.take(good)
            examples = examples.take(good)
        self._looks.add(records, features, examples.to_python)
