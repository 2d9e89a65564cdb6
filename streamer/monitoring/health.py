"""Three questions about each role.

Healthy: does it make progress? Holding for a window, for missing clicks or as a standby counts as progress.
Ready: is it healthy, started and in its group?
Alive: is its loop still running? Only a role that is not alive gains from a restart. One that waits for
Kafka would lose its state, and could not even start again until Kafka is back.
"""

from typing import NamedTuple

from streamer.formats.positions import Wait
from streamer.monitoring.reading import Reading
from streamer.monitoring.reports import Role

#: Longer than the failover of a broker, or a rebalance after a crash.
STALL_MS = 30_000
#: Every call to Kafka times out long before this. It leaves room for storing or restoring a large table.
HUNG_MS = 600_000

_WAITS = {Wait.OUTAGE: "holding, because clicks are missing", Wait.CLICKS: "reading clicks"}


class Health(NamedTuple):
    alive: bool
    healthy: bool
    ready: bool
    state: str


_STARTING = Health(alive=True, healthy=True, ready=False, state="starting")


def check(reading: Reading) -> dict[Role, Health]:
    return {role: _join(reading) if role == "join" else _learn(reading) for role in reading.roles}


def _join(reading: Reading) -> Health:
    if (report := reading.join) is None:
        return _STARTING
    if stalled := _stalled(reading, "join", report.moved_ms):
        return stalled
    if not report.ready:
        return _STARTING._replace(state="waiting for its partitions")
    return _working(
        _WAITS.get(report.waiting_for, "working") if report.partitions else "spare, with no partition"
    )


def _learn(reading: Reading) -> Health:
    if (report := reading.learn) is None:
        return _STARTING
    heartbeat = reading.heartbeats.get("learn")
    # Until its first status a learner may be restoring a table of any size, which a restart would only undo.
    if report.status is None and not (heartbeat and heartbeat.failure):
        return _STARTING
    if stalled := _stalled(reading, "learn", report.moved_ms):
        return stalled
    return _working("active" if report.active else "standing by") if report.status else _STARTING


def _working(state: str) -> Health:
    return Health(alive=True, healthy=True, ready=True, state=state)


def _stalled(reading: Reading, role: Role, moved_ms: int) -> Health | None:
    still_ms = reading.now_ms - moved_ms
    if still_ms <= STALL_MS:
        return None
    heartbeat = reading.heartbeats.get(role)
    cause = f": {heartbeat.failure}" if heartbeat and heartbeat.failure else ""
    return Health(
        alive=heartbeat is None or reading.now_ms - heartbeat.turned_ms <= HUNG_MS,
        healthy=False,
        ready=False,
        state=f"stalled, with no progress for {still_ms // 1000} s{cause}",
    )
