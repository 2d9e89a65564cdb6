"""From a request's features to their rows. It is one kernel, since a call costs as much as a few events."""

from typing import Any

import numpy as np

from streamer.compiled.kernels import F64, I32, I64, U64, brief_kernel
from streamer.features.absence import AbsenceCounter, count_absent
from streamer.features.batch import Features
from streamer.models.crosses import add_crosses
from streamer.models.predictor import Predictor
from streamer.serving.rows import Rows, row_of


def look_up(
    features: Features, predictor: Predictor, rows: Rows, counter: AbsenceCounter, counted: bool
) -> tuple[Features, I32, bool]:
    """The features with those of the found crosses, each one's row, and what `count_absent` returns."""
    crosses = predictor.crosses
    events = len(features.bounds) - 1
    size = len(features.hashes) + events * len(crosses)
    crossed = Features.empty(events, size) if len(crosses) else features
    row_numbers = np.empty(size, np.int32)
    # Numba takes a plain tuple, which a slice is, in less time than a named one.
    for_crosses = features[:], crosses, predictor.group_values, crossed[:]
    for_rows = rows.latest, rows.earlier, rows.count, row_numbers
    return crossed, row_numbers, _look_up(*for_crosses, *for_rows, counted, counter.missing, counter.counts)


@brief_kernel
def _look_up(
    feature_arrays: tuple[Any, ...],
    crosses: I64,
    group_values: U64,
    crossed_arrays: tuple[Any, ...],
    latest: I32,
    earlier: I32,
    row_count: int,
    row_numbers: I32,
    counted: bool,
    missing: U64,
    counts: F64,
) -> bool:
    features = Features(*feature_arrays)
    crossed = Features(*crossed_arrays)
    if len(crosses):
        add_crosses(features, crosses, group_values, crossed)
    for j in range(len(row_numbers)):
        row_numbers[j] = row_of(latest, earlier, row_count, crossed.hashes[j])
    return counted and count_absent(features, missing, counts)
