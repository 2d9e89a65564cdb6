"""Whether each role is alive and ready. Holding for a window, an outage, the gate or a lease is healthy."""

from typing import NamedTuple

from streamer.monitoring.reading import Reading

STALL_MS = 120_000
#: Compiling and rebalancing both happen outside the group, and both may take minutes.
OUTSIDE_GROUP_MS = 600_000

_WAITS = {"outage": "holding, because clicks have stopped", "clicks": "reading clicks"}


class Health(NamedTuple):
    alive: bool
    ready: bool
    state: str


_STARTING = Health(alive=True, ready=False, state="starting")


def check(reading: Reading) -> dict[str, Health]:
    return {role: _join(reading) if role == "join" else _learn(reading) for role in reading.roles}


def _join(reading: Reading) -> Health:
    if (report := reading.join) is None:
        return _STARTING
    still_ms = reading.now_ms - report.moved_ms
    if still_ms > (STALL_MS if report.ready else OUTSIDE_GROUP_MS):
        return _stalled(still_ms)
    if not report.ready:
        return Health(alive=True, ready=False, state="waiting for its partitions")
    state = _WAITS.get(report.waiting_for, "working") if report.partitions else "spare, with no partition"
    return Health(alive=True, ready=True, state=state)


def _learn(reading: Reading) -> Health:
    # Until its first status a learner may be restoring a table of any size, which a restart would only undo.
    if (report := reading.learn) is None or report.status is None:
        return _STARTING
    if (still_ms := reading.now_ms - report.moved_ms) > STALL_MS:
        return _stalled(still_ms)
    return Health(alive=True, ready=True, state="active" if report.active else "standing by")


def _stalled(still_ms: int) -> Health:
    return Health(alive=False, ready=False, state=f"stalled, with no progress for {still_ms // 1000} s")
