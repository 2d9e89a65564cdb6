"""Serving rows: a table row's evidence in four numbers that suit 16-bit floats. See schemas/scoring.md."""

import math

from streamer.kernels import F32, F64, I64, inline, kernel
from streamer.models.ftrl import evidence, pull
from streamer.models.state import NU, OWNER, TAU, N, Setup, Z

SERVING_WIDTH = 4

# A row is dropped if it moves neither learner's log-odds this far. That is adPredictor's rule, a
# least KL divergence from the prediction at the prior, of p (1 - p) _PRUNE^2 / 2 for a base rate p.
_PRUNE = 0.008
# Significant bits. The few rows that many events use, or that matter much, get all there are.
_FINE, _COARSE, _EVIDENCE = 11, 4, 3
# Coarse rounding of a larger weight would hardly show in the loss, but would in a rare event's price.
_LARGE = 0.04
_FLOAT16_LARGEST, _FLOAT16_EXPONENT = 57_344.0, -24


@inline
def _round(value: float, bits: int) -> float:
    """The nearest number with so many significant bits that a 16-bit float can hold."""
    value = min(max(value, -_FLOAT16_LARGEST), _FLOAT16_LARGEST)
    unit = math.ldexp(1.0, max(math.frexp(value)[1] - bits, _FLOAT16_EXPONENT))
    return math.floor(value / unit + 0.5) * unit + 0.0


@inline
def _shrink(
    weight: float, prior: float, slowing: float, known: float, n: float, doubt_matters: bool
) -> tuple[float, float]:
    """Evidence is rounded hard, and the other number makes up for it so that the weight comes out right."""
    root = _round(math.sqrt(known), _EVIDENCE) if slowing * known > 0.02 * prior else 0.0
    root = _round(math.sqrt(known), _FINE) if doubt_matters else root
    bits = _FINE if abs(weight) > _LARGE or n * weight * weight > 0.02 else _COARSE
    return _round(weight * (prior + slowing * root * root) / (1 + root * root), bits), root


@kernel
def exact_rows(table: F64, slots: I64, setup: Setup, out: F32) -> None:
    for i in range(len(slots)):
        row = table[slots[i]]
        known = evidence(row[N], setup.fixed_ftrl)
        out[i, 0], out[i, 1] = pull(row[Z], setup.l1) / (1 + known) + 0.0, math.sqrt(known)
        out[i, 2], out[i, 3] = row[NU] / (1 + row[TAU]), math.sqrt(row[TAU])


@kernel
def small_rows(
    table: F64, slots: I64, setup: Setup, priors: F64, per_mean: float, per_variance: float, out: F32
) -> None:
    """The two numbers say how adPredictor's log-odds at the base rate move with its mean and variance."""
    out[:] = 0.0
    for i in range(len(slots)):
        row = table[slots[i]]
        if row[OWNER] == 0:
            continue
        ridge, slowing, precision = priors[int(row[OWNER]) - 1]
        known = evidence(row[N], setup.fixed_ftrl)
        w = pull(row[Z], setup.l1) / (ridge + slowing * known)
        s2 = 1 / (precision + row[TAU])
        mu = row[NU] * s2
        if not math.isfinite(row[Z] + row[N] + row[TAU] + row[NU] + w + mu):
            out[i, 0] = math.nan  # Rounding would make a number of it, and the exporter must see it.
            continue
        effect = max(abs(w), abs(per_mean * mu) + abs(per_variance * (1 / precision - s2)))
        # A weight that is known to be near zero stays, or exploration would take it for a new one.
        if effect < _PRUNE and row[TAU] < precision / 2:
            continue
        out[i, 0], out[i, 1] = _shrink(w, ridge, slowing, known, row[N], False)
        doubt_matters = abs(per_variance) * s2 * s2 * row[TAU] > _PRUNE
        out[i, 2], out[i, 3] = _shrink(mu, precision, 1.0, row[TAU], row[TAU], doubt_matters)
