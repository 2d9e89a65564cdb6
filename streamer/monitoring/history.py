"""The last hour of a few figures, so that the live page opens with its charts already drawn."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from streamer.formats.quality import Measures
from streamer.monitoring.reading import Reading

STEP_MS = 2000
KEPT_POINTS = 3_600_000 // STEP_MS


class Routing(NamedTuple):
    """What decides which model the scorers get."""

    live: str
    split: dict[str, float]
    is_rolled_back: bool
    is_held: bool

    def changes_since(self, before: "Routing") -> Iterator[str]:
        if self.live != before.live:
            yield f"{self.live} promoted"
        elif self.split != before.split:
            yield "split" if self.split else "split ended"
        if self.is_rolled_back != before.is_rolled_back:
            yield "rolled back" if self.is_rolled_back else "resumed"
        if self.is_held != before.is_held:
            yield "held" if self.is_held else "released"

    @classmethod
    def of(cls, reading: Reading) -> "Routing | None":
        learn = reading.learn
        if learn is None or learn.live is None or learn.status is None:
            return None
        is_rolled_back = learn.pinned or learn.live.pinned is not None
        is_held = any(alarm.holds for alarm in reading.alarms)
        return cls(learn.live.model, learn.live.split, is_rolled_back, is_held)


class HistoryPoint(NamedTuple):
    time_ms: int
    #: The joiner's ledger since it started, and how many of its clicks had not had their turn.
    counts: Counter[str]
    waiting_clicks: int
    lag_s: float | None
    #: None until the learner has loaded its state.
    learned: int | None
    #: Each predictor's recent measures.
    quality: dict[str, Measures]
    model_age_s: float | None
    #: Running totals of the final labels.
    clicks: int = 0
    impressions: float = 0.0
    routing: Routing | None = None

    @classmethod
    def of(cls, reading: Reading) -> "HistoryPoint":
        join = reading.join
        status = reading.status
        return cls(
            time_ms=reading.now_ms,
            counts=Counter(join.counts if join else ()),
            waiting_clicks=join.waiting_clicks if join else 0,
            lag_s=join.lag_ms / 1000 if join else None,
            learned=status.overall["examples"] if status else None,
            quality=status.recent["models"] if status else {},
            model_age_s=reading.model_age_s,
            clicks=status.labelled_clicks if status else 0,
            impressions=status.labelled_impressions if status else 0.0,
            routing=Routing.of(reading),
        )
