"""What a trainer has done, besides changing the model. It is stored with the model."""

import msgspec

from streamer.formats.control import Span
from streamer.training.arms import Experiment


class FieldNotes(msgspec.Struct):
    #: The configured names that no example has had. None before the first example.
    unseen: list[str] | None = None
    #: Why, by name, as of the last survey that found a value for it.
    unusable: dict[str, str] = {}


class Journal(msgspec.Struct, kw_only=True):
    #: Empty until a trained or detached state first meets an examples topic.
    topic_id: str = ""
    next_offset: int = 0
    #: If this is higher, only transaction markers and aborted blocks lie between the two.
    read_offset: int = 0
    #: Empty for a model that began from nothing; otherwise it names the warm start.
    origin: str = ""
    #: The offsets of the examples topic that an operator has struck out.
    struck: list[Span] = []
    source_id: str = ""
    #: The next offset expected of each impression partition.
    source_offsets: list[int] = []
    #: For the partitions that are within a page: the next place expected in the page at that offset.
    source_places: dict[int, int] = {}
    #: Examples that were not learned, by reason.
    passed_over: dict[str, int] = {}
    #: Offsets of the examples topic that were deleted before they were learned.
    lost_offsets: int = 0
    fields: FieldNotes = msgspec.field(default_factory=FieldNotes)
    newest_event_ms: int = 0
    #: What the examples have stood for, those that the guard left out too.
    labelled_clicks: int = 0
    labelled_impressions: float = 0.0
    #: The last `streamer models resume` that the guard has obeyed.
    resumes: int = 0
    #: The `counts` of an `AbsenceCounter`, from `EVENTS` on.
    absent: list[float] = []
    #: Of the latest clicks that were learned.
    delays_ms: list[int] = []
    #: `Rules.aliases` of the table that a warm start has learned.
    aliases: tuple[tuple[str, str], ...] = ()
    experiment: Experiment = msgspec.field(default_factory=Experiment)

    def pass_over(self, reason: str, count: int) -> None:
        self.passed_over[reason] = self.passed_over.get(reason, 0) + count
