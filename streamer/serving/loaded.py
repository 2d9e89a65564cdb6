"""One version of a model in memory, which predicts msgpack events. `scoring` builds users' calls on it.

An event goes from msgpack bytes to features (`Extractor`, the same code as in the learner), from features
to rows (`Rows`), and from rows to probabilities (`Predictor`).
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from streamer.clock import now_ms
from streamer.compiled.kernels import F64, I32, I64, U8
from streamer.config import FeatureSpec
from streamer.config.expressions import WILDCARD, Expression, Function
from streamer.config.features import Group
from streamer.errors import EventError, FormatError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.limits import MAX_FEATURES, Problem
from streamer.features.batch import Features
from streamer.features.extractor import NO_CONTEXTS, Contexts, Extractor
from streamer.features.rules import Rules
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.snapshots import Snapshot
from streamer.models import NAMES
from streamer.models.crosses import found_group
from streamer.models.posterior import Posterior
from streamer.models.predictor import Predictor
from streamer.models.serving_rows import SERVING_WIDTH
from streamer.prepare.pages import split_pages
from streamer.serving.limits import (
    CHUNK_EVENTS,
    DOT_SHARE,
    FUNCTION_STEPS,
    MAX_EXPLAINING_STEPS,
    MAX_REREAD_BYTES,
    most_features,
    steps_to_walk,
)
from streamer.serving.look_up import look_up
from streamer.serving.packing import Event, Packed, joined, pack
from streamer.serving.rows import Rows
from streamer.serving.skew import Absence, SkewMonitor

#: Versions with the same features share an extractor, so that a swap does not build its tables again.
_extractor_for = functools.lru_cache(maxsize=4)(Extractor)
_PROBLEMS_OF_SIZE = (Problem.TOO_LARGE, Problem.TOO_MANY_ITEMS, Problem.TOO_MANY_FEATURES)


@dataclass(frozen=True, repr=False)
class LoadedModel:
    """It never changes, and any number of threads may use it."""

    metadata: SnapshotMetadata
    _extractor: Extractor
    _predictor: Predictor
    _rows: Rows
    #: For each group, the share of the examples that lacked it, if that is known.
    _absent_in_training: tuple[float, ...]
    _skew: SkewMonitor

    @classmethod
    def of(cls, encoded: EncodedSnapshot, parent: Self | None = None) -> Self:
        """From a full model, or from a delta and the version that it changes.

        Give a version at most one delta: see `Rows`.
        """
        snapshot = Snapshot.decode(encoded.data)
        spec = snapshot.features
        head = snapshot.head
        head_fits = head.bits == spec.bits and len(head.priors) == len(spec.groups)
        head_fits &= len(snapshot.absent) in (0, len(spec.groups))
        if not head_fits or snapshot.rows.shape[1] != SERVING_WIDTH:
            raise FormatError("the snapshot's head, features and rows do not fit together")
        if encoded.metadata.parent is None:
            rows = Rows.of(spec.bits, snapshot.slots, snapshot.rows)
        elif parent and parent.features == spec and parent.rules.format == snapshot.rules.format:
            rows = parent._rows.changed(snapshot.slots, snapshot.rows)
        else:
            raise FormatError("a delta does not fit the model that it builds on")
        skew = parent._skew if parent and parent.features == spec else SkewMonitor(spec)
        extractor = _extractor_for(spec, snapshot.rules)
        return cls(encoded.metadata, extractor, Predictor(head), rows, snapshot.absent, skew)

    @classmethod
    def of_chain(cls, snapshots: Sequence[EncodedSnapshot]) -> Self:
        """From a full model followed by its deltas."""
        model = cls.of(snapshots[0])
        for delta in snapshots[1:]:
            model = cls.of(delta, model)
        return model

    def as_full_model(self) -> tuple[SnapshotMetadata, bytes]:
        """This version as one snapshot, which scores exactly as it does."""
        slots, rows = self._rows.in_use()
        snapshot = Snapshot(
            self.features, self._predictor.head, slots, rows, self.rules, self._absent_in_training
        )
        # Rows that were published exactly would change if they were rounded now.
        with np.errstate(over="ignore"):
            exact = not np.array_equal(rows, rows.astype(np.float16))
        return msgspec.structs.replace(self.metadata, parent=None), snapshot.encode(exact)

    def warmed_up(self) -> Self:
        """Compile or load the kernels now, and not in the first request."""
        self.predict(pack([{}]), counted=False)
        return self

    @property
    def absences(self) -> dict[str, Absence]:
        """How often each field is absent from the events to be scored, and from the examples."""
        return self._skew.by_field(self._absent_in_training)

    @property
    def empty_share(self) -> float:
        """Of the events lately scored, the share that had none of the model's fields."""
        return self._skew.counter.empty_share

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

    def predict(
        self, events: list[bytes] | Packed, context: Event | bytes | None = None, counted: bool = True
    ) -> F64:
        """For msgpack events: a row each, with the probabilities of FTRL, adPredictor and the blend.

        Unless they are `counted`, their absent fields go unnoticed.
        """
        data, bounds = joined(events)
        features, row_of = self._look_up(data, bounds, context, most_features(len(bounds) - 1), counted)
        return self._predictor.predict(self._rows.values, row_of, features)

    def predict_in_bulk(self, events: Batch, context: Event | None = None) -> F64:
        """Like `predict`, for any number of events, in bounded memory. A context makes them one request."""
        packed = None if context is None else _packed_context(context)
        self._check_context(packed, len(events))
        left = MAX_FEATURES * len(events) if packed is None else most_features(len(events))
        out = np.empty((len(events), len(NAMES)))
        for start in range(0, len(events), CHUNK_EVENTS):
            chunk = events.slice(start, start + CHUNK_EVENTS)
            try:
                features, row_of = self._look_up(chunk.data, chunk.bounds, packed, left, counted=True)
            except EventError as error:
                error.index = None if error.index is None else start + error.index
                raise
            left -= len(row_of) - len(chunk) * len(self.found_crosses)
            out[start : start + len(chunk)] = self._predictor.predict(self._rows.values, row_of, features)
        return out

    def weigh(
        self, events: list[bytes] | Packed, context: Event | bytes | None = None
    ) -> tuple[F64, Posterior]:
        """Like `predict`, and with the weights behind the predictions."""
        data, bounds = joined(events)
        features, row_of = self._look_up(data, bounds, context, most_features(len(bounds) - 1), counted=True)
        return self._predictor.weigh(self._rows.values, row_of, features)

    def split(self, message: Event) -> tuple[list[bytes], bytes]:
        """A page's items and their context, as msgpack, just as the joiner splits it."""
        if self.rules.each is None:
            raise ValueError("the model was learned without impressions.each, so a message is one event")
        pages = split_pages(Batch.of([from_python(message)]), self.rules.each)
        if pages.problems[0]:
            raise EventError(Problem(pages.problems[0]).detail, None)
        return list(pages.items), pages.contexts.event(0)

    def check_explainable(self, events: list[Any], context: object = None) -> None:
        """Refuse decoded events whose values would take too long to show."""
        steps = steps_to_walk(events) + len(events) * steps_to_walk(context)
        walks = len(self.features.groups) + len(self.found_crosses) + FUNCTION_STEPS * any(self._functions)
        if steps * walks > MAX_EXPLAINING_STEPS:
            raise ValueError(
                f"explain: this model explains {MAX_EXPLAINING_STEPS // walks:,} values at once at most. "
                "Send fewer events, or shorter lists."
            )

    def _look_up(
        self, data: U8, bounds: I64, context: Event | bytes | None, most: int, counted: bool
    ) -> tuple[Features, I32]:
        """The events' features, with the found crosses, and the row of each feature."""
        contexts = NO_CONTEXTS
        if context is not None:
            packed = _packed_context(context)
            self._check_context(packed, len(bounds) - 1)
            context_of = np.zeros(len(bounds) - 1, np.int32)
            contexts = Contexts(np.frombuffer(packed, np.uint8), np.array([0, len(packed)]), context_of)
        features, problems = self._extractor.extract_packed(data, bounds, contexts, now_ms(), most)
        if np.count_nonzero(problems):
            raise self._refusal(data, bounds, contexts, problems)
        crossed, row_of, had_empty_event = look_up(
            features, self._predictor, self._rows, self._skew.counter, counted
        )
        self._skew.check(self._absent_in_training, had_empty_event)
        return crossed, row_of

    def _check_context(self, context: bytes | None, events: int) -> None:
        if context and len(context) * events * self._rereads > MAX_REREAD_BYTES:
            raise EventError(
                f"the context is too large for {events:,} events, since each wildcard and dot reads it again",
                None,
            )

    @functools.cached_property
    def _rereads(self) -> float:
        wildcards = sum(WILDCARD in name for name in self.fields)
        return wildcards + DOT_SHARE * self._functions.count(Function.DOT)

    @functools.cached_property
    def _functions(self) -> list[Function]:
        return [Expression.parse(name).function for name in self.fields]

    def _refusal(self, data: U8, bounds: I64, contexts: Contexts, problems: U8) -> EventError:
        index = int(np.flatnonzero(problems)[0])
        problem = Problem(problems[index])
        # The fault is the context's if an empty event has it too.
        alone = contexts._replace(of_event=contexts.of_event[:1])
        _, (of_empty,) = self._extractor.extract_packed(*pack([{}]), alone, 0, MAX_FEATURES)
        in_context = of_empty == problem
        packed = contexts.data if in_context else data[bounds[index] : bounds[index + 1]]
        field = _largest_field(packed.tobytes()) if problem in _PROBLEMS_OF_SIZE else None
        message = f"{problem.detail}; its largest field is {field!r:.100}" if field else problem.detail
        return EventError(message, None if in_context else index, field)


def _packed_context(context: Event | bytes) -> bytes:
    try:
        return context if isinstance(context, bytes) else from_python(context)
    except EventError as error:
        error.index = None
        raise


def _largest_field(event: bytes) -> str | None:
    try:
        fields = msgspec.msgpack.decode(event, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return None
    return max(fields, key=lambda name: len(fields[name]), default=None)
