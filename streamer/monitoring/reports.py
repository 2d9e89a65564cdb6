"""What each role leaves for monitoring to read. A role is never asked or locked."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from streamer.compiled.kernels import I64
from streamer.formats.alarms import Alarm
from streamer.formats.control import Live, Status
from streamer.formats.delays import DELAY_EDGES_MS, Lateness
from streamer.formats.positions import Wait

Role = Literal["join", "learn"]


@dataclass
class Heartbeat:
    """Whether a role's loop is running at all, whatever it achieves."""

    #: When it last began a turn.
    turned_ms: int
    #: Why that turn's predecessor failed, if it did.
    failure: str = ""


@dataclass
class LearnReport:
    #: When it last made progress, or was last seen to have nothing to do.
    moved_ms: int
    status: Status | None = None
    active: bool = False
    lag_offsets: int = 0
    live: Live | None = None
    #: Scorers are rolled back, so this learner does not publish.
    pinned: bool = False


@dataclass
class JoinReport:
    #: When it last made progress, or was last seen to have good reason not to.
    moved_ms: int
    ready: bool = False
    #: How many impression partitions it owns, of how many.
    partitions: int = 0
    topic_partitions: int = 0
    waiting_for: Wait = Wait.NOTHING
    alarms: list[Alarm] = field(default_factory=list)
    lateness: Lateness = field(default_factory=Lateness)
    #: How long ago the next impression's window and grace ended, counted from its arrival.
    lag_ms: int = 0
    held_clicks: int = 0
    #: Of the clicks that it has counted, those whose impressions have not left yet.
    waiting_clicks: int = 0
    #: The sum of all read and commit offsets, which rises with any progress.
    odometer: int = 0
    #: What this process has committed since it started.
    counts: Counter[str] = field(default_factory=Counter)
    delays: I64 = field(default_factory=lambda: np.zeros(len(DELAY_EDGES_MS), np.int64))

    def without_partitions(self, in_group_ms: int | None) -> "JoinReport":
        """A spare joiner is healthy as long as it is in the group."""
        return JoinReport(
            in_group_ms or self.moved_ms, in_group_ms is not None, counts=self.counts, delays=self.delays
        )
