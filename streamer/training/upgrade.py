"""Carries what the guard of an earlier state format held over to this one, once, when the state is opened.

Lost clicks stay held, and vanished fields reported. Rises and floods are let go, since they are now followed,
and so is the closed gate of format 1, which had no cause.
"""

import math

import msgspec
import numpy as np

from streamer.faults.falls import Fall
from streamer.faults.values import ALL_TRAFFIC
from streamer.formats.alarms import Alarm, Cause
from streamer.models.blend import COEFFICIENTS
from streamer.training.trainer import Trainer

#: In format 2's array `state`, the click rate of the last few hundred clicks is the twelfth number.
_RECENT_RATE = 11
_RECENT_CLICKS = 200.0


class _Level(msgspec.Struct):
    mode: str = "free"
    since_ms: int = 0
    #: The present level over the right one.
    factor: float = 1.0


class _Holds(msgspec.Struct):
    level: _Level = msgspec.field(default_factory=_Level)
    #: By group.
    vanished: dict[int, Alarm] = {}


class GuardOfFormat2(msgspec.Struct):
    holds: _Holds = msgspec.field(default_factory=_Holds)
    arrays: dict[str, bytes] = {}


def carry_holds_over(stored: GuardOfFormat2, trainer: Trainer) -> None:
    guard = trainer.guard
    for group, alarm in stored.holds.vanished.items():
        if (column := guard.column_of(group)) is not None:
            guard.report_field(column, msgspec.structs.replace(alarm, mattered=True))
    level = stored.holds.level
    if level.mode != "held" or level.factor >= 1:
        return
    rate = float(np.frombuffer(stored.arrays["state"], "<f8", _RECENT_RATE + 1)[_RECENT_RATE])
    negatives = _RECENT_CLICKS * (1 - rate) / rate
    alarm = Alarm(Cause.CLICK_RATE_FELL, level.since_ms)
    guard.hold_fall(
        Fall(ALL_TRAFFIC, _RECENT_CLICKS / negatives / level.factor, _RECENT_CLICKS, negatives), alarm
    )
    # Format 2 kept its model at the fallen level, and raised each snapshot.
    trainer.model.learned.blend[COEFFICIENTS, 0] -= math.log(level.factor)
