"""The compacted topic through which learners and operators' commands speak. See schemas/control.md."""

import time
from typing import Any, Self, TypeVar

import msgspec

from streamer.config import Config
from streamer.errors import FormatError, check_format
from streamer.kafka import topics
from streamer.kafka.clients import REQUEST_TIMEOUT_S, AdminClient
from streamer.kafka.reader import Reader, offset_of, timed_out
from streamer.kafka.transactions import Outgoing

CONTROL_FORMAT = 1


class Entry(msgspec.Struct, kw_only=True):
    """The latest entry of each key counts. A key is the kind of entry, and for most kinds a model."""

    format: int = CONTROL_FORMAT

    @classmethod
    def key(cls, model: str = "") -> str:
        return f"{cls.__name__.lower()}/{model}".rstrip("/")

    def message(self, config: Config, model: str = "") -> Outgoing:
        return Outgoing(config.topic("control"), msgspec.json.encode(self), self.key(model))


class Live(Entry, kw_only=True):
    """Whose snapshots the scorers get. It changes only in a transaction of the snapshots writer."""

    model: str
    changed_ms: int
    #: After a rollback, the version that stays until `streamer models resume`.
    pinned: int | None = None
    resumes: int = 0


class Struck(Entry, kw_only=True):
    """Stretches of the examples topic, as first and end offsets, that a model must not have learned."""

    topic_id: str
    spans: list[tuple[int, int]]


class Point(msgspec.Struct, kw_only=True):
    """An exact copy of a learner in the checkpoints topic. It is known by its `next_offset`."""

    next_offset: int
    struck: list[tuple[int, int]]
    created_ms: int
    examples: int
    slot: int
    start_offset: int
    parts: int
    header_parts: int
    crc32: int


class Points(Entry, kw_only=True):
    topic_id: str
    origin: str
    definition: dict[str, Any]
    points: list[Point]


class Status(Entry, kw_only=True):
    """How a model's active learner was doing at `reported_ms`."""

    reported_ms: int
    running: bool
    topic_id: str
    next_offset: int
    #: `examples`, `clicks` and `models`, over everything learned and over the latest examples.
    overall: dict[str, Any]
    recent: dict[str, Any]
    slices: list[dict[str, Any]]
    passed_over: dict[str, int]
    lost_offsets: int
    absent_fields: list[str]
    newest_event_ms: int
    fill: dict[str, Any]
    #: Why the gate holds the model back, if it does.
    gate: str
    version: int | None
    published_ms: int | None
    snapshot_bytes: int | None
    fingerprint: str | None = None


_Entry = TypeVar("_Entry", bound=Entry)


class Control:
    """The topic's current entries."""

    def __init__(self, config: Config, admin: AdminClient) -> None:
        self._admin, self._name = admin, config.topic("control")
        self._reader = Reader(config.kafka, self._name, config.learn_group, {"fetch.wait.max.ms": 500})
        self._values: dict[str, bytes] = {}
        self._next_offset: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def get(self, kind: type[_Entry], model: str = "") -> _Entry | None:
        if not (value := self._values.get(kind.key(model))):
            return None
        what = f"the entry {kind.key(model)!r} of the topic {self._name!r}"
        try:
            check_format(what, msgspec.json.decode(value, type=Entry).format, CONTROL_FORMAT)
            return msgspec.json.decode(value, type=kind)
        except ValueError as error:
            raise FormatError(f"{what} is damaged: {error}") from None

    def struck(self, model: str, topic_id: str) -> list[tuple[int, int]]:
        entry = self.get(Struck, model)
        return entry.spans if entry and entry.topic_id == topic_id else []

    def models(self) -> list[str]:
        return sorted(key.partition("/")[2] for key in self._values if key.startswith(Status.key() + "/"))

    def poll(self, timeout_s: float = 0) -> None:
        """Take in what has come."""
        position, self._next_offset = self._next_offset, None  # Stays None if reading fails.
        if position is None:
            position = self._reader.extent()[0]
            self._reader.read_from({0: position})
        messages, ends = self._reader.read(1000, timeout_s)
        for message in messages:
            self._values[(message.key() or b"").decode(errors="replace")] = message.value() or b""
        self._next_offset = max(position, ends.get(0, 0), *(offset_of(message) + 1 for message in messages))

    def sync(self) -> None:
        """Take in everything that was committed before now, even behind someone's open transaction."""
        end = topics.end_offsets(self._admin, topics.look_up(self._admin, self._name))[0]
        deadline_s = time.monotonic() + 3 * REQUEST_TIMEOUT_S
        # The last offset is a transaction's marker, or not yet committed. Only a slow empty fetch passes it.
        while (self._next_offset or 0) < end - 1:
            if time.monotonic() > deadline_s:
                raise timed_out(f"reading {self._name}")
            self.poll(0.1)
