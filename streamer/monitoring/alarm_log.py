"""Logs each alarm when it begins, now and then while it lasts, and when it ends."""

from collections.abc import Sequence

from streamer.events.times import to_iso
from streamer.formats.alarms import Alarm, Cause
from streamer.logs import get_logger

_REPEAT_MS = 600_000
#: In a replay, impressions often get a moment ahead of their clicks. So short an alarm is not logged.
_MOMENT_MS = 3000

log = get_logger(__name__)


class AlarmLog:
    def __init__(self) -> None:
        #: When each lasting alarm is next to be logged.
        self._due_ms: dict[Cause, int] = {}
        self._logged: set[Cause] = set()
        #: The alarms that had ended by the last update. Before the first, they are a predecessor's.
        self._ended: set[Alarm] | None = None

    def update(self, alarms: Sequence[Alarm], now_ms: int) -> None:
        lasting = {alarm.cause: alarm for alarm in alarms if alarm.lasts}
        self._due_ms = {cause: self._due_ms.get(cause, now_ms + _MOMENT_MS) for cause in lasting}
        for cause, alarm in lasting.items():
            if now_ms >= self._due_ms[cause]:
                self._due_ms[cause] = now_ms + _REPEAT_MS
                self._logged.add(cause)
                _log(alarm)
        ended = {alarm for alarm in alarms if not alarm.lasts}
        # In a backlog, a fault may be over by the time that it is found.
        for alarm in ended - (ended if self._ended is None else self._ended):
            if alarm.cause not in self._logged:
                _log(alarm)
        self._ended = ended
        for cause in self._logged - lasting.keys():
            self._logged.remove(cause)
            log.info("the alarm has ended", cause=cause.value)

    def flush(self, alarms: Sequence[Alarm]) -> None:
        """Before stopping, log what has not had its turn."""
        for alarm in alarms:
            if alarm.lasts and alarm.cause not in self._logged:
                _log(alarm)


def _log(alarm: Alarm) -> None:
    until = {} if alarm.until_ms is None else {"until": to_iso(alarm.until_ms)}
    write = log.info if alarm.severity == "note" else log.warning
    write(alarm.message, cause=alarm.cause.value, since=to_iso(alarm.since_ms), **until, fix=alarm.fix)
