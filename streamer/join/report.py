"""How a joiner is doing, for monitoring."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from streamer.config.schema import Join
from streamer.join.joiner import Joiner
from streamer.join.rate import DELAY_EDGES_MS
from streamer.join.records import NEVER
from streamer.kernels import I64


@dataclass
class JoinReport:
    #: When it last made progress, or was last seen to have good reason not to.
    moved_ms: int
    ready: bool = False
    #: How many impression partitions it owns, of how many.
    partitions: int = 0
    topic_partitions: int = 0
    waiting_for: str = ""
    #: How long ago the next impression's window and grace ended, counted from its arrival.
    lag_ms: int = 0
    held_clicks: int = 0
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


def report_on(joiner: Joiner, join: Join, last: JoinReport, now_ms: int) -> JoinReport:
    queues, clicks = joiner.waiting.values(), joiner.clicks.partitions.values()
    odometer = sum(w.progress.next_offset + w.next_offset for w in queues) + sum(
        c.progress.next_offset for c in clicks
    )
    starved = any(not len(waiting) and not waiting.progress.at_end for waiting in queues)
    moving = odometer != last.odometer or not (starved or joiner.waiting_for == "clicks")
    arrival_ms = min((waiting.next_arrival_ms for waiting in queues), default=NEVER)
    return JoinReport(
        moved_ms=now_ms if moving else last.moved_ms,
        ready=True,
        partitions=len(queues),
        topic_partitions=joiner.topic_partitions,
        waiting_for=joiner.waiting_for,
        lag_ms=max(now_ms - arrival_ms - join.window - join.grace, 0),
        held_clicks=len(joiner.clicks.table),
        odometer=odometer,
        counts=last.counts,
        delays=last.delays,
    )
