"""The `[impressions]` and `[clicks]` tables: where events come from, and which of them count."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from streamer.config.values import Name, Section, dotted_items

TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Scalar = str | int | float | bool
#: For each field, the values that it is compared with.
Conditions = dict[str, tuple[Scalar, ...]]

#: These name parts of the Kafka record. `@` would clash with Logstash's ordinary field `@timestamp`.
KEY = "$key"
TIMESTAMP = "$timestamp"
HEADERS = "$headers"


class Source(Section, frozen=True):
    """One of the user's topics, and where its events keep their id and time."""

    topic: TopicName
    format: Literal["msgpack", "json", "avro", "protobuf"] = "msgpack"
    #: For Protobuf: a descriptor set and the full name of the message. Without them, the registry is asked.
    descriptor: Path | None = None
    message: Name | None = None
    id: Name | Annotated[tuple[Name, ...], Meta(min_length=1)] = "id"
    time: Name = "time"
    #: An event counts only if every one of these fields has its value, or one of a list of values,
    where: dict[str, Any] = field(default_factory=dict)
    #: and none of these has.
    unless: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.format != "protobuf" and (self.descriptor or self.message):
            raise ValueError('descriptor and message need format = "protobuf"')
        for path in self.paths:
            check_record_field(path)

    @property
    def list_path(self) -> str | None:
        """The list whose items are the events, if a message holds several."""
        return None

    @property
    def id_paths(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id

    @property
    def required(self) -> Conditions:
        return dict(_conditions(self.where, "where"))

    @property
    def excluded(self) -> Conditions:
        return dict(_conditions(self.unless, "unless"))

    @property
    def paths(self) -> tuple[str, ...]:
        """Every field that the joiner reads."""
        return (*self.id_paths, self.time, *self.required, *self.excluded)

    @property
    def is_plain(self) -> bool:
        """Whether each message is exactly one event."""
        return not (self.list_path or self.where or self.unless)


class Impressions(Source, frozen=True):
    topic: TopicName = "impressions"
    #: A list in the message, each of whose items is one impression.
    each: Name | None = None

    @property
    def list_path(self) -> str | None:
        return self.each


class Clicks(Source, frozen=True):
    topic: TopicName = "clicks"


def is_record_field(path: str) -> bool:
    return path in (KEY, TIMESTAMP) or path.partition(".")[0] == HEADERS


def check_record_field(path: str) -> None:
    """Other names with a `$`, such as Mixpanel's `$os`, are ordinary fields. A near miss is a mistake."""
    if path.partition(".")[0].lower() in ("$header", "$keys") or (
        is_record_field(path.lower()) and not is_record_field(path)
    ):
        raise ValueError(f"{path!r} is not part of a record. Those are {KEY}, {TIMESTAMP} and {HEADERS}.NAME")


def _conditions(table: Mapping[str, Any], key: str) -> Iterator[tuple[str, tuple[Scalar, ...]]]:
    for name, value in dotted_items(table):
        values = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not values or not all(isinstance(each, Scalar) for each in values):
            raise ValueError(f"{key}: {name!r} needs a text, a number, true or false, or a list of those")
        yield name, values
