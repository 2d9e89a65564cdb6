"""Building blocks of the configuration's sections."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_PART = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")
#: 100 years. A time plus any duration then fits a 64-bit number with room to spare.
_MAX_MS = 36_500 * _UNIT_MS["d"]

#: A field's name.
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the configuration file."""


class Duration(int):
    """A length of time in milliseconds, written like "250ms", "15m" or "1h30m"."""

    @classmethod
    def parse(cls, text: object) -> "Duration":
        if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART.pattern})+", text.lower()):
            raise ValueError(f'{text!r} is not a duration; write it with a unit, like "30s", "15m" or "3d"')
        total_ms = sum(float(number) * _UNIT_MS[unit] for number, unit in _PART.findall(text.lower()))
        if total_ms > _MAX_MS:
            raise ValueError(f"{text!r} is over 100 years")
        return cls(round(total_ms))

    def __str__(self) -> str:
        """In the largest unit that gives a whole number."""
        unit = next((u for u in ("d", "h", "m", "s") if self and self % _UNIT_MS[u] == 0), "ms")
        return f"{self // _UNIT_MS[unit]}{unit}"


def dotted_items(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `bootstrap.servers` as a table in a table. This puts the dots back."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from dotted_items(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
