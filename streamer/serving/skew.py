"""Compares how often requests lack each field with how often the examples did.

An ad server that names a field differently from the log gets plausible scores that are all wrong. Nothing
else would show it, since "missing" is a value like any other.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from streamer.config import FeatureSpec
from streamer.features.absence import EVENTS, AbsenceCounter
from streamer.logs import get_logger

#: The counts are judged and halved whenever they cover this many events.
_WINDOW_EVENTS = 2000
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


class SkewMonitor:
    """The versions of one model share it. `training` is the share of the examples that lacked each group."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.counter = AbsenceCounter(spec)
        self._said_s: dict[str, float] = {}

    def by_field(self, training: Sequence[float]) -> dict[str, Absence]:
        shares = self.counter.shares.tolist()
        return {
            name: Absence(shares[group], training[group] if training else None)
            for group, name in enumerate(self.counter.names)
        }

    def check(self, training: Sequence[float], had_empty_event: bool) -> None:
        """Call it after each request."""
        counter = self.counter
        if had_empty_event and self._is_due("empty"):
            log.warning("an event to be scored has none of the model's fields", fields=counter.names)
        events = counter.counts.item(EVENTS)
        if events < _WINDOW_EVENTS:
            return
        # Mostly no field is absent so often that it could be skewed, which is quick to see.
        absences = self.by_field(training) if counter.shares.max() > _SKEW else {}
        skewed = {name: each for name, each in absences.items() if each.is_skewed}
        if skewed and self._is_due("skew"):
            shares = {
                name: f"{each.requests:.0%} against {each.training:.0%}" for name, each in skewed.items()
            }
            log.warning("requests lack these fields far more often than the examples did", absent=shares)
        counter.fade(_WINDOW_EVENTS / 2 / events)

    def _is_due(self, what: str) -> bool:
        is_due = time.monotonic() - self._said_s.get(what, -math.inf) >= _REPEAT_S
        if is_due:
            self._said_s[what] = time.monotonic()
        return is_due
