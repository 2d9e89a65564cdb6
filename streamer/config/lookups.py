"""The `[tables]` and `[history]` sections: what is looked up for an event, and added to it as fields."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from msgspec import Meta

from streamer.config.sources import KEY, TIMESTAMP, Source
from streamer.config.values import Duration, Name, Section

MAX_TABLES = 8
_MAX_BY = 8
#: The map in which an event gets the values of its history.
HISTORY = "$history"

TABLE_NAME = r"^[A-Za-z0-9_-]{1,50}$"
TableName = Annotated[str, Meta(pattern=TABLE_NAME)]


class Table(Source, frozen=True, kw_only=True):
    """A compacted topic whose records are rows. One that `where` or `unless` leaves out is a deletion."""

    #: The impression's field that names a row. It may be a field of an earlier table.
    key: Name
    id: Name = KEY
    #: The map in the record that holds the row, if the record is an envelope.
    value: Name | None = None
    time: Name = TIMESTAMP
    max_megabytes: Annotated[int, Meta(ge=1, le=16_000)] = 512


class Measure(IntEnum):
    """What is read from a record. It has two sets of fading counts, a short one and a long one."""

    IDLE = 0
    AGE = 1
    IMPRESSIONS = 2
    CLICKS = 3
    CLICK_RATE = 4


#: An event's records, by their places among its keys. Those for `history.by` follow.
USER, ITEM, USER_ITEM, FIRST_BY = range(4)
SHORT, LONG = range(2)


class HistoryField(NamedTuple):
    #: Within `HISTORY`.
    name: str
    record: int
    measure: Measure
    counts: int = SHORT


_OF_USER = (
    HistoryField("user.idle_s", USER, Measure.IDLE),
    HistoryField("user.impressions_10m", USER, Measure.IMPRESSIONS),
    HistoryField("user.click_rate_2h", USER, Measure.CLICK_RATE, LONG),
)
_OF_ITEM = (
    HistoryField("item.age_s", ITEM, Measure.AGE),
    HistoryField("item.impressions_10m", ITEM, Measure.IMPRESSIONS),
    HistoryField("item.impressions_2h", ITEM, Measure.IMPRESSIONS, LONG),
    HistoryField("item.click_rate_10m", ITEM, Measure.CLICK_RATE),
    HistoryField("item.click_rate_2h", ITEM, Measure.CLICK_RATE, LONG),
)
_OF_BOTH = (
    HistoryField("user_item.idle_s", USER_ITEM, Measure.IDLE),
    HistoryField("user_item.impressions_2d", USER_ITEM, Measure.IMPRESSIONS, LONG),
    HistoryField("user_item.clicks_2d", USER_ITEM, Measure.CLICKS, LONG),
)


class HistoryKeys(Section, frozen=True):
    """The fields whose values have a history. It is all that a scorer needs of `[history]`."""

    user: Name | None = None
    item: Name | None = None
    #: The user has a record with each value of these.
    by: Annotated[tuple[Name, ...], Meta(max_length=_MAX_BY)] = ()

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(name for name in (self.user, self.item, *self.by) if name)

    @property
    def fields(self) -> tuple[HistoryField, ...]:
        by = [
            HistoryField(f"user_by.{name}.click_rate_2d", record, Measure.CLICK_RATE, LONG)
            for record, name in enumerate(self.by, FIRST_BY)
        ]
        of_user = _OF_USER if self.user else ()
        of_item = _OF_ITEM if self.item else ()
        return (*of_user, *of_item, *(_OF_BOTH if self.user and self.item else ()), *by)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(f"{HISTORY}.{field.name}" for field in self.fields)


class History(HistoryKeys, frozen=True):
    #: A record goes once it has had no impression for so long.
    keep: Duration = Duration.parse("30d")
    #: Beyond so many, the oldest go.
    max_records: Annotated[int, Meta(ge=1000, le=500_000_000)] = 10_000_000

    def __post_init__(self) -> None:
        if self.by and not self.user:
            raise ValueError("by needs user, since it counts what each user did with those values")
        if len(set(self.paths)) < len(self.paths):
            raise ValueError("user, item and by must name different fields")
        if self.keep < Duration.parse("1s"):
            raise ValueError("keep must be at least 1s")

    @property
    def keys(self) -> HistoryKeys:
        return HistoryKeys(user=self.user, item=self.item, by=self.by)


def is_within(path: str, name: str) -> bool:
    """Whether a dotted name is of a field inside the map `name`."""
    return path.startswith(f"{name}.")
