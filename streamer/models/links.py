"""The link functions, from a sum of weights to a probability: logistic for FTRL, probit for adPredictor.

They stay accurate and finite far into the tails, where predictions of rare clicks lie.
"""

import math

from streamer.compiled.kernels import inline

#: Log-odds are held within this, so that no probability rounds to 0 or 1.
MAX_LOG_ODDS = 35.0
#: Below this `t`, `v` is so near `-t` that their sum loses digits, and further out Φ(t) underflows.
_FAR_TAIL = -8.0
#: Enough terms of the continued fraction for full precision from `_FAR_TAIL` down.
_FRACTION_TERMS = 24


@inline
def clip(value: float, limit: float) -> float:
    """`value`, held between `-limit` and `limit`."""
    return min(max(value, -limit), limit)


@inline
def sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-clip(log_odds, MAX_LOG_ODDS)))


@inline
def pdf(t: float) -> float:
    """The standard normal density."""
    return math.exp(-t * t / 2) / math.sqrt(2 * math.pi)


@inline
def cdf(t: float) -> float:
    """Φ(t), the standard normal distribution function."""
    return math.erfc(-t / math.sqrt(2)) / 2


@inline
def probit_log_odds(t: float) -> float:
    """The log-odds of Φ(t). They are taken from the smaller tail, which a float holds more exactly."""
    tail = max(cdf(-abs(t)), 1e-300)
    return math.copysign(min(math.log((1 - tail) / tail), MAX_LOG_ODDS), t)


@inline
def learners_log_odds(score: float, mean: float, variance: float) -> tuple[float, float]:
    """FTRL's log-odds from its score, and adPredictor's from its mean and variance."""
    return clip(score, MAX_LOG_ODDS), probit_log_odds(mean / math.sqrt(variance))


@inline
def truncation(t: float) -> tuple[float, float]:
    """The adPredictor paper's `v` and `w`.

    If a draw from N(t, 1) is known to be positive, its mean is `t + v` and its variance `1 - w`.
    """
    if t > _FAR_TAIL:
        v = pdf(t) / cdf(t)
        return v, v * (v + t)
    # Laplace's continued fraction gives v + t without subtracting two nearly equal numbers.
    v_plus_t = 0.0
    for k in range(_FRACTION_TERMS, 0, -1):
        v_plus_t = k / (v_plus_t - t)
    v = v_plus_t - t
    return v, v * v_plus_t
