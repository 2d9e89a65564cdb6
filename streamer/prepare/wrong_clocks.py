"""Producers whose clocks are ahead, as with local time, or have stopped. The arrival stands in for both."""

from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import I64
from streamer.config.schema import Join
from streamer.events.limits import Problem
from streamer.formats.alarms import Alarm, Cause
from streamer.prepare.entries import Entries, has_wrong_clock

#: A time that keeps arriving for longer than the grace, and than this, is a stopped clock's. Times that are
#: given in whole seconds repeat for one.
_STOPPED_MS = 2000
#: It must arrive late at this many moments. An event that is only sent again does so two or three times.
_SIGHTINGS = 5
#: So many suspects for a stopped clock are followed in each partition, the oldest first.
_SUSPECTS = 16
#: So many wrong times, each within a grace of the last, raise an alarm. Fewer are only counted.
_EVENTS_FOR_ALARM = 20


class StoppedClocks:
    """Finds the times that keep arriving late. The times of a producer that merely lags move on."""

    def __init__(self, join: Join) -> None:
        #: A time is followed if it arrives later than the first, but no later than the second.
        self._late_ms = max(int(join.grace), _STOPPED_MS)
        self._horizon_ms = int(join.late + join.window) + 2 * self._late_ms
        self._stopped_ms: set[int] = set()
        self._new_ms: list[int] = []
        #: For each suspect time, the first few moments at which it arrived late.
        self._suspects: dict[int, list[int]] = {}

    def observe(self, time_ms: I64, arrival_ms: I64) -> None:
        lateness_ms = arrival_ms - time_ms
        late = (lateness_ms > self._late_ms) & (lateness_ms <= self._horizon_ms)
        if not late.any():
            return
        time_ms = time_ms[late]
        arrival_ms = arrival_ms[late]
        for suspect_ms in np.unique(time_ms)[:_SUSPECTS].tolist():
            arrivals_ms = arrival_ms[time_ms == suspect_ms]
            seen_ms = np.union1d(arrivals_ms, self._suspects.pop(suspect_ms, arrivals_ms))
            self._suspects[suspect_ms] = seen_ms[:_SIGHTINGS].tolist()
            keeps_arriving = len(seen_ms) >= _SIGHTINGS and np.ptp(seen_ms) > self._late_ms // 4
            if keeps_arriving and suspect_ms not in self._stopped_ms:
                self._new_ms.append(suspect_ms)
                self._stopped_ms.add(suspect_ms)
        # A suspect that was seen again has moved to the end, so these keep the latest.
        self._suspects = dict(list(self._suspects.items())[-4 * _SUSPECTS :])
        self._stopped_ms = set(sorted(self._stopped_ms)[-_SUSPECTS:])

    def take_new(self) -> list[int]:
        """The times found since the last call. Their first events have been passed on, and need mending."""
        new_ms = self._new_ms
        self._new_ms = []
        return new_ms

    def with_trusted_times(self, entries: Entries) -> Entries:
        """No trusted time is ahead of its arrival, nor one that is known by now to be a stopped clock's."""
        trusted_ms = np.minimum(entries.time_ms, entries.arrival_ms)
        if self._stopped_ms:
            has_stopped = np.isin(entries.time_ms, list(self._stopped_ms))
            trusted_ms = np.where(has_stopped, entries.arrival_ms, trusted_ms)
        return entries._replace(trusted_ms=trusted_ms)


class _Run(NamedTuple):
    """Wrong times, each within a grace of the last."""

    since_ms: int
    last_arrival_ms: int
    events: int
    #: How far the last one was ahead. It is negative for a stopped clock.
    ahead_ms: int


class WrongClockAlarm:
    """Follows a partition's latest run of wrong times. `now_ms` is when its last usable event arrived."""

    def __init__(self, grace_ms: int, if_ahead: Cause, if_stopped: Cause) -> None:
        self._grace_ms = grace_ms
        self._if_ahead = if_ahead
        self._if_stopped = if_stopped
        self._run: _Run | None = None

    def observe(self, entries: Entries, now_ms: int) -> None:
        has_time = (entries.problems == 0) | (entries.problems == Problem.FUTURE_TIME)
        wrong = np.flatnonzero(has_wrong_clock(entries.time_ms, entries.trusted_ms) & has_time)
        if not len(wrong):
            return
        run = self._open_run(now_ms) or _Run(int(entries.trusted_ms[wrong[0]]), 0, 0, 0)
        last = wrong[-1]
        ahead_ms = int(entries.time_ms[last] - entries.trusted_ms[last])
        self._run = _Run(run.since_ms, int(entries.arrival_ms[last]), run.events + len(wrong), ahead_ms)

    def is_lasting(self, now_ms: int) -> bool:
        """Whether wrong times have come for over a grace, and still do."""
        run = self._open_run(now_ms)
        return run is not None and run.last_arrival_ms - run.since_ms > self._grace_ms

    def alarm(self, partition: int, now_ms: int) -> Alarm | None:
        run = self._run
        if run is None or run.events < _EVENTS_FOR_ALARM:
            return None
        return Alarm(
            self._if_ahead if run.ahead_ms > 0 else self._if_stopped,
            run.since_ms,
            until_ms=None if self._open_run(now_ms) else run.last_arrival_ms,
            partitions=(partition,),
            span_ms=round(max(run.ahead_ms, 0) / 60_000) * 60_000,
        )

    def _open_run(self, now_ms: int) -> _Run | None:
        """A run ends when only good times have come for a grace."""
        run = self._run
        return run if run and now_ms - run.last_arrival_ms <= self._grace_ms else None
