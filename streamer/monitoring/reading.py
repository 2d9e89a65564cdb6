"""One look at a running service: its configuration, and the reports that its roles have left."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamer.config import Config
from streamer.formats.alarms import Alarm
from streamer.formats.control import Status
from streamer.formats.delays import DELAY_EDGES_MS
from streamer.monitoring.reports import JoinReport, LearnReport, Pulse, Role


class Reading(NamedTuple):
    now_ms: int
    config: Config
    roles: tuple[Role, ...]
    #: None while the role starts, and in a process that does not run it.
    join: JoinReport | None
    learn: LearnReport | None
    #: Of the roles whose loops have begun.
    pulses: Mapping[Role, Pulse]

    @property
    def status(self) -> Status | None:
        return self.learn.status if self.learn else None

    @property
    def alarms(self) -> list[Alarm]:
        """Those of both roles that still last."""
        raised = [*(self.join.alarms if self.join else ()), *(self.status.alarms if self.status else ())]
        return [alarm for alarm in raised if alarm.lasts]

    @property
    def model_age_s(self) -> float | None:
        """Of the last snapshot, if this process publishes them."""
        published_ms = self.status.published_ms if self.status else None
        return None if published_ms is None else max(self.now_ms - published_ms, 0) / 1000

    @property
    def first_late_bucket(self) -> int:
        """Where the second half of the window begins, to the nearest edge of the delay histogram."""
        return int(np.abs(np.log(DELAY_EDGES_MS * 2 / self.config.join.window)).argmin()) + 1
