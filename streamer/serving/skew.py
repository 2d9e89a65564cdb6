"""Compares how often requests lack each field with how often the examples did.

An ad server that names a field differently from the log gets plausible scores that are all wrong. Nothing
else would show it, since "missing" is a value like any other.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamer.config import FeatureSpec
from streamer.features.absence import missing_hashes
from streamer.logs import get_logger

#: The last entries of `Absences.counts`: events, those with no field at all, and the number of fields.
EVENTS, EMPTY_EVENTS, FIELDS = -3, -2, -1
#: The counts are judged and halved whenever they cover this many events.
WINDOW_EVENTS = 2000
#: A field is skewed if its share of absences is this much higher than in training.
_SKEW = 0.2
_REPEAT_S = 600.0

log = get_logger(__name__)


class Absence(NamedTuple):
    """The shares of recent requests' events, and of recent examples, that had no value for a field."""

    requests: float
    #: None for a model that did not record it.
    training: float | None

    @property
    def is_skewed(self) -> bool:
        return self.training is not None and self.requests > self.training + _SKEW


class Absences:
    """The versions of one model share it. Kernels count into `counts` while they hold the GIL."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._names = [group.name for group in spec.groups if group.kind != "cross"]
        #: The features that stand for no value, and as much room for the kernel. Each argument costs time.
        self.scratch = np.tile(missing_hashes(spec), (2, 1))
        self.counts = np.zeros(len(spec.groups) + 3, np.int64)
        self.counts[FIELDS] = len(self._names)
        self._said_s: dict[str, float] = {}

    @property
    def empty_share(self) -> float:
        """Of recent events: those that had none of the model's fields."""
        return float(self.counts[EMPTY_EVENTS] / max(self.counts[EVENTS], 1))

    def by_field(self, training: Sequence[float]) -> dict[str, Absence]:
        shares = (self.counts / max(self.counts[EVENTS], 1)).tolist()
        return {
            name: Absence(shares[group], training[group] if training else None)
            for group, name in enumerate(self._names)
        }

    def judge(self, training: Sequence[float], had_empty_event: bool) -> None:
        if had_empty_event and self._is_due("empty"):
            log.warning("an event to be scored has none of the model's fields", fields=self._names)
        if self.counts[EVENTS] < WINDOW_EVENTS:
            return
        # Mostly no field is absent so often that it could be skewed, which is quick to see.
        is_suspect = self.counts[: len(self._names)].max(initial=0) > _SKEW * self.counts[EVENTS]
        absences = self.by_field(training) if is_suspect else {}
        skewed = {name: each for name, each in absences.items() if each.is_skewed}
        if skewed and self._is_due("skew"):
            shares = {
                name: f"{each.requests:.0%} against {each.training:.0%}" for name, each in skewed.items()
            }
            log.warning("requests lack these fields far more often than the examples did", absent=shares)
        self.counts[:FIELDS] = self.counts[:FIELDS] * (WINDOW_EVENTS / 2 / self.counts[EVENTS])

    def _is_due(self, what: str) -> bool:
        is_due = time.monotonic() - self._said_s.get(what, -math.inf) >= _REPEAT_S
        if is_due:
            self._said_s[what] = time.monotonic()
        return is_due
