"""The logistic and the Gaussian link, accurate far into the tails."""

import math

from streamer.kernels import inline

#: Log-odds are held within this, so that no probability rounds to 0 or 1.
MAX_LOG_ODDS = 35.0
_TAIL = -8.0


@inline
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-clip(log_odds, MAX_LOG_ODDS)))


@inline
def pdf(t: float) -> float:
    return math.exp(-t * t / 2) / math.sqrt(2 * math.pi)


@inline
def cdf(t: float) -> float:
    return math.erfc(-t / math.sqrt(2)) / 2


@inline
def probit_log_odds(t: float) -> float:
    """The log-odds of `cdf(t)`."""
    tail = max(cdf(-abs(t)), 1e-300)
    return math.copysign(min(math.log((1 - tail) / tail), MAX_LOG_ODDS), t)


@inline
def truncation(t: float) -> tuple[float, float]:
    """`v` and `w`: how the mean rises and the variance falls when N(t, 1) is known to be positive."""
    if t > _TAIL:
        v = pdf(t) / cdf(t)
        return v, v * (v + t)
    # Laplace's continued fraction gives v + t directly, where the sum would cancel.
    excess = 0.0
    for k in range(24, 0, -1):
        excess = k / (excess - t)
    return excess - t, (excess - t) * excess
