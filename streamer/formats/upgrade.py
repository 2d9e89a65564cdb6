"""Brings what an earlier release wrote to a topic into today's format, as it is read.

A learner's state needs its model for that, and is in `training.upgrade`. Blocks of examples need no change,
and a model keeps the features format that it began with.
"""

from typing import Any

#: The causes of alarms that only release 0.2 raised.
RETIRED_CAUSES = ("click_flood", "value_flooded", "value_silent", "held_before_upgrade")


def blend_of_format_1(blend: tuple[float, ...]) -> tuple[float, ...]:
    """A head of format 1 had no network among the blend's members."""
    return (*blend[:3], 0.0, *blend[3:])


def position_of_format_1(fields: dict[str, Any], never_ms: int) -> dict[str, Any]:
    """The fields of a `Position`. In format 1, a click offset of -1 marked a topic that was created again."""
    impressions, delays = fields["rate"]
    return fields | {
        "arrival_floor_ms": fields["blind_ms"],
        "clicks_replaced": -1 in fields["click_offsets"],
        "click_offsets": [max(offset, 0) for offset in fields["click_offsets"]],
        "matching": [[float(sum(delays)), float(impressions)], 0.0, 0, never_ms, 0, delays],
    }
