"""One version of a model, ready to score.

An event goes from msgpack bytes to features (`Extractor`, the same code as in the learner), from features
to rows (`Rows`), and from rows to probabilities (`Predictor`).
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from streamer.clock import now_ms
from streamer.config import FeatureSpec
from streamer.config.features import Group
from streamer.errors import EventError, FormatError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.limits import Problem
from streamer.events.pages import split_pages
from streamer.features.batch import Features
from streamer.features.extractor import NO_CONTEXTS, Extractor
from streamer.features.rules import Rules
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.snapshots import Snapshot
from streamer.kernels import F64, I32, U8
from streamer.models.crosses import found_group
from streamer.models.posterior import Posterior
from streamer.models.predictor import Predictor
from streamer.models.serving_rows import SERVING_WIDTH
from streamer.serving.rows import Rows
from streamer.serving.scoring import Event, Scoring

#: Versions with the same features share an extractor, so that a swap does not build its tables again.
_extractor_for = functools.lru_cache(maxsize=4)(Extractor)


@dataclass(frozen=True, repr=False)
class ServedModel(Scoring):
    """It never changes, and any number of threads may use it."""

    metadata: SnapshotMetadata
    _extractor: Extractor
    _predictor: Predictor
    _rows: Rows

    @classmethod
    def of(cls, encoded: EncodedSnapshot, parent: Self | None = None) -> Self:
        """From a full model, or from a delta and the version that it changes.

        Give a version at most one delta: see `Rows`.
        """
        snapshot = Snapshot.decode(encoded.data)
        spec = snapshot.features
        head = snapshot.head
        head_fits = head.bits == spec.bits and len(head.priors) == len(spec.groups)
        if not head_fits or snapshot.rows.shape[1] != SERVING_WIDTH:
            raise FormatError("the snapshot's head, features and rows do not fit together")
        if encoded.metadata.parent is None:
            rows = Rows.of(spec.bits, snapshot.slots, snapshot.rows)
        elif parent and parent.features == spec and parent.rules.format == snapshot.rules.format:
            rows = parent._rows.changed(snapshot.slots, snapshot.rows)
        else:
            raise FormatError("a delta does not fit the model that it builds on")
        return cls(encoded.metadata, _extractor_for(spec, snapshot.rules), Predictor(head), rows)

    @classmethod
    def of_chain(cls, snapshots: Sequence[EncodedSnapshot]) -> Self:
        """From a full model followed by its deltas."""
        model = cls.of(snapshots[0])
        for delta in snapshots[1:]:
            model = cls.of(delta, model)
        return model

    def snapshot(self) -> Snapshot:
        """This version as a full model."""
        return Snapshot(self.features, self._predictor.head, *self._rows.in_use(), self.rules)

    @property
    def features(self) -> FeatureSpec:
        return self._extractor.spec

    @property
    def rules(self) -> Rules:
        return self._extractor.rules

    @functools.cached_property
    def fields(self) -> tuple[str, ...]:
        return self.features.fields

    @functools.cached_property
    def found_crosses(self) -> tuple[Group, ...]:
        """The crosses that the model has found for itself."""
        found = self._predictor.head.found
        return tuple(found_group(self.features, cross.first, cross.second) for cross in found)

    def __repr__(self) -> str:
        return f"<model {self.metadata.model!r} version {self.version}>"

    @property
    def model(self) -> Self:
        return self

    def predict(self, events: list[bytes], context: Event | bytes | None = None) -> F64:
        """For msgpack events: a row each, with the probabilities of FTRL, adPredictor and the blend."""
        features, row_of = self._look_up(events, context)
        return self._predictor.predict(self._rows.values, row_of, features)

    def weigh(self, events: list[bytes], context: Event | bytes | None = None) -> tuple[F64, Posterior]:
        """Like `predict`, and with the weights behind the predictions."""
        features, row_of = self._look_up(events, context)
        return self._predictor.weigh(self._rows.values, row_of, features)

    def split(self, message: Event) -> tuple[list[bytes], bytes]:
        """A page's items and their context, as msgpack, just as the joiner splits it."""
        if self.rules.each is None:
            raise ValueError("the model was learned without impressions.each, so a message is one event")
        pages = split_pages(Batch.of([from_python(message)]), self.rules.each)
        if pages.problems[0]:
            raise EventError(Problem(pages.problems[0]).detail, None)
        return list(pages.items), pages.contexts.event(0)

    def _look_up(self, events: list[bytes], context: Event | bytes | None) -> tuple[Features, I32]:
        """The events' features, and the row of each feature."""
        packed = context if context is None or isinstance(context, bytes) else from_python(context)
        features, problems = self._extract(events, packed)
        if np.count_nonzero(problems):
            index = int(np.flatnonzero(problems)[0])
            # The fault is the context's if an empty event has it too.
            in_context = self._extract([from_python({})], packed)[1][0] == problems[index]
            raise EventError(Problem(problems[index]).detail, None if in_context else index)
        features = self._predictor.with_crosses(features)
        return features, self._rows.find(features.hashes)

    def _extract(self, events: list[bytes], context: bytes | None) -> tuple[Features, U8]:
        data = np.frombuffer(b"".join(events), np.uint8)
        bounds = np.array([0, *accumulate(map(len, events))])
        contexts = NO_CONTEXTS
        if context is not None:
            context_of = np.zeros(len(events), np.int32)
            contexts = np.frombuffer(context, np.uint8), np.array([0, len(context)]), context_of
        return self._extractor.extract_request(data, bounds, contexts, now_ms())
