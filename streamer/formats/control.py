"""The entries of the control topic, through which learners and operators speak. See schemas/control.md."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamer.formats.alarms import Alarm
from streamer.formats.quality import Arms, Quality, SliceQuality, TableFill
from streamer.formats.topic_ids import same_topic

CONTROL_FORMAT = 1
#: `Status.first_look` while all is well.
LOOKS_RUNNING = "running"
#: A leader reports at least every 10 s. After this long it is taken for dead.
_SILENT_MS = 45_000

#: A stretch of the examples topic: its first offset and its end.
Span = tuple[int, int]


def fits(next_offset: int, obeyed: Sequence[Span], struck: Sequence[Span]) -> bool:
    """Whether a learner that came this far, leaving out `obeyed`, has learned nothing now struck out."""
    return all(span in obeyed or next_offset <= span[0] for span in struck)


class ControlEntry(msgspec.Struct, kw_only=True):
    """The latest entry of each key counts. A key is the kind of entry, and for most kinds a model."""

    format: int = CONTROL_FORMAT

    @classmethod
    def key(cls, model: str = "") -> str:
        return f"{cls.__name__.lower()}/{model}".rstrip("/")


class Resume(msgspec.Struct, frozen=True):
    """One `streamer models resume`, and where the examples topic ended when it was run."""

    number: int
    topic_id: str
    offset: int


class Live(ControlEntry, kw_only=True):
    """Whose snapshots the scorers get. It changes only in a transaction of the snapshots writer."""

    model: str
    changed_ms: int
    #: After a rollback, the version that stays until `streamer models resume`.
    pinned: int | None = None
    resumes: int = 0
    #: The latest of them, oldest first.
    resumed: list[Resume] = []
    #: The shares of the traffic that other models get, by name. Snapshots bring them to the scorers.
    split: dict[str, float] = {}

    def resumes_in(self, topic_id: str) -> list[Resume]:
        """Those whose place in this examples topic is not known count as run at its start."""
        placed = [resume for resume in self.resumed if same_topic(resume.topic_id, topic_id)]
        if placed and placed[-1].number == self.resumes:
            return placed
        return [Resume(self.resumes, topic_id, 0)]


class Pin(ControlEntry, kw_only=True):
    """A rollback of a model that is not live. It is set in a transaction of that model's snapshots writer."""

    version: int


class Struck(ControlEntry, kw_only=True):
    """Stretches of the examples topic, as first and end offsets, that a model must not have learned."""

    topic_id: str
    spans: list[Span]


class Point(msgspec.Struct, kw_only=True):
    """An exact copy of a learner in the checkpoints topic. It is known by its `next_offset`."""

    next_offset: int
    struck: list[Span]
    created_ms: int
    examples: int
    slot: int
    start_offset: int
    parts: int
    header_parts: int
    crc32: int


class Points(ControlEntry, kw_only=True):
    topic_id: str
    origin: str
    definition: dict[str, Any]
    points: list[Point]


class Status(ControlEntry, kw_only=True):
    """How a model's active learner was doing at `reported_ms`."""

    reported_ms: int
    running: bool
    topic_id: str
    next_offset: int
    #: Over everything learned, and over the latest examples.
    overall: Quality
    recent: Quality
    slices: list[SliceQuality]
    passed_over: dict[str, int]
    lost_offsets: int
    absent_fields: list[str]
    #: Why, for each field that examples have in a form that gives no feature.
    unusable_fields: dict[str, str] = {}
    newest_event_ms: int
    #: Running totals of all final labels, learned or not. Their growth gives the present click rate.
    labelled_clicks: int = 0
    labelled_impressions: float = 0.0
    fill: TableFill
    #: The names of the crosses that the model has found for itself.
    found_crosses: list[str] = []
    #: What the first look is doing.
    first_look: str = ""
    #: With `[served]` fields: how the answers that scorers gave have fared.
    arms: Arms | None = None
    #: Why scorers get no newer model, or nothing.
    gate: str
    alarms: list[Alarm] = []
    version: int | None
    published_ms: int | None
    snapshot_bytes: int | None
    fingerprint: str | None = None

    def is_running(self, now_ms: int) -> bool:
        return self.running and now_ms - self.reported_ms < _SILENT_MS
