"""The one change detector: Page's CUSUM.

Each observation adds the log of its likelihood ratio, of "changed" against "as usual", to the *evidence*,
which never goes under zero. Chance takes the evidence from zero to x about once in e^x tries. When it reaches
a threshold, the *change point* is where it last was zero.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamer.compiled.kernels import F64, Array, inline

Records = NDArray[np.void]

#: A test for a change in the odds of a *hit*, such as a click.
TEST = np.dtype(
    [
        ("evidence", "f8"),
        # The usual odds, as they were at the change point, so that they do not follow the change.
        ("usual", "f8"),
        # The change point, and the hits since.
        ("since", "i8"),
        ("hits", "f8"),
    ]
)


@inline
def restart_if_clear(test: np.void, usual: float, now: int) -> None:
    """Call it before `observe`. While there is no evidence, the change point moves along."""
    if test["evidence"] == 0:
        test["usual"] = usual
        test["since"] = now
        test["hits"] = 0


@inline
def observe(test: np.void, hits: float, misses: float, factor: float, kept: float) -> float:
    """Test for odds of `factor` times the usual ones, and return the evidence.

    Only the share `kept` of all misses is observed. The likelihood is that of the sample, so a chance gap in
    it counts for no more than it should.
    """
    odds = test["usual"] / kept
    log_ratio = hits * math.log(factor) - (hits + misses) * math.log((1 + factor * odds) / (1 + odds))
    test["evidence"] = max(test["evidence"] + log_ratio, 0.0)
    test["hits"] += hits
    return float(test["evidence"])


@inline
def evidence_of_fall(clicks: float, expected: float, factor: float) -> float:
    """The same log of a likelihood ratio for a count of rare clicks, which needs no count of the misses."""
    return clicks * math.log(factor) + (1 - factor) * expected


def evidence_of_step(clicks: Array, expected: Array) -> F64:
    """The same for the factor that fits each count best."""
    evidence: F64 = expected - clicks + clicks * np.log((clicks + 0.5) / (expected + 0.5))
    return evidence
