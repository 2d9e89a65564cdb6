"""Every metric of the joiner and the learner. Each also has the label `pipeline`, the configured name."""

from enum import Enum
from typing import Literal, NamedTuple


class Spec(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()


_MODEL = ("model",)
_PREDICTOR = ("model", "predictor")
_SLICE = ("model", "field", "value")


class Metric(Enum):
    INFO = Spec("gauge", "Always 1, with the release as a label", ("version",))
    HEALTHY = Spec("gauge", "0 while the role has work and makes no progress", ("role",))
    READY = Spec("gauge", "1 once the role has started and is in its group", ("role",))
    ALARM = Spec("gauge", "1 while a fault in the data lasts", ("cause",))
    ALARM_START_TIMESTAMP_SECONDS = Spec(
        "gauge", "When that fault began, in event time", ("cause", "severity", "model", "part")
    )

    IMPRESSIONS_READ_TOTAL = Spec("counter", "Impressions that have left the joiner, one way or another")
    EXAMPLES_TOTAL = Spec("counter", "Impressions that became examples")
    POSITIVES_TOTAL = Spec("counter", "Examples with a click")
    IMPRESSIONS_DUPLICATE_TOTAL = Spec("counter", "Repeated impressions, dropped")
    IMPRESSIONS_REJECTED_TOTAL = Spec("counter", "Impressions that could not be read", ("reason",))
    IMPRESSIONS_SKIPPED_TOTAL = Spec("counter", "Impressions whose clicks are unknown", ("reason",))
    IMPRESSIONS_SAMPLED_OUT_TOTAL = Spec("counter", "Negatives left out by sampling")
    IMPRESSIONS_LEFT_OUT_TOTAL = Spec(
        "counter", "Events of the impression topic that where or unless left out"
    )
    IMPRESSIONS_EXPIRED_TOTAL = Spec("counter", "Impressions deleted from their topic before they were read")
    CLICKS_READ_TOTAL = Spec("counter", "Clicks read; one joiner counts them for all")
    CLICKS_MATCHED_TOTAL = Spec("counter", "Clicks that met their impression within the window")
    CLICKS_OF_LEFT_OUT_TOTAL = Spec("counter", "Clicks on impressions that were left out")
    CLICKS_REJECTED_TOTAL = Spec("counter", "Clicks that could not be read", ("reason",))
    CLICK_DELAY_SECONDS = Spec("histogram", "Time from an impression to its click")
    POSITIVES_LATE_TOTAL = Spec(
        "counter", "Positives whose click came in about the second half of the window"
    )
    CLICKS_LATE_RATIO = Spec("gauge", "Share of recent clicks that came after the window, from a sample")
    JOIN_LAG_SECONDS = Spec("gauge", "How long the next impression has waited beyond its window and grace")
    JOIN_OUTAGE = Spec("gauge", "1 while impressions are held because clicks are missing")
    JOIN_PARTITIONS = Spec("gauge", "Impression partitions that this joiner owns")
    JOIN_WINDOW_SECONDS = Spec("gauge", "The configured window plus grace, which is the normal wait")
    CLICK_TABLE_FILL_RATIO = Spec("gauge", "Clicks held, as a share of join.max_clicks")

    LEARNER_ACTIVE = Spec("gauge", "1 for the model's active learner, 0 for a standby", _MODEL)
    LEARNER_LAG_OFFSETS = Spec("gauge", "Offsets of the examples topic still to learn", _MODEL)
    LEARNER_LOST_OFFSETS = Spec("gauge", "Offsets of the examples topic that were deleted unlearned", _MODEL)
    LEARNED_EXAMPLES_TOTAL = Spec("counter", "Examples in the model", _MODEL)
    LEARNED_CLICKS_TOTAL = Spec("counter", "Positives in the model", _MODEL)
    EXAMPLES_PASSED_OVER_TOTAL = Spec("counter", "Examples that were not learned", (*_MODEL, "reason"))
    NEWEST_EXAMPLE_TIMESTAMP_SECONDS = Spec("gauge", "Event time of the last example learned", _MODEL)
    ABSENT_FIELDS = Spec("gauge", "Fields under [features] that no example has had", _MODEL)
    RECENT_CLICKS = Spec("gauge", "Clicks behind the recent figures", _MODEL)
    RECENT_LOG_LOSS = Spec("gauge", "Mean log loss as served, on recent examples", _PREDICTOR)
    RECENT_NE = Spec(
        "gauge", "Recent log loss over that of the average click rate; lower is better", _PREDICTOR
    )
    RECENT_AUC = Spec("gauge", "Area under the ROC curve on recent examples", _PREDICTOR)
    RECENT_CALIBRATION = Spec("gauge", "Recent predicted clicks over real clicks", _PREDICTOR)
    SLICE_CLICKS = Spec("gauge", "Clicks behind a slice's figures", _SLICE)
    SLICE_LOG_LOSS = Spec("gauge", "A slice's recent mean log loss", (*_SLICE, "predictor"))
    SLICE_CALIBRATION = Spec("gauge", "A slice's recent predicted over real clicks", (*_SLICE, "predictor"))
    TABLE_FILL_RATIO = Spec("gauge", "Share of the model's slots in use", _MODEL)
    GATE_CLOSED = Spec("gauge", "1 while the model cannot be published", _MODEL)
    FIRST_LOOK_RUNNING = Spec("gauge", "0 while the active learner's first look rests or is paused", _MODEL)
    ROLLED_BACK = Spec("gauge", "1 while a rollback keeps this learner from publishing", _MODEL)
    SNAPSHOT_VERSION = Spec("gauge", "Version of the last snapshot published", _MODEL)
    SNAPSHOT_BYTES = Spec("gauge", "Size of the last snapshot, full or delta", _MODEL)
    SNAPSHOT_AGE_SECONDS = Spec("gauge", "Time since the last snapshot was published", _MODEL)

    @property
    def full_name(self) -> str:
        return f"streamer_{self.name.lower()}"
