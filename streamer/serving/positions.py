"""Which field an auction sets to a slot's position."""

import sys
from contextlib import suppress
from functools import lru_cache

from streamer.config import FeatureSpec
from streamer.events.encoding import from_python
from streamer.serving.limits import MAX_POSITION_BYTES, check_field_name


def find_position_field(spec: FeatureSpec, fields: tuple[str, ...], wanted: str | None, slots: int) -> str:
    """The field that the auction sets to a slot's position, or "" if there is none.

    The caller's word comes first, and then the configuration's. Otherwise it is the field called "position",
    in any letter case and at any depth.
    """
    check_field_name(wanted or "", "position_field")
    if wanted and wanted not in fields and not spec.reads(wanted):
        raise ValueError(f"position_field: the model has no field {wanted!r:.60}; it has {', '.join(fields)}")
    if (stated := spec.position if wanted is None else wanted) is not None:
        return stated
    found = _called_position(fields)
    if len(found) > 1:
        raise ValueError(f"position_field: say which of {', '.join(found)} the auction decides")
    if not found and slots > 1:
        raise ValueError(
            f"position_field: which of the model's fields ({', '.join(fields):.200}) holds the position is "
            "not known, so every slot would get the same probability. Set features.position, or give "
            'position_field. "" says that none does.'
        )
    return found[0] if found else ""


def default_position_field(spec: FeatureSpec, fields: tuple[str, ...]) -> tuple[str, int]:
    """The field for an auction that names none, and the most slots that such an auction may have."""
    for slots in (sys.maxsize, 1):
        with suppress(ValueError):
            return find_position_field(spec, fields, None, slots), slots
    return "", 0


@lru_cache(16)
def _called_position(fields: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in fields if name.rpartition(".")[2].lower() == "position")


def check_position(position: object, option: str) -> None:
    if type(position) is not int and len(from_python(position)) > MAX_POSITION_BYTES:
        raise ValueError(f"{option}: a position may take {MAX_POSITION_BYTES} bytes at most")
