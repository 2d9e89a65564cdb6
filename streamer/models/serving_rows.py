"""Serving rows: the rows of the table as scorers get them. See schemas/scoring.md.

A serving row holds evidence and not weights, so that a change of priors needs no row to be sent again.
Evidence grows with the traffic, and would overflow a 16-bit float. So each learner's pair of numbers,
`(numerator, h)` for FTRL and `(nu, tau)` for adPredictor, is sent in a form that stays small:

    [numerator / (1 + h), sqrt(h), nu / (1 + tau), sqrt(tau)]

By default, rows that hardly change a prediction are left out (pruned), and the others are rounded to
few significant bits, which makes them compress well.

Invariant: a row of zeros means "no evidence", and scores like a feature that was never seen.
"""

import math
from typing import NamedTuple

import numpy as np

from streamer.compiled.kernels import F32, F64, I64, inline, kernel
from streamer.models.adpredictor import belief
from streamer.models.ftrl import effective_n, ftrl_weight, weight_numerator
from streamer.models.state import INVERSE_ALPHA, NU, OWNER, PRECISION, RIDGE, TAU, N, Setup, Z

SERVING_WIDTH = 4

#: A row is pruned if it moves neither learner's log-odds this far, which is 0.8% of a small probability.
#: This is the adPredictor paper's rule, a least KL divergence from the prediction at the prior: here
#: p (1 - p) * 0.008² / 2, for the base rate p.
_MIN_EFFECT = 0.008

#: Significant bits. A 16-bit float has 11, which go to the few numbers whose rounding would show.
_FULL_BITS = 11
_SMALL_WEIGHT_BITS = 4
_EVIDENCE_BITS = 3
#: A weight above this gets full bits. Its rounding might not show in the loss, but would in an ad's price.
_LARGE_WEIGHT = 0.04
#: So does a weight whose evidence times its square is above this. That product is about twice the loss that
#: the weight has saved, so it is large for a small weight that many events use.
_LARGE_GAIN = 0.02
#: Found crosses have most of the rows, and most of those rest on one example. Theirs must gain this much.
_LARGE_FOUND_GAIN = 0.5
#: Evidence that adds less than this share to the prior is sent as 0.
_MIN_EVIDENCE_SHARE = 0.02

#: The largest 16-bit float with 3 significant bits, so that no rounding goes on to infinity.
_FLOAT16_LARGEST = 57_344.0
_FLOAT64_BITS = 53
#: A sum with this has no room for a bit below 2⁻²⁴, which is the smallest positive 16-bit float.
_FLOAT16_ROUNDER = 1.5 * 2.0 ** (_FLOAT64_BITS - 1 - 24)


@inline
def read_serving_row(row: F32) -> tuple[float, float, float, float]:
    """FTRL's `weight_numerator` and `effective_n`, and adPredictor's `nu` and `tau`."""
    h = np.float64(row[1]) ** 2
    tau = np.float64(row[3]) ** 2
    return row[0] * (1 + h), h, row[2] * (1 + tau), tau


class Rounding(NamedTuple):
    """How rows are published."""

    #: If so they are rounded only to 32-bit floats, and none is pruned.
    exact: bool
    #: How far adPredictor's log-odds move for a unit of its mean and of its variance, at the base rate.
    per_mean: float
    per_variance: float


@kernel
def write_serving_rows(
    table: F64, slots: I64, setup: Setup, priors: F64, rounding: Rounding, out: F32
) -> None:
    """Write the serving row of each slot to `out`."""
    for i in range(len(slots)):
        write_serving_row(table[slots[i]], setup, priors, rounding, out[i])


@inline
def write_serving_row(row: F64, setup: Setup, all_priors: F64, rounding: Rounding, out: F32) -> None:
    for column in range(SERVING_WIDTH):
        out[column] = 0.0
    if rounding.exact:
        _write_exactly(row, setup, out)
    elif row[OWNER] != 0:
        _write_rounded(row, setup, all_priors[np.uint64(row[OWNER] - 1)], rounding, out)


@inline
def _write_exactly(row: F64, setup: Setup, out: F32) -> None:
    h = effective_n(row[N], setup.fixed_ftrl)
    # Adding 0.0 turns -0.0 into 0.0, so that an empty row is all zero bytes.
    out[0] = weight_numerator(row[Z], setup.l1) / (1 + h) + 0.0
    out[1] = math.sqrt(h)
    out[2] = row[NU] / (1 + row[TAU])
    out[3] = math.sqrt(row[TAU])


@inline
def _write_rounded(row: F64, setup: Setup, priors: F64, rounding: Rounding, out: F32) -> None:
    """A pruned row stays zeros, and 16-bit floats hold any other exactly."""
    precision = priors[PRECISION]
    tau = row[TAU]
    h = effective_n(row[N], setup.fixed_ftrl)
    w = ftrl_weight(weight_numerator(row[Z], setup.l1), h, priors)
    mu, s2 = belief(row[NU], tau, priors)
    if not math.isfinite(row[Z] + row[N] + tau + row[NU] + w + mu):
        # Rounding would hide the damage. The exporter must see it, to refuse the snapshot.
        out[0] = math.nan
        return

    probit_effect = abs(rounding.per_mean * mu) + abs(rounding.per_variance * (1 / precision - s2))
    # A weight that is known to be near zero is kept, or Thompson sampling would explore it as a new
    # one. It counts as known once the data have cut its variance by a third.
    nearly_unknown = tau < precision / 2
    if max(abs(w), probit_effect) < _MIN_EFFECT and nearly_unknown:
        return

    # The evidence is rounded first, and coarsely. The other number of the pair is then worked back
    # from the true weight and the rounded evidence, so that a scorer still arrives at that weight.
    root_h = 0.0
    if priors[INVERSE_ALPHA] * h > _MIN_EVIDENCE_SHARE * priors[RIDGE]:
        root_h = _round(math.sqrt(h), _EVIDENCE_BITS)
    sent_h = root_h * root_h
    numerator = w * (priors[RIDGE] + priors[INVERSE_ALPHA] * root_h * root_h)
    out[0] = _round(numerator / (1 + sent_h), _weight_bits(w, row[N], row[OWNER] > setup.first_place))
    out[1] = root_h

    # adPredictor's variance enters the prediction too, so `tau` gets full bits where its error shows.
    root_tau = 0.0
    if abs(rounding.per_variance) * s2 * s2 * tau > _MIN_EFFECT:
        root_tau = _round(math.sqrt(tau), _FULL_BITS)
    elif tau > _MIN_EVIDENCE_SHARE * precision:
        root_tau = _round(math.sqrt(tau), _EVIDENCE_BITS)
    sent_tau = root_tau * root_tau
    nu = mu * (precision + sent_tau)
    out[2] = _round(nu / (1 + sent_tau), _weight_bits(mu, tau, row[OWNER] > setup.first_place))
    out[3] = root_tau


@inline
def _weight_bits(weight: float, evidence: float, is_found: bool) -> int:
    gain = evidence * weight * weight
    if is_found and gain < _LARGE_FOUND_GAIN:
        return _SMALL_WEIGHT_BITS
    return _FULL_BITS if abs(weight) > _LARGE_WEIGHT or gain > _LARGE_GAIN else _SMALL_WEIGHT_BITS


@inline
def _round(value: float, bits: int) -> float:
    """The nearest number with so many significant bits that a 16-bit float can hold. It is never -0.0."""
    value = min(max(value, -_FLOAT16_LARGEST), _FLOAT16_LARGEST)
    # Veltkamp's splitting: the product has no room for the value's lower bits.
    product = value * ((1 << (_FLOAT64_BITS - bits)) + 1)
    value = product - (product - value)
    return (value + _FLOAT16_ROUNDER) - _FLOAT16_ROUNDER
