"""The state of the guard's change detectors, and the sample of examples on which their signals are judged."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F64, I64, U16, Array
from streamer.config import FeatureSpec
from streamer.faults.cusum import TEST, Records
from streamer.faults.mix import tested_groups
from streamer.faults.scripts import (
    DELAY_BINS,
    is_user_field,
)
from streamer.faults.values import (
    ALL_TRAFFIC,
    Values,
    new_values,
)
from streamer.features.absence import missing_hashes

#: The sample's room, in examples. With very many fields it has only the second number of tags.
_SAMPLE_ROWS = 16_384
_SAMPLE_TAGS = 1 << 20

FIELD = np.dtype(
    [
        # The feature that stands for no value.
        ("missing_hash", "u8"),
        ("is_user", "?"),
        ("usual_missing_share", "f8"),
        # The examples behind that share.
        ("rows", "i8"),
        ("has_vanished", "?"),
    ]
)
#: An example of the sample.
ROW = np.dtype(
    [
        ("clicked", "?"),
        # How many impressions it stands for: of those that are learned, and of all.
        ("weight", "f4"),
        ("unheld_weight", "f4"),
        ("time_ms", "i8"),
        # Of all traffic up to it.
        ("impressions", "f8"),
    ]
)
_PROGRESS = np.dtype(
    [
        ("examples", "i8"),
        ("impressions", "f8"),
        # How many rows the sample has had, and how many more it may take just now.
        ("rows", "i8"),
        ("allowed_rows", "f8"),
        # The latest event time, and when the guard next wants to hear of it.
        ("now_ms", "i8"),
        ("due_ms", "i8"),
        # Set by the guard while unclicked examples may be left out too.
        ("holds_negatives", "?"),
        # The last `Signal`, and the slot or the field's column that it is about.
        ("signal", "i8"),
        ("subject", "i8"),
    ]
)


class Signal(IntEnum):
    NONE = 0
    TIME_IS_DUE = 1
    FELL = 2
    ROSE = 3
    SCRIPT_FOUND = 4
    ROBOT_FOUND = 5
    #: A value that was held is as usual again.
    RECOVERED = 6
    FIELD_VANISHED = 7
    FIELD_RETURNED = 8


class Detectors(NamedTuple):
    values: Values
    #: For each tested field: its group, its record, and its test.
    groups: I64
    fields: Records
    field_tests: Records
    #: The sample, as a ring.
    rows: Records
    tags: U16
    delays: F64
    #: One record of `_PROGRESS`.
    progress: Records
    #: Scratch: the slots of the example's values, and then that of all traffic.
    slots: I64

    @property
    def arrays(self) -> dict[str, Array]:
        """All of the state, by the names under which it is stored."""
        arrays = self.values._asdict() | self._asdict()
        return {name: array for name, array in arrays.items() if name not in ("values", "groups", "slots")}


def new_detectors(spec: FeatureSpec) -> Detectors:
    groups = tested_groups(spec)
    fields = np.zeros(len(groups), FIELD)
    fields["missing_hash"] = missing_hashes(spec)[groups]
    tested = [spec.groups[number] for number in groups]
    fields["is_user"] = [group.kind == "categorical" and is_user_field(group.name) for group in tested]
    rows = min(_SAMPLE_ROWS, _SAMPLE_TAGS // max(len(groups), 1))
    return Detectors(
        new_values(spec.bits),
        groups,
        fields,
        np.zeros(len(groups), TEST),
        np.zeros(rows, ROW),
        np.zeros((rows, len(groups)), np.uint16),
        np.zeros(DELAY_BINS + 1),
        np.zeros(1, _PROGRESS),
        np.full(len(groups) + 1, ALL_TRAFFIC),
    )
