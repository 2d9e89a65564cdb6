"""How each arm of an experiment fares, from the model's name and the probability that impressions log.

An arm's sums run from its first impression. When an arm begins, the sums of all the others are noted, so
that all are shown for the same time. Intervals take impressions as independent.

Shares change, and so does the click rate, so a plain difference would credit an arm with the hours in which
it was large. Two arms are therefore compared within *strata* of consecutive examples. In each, an arm's
impressions are scaled by the other arm's share of the two, as Mantel and Haenszel weight a difference.
"""

import math
from itertools import permutations

import msgspec
import numpy as np

from streamer.compiled.kernels import F64, I64, Mask
from streamer.config import Config, FeatureSpec
from streamer.events.examples import Examples
from streamer.events.numbers import NumberReader
from streamer.features.extractor import Extractor
from streamer.features.rules import Rules
from streamer.features.shown import shown_value
from streamer.formats.quality import Arm, Arms, Interval
from streamer.training.slices import whole_values

#: The name of the one arm if impressions log no model, and of the impressions that should but do not.
ALL = "(all)"
MISSING = "(missing)"
#: Impressions of any further names are left out.
_MOST_ARMS = 12
#: An arm that has had no impression for this long has ended. If its name comes again, it begins afresh.
_ENDED_MS = 86_400_000
#: A stray name must not cut the comparison short, so an arm's start counts only once it is this large.
_STRAY_IMPRESSIONS = 100
#: Short enough for the arms' shares and the click rate to be steady, and long enough to hold a small arm.
_STRATUM_EXAMPLES = 256
_MAX_NAME_CHARACTERS = 100
_Z_95 = 1.96
#: Keeps the loss of a logged 0 or 1 finite.
_MIN_PROBABILITY = 1e-15

#: An arm's sums. A kept negative has a weight for those that were sampled out, and the variances need its
#: square. _SCALED is the sum of weight times a stratum's scale squared. From _LOGGED on, they
#: are of the impressions that logged a probability.
(
    _IMPRESSIONS, _CLICKS, _SQUARED_WEIGHTS, _SCALED,
    _LOGGED, _LOGGED_CLICKS, _PREDICTED, _LOSS, _LOGGED_SQUARED_WEIGHTS, _SQUARED_WEIGHT_LOSS, _SQUARED_LOSS,
) = range(11)  # fmt: skip
#: For each sum, the power of a scale that it grows with.
_POWERS = np.ones(_SQUARED_LOSS + 1)
_POWERS[[_SQUARED_WEIGHTS, _SCALED, _LOGGED_SQUARED_WEIGHTS, _SQUARED_WEIGHT_LOSS, _SQUARED_LOSS]] = 2


class _ArmState(msgspec.Struct):
    first_ms: int
    last_ms: int
    sums: list[float]
    #: The sums of the other arms when this one began.
    others_before: dict[str, list[float]]
    #: Its sums in the stratum under way, and for each other arm, its scaled sums in the earlier strata.
    stratum: list[float]
    beside: dict[str, list[float]] = {}


class Experiment(msgspec.Struct):
    """By the models' names, the oldest first."""

    arms: dict[str, _ArmState] = {}
    stratum_examples: int = 0


class ArmCounter:
    def __init__(self, config: Config) -> None:
        served = config.served
        self._field = served.model
        self._rules = Rules.of(config)
        self._is_on = bool(served.fields)
        self._probabilities = NumberReader(served.probability) if served.probability else None
        self._models = (
            Extractor(FeatureSpec(categorical=(served.model,)), self._rules) if served.model else None
        )

    def add(self, experiment: Experiment, examples: Examples) -> None:
        if not self._is_on or not len(examples):
            return
        names, arm_of, firsts = self._arms_of(examples)
        terms = self._terms(examples)
        # Two values may be shown alike, and are then one arm.
        is_own = {name: np.isin(arm_of, np.flatnonzero([each == name for each in names])) for name in names}
        # The median is safe from a few wrong times.
        now_ms = int(np.median(examples.time_ms))
        arms = experiment.arms
        for name, first in zip(names, firsts, strict=True):
            if name not in arms and len(arms) < _MOST_ARMS:
                earlier = {other: terms[:first][own[:first]].sum(axis=0) for other, own in is_own.items()}
                arms[name] = _new_arm(experiment, int(examples.time_ms[first]), now_ms, earlier)
            if name in arms:
                arms[name].last_ms = max(arms[name].last_ms, now_ms)
        _add_by_stratum(experiment, terms, is_own)
        _forget_ended(experiment, now_ms)

    def _arms_of(self, examples: Examples) -> tuple[list[str], I64, list[int]]:
        """The names in order of appearance, each example's index among them, and where each first comes."""
        if self._models is None or self._field is None:
            return [ALL], np.zeros(len(examples), np.int64), [0]
        hashes = whole_values(self._models, examples)[:, 0]
        _, firsts, arm_of, counts = np.unique(hashes, True, True, True)
        largest = np.argsort(-counts, kind="stable")[:_MOST_ARMS]
        in_order = largest[np.argsort(firsts[largest])]
        ranks = np.full(len(firsts), -1)
        ranks[in_order] = np.arange(len(in_order))
        values = [
            shown_value(examples.to_python(first), self._field, self._rules) for first in firsts[in_order]
        ]
        names = [MISSING if value in (None, "") else str(value)[:_MAX_NAME_CHARACTERS] for value in values]
        return names, ranks[arm_of], firsts[in_order].tolist()

    def _terms(self, examples: Examples) -> F64:
        clicked = examples.labels != 0
        weights = np.where(clicked, 1.0, 1 / examples.negatives)
        p = (
            self._probabilities.read_examples(examples)
            if self._probabilities
            else np.full(len(examples), np.nan)
        )
        is_logged = (p >= 0) & (p <= 1)
        p = np.where(is_logged, p, 0.5)
        logged = weights * is_logged
        loss = -logged * np.log(np.where(clicked, p, 1 - p).clip(_MIN_PROBABILITY))
        of_all = [weights, clicked, weights**2, weights]
        return np.column_stack(
            [*of_all, logged, logged * clicked, logged * p, loss, logged**2, logged * loss, loss**2]
        )


def _new_arm(experiment: Experiment, first_ms: int, now_ms: int, earlier: dict[str, F64]) -> _ArmState:
    """`earlier` has the sums of the examples that come before its first, and are not counted yet."""
    others = {
        name: np.add(arm.sums, earlier.get(name, 0.0)).tolist() for name, arm in experiment.arms.items()
    }
    zeros = [0.0] * len(_POWERS)
    return _ArmState(first_ms, now_ms, zeros, others, zeros)


def _add_by_stratum(experiment: Experiment, terms: F64, is_own: dict[str, Mask]) -> None:
    """Add each example's terms to its arm, and compare the arms in the strata that this completes."""
    arms = experiment.arms
    strata = (experiment.stratum_examples + np.arange(len(terms))) // _STRATUM_EXAMPLES
    completed, experiment.stratum_examples = divmod(
        experiment.stratum_examples + len(terms), _STRATUM_EXAMPLES
    )
    completed_sums = {}
    for name, arm in arms.items():
        sums = np.zeros((completed + 1, len(_POWERS)))
        if name in is_own:
            own_strata, starts = np.unique(strata[is_own[name]], return_index=True)
            sums[own_strata] = np.add.reduceat(terms[is_own[name]], starts)
        arm.sums = (arm.sums + sums.sum(axis=0)).tolist()
        sums[0] += arm.stratum
        arm.stratum = sums[-1].tolist()
        completed_sums[name] = sums[:-1]
    for name, other in permutations(arms, 2) if completed else ():
        scaled = _scaled(completed_sums[name], completed_sums[other])
        arms[name].beside[other] = (arms[name].beside.get(other, 0.0) + scaled).tolist()


def _scaled(ours: F64, theirs: F64) -> F64:
    """An arm's sums over some strata, a row for each, for a comparison with another arm's."""
    both = ours[:, _IMPRESSIONS] + theirs[:, _IMPRESSIONS]
    scales = theirs[:, _IMPRESSIONS] / np.maximum(both, 1)
    sums: F64 = (ours * scales[:, None] ** _POWERS).sum(axis=0)
    return sums


def _sums_beside(experiment: Experiment, name: str, other: str) -> F64:
    """The scaled sums of all strata, with the one under way."""
    arm = experiment.arms[name]
    under_way = _scaled(np.array([arm.stratum]), np.array([experiment.arms[other].stratum]))
    sums: F64 = arm.beside.get(other, 0.0) + under_way
    return sums


def _forget_ended(experiment: Experiment, now_ms: int) -> None:
    arms = experiment.arms
    for name in [name for name, arm in arms.items() if now_ms - arm.last_ms > _ENDED_MS]:
        del arms[name]
        for arm in arms.values():
            arm.others_before.pop(name, None)
            arm.beside.pop(name, None)


def summarise_arms(experiment: Experiment) -> Arms | None:
    arms = experiment.arms
    if not arms:
        return None
    begun = [
        arm for name, arm in arms.items() if arm.sums[_IMPRESSIONS] >= _STRAY_IMPRESSIONS and name != MISSING
    ]
    newest = begun[-1] if begun else next(iter(arms.values()))
    sums = {name: np.subtract(arm.sums, newest.others_before.get(name, 0.0)) for name, arm in arms.items()}
    by_size = sorted(
        (name for name in sums if sums[name][_IMPRESSIONS] >= 0.5), key=lambda name: -sums[name][_IMPRESSIONS]
    )
    summaries = [_arm(name, sums[name]) for name in by_size]
    for arm in summaries[1:]:
        ours = _sums_beside(experiment, arm["model"], by_size[0])
        theirs = _sums_beside(experiment, by_size[0], arm["model"])
        if ours[_IMPRESSIONS]:
            arm["click_rate_change"] = _change(_click_rate(ours), _click_rate(theirs))
            arm["log_loss_change"] = _change(_log_loss(ours), _log_loss(theirs))
    return Arms(since_ms=newest.first_ms, arms=summaries)


def _arm(name: str, sums: F64) -> Arm:
    return Arm(
        model=name,
        impressions=round(sums[_IMPRESSIONS]),
        clicks=round(sums[_CLICKS]),
        click_rate=_click_rate(sums),
        calibration=_calibration(sums),
        log_loss=_log_loss(sums),
        click_rate_change=None,
        log_loss_change=None,
    )


def _click_rate(sums: F64) -> Interval:
    """Wilson's interval, for as many independent impressions as would give the same variance."""
    impressions = float(sums[_IMPRESSIONS])
    clicks = float(sums[_CLICKS])
    rate = clicks / impressions
    # A click's weight and a negative's. Both are 1 without scaling and sampling.
    scale = float(sums[_SCALED]) / impressions
    weight = float(sums[_SQUARED_WEIGHTS] - scale * clicks) / (impressions - clicks) if rate < 1 else scale
    spread = _Z_95**2 * ((1 - rate) * scale + rate * weight) / impressions
    centre = (rate + spread / 2) / (1 + spread)
    margin = math.sqrt(max(spread * rate * (1 - rate), 0.0) + spread**2 / 4) / (1 + spread)
    return Interval(value=rate, low=max(centre - margin, 0.0), high=min(centre + margin, 1.0))


def _calibration(sums: F64) -> Interval | None:
    clicks = float(sums[_LOGGED_CLICKS])
    if clicks < 0.5:
        return None
    value = float(sums[_PREDICTED]) / clicks
    factor = math.exp(_Z_95 * math.sqrt(max(1 / clicks - 1 / sums[_LOGGED], 0.0)))
    return Interval(value=value, low=value / factor, high=value * factor)


def _log_loss(sums: F64) -> Interval | None:
    # Nearly all of its variance is the clicks', so without any there is no telling.
    if sums[_LOGGED_CLICKS] < 0.5 * sums[_SCALED] / sums[_IMPRESSIONS]:
        return None
    mean = float(sums[_LOSS] / sums[_LOGGED])
    squares = (
        sums[_SQUARED_LOSS] - 2 * mean * sums[_SQUARED_WEIGHT_LOSS] + mean**2 * sums[_LOGGED_SQUARED_WEIGHTS]
    )
    margin = _Z_95 * math.sqrt(max(squares, 0.0)) / float(sums[_LOGGED])
    return Interval(value=mean, low=mean - margin, high=mean + margin)


def _change(ours: Interval | None, theirs: Interval | None) -> Interval | None:
    """Newcombe's interval for the difference of two independent estimates."""
    if ours is None or theirs is None:
        return None
    value = ours["value"] - theirs["value"]
    below = math.hypot(ours["value"] - ours["low"], theirs["high"] - theirs["value"])
    above = math.hypot(ours["high"] - ours["value"], theirs["value"] - theirs["low"])
    return Interval(value=value, low=value - below, high=value + above)
