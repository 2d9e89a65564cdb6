"""A fault in the data, with its cause and its start.

The joiner and the learner raise alarms. The log, `status`, `doctor`, the live page and the metrics all take
their verdict from these records and their words from here, so they cannot disagree.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, TypedDict

import msgspec

from streamer.config import Duration
from streamer.events.times import to_iso
from streamer.formats.upgrade import RETIRED_CAUSES


class Cause(StrEnum):
    CLICKS_STOPPED = "clicks_stopped"
    CLICK_PARTITION_SILENT = "click_partition_silent"
    CLICKS_LAG = "clicks_lag"
    CLICKS_UNMATCHED = "clicks_unmatched"
    CLOCKS_DISAGREE = "clocks_disagree"
    IMPRESSION_CLOCK_AHEAD = "impression_clock_ahead"
    IMPRESSION_CLOCK_STOPPED = "impression_clock_stopped"
    CLICK_CLOCK_AHEAD = "click_clock_ahead"
    CLICK_CLOCK_STOPPED = "click_clock_stopped"
    WINDOW_TOO_SHORT = "window_too_short"
    CLICK_RATE_FELL = "click_rate_fell"
    CLICK_RATE_ROSE = "click_rate_rose"
    CLICKS_SCRIPTED = "clicks_scripted"
    USER_SCRIPTED = "user_scripted"
    FIELD_VANISHED = "field_vanished"
    FIELD_NOT_A_NUMBER = "field_not_a_number"
    #: Stands for the causes that only an earlier release had.
    LET_GO = "let_go"

    @classmethod
    def _missing_(cls, value: object) -> "Cause | None":
        return cls.LET_GO if value in RETIRED_CAUSES else None


#: What is only worth knowing, and what needs a person at once. The other causes are warnings.
NOTES = {Cause.CLICK_RATE_ROSE, Cause.LET_GO}
_PAGES = {
    Cause.CLICKS_STOPPED,
    Cause.CLICK_PARTITION_SILENT,
    Cause.CLICKS_LAG,
    Cause.CLICKS_UNMATCHED,
    Cause.CLOCKS_DISAGREE,
    Cause.CLICK_RATE_FELL,
}
Severity = Literal["note", "warning", "critical"]


class Alarm(msgspec.Struct, frozen=True, omit_defaults=True):
    cause: Cause
    #: When it began, in event time.
    since_ms: int
    #: When it ended, or None while it lasts.
    until_ms: int | None = None
    #: Of the topic that the cause names.
    partitions: tuple[int, ...] = ()
    #: A share or a factor, and a length of time, where the cause's words have one.
    ratio: float = 0.0
    span_ms: int = 0
    #: A field, or a field and one of its values. It is users' text.
    subject: str = ""
    #: For a vanished field: it carried real weight.
    mattered: bool = False

    @property
    def pages(self) -> bool:
        return self.cause in _PAGES or self.mattered

    @property
    def holds(self) -> bool:
        """Whether labels wait or are left out because of it."""
        return self.cause in _PAGES or self.cause in (Cause.CLICKS_SCRIPTED, Cause.USER_SCRIPTED)

    @property
    def severity(self) -> Severity:
        return "critical" if self.pages else "note" if self.cause in NOTES else "warning"

    @property
    def lasts(self) -> bool:
        """Whether it is a fault that has not ended."""
        return self.until_ms is None and self.cause not in NOTES

    @property
    def message(self) -> str:
        listed = ", ".join(map(str, self.partitions))
        return _WORDS[self.cause][0].format(
            partitions=f"partition{'s' * (len(self.partitions) > 1)} {listed}",
            ratio=self.ratio,
            span=rounded_up(self.span_ms),
            subject=self.subject,
            part=self.subject or "all traffic",
            weight="real" if self.mattered else "little",
        )

    @property
    def fix(self) -> str:
        return _WORDS[self.cause][1].format(span=rounded_up(self.span_ms))

    @property
    def verdict(self) -> str:
        """The message with its start, and its end if it has one."""
        if self.until_ms is None:
            return f"{self.message} (since {to_iso(self.since_ms)})"
        return f"{self.message} (from {to_iso(self.since_ms)} to {to_iso(self.until_ms)})"


class AlarmJson(TypedDict):
    """An alarm as `--json` prints it."""

    cause: str
    severity: Severity
    #: Whose learner raised it, or None for the joiners.
    model: str | None
    since: str
    until: str | None
    message: str
    fix: str


def as_json(alarm: Alarm, model: str | None = None) -> AlarmJson:
    return AlarmJson(
        cause=alarm.cause.value,
        severity=alarm.severity,
        model=model,
        since=to_iso(alarm.since_ms),
        until=None if alarm.until_ms is None else to_iso(alarm.until_ms),
        message=alarm.message,
        fix=alarm.fix,
    )


def merged(alarms: Iterable[Alarm]) -> list[Alarm]:
    """One alarm a cause, with the earliest start and all partitions. A lasting one outranks the rest."""
    by_cause: dict[Cause, Alarm] = {}
    for alarm in sorted(alarms, key=lambda alarm: (alarm.until_ms is not None, alarm.since_ms)):
        first = by_cause.setdefault(alarm.cause, alarm)
        if (first.until_ms is None) == (alarm.until_ms is None):
            partitions = tuple(sorted({*first.partitions, *alarm.partitions}))
            by_cause[alarm.cause] = msgspec.structs.replace(first, partitions=partitions)
    return list(by_cause.values())


def rounded_up(span_ms: int) -> Duration:
    """To whole minutes or seconds, as a configuration would spell it."""
    unit_ms = 60_000 if span_ms >= 120_000 else 1000
    return Duration(-(-span_ms // unit_ms) * unit_ms)


_BACKFILL = "and send the missed clicks if you can. If nothing is broken, run `streamer models resume`."
_BY_ARRIVAL = "Until then, its events are joined by their records' timestamps."
_IF_REAL = "If the change is real, run `streamer models resume`."
#: For each cause, what has happened and what to do.
_WORDS = {
    Cause.CLICKS_STOPPED: (
        "clicks have stopped, or nearly, while impressions flow",
        f"Repair their producer, {_BACKFILL}",
    ),
    Cause.CLICK_PARTITION_SILENT: (
        "no clicks come in {partitions} of the click topic, and {ratio:.0%} of all clicks are missing",
        f"Repair the producer or mirror that writes there, {_BACKFILL}",
    ),
    Cause.CLICKS_LAG: (
        "clicks in {partitions} of the click topic lag by {span}",
        "Let their producer or mirror catch up. Impressions wait for them, and nothing is lost.",
    ),
    Cause.CLICKS_UNMATCHED: (
        "clicks flow, but next to none match the impressions in {partitions}",
        "Check that both topics' id fields hold the same value; `streamer doctor` compares them. "
        "If nothing is broken, run `streamer models resume`.",
    ),
    Cause.CLOCKS_DISAGREE: (
        "clicks have the ids of the impressions in {partitions}, but times that are {span} off",
        "Correct the clock or the time zone of one of the two producers.",
    ),
    Cause.IMPRESSION_CLOCK_AHEAD: (
        "the times of impressions in {partitions} are {span} ahead",
        f"Correct the producer's clock or time zone. {_BY_ARRIVAL}",
    ),
    Cause.IMPRESSION_CLOCK_STOPPED: (
        "the clock of impressions in {partitions} has stopped",
        f"Correct the producer's clock. {_BY_ARRIVAL}",
    ),
    Cause.CLICK_CLOCK_AHEAD: (
        "the times of clicks in {partitions} are {span} ahead",
        f"Correct the producer's clock or time zone. {_BY_ARRIVAL}",
    ),
    Cause.CLICK_CLOCK_STOPPED: (
        "the clock of clicks in {partitions} has stopped",
        f"Correct the producer's clock. {_BY_ARRIVAL}",
    ),
    Cause.WINDOW_TOO_SHORT: (
        "{ratio:.0%} of the clicks come after the window, and a window of {span} would hold them",
        'Set join.window = "{span}", if such clicks should count.',
    ),
    Cause.CLICK_RATE_FELL: (
        "the click rate of {part} fell abruptly to {ratio:.0%} of its level, and the earlier rate is served",
        f"Look for a click producer that has stopped or loses clicks. {_IF_REAL}",
    ),
    Cause.CLICK_RATE_ROSE: (
        "the click rate of {part} rose to {ratio:.1f} times its level, and that was learned",
        "If those clicks were not real, `streamer models restore` undoes them.",
    ),
    Cause.CLICKS_SCRIPTED: (
        "a script seems to click {part}, always after the same delay, and those clicks are not learned",
        f"Block the source of the clicks. {_IF_REAL}",
    ),
    Cause.USER_SCRIPTED: (
        "the visitor with {part} clicks far more often than people do, and is not learned",
        f"Block the source of the clicks. {_IF_REAL}",
    ),
    Cause.FIELD_VANISHED: (
        "the field {subject}, which carried {weight} weight, has vanished from the impressions",
        f"Learning goes on without it. Repair the producer of the impressions. {_IF_REAL}",
    ),
    Cause.FIELD_NOT_A_NUMBER: (
        "the field {subject}, which carried {weight} weight, has vanished or is no longer a number",
        f"Learning goes on without it. Repair the producer of the impressions. {_IF_REAL}",
    ),
    Cause.LET_GO: ("a change that an earlier release held back is now learned", "Nothing needs doing."),
}
