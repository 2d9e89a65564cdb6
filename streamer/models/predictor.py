"""Scoring from a head and serving rows."""

from typing import Any

import numpy as np

from streamer.features.batch import Features
from streamer.kernels import F32, F64, I32, I64, brief_kernel
from streamer.models.links import probit_log_odds, sigmoid


class Predictor:
    def __init__(self, head: dict[str, Any]) -> None:
        self._head = np.array([*head["bias"], head["prior_variance"], head["beta"]])

    def predict(self, rows: F32, row_of: I32, features: Features) -> F64:
        out = np.empty((len(features.bounds) - 1, 3))
        _predict(self._head, rows, row_of, features.bounds, out)
        return out


@brief_kernel
def _predict(head: F64, rows: F32, row_of: I32, bounds: I64, out: F64) -> None:
    for i in range(len(out)):
        score = head[0]
        s2 = 1 / (1 / head[4] + head[3] ** 2)
        mean, variance = head[2] * (1 + head[3] ** 2) * s2, head[5] ** 2 + s2
        for j in range(bounds[i], bounds[i + 1]):
            row = rows[row_of[j]]
            tau = np.float64(row[3]) ** 2
            s2 = 1 / (1 / head[4] + tau)
            score += row[0]
            mean += row[2] * (1 + tau) * s2
            variance += s2
        other = probit_log_odds(mean / np.sqrt(variance))
        out[i, 0], out[i, 1], out[i, 2] = sigmoid(score), sigmoid(other), sigmoid((score + other) / 2)
