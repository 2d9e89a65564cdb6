"""Sums a joiner up for monitoring."""

from streamer.config.schema import Join
from streamer.formats.positions import Wait
from streamer.join.joiner import Joiner
from streamer.join.watermarks import PartitionState
from streamer.monitoring.reports import JoinReport


def report_on(joiner: Joiner, join: Join, last: JoinReport, now_ms: int) -> JoinReport:
    queues = joiner.waiting.values()
    odometer = sum(waiting.clock.next_offset + waiting.next_to_leave[0] for waiting in queues)
    odometer += sum(clock.next_offset for clock in joiner.clicks.clocks.values())
    waiting_for = joiner.release.waiting_for
    # Waiting for a window or for missing clicks is the joiner's job. Waiting for unread records is not.
    is_reading = any(waiting.clock.state is PartitionState.READING for waiting in queues)
    is_starved = waiting_for is Wait.CLICKS or (waiting_for is Wait.IMPRESSIONS and is_reading)
    arrival_ms = min(waiting.times().next_arrival_ms for waiting in queues)
    return JoinReport(
        moved_ms=last.moved_ms if is_starved and odometer == last.odometer else now_ms,
        ready=True,
        partitions=len(queues),
        topic_partitions=joiner.topic_partitions,
        waiting_for=waiting_for,
        alarms=joiner.alarms(),
        lateness=joiner.late_clicks.lateness,
        lag_ms=max(now_ms - arrival_ms - join.window - join.grace, 0),
        held_clicks=len(joiner.clicks.table),
        waiting_clicks=joiner.positions[0].waiting_clicks if 0 in joiner.positions else 0,
        odometer=odometer,
        counts=last.counts,
        delays=last.delays,
    )
