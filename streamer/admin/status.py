"""How a pipeline is doing, from what its processes have committed to Kafka."""

from typing import NamedTuple, TypedDict

import msgspec

from streamer.clock import now_ms
from streamer.config import Config
from streamer.events.times import to_iso
from streamer.formats.alarms import Alarm, AlarmJson, as_json, merged, rounded_up
from streamer.formats.control import Live, Pin, Status
from streamer.formats.delays import Lateness
from streamer.formats.ledger import Ledger, ledger, total_counts
from streamer.formats.positions import NEVER, Position, Wait
from streamer.formats.quality import Arms, Measures, Quality, SliceQuality, TableFill
from streamer.kafka.cluster import Cluster
from streamer.kafka.control import Control
from streamer.kafka.pipeline import KafkaPipeline

_WAITS = {
    Wait.OUTAGE: "holding impressions until their clicks come",
    Wait.CLICKS: "reading clicks",
    Wait.WINDOW: "waiting for the next impression's window to end",
    Wait.IMPRESSIONS: "waiting for impressions",
}


class JoinStatus(TypedDict):
    processes: int
    #: Impressions that have not left yet, and how many of them are overdue.
    waiting: int
    lag_beyond_window: int
    waiting_for: str | None
    state: str
    next_event_time: str | None
    #: The share of recent clicks that came after the window, and a window that would hold them.
    late_share: float | None
    window_for_late_clicks: str | None


class LearnerStatus(Quality):
    """A `Status` entry, with its overall quality at the top level."""

    reported_ms: int
    running: bool
    topic_id: str
    next_offset: int
    lag_offsets: int
    recent: Quality
    slices: list[SliceQuality]
    passed_over: dict[str, int]
    lost_offsets: int
    absent_fields: list[str]
    unusable_fields: dict[str, str]
    newest_event_ms: int
    fill: TableFill
    found_crosses: list[str]
    first_look: str
    arms: Arms | None
    gate: str
    alarms: list[AlarmJson]
    version: int | None
    published_ms: int | None
    snapshot_bytes: int | None
    fingerprint: str | None


class PipelineStatus(TypedDict):
    """The top level speaks of the configured model; `learners` has every model of the pipeline."""

    name: str
    model: str
    examples: int
    clicks: int
    models: dict[str, Measures]
    version: int | None
    live: str | None
    pinned: int | None
    #: The versions that models other than the live one are rolled back to.
    challengers_pinned: dict[str, int]
    split: dict[str, float]
    #: With `[served]` fields: how each model's answers have fared.
    arms: Arms | None
    #: Those of the joiners, and of the models that are served or learn. The ones that last come first.
    alarms: list[AlarmJson]
    #: Large changes of the last day, which were learned.
    notes: list[AlarmJson]
    ledger: Ledger
    join: JoinStatus
    learners: dict[str, LearnerStatus]


class Committed(NamedTuple):
    """What joiners and learners have last written."""

    positions: dict[int, Position]
    live: Live | None
    statuses: dict[str, Status]
    pins: dict[str, Pin]

    def alarms(self) -> list[tuple[Alarm, str | None]]:
        """Each with its model. What a retired model last reported concerns nobody."""
        of_joiners = merged(alarm for position in self.positions.values() for alarm in position.alarms)
        raised: list[tuple[Alarm, str | None]] = [(alarm, None) for alarm in of_joiners]
        for model, status in self.statuses.items():
            is_served = self.live is None or model in (self.live.model, *self.live.split)
            if is_served or status.is_running(now_ms()):
                raised += [(alarm, model) for alarm in status.alarms]
        return sorted(raised, key=lambda each: not each[0].lasts)


def read_committed(config: Config, cluster: Cluster) -> Committed:
    commits = cluster.group_offsets(config.join_group, cluster.topic(config.impressions.topic))
    positions = {
        number: Position.decode(commit.offset, commit.metadata) for number, commit in commits.items()
    }
    if not cluster.exists(config.topic("control")):
        return Committed(positions, None, {}, {})
    with KafkaPipeline(config, cluster).open("control") as log:
        control = Control(log)
        control.sync(behind_open_transactions=False)
    return Committed(positions, control.get(Live), control.of_each_model(Status), control.of_each_model(Pin))


def read_status(config: Config) -> PipelineStatus:
    cluster = Cluster.connect(config.kafka)
    committed = read_committed(config, cluster)
    learners = {}
    if committed.statuses:
        end_offset = cluster.end_offsets(cluster.topic(config.topic("examples")))[0]
        learners = {
            model: _learner_status(model, status, end_offset) for model, status in committed.statuses.items()
        }
    own = learners.get(config.model)
    positions = committed.positions.values()
    raised = [as_json(alarm, model) for alarm, model in committed.alarms()]
    return PipelineStatus(
        name=config.name,
        model=config.model,
        examples=own["examples"] if own else 0,
        clicks=own["clicks"] if own else 0,
        models=own["models"] if own else {},
        version=own["version"] if own else None,
        live=committed.live.model if committed.live else None,
        pinned=committed.live.pinned if committed.live else None,
        challengers_pinned={model: pin.version for model, pin in committed.pins.items()},
        split=committed.live.split if committed.live else {},
        arms=own["arms"] if own else None,
        alarms=[alarm for alarm in raised if alarm["severity"] != "note"],
        notes=[alarm for alarm in raised if alarm["severity"] == "note"],
        ledger=ledger(total_counts(positions), sum(position.waiting_clicks for position in positions)),
        join=_join_status(config, cluster, committed.positions),
        learners=learners,
    )


def _join_status(config: Config, cluster: Cluster, positions: dict[int, Position]) -> JoinStatus:
    topic = cluster.topic(config.impressions.topic)
    group = cluster.describe_group(config.join_group) if positions else None
    processes = len(group.members) if group else 0
    done = cluster.first_offsets(topic) | {
        number: position.next_offset for number, position in positions.items()
    }
    ends = cluster.end_offsets(topic)
    # An impression is meant to wait for its window. Only those that arrived before that are lag.
    due = cluster.offsets_at(topic, now_ms() - config.join.window - config.join.grace)
    waits = {position.waiting_for for position in positions.values()}
    waiting_for = next((wait for wait in _WAITS if wait in waits), None)
    is_running = processes > 0 or waiting_for is Wait.OUTAGE
    next_ms = min((position.waiting_ms for position in positions.values()), default=NEVER)
    lateness = Lateness.total(position.lateness for position in positions.values())
    return JoinStatus(
        processes=processes,
        waiting=sum(max(ends[number] - done[number], 0) for number in ends),
        lag_beyond_window=sum(max(due[number] - done[number], 0) for number in ends),
        waiting_for=waiting_for.value if waiting_for else None,
        state=_WAITS[waiting_for] if waiting_for and is_running else "not running",
        next_event_time=to_iso(next_ms) if next_ms != NEVER else None,
        late_share=lateness.late_share,
        window_for_late_clicks=str(rounded_up(lateness.window_ms)) if lateness.window_ms else None,
    )


def _learner_status(model: str, status: Status, end_offset: int) -> LearnerStatus:
    fields = msgspec.structs.asdict(status)
    derived = {
        "running": status.is_running(now_ms()),
        # The topic ends in a transaction marker, which is not a block to learn.
        "lag_offsets": max(end_offset - 1 - status.next_offset, 0),
        "alarms": [as_json(alarm, model) for alarm in status.alarms if alarm.severity != "note"],
    }
    return msgspec.convert(fields | status.overall | derived, LearnerStatus)
