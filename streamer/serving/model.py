"""One version of a model, ready to score."""

import functools
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np

from streamer.errors import EventError, FormatError
from streamer.events.encoding import from_python
from streamer.events.limits import Problem
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer.kernels import F64, I32
from streamer.models import NAMES
from streamer.models.predictor import Predictor
from streamer.serving.rows import Rows
from streamer.snapshots.chunks import Label, Parcel
from streamer.snapshots.snapshot import Snapshot

Event = Mapping[str, Any]
ModelName = Literal["ftrl", "adpredictor", "blend"]

_COLUMNS = {name: column for column, name in enumerate(NAMES)}
_extractor_for = functools.lru_cache(maxsize=4)(Extractor)


@dataclass(frozen=True, repr=False)
class ServedModel:
    """It never changes, and any number of threads may use it."""

    label: Label
    _head: dict[str, Any]
    _extractor: Extractor
    _predictor: Predictor
    _rows: Rows

    @classmethod
    def of(cls, parcel: Parcel, parent: Self | None = None) -> Self:
        """From a full model, or from a delta and the newest model that was built on its parent."""
        snapshot = Snapshot.decode(parcel.data)
        predictor = Predictor(snapshot.head)
        if parcel.label.parent is None:
            rows = Rows.of(snapshot.features.bits, snapshot.slots, snapshot.rows)
        elif parent and parent._extractor.spec == snapshot.features:
            rows = parent._rows.changed(snapshot.slots, snapshot.rows)
        else:
            raise FormatError("a delta does not fit the model that it builds on")
        return cls(parcel.label, snapshot.head, _extractor_for(snapshot.features), predictor, rows)

    @classmethod
    def of_chain(cls, parcels: Sequence[Parcel]) -> Self:
        return functools.reduce(lambda model, delta: cls.of(delta, model), parcels[1:], cls.of(parcels[0]))

    def snapshot(self) -> Snapshot:
        return Snapshot(self._extractor.spec, self._head, *self._rows.in_use())

    @property
    def version(self) -> int:
        return self.label.version

    @property
    def age_s(self) -> float:
        """Seconds since the learner made this version."""
        return max(time.time() - self.label.created_ms / 1000, 0.0)

    def __repr__(self) -> str:
        return f"<model {self.label.model!r} version {self.version}>"

    def score(self, event: Event, *, context: Event | None = None, model: ModelName = "blend") -> float:
        """The probability of a click."""
        return self.predict([from_python(event)], context).item(_column(model))

    def score_many(
        self, events: Iterable[Event], context: Event | None = None, *, model: ModelName = "blend"
    ) -> list[float]:
        """`context` supplies the fields that an event does not have itself."""
        scores: list[float] = self.predict(list(map(from_python, events)), context)[
            :, _column(model)
        ].tolist()
        return scores

    def predict(self, events: list[bytes], context: Event | None = None) -> F64:
        """For msgpack events: a row each, with the probabilities of FTRL, adPredictor and the blend."""
        features, row_of = self._look_up(events, context)
        return self._predictor.predict(self._rows.values, row_of, features)

    def _look_up(self, events: list[bytes], context: Event | None) -> tuple[Features, I32]:
        shared = context is not None
        parts = [from_python(context), *events] if shared else events
        data, bounds = np.frombuffer(b"".join(parts), np.uint8), np.array([0, *accumulate(map(len, parts))])
        features, problems = self._extractor.extract_request(data, bounds, shared)
        if np.count_nonzero(problems):
            index = int(np.flatnonzero(problems)[0])
            raise EventError(
                Problem(problems[index]).detail, None if shared and not index else index - shared
            )
        if shared:
            features = Features(features.bounds[1:], *features[1:])
        return features, self._rows.find(features.hashes)


def _column(model: str) -> int:
    if model not in _COLUMNS:
        raise ValueError(f"model must be one of {', '.join(NAMES)}, not {model!r}")
    return _COLUMNS[model]
