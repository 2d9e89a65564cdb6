"""How sparse a model is, and which of its fields and crosses carry weight: `streamer models inspect`.

A group matters if its weights differ between the values that occur. That is measured as the variance of
its FTRL weights. The model counts no impressions for each value, so a weight counts in proportion to its
row's `n`, the sum of its squared gradients, which grows with the value's traffic.
"""

from typing import TypedDict

import numpy as np

from streamer.compiled.kernels import F64
from streamer.formats.quality import TableFill
from streamer.models.blend import COEFFICIENTS, FTRL_INPUT, MEMBERS
from streamer.models.crosses import FOUND_KIND
from streamer.models.model import Model
from streamer.models.state import OWNER, PRECISION, N, W
from streamer.models.weights import weights_of

#: The table is read this many rows at a time, so that a large one is never copied whole.
_CHUNK_ROWS = 1 << 20


class GroupSummary(TypedDict):
    """One field or cross."""

    name: str
    #: That of a configured group, or "found cross".
    kind: str
    #: The rows that it wrote last.
    used: int
    #: Those of them whose FTRL weight is not zero.
    nonzero: int
    #: Those of them that a default snapshot includes.
    served: int
    #: The standard deviation of its part in FTRL's log-odds.
    spread: float
    #: Its variance, as a share of the sum over all groups.
    share: float
    #: For a numeric field, the change in log-odds for one standard deviation of the number's logarithm.
    slope: float | None
    #: adPredictor's prior variance for its weights.
    prior_variance: float


class ModelSummary(TableFill):
    #: Sums over the groups.
    nonzero: int
    served: int
    #: The blend's coefficient for each of its members.
    blend: dict[str, float]
    #: In falling order of `spread`.
    groups: list[GroupSummary]


class Inspection(ModelSummary):
    """The summary of a stored model, and how many examples it has learned."""

    examples: int


def summarise(model: Model) -> ModelSummary:
    configured = model.spec.groups
    groups = [*configured, *model.found_crosses()]
    terms = np.append(np.arange(len(configured)), model.setup.first_place + model.discovery.taken)
    sums = np.sum([_sum_by_group(model, start) for start in range(0, len(model.table), _CHUNK_ROWS)], axis=0)
    used, nonzero, served, sum_n, sum_nw, sum_nww = sums[:, terms]
    sum_n = np.maximum(sum_n, 1e-300)  # A group with no rows gets a variance of 0, not NaN.
    variance = np.maximum(sum_nww / sum_n - (sum_nw / sum_n) ** 2, 0)
    # A slope's input is standardised, so it adds the square of its weight to its field's variance.
    slopes = model.dense_weights()[1:, W]
    slope_of = dict(enumerate(slopes.tolist(), model.setup.first_numeric))
    variance[list(slope_of)] += slopes**2
    shares = variance / (variance.sum() or 1)
    coefficients = model.learned.blend[COEFFICIENTS].tolist()
    return {
        **model.fill(),
        "nonzero": int(nonzero.sum()),
        "served": int(served.sum()),
        "blend": dict(zip(MEMBERS, coefficients[FTRL_INPUT:], strict=False)),
        "groups": [
            GroupSummary(
                name=groups[group].name,
                kind=groups[group].kind if group < len(configured) else FOUND_KIND,
                used=int(used[group]),
                nonzero=int(nonzero[group]),
                served=int(served[group]),
                spread=float(np.sqrt(variance[group])),
                share=float(shares[group]),
                slope=slope_of.get(group),
                prior_variance=float(1 / model.learned.priors[terms[group], PRECISION]),
            )
            for group in np.argsort(-variance, kind="stable").tolist()
        ],
    }


def _sum_by_group(model: Model, start: int) -> F64:
    """For one chunk, each term's used, nonzero and served rows, and its sums of n, n w and n w²."""
    slots = start + np.flatnonzero(model.table[start : start + _CHUNK_ROWS, OWNER])
    rows = model.table[slots]
    terms = rows[:, OWNER].astype(np.int64) - 1
    n = rows[:, N]
    w = weights_of(rows, model.learned.priors[terms], model.setup)[:, W]
    served = model.serving_rows(slots, exact=False).any(axis=1)
    summands = (np.ones(len(slots)), w != 0, served, n, n * w, n * w * w)
    return np.array([np.bincount(terms, each, len(model.learned.priors)) for each in summands], np.float64)
