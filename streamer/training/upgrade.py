"""Brings a learner's state of an earlier format into today's, as it is opened. Its rows need no change.

Release 0.1.0 wrote format 1, and 0.2.0 wrote format 2.

Format 1 had no found crosses, no network and no stale predictions. They start as in a new model, where they
have no say, so the model predicts exactly as it did until it learns on.

Formats 1 and 2 get a new guard. Lost clicks stay held, and vanished fields reported. Rises and floods are let
go, since they are now followed, and so is the closed gate of format 1, which had no cause.
"""

import math
from itertools import compress
from statistics import NormalDist
from typing import Any

import msgspec
import numpy as np

from streamer.compiled.kernels import Array
from streamer.config import Config
from streamer.faults.falls import Fall
from streamer.faults.guard import Holds, StoredGuard
from streamer.faults.values import ALL_TRAFFIC
from streamer.formats.alarms import Alarm, Cause
from streamer.models.blend import INPUTS, NETWORK_INPUT
from streamer.models.model import Model
from streamer.models.state import NU, RATE, S2, Z
from streamer.training.trainer import Trainer

#: In format 2's array `state`, the click rate of the last few hundred clicks is the twelfth number.
_RECENT_RATE = 11
_RECENT_CLICKS = 200.0
_HIGHEST_RATE = 0.99


class _Level(msgspec.Struct):
    mode: str = "free"
    since_ms: int = 0
    #: The present level over the right one.
    factor: float = 1.0


class _Holds(msgspec.Struct):
    level: _Level = msgspec.field(default_factory=_Level)
    #: By group.
    vanished: dict[int, Alarm] = {}


class _GuardOfFormat2(msgspec.Struct):
    holds: _Holds = msgspec.field(default_factory=_Holds)
    arrays: dict[str, bytes] = {}


class EarlierState(msgspec.Struct):
    """The parts of an earlier header that today's lacks."""

    guard: _GuardOfFormat2 | None
    #: For each group, 1 once it has had a value.
    present: list[int]


def upgraded_header(fields: dict[str, Any]) -> dict[str, Any]:
    earlier = {"guard": fields.get("guard"), "present": fields.get("journal", {}).get("present", [])}
    return fields | {"earlier": earlier, "guard": StoredGuard(Holds(), {})}


def upgraded_arrays(state_format: int, stored: dict[str, bytes], config: Config) -> dict[str, bytes]:
    """`Header.dense` in today's layout."""
    if state_format > 1:
        return stored
    model = Model(config)
    for name, index in format_1_parts(model).items():
        array = model.dense[name]
        array[index] = np.frombuffer(stored[f"model.{name}"], array.dtype).reshape(array[index].shape)
    return stored | {f"model.{name}": array.tobytes() for name, array in model.dense.items()}


def format_1_parts(model: Model) -> dict[str, tuple[Array | slice, ...]]:
    """For each array that format 1 had, the index of its numbers in today's array."""
    whole = ("rows", "numbers", "offsets", "totals", "clock_times_ms", "clock_counts")
    terms = np.arange(model.setup.first_place)
    inputs = np.delete(np.arange(INPUTS), NETWORK_INPUT)
    return {
        **dict.fromkeys(whole, (slice(None),)),
        "priors": (terms,),
        # The last row is shared by all terms.
        "tuning": (np.append(terms, -1),),
        # The coefficients, and then a row of their covariance for each input.
        "blend": np.ix_(np.append(0, 1 + inputs), inputs),
    }


def carry_over(earlier: EarlierState, trainer: Trainer) -> None:
    """Call it once the rest of the header is loaded."""
    groups = trainer.config.features.groups
    notes = trainer.journal.fields
    # Format 1 made no surveys, so it knew nothing of the fields that are only in crosses.
    unseen = (
        [group.name for group in groups if group.kind != "cross"] if notes.unseen is None else notes.unseen
    )
    present = {group.name for group in compress(groups, earlier.present)}
    notes.unseen = [name for name in unseen if name not in present]
    if earlier.guard:
        _carry_holds_over(earlier.guard, trainer)


def _carry_holds_over(stored: _GuardOfFormat2, trainer: Trainer) -> None:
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
    _move_level(trainer.model, rate, min(rate / level.factor, _HIGHEST_RATE))


def _move_level(model: Model, rate: float, new_rate: float) -> None:
    """Move each learner's bias. If only the blend were moved, it would overshoot as they caught up."""
    weights = model.dense_weights()[0]
    bias = model.learned.rows[0]
    odds_ratio = new_rate / (1 - new_rate) * (1 - rate) / rate
    bias[Z] -= math.log(odds_ratio) / weights[RATE]
    probit = NormalDist().inv_cdf
    bias[NU] += (probit(new_rate) - probit(rate)) * math.sqrt(model.setup.noise) / weights[S2]
