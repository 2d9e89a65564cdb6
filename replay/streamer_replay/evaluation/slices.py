"""One model's loss for the commonest values of some fields, over all the scored examples."""

import math
from collections.abc import Sequence

import numpy as np

from streamer.features.rules import Rules
from streamer.training.slices import Slices, SliceSums
from streamer_replay.evaluation.results import SliceResult
from streamer_replay.evaluation.scores import entropy

#: Far more values are tracked than shown, since the commonest are known only at the end.
_TRACKED_VALUES = 500
_SHOWN_VALUES = 12


def track_slices(fields: Sequence[str], model: str, rules: Rules | None = None) -> Slices:
    return Slices(
        fields, rules=rules, predictors=[model], max_values=_TRACKED_VALUES, half_life_examples=math.inf
    )


def slice_results(slices: Slices, field: str) -> list[SliceResult]:
    """The commonest values first. If there are others, a last row has them together."""
    *values, untracked = slices.sums(field)
    values.sort(key=lambda row: -row.impressions)
    rows = [*values[:_SHOWN_VALUES], _together([*values[_SHOWN_VALUES:], untracked])]
    return [_result(row) for row in rows if row.impressions]


def has_few_values(rows: list[SliceResult]) -> bool:
    """Whether a field is worth showing unasked: it varies, and the shown values cover most impressions."""
    others = sum(row["impressions"] for row in rows if row["value"] is None)
    return len(rows) > 1 and others < sum(row["impressions"] for row in rows) / 2


def _together(rows: list[SliceSums]) -> SliceSums:
    return SliceSums(
        value=None,
        impressions=sum(row.impressions for row in rows),
        clicks=sum(row.clicks for row in rows),
        predicted_clicks=np.sum([row.predicted_clicks for row in rows], axis=0),
        loss=np.sum([row.loss for row in rows], axis=0),
    )


def _result(row: SliceSums) -> SliceResult:
    loss = float(row.loss[0])
    constant_loss = float(entropy(np.array(row.clicks), np.array(row.impressions)))
    return SliceResult(
        value=row.value,
        impressions=round(row.impressions),
        clicks=round(row.clicks),
        log_loss=loss / row.impressions,
        ne=loss / constant_loss if 0 < row.clicks < row.impressions else None,
        calibration=float(row.predicted_clicks[0]) / row.clicks if row.clicks else None,
    )
