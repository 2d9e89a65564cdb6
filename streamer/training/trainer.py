"""The core of Streamer: it learns final labels, takes first looks, and makes snapshots.

The service, `train` and a backtest all drive a `Trainer`. They differ only in where examples come from,
and in whose clock says when a label is final and a snapshot is due.

Invariant: looks change nothing that is stored. They reach scorers only through `snapshot`.
"""

from typing import Any

import msgspec
import numpy as np

from streamer.compiled.kernels import I64, U8
from streamer.config import Config
from streamer.events.examples import Examples
from streamer.events.limits import Problem
from streamer.events.selection import Selection
from streamer.faults.guard import Guard
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.features.rules import FEATURES_FORMAT, Rules
from streamer.formats.snapshots import Snapshot
from streamer.models.metrics import Metrics
from streamer.models.model import Model
from streamer.training.arms import ArmCounter
from streamer.training.changes import changed_slots
from streamer.training.exporter import Exporter
from streamer.training.fields import FieldRecorder
from streamer.training.journal import Journal
from streamer.training.looks.provisional import ProvisionalLabels
from streamer.training.looks.schedule import with_delays_of
from streamer.training.slices import Slices
from streamer.training.teaching import Taught, Update, teach

#: A model that has no final label yet is served once its looks have had so many clicks. With fewer,
#: chance alone puts the base rate off by over a fifth.
FIRST_MODEL_CLICKS = 20


class Trainer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = Model(config)
        self.guard = Guard(config)
        self.metrics = Metrics()
        self.journal = Journal(present=[0] * len(config.features.groups))
        self.slices = Slices(config.monitoring.slices, rules=Rules.of(config))
        self.arms = ArmCounter(config)
        self.selection = Selection(config)
        #: What the first looks have seen, while they are taken.
        self.provisional: ProvisionalLabels | None = None
        #: Replace it to learn on several cores.
        self.update: Update = self.model.learn
        #: Rows that have no times are no stream, and the guard cannot judge them.
        self.is_guarded = True
        self._exporter = Exporter(self.model, config.snapshots.exact)
        self._earlier_revisions = 0
        self.use_features_format(FEATURES_FORMAT)

    def use_features_format(self, features_format: int) -> None:
        """A stored model goes on in the features format that it began with."""
        rules = msgspec.structs.replace(Rules.of(self.config), format=features_format)
        self.extractor = Extractor(self.config.features, rules)
        self._fields = FieldRecorder(self.extractor)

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
        return self._fields.never_seen(self.journal)

    @property
    def has_model(self) -> bool:
        """Whether it knows enough for a snapshot."""
        look_clicks = self.provisional.clicks if self.provisional else 0
        return self.examples > 0 or look_clicks >= FIRST_MODEL_CLICKS

    @property
    def revision(self) -> int:
        """It rises whenever the looks change what a snapshot would hold."""
        return self._earlier_revisions + (self.provisional.revision if self.provisional else 0)

    def learn(self, examples: Examples) -> U8:
        """Predict final labels, record the loss, and update. Returns each example's `Problem`."""
        features, problems = self.extractor.extract_examples(examples)
        self.learn_extracted(examples, features, problems)
        return problems

    def learn_extracted(self, examples: Examples, features: Features, problems: U8 | None = None) -> None:
        """`learn`, for a driver that has used `extractor` itself, such as on another core."""
        if problems is not None and problems.any():
            for problem in problems[problems != 0]:
                self.journal.pass_over(Problem(problem).reason, 1)
            good = np.flatnonzero(problems == 0)
            examples = examples.take(good)
            features = features._replace(bounds=np.append(features.bounds[good], features.bounds[-1]))
        if not len(examples):
            return
        if self.is_guarded:
            taught = teach(self.update, self.guard, features, examples)
        else:
            taught = Taught(examples, self.update(features, examples), {})
        self._record(examples, features, taught)

    def start_looks(self) -> ProvisionalLabels:
        self.provisional = ProvisionalLabels(self.config, self.model, self.guard)
        return self.provisional

    def settle_looks(self, now_ms: int) -> int:
        """Take out the looks that final labels have overtaken. Returns the event time that those reach."""
        assert self.provisional is not None
        join = self.config.join
        # Without joiners, or without traffic that gets labels, looks still expire.
        expired_ms = now_ms - 2 * (join.window + join.grace)
        settled_ms = min(max(self.journal.newest_event_ms, expired_ms), now_ms - join.window)
        self.provisional.follow(settled_ms, self.journal.delays_ms)
        return settled_ms

    def stop_looks(self) -> None:
        """The next snapshot takes back all that they taught."""
        if self.provisional:
            self._exporter.withdraw(self.provisional.overlay)
            self._earlier_revisions = self.revision + bool(self.provisional.revision)
            self.provisional = None

    def snapshot(self, full: bool) -> Snapshot:
        """A delta builds on the snapshot made before it. If that was not delivered, make a full one next."""
        overlay = self.provisional.overlay if self.provisional else None
        head, slots, rows = self._exporter.export(full, overlay)
        absent_shares = self._fields.absent_shares(self.journal)
        return Snapshot(self.config.features, head, slots, rows, self.extractor.rules, absent_shares)

    def changed_slots(self, bit: int) -> I64:
        """The slots with this bit set, in rising order. It is cleared, unless it is TOUCHED."""
        return changed_slots(self.model.changed, bit)

    def _record(self, examples: Examples, features: Features, taught: Taught) -> None:
        journal = self.journal
        for reason, count in taught.left_out.items():
            journal.pass_over(reason, count)
        if len(taught.examples):
            self.metrics.add(taught.predictions, taught.examples.labels, examples.negatives)
            self.slices.add(taught.examples, taught.predictions)
            journal.delays_ms = with_delays_of(taught.examples, journal.delays_ms)
        self.arms.add(journal.experiment, examples)
        clicks = int(np.count_nonzero(examples.labels))
        journal.labelled_clicks += clicks
        journal.labelled_impressions += clicks + (len(examples) - clicks) / examples.negatives
        journal.newest_event_ms = int(examples.time_ms[-1])
        self._fields.add(journal, examples, features)
