"""One look at a running service: its configuration, and the reports that its roles have left."""

from collections.abc import Mapping
from typing import NamedTuple

from streamer.config import Config
from streamer.formats.alarms import Alarm
from streamer.formats.control import Status
from streamer.monitoring.reports import Heartbeat, JoinReport, LearnReport, Role


class Reading(NamedTuple):
    now_ms: int
    config: Config
    roles: tuple[Role, ...]
    #: None while the role starts, and in a process that does not run it.
    join: JoinReport | None
    learn: LearnReport | None
    #: Of the roles whose loops have begun.
    heartbeats: Mapping[Role, Heartbeat]

    @property
    def status(self) -> Status | None:
        return self.learn.status if self.learn else None

    @property
    def raised(self) -> list[Alarm]:
        """The alarms and notes of both roles."""
        return [*(self.join.alarms if self.join else ()), *(self.status.alarms if self.status else ())]

    @property
    def alarms(self) -> list[Alarm]:
        """Those that still last."""
        return [alarm for alarm in self.raised if alarm.lasts]

    @property
    def model_age_s(self) -> float | None:
        """Of the last snapshot, if this process publishes them."""
        published_ms = self.status.published_ms if self.status else None
        return None if published_ms is None else max(self.now_ms - published_ms, 0) / 1000
