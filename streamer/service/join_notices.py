"""Tells the operator, soon but not over and over, when the joiner refuses, skips or holds events."""

from collections import Counter

import numpy as np

from streamer.compiled.kernels import U8
from streamer.config import Source
from streamer.events.limits import Problem
from streamer.formats.positions import NEVER
from streamer.logs import get_logger
from streamer.monitoring.alarm_log import AlarmLog
from streamer.prepare.keys import is_refused

_REPEAT_MS = 60_000
#: In a topic of several kinds, so many messages in a row may well be no click.
_ENOUGH_WITHOUT_EVENT = {"impressions": 1000, "clicks": 100_000}
_SKIPS = {
    "skipped.late": "impressions came too late to be labelled, and were skipped; see join.late",
    "skipped.outage": "impressions were skipped, because the clicks of their time never came",
    "skipped.unmatched": "impressions were skipped, because next to no click matched them",
    "skipped.clicks_expired": "impressions were skipped, because their clicks were deleted from the topic",
    "skipped.too_many_clicks": "impressions were skipped, as the click table is full; see join.max_clicks",
    "expired": "impressions were deleted from the topic before they were read",
}
log = get_logger(__name__)


class Notices:
    def __init__(self) -> None:
        self._said_ms: dict[object, int] = {}
        self._without_event = Counter[str]()
        self._unsaid = Counter[str]()
        self.alarms = AlarmLog()

    def _due(self, what: object, now_ms: int) -> bool:
        due = now_ms - self._said_ms.get(what, -NEVER) >= _REPEAT_MS
        if due:
            self._said_ms[what] = now_ms
        return due

    def refused(self, source: Source, problems: U8, now_ms: int) -> None:
        self._check_filters(source, problems, now_ms)
        problems = problems[is_refused(problems) | (problems == 0)]
        if not problems.any():
            return
        problem = Problem(int(np.bincount(problems[problems != 0]).argmax()))
        every = bool(problems.all()) and len(problems) > 1
        if self._due((source.topic, problem, every), now_ms):
            log.warning(
                "every event read is rejected; check the topic's format, id and time"
                if every
                else "events are rejected",
                topic=source.topic,
                reason=problem.reason,
                detail=problem.detail,
                count=int(np.count_nonzero(problems)),
                format=source.format,
                id=source.id,
                time=source.time,
            )

    def _check_filters(self, source: Source, problems: U8, now_ms: int) -> None:
        """A misspelled filter or list gives no event at all, and no reject to show for it."""
        kind = type(source).__name__.lower()
        if source.is_plain or (problems == 0).any():
            self._without_event[kind] = 0
            return
        self._without_event[kind] += max(len(problems), 1)
        if self._without_event[kind] >= _ENOUGH_WITHOUT_EVENT[kind] and self._due(kind, now_ms):
            message = f"no message gives any of the {kind}; check each, where and unless under [{kind}]"
            log.warning(message, topic=source.topic, messages=self._without_event[kind])

    def counted(self, counts: Counter[str], now_ms: int, last_call: bool = False) -> None:
        """`counts` are the ledger's changes."""
        self._unsaid.update({key: counts[key] for key in _SKIPS})
        for key, message in _SKIPS.items():
            if self._unsaid[key] and (last_call or self._due(key, now_ms)):
                log.warning(message, count=self._unsaid.pop(key))
