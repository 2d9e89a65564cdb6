"""The five questions at the top of the live page, answered in words. The limits are those of the alerts."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from streamer.durations import spell_duration
from streamer.formats.alarms import Alarm, Cause, rounded_up
from streamer.formats.control import LOOKS_RUNNING
from streamer.formats.ledger import clicks_due, ledger
from streamer.formats.positions import Wait
from streamer.monitoring.health import check
from streamer.monitoring.history import HistoryPoint
from streamer.monitoring.reading import Reading
from streamer.monitoring.reports import JoinReport

_RECENT_MS = 10 * 60_000
#: With fewer, chance alone moves a share by a tenth.
_ENOUGH_CLICKS = 100
_LAG_MS = 5 * 60_000
_LAG_OFFSETS = 3000
_STALE_MS = 15 * 60_000
#: Of impressions or clicks that may be rejected or skipped.
_LOST_SHARE = 0.01
#: Healthy logs have some clicks without an impression. Under the first share, the ids are probably wrong.
_BAD_MATCHED_SHARE = 0.5
_GOOD_MATCHED_SHARE = 0.8
_CALIBRATION_ERROR = 0.1
_ROLE_NAMES = {"join": "Joiner", "learn": "Learner"}

#: "none" is for a question that this process cannot answer, or not yet.
Level = Literal["good", "warn", "bad", "none"]


class Answer(NamedTuple):
    level: Level
    headline: str
    detail: str


_NO_LEARNER = Answer("none", "Not here", "This process only joins. A learner's page has the answer.")
_NO_JOINER = Answer("none", "Not here", "This process only learns. A joiner's page has the answer.")
_STARTING = Answer("none", "Starting", "The learner is loading its state.")


def answers(reading: Reading, points: Sequence[HistoryPoint]) -> dict[str, Answer]:
    """`points` end with the present."""
    recent = [point for point in points if reading.now_ms - point.time_ms <= _RECENT_MS]
    learns = "learn" in reading.roles
    return {
        "Is it healthy?": _healthy(reading, recent[-1].counts - recent[0].counts),
        "Is it learning?": _learning(reading, recent) if learns else _NO_LEARNER,
        "Is it calibrated?": _calibrated(reading) if learns else _NO_LEARNER,
        "Are clicks being missed?": _missed(reading, recent),
        "How fresh is the model?": _fresh(reading) if learns else _NO_LEARNER,
    }


def is_calibrated(calibration: float, clicks: float) -> bool:
    """Within a tenth, or within what chance does to this many clicks."""
    return abs(calibration - 1) <= max(_CALIBRATION_ERROR, 3 / math.sqrt(clicks))


def _commonest(reasons: dict[str, int]) -> str:
    return Counter(reasons).most_common(1)[0][0]


def _alarming(alarms: Sequence[Alarm]) -> Answer | None:
    """The gravest alarm that lasts. Its start and its fix are in the list under the answers."""
    alarm = max((alarm for alarm in alarms if alarm.lasts), key=lambda alarm: alarm.pages, default=None)
    if alarm is None:
        return None
    headline = alarm.cause.replace("_", " ").capitalize()
    detail = f"{alarm.message[0].upper()}{alarm.message[1:]}."
    return Answer("bad" if alarm.pages else "warn", headline, detail)


def _falls(reading: Reading) -> list[Alarm]:
    return [alarm for alarm in reading.alarms if alarm.cause is Cause.CLICK_RATE_FELL]


def _healthy(reading: Reading, counts: Counter[str]) -> Answer:
    roles = check(reading)
    account = ledger(counts)
    states = " ".join(f"{_ROLE_NAMES[role]}: {health.state}." for role, health in roles.items())
    if not all(health.healthy for health in roles.values()):
        return Answer("bad", "Stalled", f"{states} Check that Kafka can be reached.")
    if not all(health.ready for health in roles.values()):
        return Answer("none", "Starting", states)
    for fate, reasons, advice in (
        ("rejected", account["rejected_by_reason"], "Check format, id and time."),
        ("skipped", account["skipped_by_reason"], "Their clicks are unknown."),
    ):
        share = sum(reasons.values()) / max(account["read"], 1)
        if share > _LOST_SHARE:
            detail = f"Of recent impressions, mostly as {_commonest(reasons)}. {advice}"
            return Answer("bad" if share > 0.5 else "warn", f"{share:.0%} {fate}", detail)
    if (join := reading.join) and join.waiting_for == Wait.OUTAGE:
        return Answer("warn", "Holding", states)
    if join and join.lag_ms > _LAG_MS:
        return Answer("warn", f"{spell_duration(join.lag_ms)} behind", f"That is beyond the window. {states}")
    if (learn := reading.learn) and learn.lag_offsets > _LAG_OFFSETS:
        return Answer("warn", "Behind", f"{learn.lag_offsets:,} offsets are still to be learned. {states}")
    return Answer("good", "Yes", states)


def _learning(reading: Reading, recent: Sequence[HistoryPoint]) -> Answer:
    if (status := reading.status) is None:
        return _STARTING
    examples = status.overall["examples"]
    ne = status.recent["models"]["blend"]["ne"]
    if not examples:
        waits = f"An impression waits {reading.config.join.window} for its final label."
        if status.version:
            return Answer("none", "First looks only", f"{waits} Scorers have what the early clicks show.")
        return Answer("none", "Not yet", waits)
    learned = f"{examples:,} examples learned"
    if alarming := _alarming([alarm for alarm in status.alarms if alarm.cause is not Cause.CLICK_RATE_FELL]):
        return alarming
    if status.absent_fields:
        return Answer("warn", "Fields missing", f"No example has had {', '.join(status.absent_fields)}.")
    for name, why in status.unusable_fields.items():
        return Answer("warn", "Field unusable", f"{name}: {why}.")
    if status.fill["advice"]:
        return Answer("warn", "Table crowded", status.fill["advice"])
    if recent[0].learned == examples and reading.now_ms - recent[0].time_ms > _RECENT_MS / 2:
        return Answer("warn", "Idle", f"{learned}, but none lately.")
    if ne is None or status.recent["clicks"] < _ENOUGH_CLICKS:
        return Answer("none", "Too early", f"{learned}, with too few clicks to judge.")
    if ne >= 1:
        return Answer("warn", "No gain yet", f"{learned}. NE {ne:.3f} is no better than the average rate.")
    return Answer(
        "good", "Yes", f"{learned}. As served, loss is {1 - ne:.1%} below that of the average click rate."
    )


def _calibrated(reading: Reading) -> Answer:
    if (status := reading.status) is None:
        return _STARTING
    if _falls(reading):
        return Answer("warn", "Cannot tell", "Clicks seem to be lost, so the earlier click rate is served.")
    clicks = status.recent["clicks"]
    calibration = status.recent["models"]["blend"]["calibration"]
    if calibration is None or clicks < _ENOUGH_CLICKS:
        return Answer("none", "Too early", f"This takes {_ENOUGH_CLICKS} clicks; there are {clicks}.")
    detail = f"It predicted {calibration * clicks:,.0f} recent clicks, and {clicks:,} came."
    if is_calibrated(calibration, clicks):
        return Answer("good", "Yes", detail)
    return Answer("bad", f"{abs(calibration - 1):.0%} too {'high' if calibration > 1 else 'low'}", detail)


def _missed(reading: Reading, recent: Sequence[HistoryPoint]) -> Answer:
    if "join" not in reading.roles:
        return _alarming(_falls(reading)) or _NO_JOINER
    join = reading.join
    clicks = ledger(recent[-1].counts - recent[0].counts)["clicks"]
    rejected = sum(clicks["rejected_by_reason"].values())
    if rejected > _LOST_SHARE * clicks["read"]:
        share = rejected / max(clicks["read"], rejected)
        reason = _commonest(clicks["rejected_by_reason"])
        detail = f"Of recent clicks, mostly as {reason}. Check format, id and time under [clicks]."
        return Answer("bad" if share > 0.5 else "warn", f"{share:.0%} rejected", detail)
    if alarming := _alarming([*(join.alarms if join else ()), *_falls(reading)]):
        return alarming
    if not join or not recent[-1].counts["examples"]:
        return Answer("none", "Too early", "No impression's window has ended yet.")
    if join.lateness.clicks >= _ENOUGH_CLICKS and (window_ms := join.lateness.window_ms):
        late = f"{join.lateness.late_share:.0%} of clicks come after the window"
        return Answer("warn", "Some", f"{late}. A window of {rounded_up(window_ms)} would hold them.")
    return _matched(join, recent)


def _matched(join: JoinReport, recent: Sequence[HistoryPoint]) -> Answer:
    if not 0 < join.partitions == join.topic_partitions:
        return Answer(
            "none", "Shared", "Several joiners share the work. `streamer status` adds up their matches."
        )
    counts = recent[-1].counts - recent[0].counts
    due = clicks_due(counts, recent[-1].waiting_clicks - recent[0].waiting_clicks)
    if due < _ENOUGH_CLICKS:
        counts = recent[-1].counts
        due = clicks_due(counts, recent[-1].waiting_clicks)
    if due < _ENOUGH_CLICKS:
        return Answer("none", "Too early", f"This takes {_ENOUGH_CLICKS} clicks.")
    share = min(counts["clicks.matched"] / due, 1)
    matched = f"{share:.0%} of recent clicks met their impression."
    if share >= _GOOD_MATCHED_SHARE:
        return Answer("good", "No", matched)
    if share >= _BAD_MATCHED_SHARE:
        return Answer("warn", "Some", matched)
    return Answer("bad", "Yes", f"Only {matched} Check that both topics' id fields hold the same value.")


def _fresh(reading: Reading) -> Answer:
    if reading.learn is None or (status := reading.status) is None:
        return _STARTING
    if reading.learn.pinned:
        return Answer("warn", "Rolled back", "Scorers keep an older model until `streamer models resume`.")
    if not reading.learn.active:
        return Answer("none", "Standing by", "This learner keeps up, and the active one publishes.")
    if status.gate:
        return Answer("warn", "Not publishing", f"Scorers keep the last model: {status.gate}.")
    if (age_s := reading.model_age_s) is None:
        if status.overall["examples"]:
            return Answer("none", "Not publishing", "Its first snapshot is on the way.")
        return Answer("none", "No model yet", "The first is published as soon as there are examples.")
    size = f", {status.snapshot_bytes / 1000:,.0f} kB" if status.snapshot_bytes else ""
    event_age = spell_duration(max(reading.now_ms - status.newest_event_ms, 0))
    is_stale = 1000 * age_s > max(_STALE_MS, 2 * reading.config.snapshots.every)
    detail = f"Version {status.version}{size}."
    if status.newest_event_ms:
        detail += f" The newest final label is of an impression {event_age} ago."
    if status.first_look:
        detail += f" The first look is {status.first_look}."
    is_slow = status.first_look not in ("", LOOKS_RUNNING)
    return Answer(
        "warn" if is_stale or is_slow else "good", f"{spell_duration(1000 * round(age_s))} old", detail
    )
