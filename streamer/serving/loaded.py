"""One version of a model in memory, whose arrays the kernels in `engine` score with.

`scoring` builds users' calls on it.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
import numpy as np

from streamer.compiled.kernels import F32, F64, I64, records
from streamer.compiled.layout import table_of
from streamer.compiled.prebuilt import pointer_to
from streamer.config import FeatureSpec
from streamer.config.expressions import WILDCARD, Expression, Function
from streamer.config.features import Group
from streamer.errors import EventError, FormatError
from streamer.events.batch import Batch
from streamer.events.encoding import from_python
from streamer.events.limits import Problem
from streamer.features.absence import AbsenceCounter
from streamer.features.batch import Features
from streamer.features.plan import new_plan
from streamer.features.rules import Rules
from streamer.formats.chunks import EncodedSnapshot, SnapshotMetadata
from streamer.formats.head import Head
from streamer.formats.snapshots import Snapshot
from streamer.models import NAMES
from streamer.models.crosses import found_group
from streamer.models.posterior import Posterior
from streamer.models.predictor import DETAILS_WIDTH, new_predictor
from streamer.models.serving_rows import SERVING_WIDTH
from streamer.prepare.pages import split_pages
from streamer.serving.asking import Events, ask
from streamer.serving.engine.answering import BULK, PREDICT, WEIGH
from streamer.serving.engine.arrays import EXAMPLE_MODEL, Facts, ModelArrays, text_array
from streamer.serving.engine.workspace import (
    ANSWER,
    BOUNDS,
    DETAILS,
    GROUPS,
    HASHES,
    MAGNITUDES,
    Workspace,
)
from streamer.serving.limits import (
    DOT_SHARE,
    FUNCTION_STEPS,
    MAX_EXPLAINING_STEPS,
    MAX_REREAD_BYTES,
    steps_to_walk,
)
from streamer.serving.positions import default_position_field
from streamer.serving.rows import Rows
from streamer.serving.skew import Absence, SkewMonitor

_Result = TypeVar("_Result")
#: Versions with the same features share a plan, so that a swap does not build its tables again.
_plan_for = functools.lru_cache(maxsize=4)(new_plan)


@dataclass(frozen=True, repr=False)
class LoadedModel:
    """It never changes, and any number of threads may use it."""

    metadata: SnapshotMetadata
    features: FeatureSpec
    rules: Rules
    fields: tuple[str, ...]
    #: The crosses that the model has found for itself.
    found_crosses: tuple[Group, ...]
    rows: Rows
    arrays: ModelArrays
    #: A pointer to the table of those arrays.
    _table: object
    _head: Head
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
            rows = parent.rows.changed(snapshot.slots, snapshot.rows)
        else:
            raise FormatError("a delta does not fit the model that it builds on")
        return cls.with_rows(encoded.metadata, snapshot, rows, parent)

    @classmethod
    def with_rows(
        cls, metadata: SnapshotMetadata, snapshot: Snapshot, rows: Rows, earlier: Self | None
    ) -> Self:
        """The snapshot's own rows are ignored. The counts of absent fields go on from an earlier version."""
        spec = snapshot.features
        skew = earlier._skew if earlier and earlier.features == spec else SkewMonitor(spec)
        arrays = _arrays_of(metadata, snapshot, rows, skew.counter)
        return cls(
            metadata=metadata,
            features=spec,
            rules=snapshot.rules,
            fields=spec.fields,
            found_crosses=tuple(found_group(spec, each.first, each.second) for each in snapshot.head.found),
            rows=rows,
            arrays=arrays,
            _table=pointer_to(table_of(arrays, EXAMPLE_MODEL)),
            _head=snapshot.head,
            _absent_in_training=snapshot.absent,
            _skew=skew,
        )

    @classmethod
    def of_chain(cls, snapshots: Sequence[EncodedSnapshot]) -> Self:
        """From a full model followed by its deltas."""
        model = cls.of(snapshots[0])
        for delta in snapshots[1:]:
            model = cls.of(delta, model)
        return model

    def as_full_model(self) -> tuple[SnapshotMetadata, bytes]:
        """This version as one snapshot, which scores exactly as it does."""
        slots, rows = self.rows.in_use()
        # Rows that were published exactly would change if they were rounded now.
        with np.errstate(over="ignore"):
            exact = not np.array_equal(rows, rows.astype(np.float16))
        return msgspec.structs.replace(self.metadata, parent=None), self.snapshot(slots, rows).encode(exact)

    def snapshot(self, slots: I64, rows: F32) -> Snapshot:
        return Snapshot(self.features, self._head, slots, rows, self.rules, self._absent_in_training)

    def warmed_up(self) -> Self:
        """Compile or load the kernels now, and not in the first request."""
        self.predict([])
        return self

    @property
    def absences(self) -> dict[str, Absence]:
        """How often each field is absent from the events to be scored, and from the examples."""
        return self._skew.by_field(self._absent_in_training)

    @property
    def empty_share(self) -> float:
        """Of the events lately scored, the share that had none of the model's fields."""
        return self._skew.counter.empty_share

    def answer(
        self,
        task: int,
        events: Events,
        context: object,
        read: Callable[[Workspace], _Result],
        **options: object,
    ) -> _Result:
        """`ask` this version."""
        result, had_empty_event = ask(self._table, task, events, context, read, options)
        self._skew.check(self._absent_in_training, had_empty_event)
        return result

    def predict(self, events: Events, context: object = None) -> F64:
        """A row for each event, with the probabilities of FTRL, adPredictor and the blend.

        A `Batch` without a context may be of any size.
        """
        return self.answer(BULK if isinstance(events, Batch) else PREDICT, events, context, _predictions)

    def weigh(self, events: Events, context: object = None) -> tuple[F64, Posterior]:
        """Like `predict`, and with the weights behind the predictions."""

        def read(workspace: Workspace) -> tuple[F64, Posterior]:
            features = Features(
                workspace.result(BOUNDS, np.int64),
                workspace.result(HASHES, np.uint64),
                workspace.result(GROUPS, np.uint16),
                workspace.result(MAGNITUDES, np.float32),
            )
            details = workspace.result(DETAILS, np.float64).reshape(-1, DETAILS_WIDTH)
            return _predictions(workspace), Posterior(self._head, features, details)

        return self.answer(WEIGH, events, context, read)

    def split(self, message: object) -> tuple[list[msgspec.Raw], msgspec.Raw]:
        """A page's items and their context, as msgpack, just as the joiner splits it."""
        if self.rules.each is None:
            raise ValueError("the model was learned without impressions.each, so a message is one event")
        pages = split_pages(Batch.of([from_python(message)]), self.rules.each)
        if pages.problems[0]:
            raise EventError(Problem(pages.problems[0]).detail, None)
        return list(map(msgspec.Raw, pages.items)), msgspec.Raw(pages.contexts.event(0))

    def check_explainable(self, events: list[Any], context: object = None) -> None:
        """Refuse decoded events whose values would take too long to show."""
        steps = steps_to_walk(events) + len(events) * steps_to_walk(context)
        walks = len(self.features.groups) + len(self.found_crosses)
        walks += FUNCTION_STEPS * any(_functions(self.fields))
        if steps * walks > MAX_EXPLAINING_STEPS:
            raise ValueError(
                f"explain: this model explains {MAX_EXPLAINING_STEPS // walks:,} values at once at most. "
                "Send fewer events, or shorter lists."
            )


def _arrays_of(
    metadata: SnapshotMetadata, snapshot: Snapshot, rows: Rows, counter: AbsenceCounter
) -> ModelArrays:
    spec = snapshot.features
    position_field, most_slots = default_position_field(spec, spec.fields)
    wildcards = sum(WILDCARD in name for name in spec.fields)
    rereads = wildcards + DOT_SHARE * _functions(spec.fields).count(Function.DOT)
    facts = Facts(
        version=metadata.version,
        created_ms=metadata.created_ms,
        rows=rows.count,
        most_context_bytes=int(MAX_REREAD_BYTES / rereads) if rereads else sys.maxsize,
        most_slots=most_slots,
        has_open_keys=any(WILDCARD in name.partition(".")[0] for name in spec.fields),
    )
    return ModelArrays(
        facts=records(Facts, [facts]),
        name=text_array(metadata.model),
        position_field=text_array(position_field),
        plan=_plan_for(spec, snapshot.rules),
        predictor=new_predictor(snapshot.head),
        values=rows.values,
        latest=rows.latest,
        earlier=rows.earlier,
        missing=counter.missing,
        counts=counter.counts,
    )


@functools.lru_cache(maxsize=4)
def _functions(fields: tuple[str, ...]) -> list[Function]:
    return [Expression.parse(name).function for name in fields]


def _predictions(workspace: Workspace) -> F64:
    return workspace.result(ANSWER, np.float64).reshape(-1, len(NAMES))
