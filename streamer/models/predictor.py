"""Scoring from a head and serving rows, as schemas/scoring.md defines it."""

import math
from typing import Any

import numpy as np

from streamer.errors import FormatError
from streamer.features.batch import Features
from streamer.kernels import F32, F64, I32, I64, U16, U64, brief_kernel
from streamer.models.blend import blend_inputs, dot
from streamer.models.head import read_head
from streamer.models.links import MAX_LOG_ODDS, clip, probit_log_odds, sigmoid
from streamer.models.rows import SERVING_WIDTH
from streamer.models.slopes import add_number
from streamer.models.slots import first_in_slot, new_marks
from streamer.models.state import PRECISION, RIDGE, SLOWING

# The head is packed into one array, since each argument of a kernel costs time. It has a row for each
# group, which holds its priors and then its slope, and a last row for the rest.
_W, _MU, _S2, _CENTRE, _SCALE = range(3, 8)
_BASE, _MASK, _SCORE, _MEAN, _VARIANCE = range(5, 10)


class Predictor:
    """Immutable, and safe to share between threads."""

    def __init__(self, head: dict[str, Any]) -> None:
        self.head = parsed = read_head(head)
        self._packed = np.zeros((len(parsed.priors) + 1, 10))
        self._packed[:-1, :_W] = parsed.priors
        for slope in parsed.slopes:
            self._packed[slope.group, _W : _SCALE + 1] = (
                slope.w,
                slope.mu,
                slope.s2,
                slope.centre,
                slope.scale,
            )
        bias = parsed.bias
        self._packed[-1] = (
            *parsed.blend,
            parsed.base,
            2**parsed.bits - 1,
            bias.w,
            bias.mu,
            bias.s2 + parsed.noise,
        )
        # Threads can share this, because the kernel holds the GIL.
        self._marks = new_marks()

    def predict(self, rows: F32, row_of: I32, features: Features) -> F64:
        """Feature `j` uses `rows[row_of[j]]`. The columns of the result are `NAMES`."""
        out = np.empty((len(features.bounds) - 1, 3))
        if not _predict(self._packed, self._marks, rows, row_of, *features, out):
            raise FormatError("The model's head, rows and features do not fit together, or a row is damaged.")
        return out


@brief_kernel
def _predict(
    head: F64,
    marks: I32,
    rows: F32,
    row_of: I32,
    bounds: I64,
    hashes: U64,
    groups: U16,
    magnitudes: F32,
    out: F64,
) -> bool:
    rest = head[len(head) - 1]
    mask = np.int64(rest[_MASK])
    if rows.shape[1] != SERVING_WIDTH or len(row_of) != len(hashes):
        return False
    for i in range(len(out)):
        score, mean, variance, along = rest[_SCORE], rest[_MEAN], rest[_VARIANCE], 0.0
        for j in range(bounds[i], bounds[i + 1]):
            if groups[j] >= len(head) - 1 or not 0 <= row_of[j] < len(rows):
                return False
            first, earlier = first_in_slot(hashes, bounds[i], j, mask, marks), 0
            for k in range(first, j):
                earlier += np.int64(hashes[k] ^ hashes[j]) & mask == 0
            row, priors = rows[np.uint32(row_of[j])], head[groups[first]]
            known, tau = np.float64(row[1]) ** 2, np.float64(row[3]) ** 2
            s2 = 1 / (priors[PRECISION] + tau)
            score += row[0] * (1 + known) / (priors[RIDGE] + priors[SLOWING] * known)
            mean += row[2] * (1 + tau) * s2
            # The squares of 1, 2, 3 ... features in one slot rise by 1, 3, 5 ...
            variance += (2 * earlier + 1) * s2
            slope = head[groups[j]]
            if slope[_S2] == 0:
                continue
            if not math.isnan(magnitudes[j]):
                along = add_number(along, magnitudes[j], slope[_CENTRE], slope[_SCALE])
            if j + 1 == bounds[i + 1] or groups[j + 1] != groups[j]:
                score, mean = score + along * slope[_W], mean + along * slope[_MU]
                variance, along = variance + along * along * slope[_S2], 0.0
        if not math.isfinite(score + mean + variance):
            return False
        ftrl, adpredictor = clip(score, MAX_LOG_ODDS), probit_log_odds(mean / math.sqrt(variance))
        out[i, 0], out[i, 1] = sigmoid(ftrl), sigmoid(adpredictor)
        out[i, 2] = sigmoid(rest[_BASE] + dot(rest, blend_inputs(ftrl, adpredictor, rest[_BASE])))
    return True
