"""Both learners and their blend."""

import math
from typing import Any

import numpy as np

from streamer.config import Config
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.kernels import F32, F64, I64, U8, U64, kernel
from streamer.models.links import probit_log_odds, sigmoid, truncation


class Model:
    serving_width = 4

    def __init__(self, config: Config) -> None:
        self.table: F64 = np.zeros((1 << config.features.bits, 5))
        self.changed: U8 = np.zeros(len(self.table), np.uint8)
        self.dense: dict[str, Any] = {"bias": np.zeros((1, 5))}
        prior_variance = config.adpredictor.prior_variance or 1 / len(config.features.groups)
        self._rates = (config.ftrl.alpha or 0.1, prior_variance, config.adpredictor.beta or 1.0)
        self.settings: dict[str, Any] = {"rates": list(self._rates)}

    def learn(self, features: Features, examples: Examples) -> F64:
        return self._run(features, examples.labels)

    def predict(self, features: Features) -> F64:
        return self._run(features, np.zeros(0, np.uint8))

    def _run(self, features: Features, labels: U8) -> F64:
        out = np.empty((len(features.bounds) - 1, 3))
        bias = self.dense["bias"]
        _run(self.table, self.changed, bias, self._rates, features.bounds, features.hashes, labels, out)
        return out

    def head(self) -> dict[str, Any]:
        bias = self._serve(self.dense["bias"])[0].tolist()
        return {"bias": bias, "prior_variance": self._rates[1], "beta": self._rates[2]}

    def serving_rows(self, slots: I64, exact: bool) -> F32:
        rows = self._serve(self.table[slots])
        return rows if exact else rows.astype(np.float16).astype(np.float32)

    def _serve(self, rows: F64) -> F32:
        z, n, tau, nu, _ = rows.T
        columns = [-z * self._rates[0] / (1 + np.sqrt(n)), np.sqrt(n), nu / (1 + tau), np.sqrt(tau)]
        return np.stack(columns, axis=1).astype(np.float32) + np.float32(0)


@kernel
def _run(
    table: F64,
    changed: U8,
    bias: F64,
    rates: tuple[float, float, float],
    bounds: I64,
    hashes: U64,
    labels: U8,
    out: F64,
) -> None:
    alpha, prior, beta = rates
    mask = len(table) - 1
    for i in range(len(out)):
        score, mean, variance = 0.0, 0.0, beta * beta
        for j in range(bounds[i] - 1, bounds[i + 1]):
            row = bias[0] if j < bounds[i] else table[np.int64(hashes[j]) & mask]
            score -= row[0] * alpha / (1 + math.sqrt(row[1]))
            mean += row[3] / (1 / prior + row[2])
            variance += 1 / (1 / prior + row[2])
        spread = math.sqrt(variance)
        other = probit_log_odds(mean / spread)
        out[i, 0], out[i, 1], out[i, 2] = sigmoid(score), sigmoid(other), sigmoid((score + other) / 2)
        if len(labels) == 0:
            continue
        y, g = 2.0 * labels[i] - 1, out[i, 0] - labels[i]
        v, w = truncation(y * mean / spread)
        for j in range(bounds[i] - 1, bounds[i + 1]):
            row = bias[0] if j < bounds[i] else table[np.int64(hashes[j]) & mask]
            if j >= bounds[i]:
                changed[np.int64(hashes[j]) & mask] = 0xFF
            root = math.sqrt(row[1])
            row[1] += g * g
            row[0] += g + row[0] / (1 + root) * (math.sqrt(row[1]) - root)
            s2 = 1 / (1 / prior + row[2])
            row[2] += w / (variance - s2 * w)
            row[3] = (row[3] + y * v / spread) * s2 * (1 / prior + row[2])
