"""The `[features]` table, and the groups of features that it stands for."""

import difflib
import zoneinfo
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from streamer.config.expressions import WILDCARD, Expression, Function
from streamer.config.values import Name, Section

Kind = Literal["categorical", "numeric", "text", "vector", "cross"]
UTC = "UTC"
#: The most fields and crosses in a model. It leaves each a few of an event's 4096 features.
MAX_GROUPS = 1024
#: The most crosses that a model may find for itself. Its small arrays have room for so many.
MAX_FOUND = 32
#: The table has 2^bits rows of 40 bytes, so the largest takes 10.7 GB.
MIN_BITS = 4
MAX_BITS = 28
#: A cross of more fields would hardly ever see the same values twice.
_MAX_CROSS_FIELDS = 8


class Group(NamedTuple):
    """A field or a cross: the source of one or more of an event's features."""

    kind: Kind
    fields: tuple[str, ...]

    @property
    def name(self) -> str:
        return " × ".join(self.fields)


class FeatureSpec(Section, frozen=True):
    """The `[features]` table. Every snapshot carries it, so that a scorer needs no configuration."""

    categorical: tuple[Name, ...] = ()
    numeric: tuple[Name, ...] = ()
    text: tuple[Name, ...] = ()
    vectors: tuple[Name, ...] = ()
    crosses: tuple[tuple[Name, ...], ...] = ()
    #: For `hour` and `weekday`.
    timezone: Name = UTC
    bits: Annotated[int, Meta(ge=MIN_BITS, le=MAX_BITS)] = 22
    #: The most crosses that the model may find for itself. 0 turns the search off.
    discover: Annotated[int, Meta(ge=0, le=MAX_FOUND)] = 12
    #: The field that an auction decides. "" says that there is none, and None takes one called "position".
    position: Annotated[str, Meta(max_length=200)] | None = None

    def __post_init__(self) -> None:
        listed = [*self.categorical, *self.numeric, *self.text, *self.vectors]
        if not listed and not self.crosses:
            raise ValueError("list at least one field under categorical, numeric, text, vectors or crosses")
        if len(listed) + len(self.crosses) > MAX_GROUPS:
            raise ValueError(f"there are more than {MAX_GROUPS} fields and crosses")
        for names in (self.categorical, self.numeric, self.text, self.vectors):
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"{repeated[0]!r} is listed twice")
        for name in self.vectors:
            if Expression.parse(name).function != Function.NONE or name.endswith(WILDCARD):
                raise ValueError(f"vectors takes plain fields, and {name!r} is a function or a wildcard")
        for cross in self.crosses:
            if not 2 <= len(set(cross)) == len(cross) <= _MAX_CROSS_FIELDS:
                raise ValueError(
                    f"the cross {list(cross)} must name 2 to {_MAX_CROSS_FIELDS} different fields"
                )
        if len({frozenset(cross) for cross in self.crosses}) < len(self.crosses):
            raise ValueError("a cross is listed twice")

    @property
    def groups(self) -> tuple[Group, ...]:
        """Fields, then crosses, in an order that does not depend on how they were listed."""
        return (
            *(Group("categorical", (name,)) for name in sorted(self.categorical)),
            *(Group("numeric", (name,)) for name in sorted(self.numeric)),
            *(Group("text", (name,)) for name in sorted(self.text)),
            *(Group("vector", (name,)) for name in sorted(self.vectors)),
            *sorted(Group("cross", tuple(sorted(cross))) for cross in self.crosses),
        )

    @property
    def fields(self) -> tuple[str, ...]:
        """Every name that is listed or crossed, as it is written. It may be a function or a wildcard."""
        return tuple(sorted({name for group in self.groups for name in group.fields}))

    @property
    def paths(self) -> tuple[str, ...]:
        """The plain fields behind those names: `time` for `hour(time)`, and `user` for `user.*`."""
        return tuple(sorted({path for name in self.fields for path in Expression.parse(name).paths}))

    def reads(self, field: str) -> bool:
        """Whether some feature reads this field, a part of it, or a map that holds it."""
        return any(name == field or Expression.parse(name).reads(field) for name in self.fields)

    def describe(self, group: Group) -> str:
        """A text that differs whenever the group's features would."""
        zoned = self.timezone != UTC and any(Expression.parse(name).reads_clock for name in group.fields)
        return f"{group.kind} {list(group.fields)}" + (f" in {self.timezone}" if zoned else "")

    def check_position(self) -> None:
        if self.position and not self.reads(self.position):
            raise ValueError(f"features.position is {self.position!r}, which no listed field or cross reads")

    def check_timezone(self) -> None:
        """This is apart from the other checks, because a scorer need not know the zone."""
        try:
            if self.timezone != UTC:
                zoneinfo.ZoneInfo(self.timezone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            known = zoneinfo.available_timezones()
            nearest = [zone for zone in known if f"/{zone}".lower().endswith(f"/{self.timezone}".lower())]
            nearest = sorted(nearest) or difflib.get_close_matches(self.timezone, known, 1)
            advice = f"Did you mean {nearest[0]!r}?" if nearest else 'Name one like "Europe/Berlin".'
            if not known:
                advice = "This machine has no database of zones: install the package tzdata."
            raise ValueError(f"features.timezone {self.timezone!r} is no known time zone. {advice}") from None
