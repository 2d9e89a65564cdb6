"""From a request's features to their rows. It is one kernel, since a call costs as much as a few events."""

import numpy as np

from streamer.compiled.kernels import F32, I32, I64, U16, U64, brief_kernel
from streamer.features.absence import add_absent
from streamer.features.batch import Features
from streamer.models.crosses import copy_with_crosses
from streamer.serving.rows import Rows, row_of
from streamer.serving.skew import EMPTY_EVENTS, EVENTS, FIELDS, WINDOW_EVENTS, Absences

#: News for `Absences.judge`.
IS_DUE, HAD_EMPTY_EVENT = 1, 2


def look_up(
    features: Features, crosses: I64, rows: Rows, absences: Absences, counted: bool
) -> tuple[Features, I32, int]:
    """The features with those of the found crosses, each one's row, and any news of absent fields."""
    events = len(features.bounds) - 1
    size = len(features.hashes) + events * len(crosses)
    found = Features.empty(events, size) if len(crosses) else features
    row_numbers = np.empty(size, np.int32)
    # Numba takes plain arrays in less time than a tuple of them.
    arguments = *features, crosses, rows.latest, rows.earlier, rows.count
    news = _look_up(*arguments, absences.scratch, absences.counts, counted, *found, row_numbers)
    return found, row_numbers, news


@brief_kernel
def _look_up(
    bounds: I64,
    hashes: U64,
    groups: U16,
    magnitudes: F32,
    crosses: I64,
    latest: I32,
    earlier: I32,
    count: int,
    scratch: U64,
    absent: I64,
    counted: bool,
    out_bounds: I64,
    out_hashes: U64,
    out_groups: U16,
    out_magnitudes: F32,
    rows: I32,
) -> int:
    features = Features(bounds, hashes, groups, magnitudes)
    out = Features(out_bounds, out_hashes, out_groups, out_magnitudes)
    missing = scratch[0]
    group_values = scratch[1]
    news = 0
    for i in range(len(bounds) - 1):
        if len(crosses):
            out_bounds[i + 1] = copy_with_crosses(features, i, crosses, group_values, out, out_bounds[i])
        if counted:
            absent[EVENTS] += 1
            if 0 < absent[FIELDS] <= add_absent(features, i, missing, absent):
                absent[EMPTY_EVENTS] += 1
                news = HAD_EMPTY_EVENT
    for j in range(len(rows)):
        rows[j] = row_of(latest, earlier, count, out_hashes[j])
    return news or (IS_DUE if absent[EVENTS] >= WINDOW_EVENTS else 0)
