"""A small neural network over each field's evidence, which corrects the two learners' log-odds.

The learners add weights up. The network learns what a sum cannot say, such as "an item that has been shown
this often is past its peak", or "trust the user's weight less when the ad's is high". It needs no table of
its own. Its inputs `x` are the blend's `level`, and three sums for each group and found cross:

    Σ x w                                  its part in FTRL's score
    Σ x mu                                 its part in adPredictor's mean
    seen = Σ x max(1, 2 tau / precision)   how much is known of its values

A snapshot may leave out a row whose `tau` is under half the precision, so `seen` takes all those alike. It
enters as `4 - 4 / seen ** (1 / 4)`, which predicts as well as its logarithm, is faster, and has a bound.

    correction = Σ over the hidden units of: output * max(0, bias + weights · standardised x)

It is trained on the loss of `base + level + correction`, by AdaGrad with one rate for each unit. The
outputs start at zero, and the blend decides how far to trust the result, so it does no harm on small logs.

Steps that are long enough to learn from make the output wander by a tenth or so, and a snapshot would catch
it anywhere. So there are two sets of weights: those that are *trained*, and their running average, which
alone predicts.

Invariant: it learns only from stale predictions (see `staleness`), or it would learn to use what the rest
of a page gives away.
"""

import math

import numpy as np

from streamer.compiled.kernels import F64, inline, vectorised
from streamer.config.features import MAX_FOUND
from streamer.models.alignment import aligned_zeros
from streamer.models.links import clip, sigmoid

UNITS = 16
#: Input 0 is `level`. Each group, and then each place for a found cross, has the next three.
_WEIGHT, _MEAN, _SEEN = range(1, 4)
_GROUP_INPUTS = 3
#: Inputs are padded with zeros to a multiple of this, which the processor takes in one step.
_PADDING = 16

#: `Dense.network_inputs` has a column for each input. It has a row for each unit's averaged weights, and then
#: one for each unit's trained weights. These follow: the input's running mean and variance, and the factor
#: that standardises it.
_TRAINED = UNITS
_CENTRE, _VARIANCE, _SCALE = range(2 * UNITS, 2 * UNITS + 3)
#: The rows of `Dense.network_units`, which has a column for each unit: its bias and its output weight, as
#: averaged and as trained, and the decaying sums of squared gradients for what goes into it and for its
#: output. The last row counts the steps, in its first column.
BIAS, OUTPUT, _TRAINED_BIAS, _TRAINED_OUTPUT, _INPUT_SQUARES, _OUTPUT_SQUARES, _STEPS = range(7)

#: In log-odds. An event unlike any that was learned cannot move a prediction further.
MAX_CORRECTION = 4.0
#: AdaGrad's rates, and what it adds to the sums of squares so that the first steps are short. A unit's
#: inputs share one sum, and their gradients are smaller than the output's by the output weight.
_INPUT_RATE = 0.25
_OUTPUT_RATE = 0.02
_INPUT_DAMPING = 0.01
_OUTPUT_DAMPING = 1.0
#: The sums of squares decay over this many steps, so that the network never stops following a change.
_MEMORY_STEPS = 100_000
#: An input that hardly varies is not blown up, since pruning and rounding would then change it too much.
_MIN_DEVIATION = 0.1
#: The inputs' means and variances follow about this many steps.
_STATISTICS_STEPS = 4096
#: The average follows about this share of the steps so far, but at most so many.
_AVERAGED_SHARE = 1 / 16
_AVERAGED_STEPS = 8192
#: Steps from one renewal of the scales and of the average to the next.
_RENEWAL_PERIOD = 32


def input_count(groups: int) -> int:
    """For so many groups and places, with the padding."""
    return -(-(1 + _GROUP_INPUTS * groups) // _PADDING) * _PADDING


def inputs_of(group: int) -> range:
    return range(1 + _GROUP_INPUTS * group, 1 + _GROUP_INPUTS * (group + 1))


def new_network(groups: int) -> tuple[F64, F64]:
    """`Dense.network_inputs` and `network_units`. The first weights are random, but always the same."""
    by_input = aligned_zeros((_SCALE + 1, input_count(groups + MAX_FOUND)))
    used = inputs_of(groups).start
    by_input[:UNITS, :used] = np.random.RandomState(0).normal(0, used**-0.5, (UNITS, used))
    by_input[_TRAINED : _TRAINED + UNITS] = by_input[:UNITS]
    return by_input, np.zeros((_STEPS + 1, UNITS))


def weight_variances(by_input: F64, groups: int) -> F64:
    """For each of the first groups, the variance of its part in FTRL's score. 0 if the network is off."""
    return by_input[_VARIANCE, _WEIGHT::_GROUP_INPUTS][:groups]


def forget_group(by_input: F64, group: int) -> None:
    """Clear the inputs of a place whose cross has gone."""
    by_input[:, inputs_of(group)] = 0.0


def unstandardised(by_input: F64, by_unit: F64, groups: list[int]) -> F64:
    """For each unit: its output weight, its bias, and its weights for the raw inputs of these groups."""
    inputs = [0, *(each for group in groups for each in inputs_of(group))]
    weights = by_input[:UNITS, inputs] * by_input[_SCALE, inputs]
    biases = by_unit[BIAS] - (weights * by_input[_CENTRE, inputs]).sum(axis=1)
    return np.column_stack([by_unit[OUTPUT], biases, weights])


@inline
def add_weights(inputs: F64, group: int, w: float, mu: float) -> None:
    """Add a coordinate's `x w` and `x mu` to its group's inputs, which start from zero."""
    inputs[np.uint64(_GROUP_INPUTS * group + _WEIGHT)] += w
    inputs[np.uint64(_GROUP_INPUTS * group + _MEAN)] += mu


@inline
def add_seen(inputs: F64, group: int, x: float, tau: float, precision: float) -> None:
    inputs[np.uint64(_GROUP_INPUTS * group + _SEEN)] += x * max(1.0, 2 * tau / precision)


@inline
def finish_inputs(inputs: F64, level: float) -> None:
    """Call it once all coordinates are added."""
    inputs[0] = level
    for i in range(_SEEN, len(inputs), _GROUP_INPUTS):
        seen = max(inputs[np.uint64(i)], 1.0)
        inputs[np.uint64(i)] = 4 - 4 / math.sqrt(math.sqrt(seen))


@vectorised
def correction(weights: F64, by_unit: F64, inputs: F64, activations: F64) -> float:
    """The network's output. `weights` may have spare rows and columns."""
    # Four units share each load of the inputs. If fewer are left, the last one stands in for the rest.
    last = len(activations) - 1
    for unit in range(0, len(activations), 4):
        a = np.uint64(unit)
        b = np.uint64(min(unit + 1, last))
        c = np.uint64(min(unit + 2, last))
        d = np.uint64(min(unit + 3, last))
        sum_a = sum_b = sum_c = sum_d = 0.0
        for i in range(len(inputs)):
            sum_a += weights[a, i] * inputs[i]
            sum_b += weights[b, i] * inputs[i]
            sum_c += weights[c, i] * inputs[i]
            sum_d += weights[d, i] * inputs[i]
        activations[d] = sum_d
        activations[c] = sum_c
        activations[b] = sum_b
        activations[a] = sum_a
    total = 0.0
    for unit in range(len(activations)):
        activations[unit] = max(activations[unit] + by_unit[BIAS, unit], 0.0)
        total += by_unit[OUTPUT, unit] * activations[unit]
    return clip(total, MAX_CORRECTION)


@vectorised
def standardise(by_input: F64, inputs: F64, out: F64) -> None:
    for i in range(len(inputs)):
        out[i] = (inputs[i] - by_input[_CENTRE, i]) * by_input[_SCALE, i]


@inline
def _average(by_input: F64, by_unit: F64, inputs: int, steps: float) -> None:
    share = min(_RENEWAL_PERIOD / min(steps * _AVERAGED_SHARE, _AVERAGED_STEPS), 1.0)
    for unit in range(UNITS):
        by_unit[BIAS, unit] += share * (by_unit[_TRAINED_BIAS, unit] - by_unit[BIAS, unit])
        by_unit[OUTPUT, unit] += share * (by_unit[_TRAINED_OUTPUT, unit] - by_unit[OUTPUT, unit])
        for i in range(inputs):
            by_input[unit, i] += share * (by_input[_TRAINED + unit, i] - by_input[unit, i])


@vectorised
def update_network(
    by_input: F64,
    by_unit: F64,
    inputs: F64,
    standardised: F64,
    activations: F64,
    log_odds: float,
    label: float,
    importance: float,
) -> None:
    """One step. `log_odds` are those that the network is to correct, and `activations` is scratch space."""
    output = correction(by_input[_TRAINED:], by_unit[_TRAINED_BIAS:], standardised, activations)
    gradient = importance * (sigmoid(log_odds + output) - label)
    squares = 0.0
    for i in range(len(inputs)):
        squares += standardised[i] * standardised[i]
    # An input far from its mean would make a long step, so it shortens the steps at once.
    mean_square = max(squares / len(inputs), 1.0)
    kept = 1 - 1 / _MEMORY_STEPS
    for unit in range(UNITS):
        if activations[unit] == 0:
            continue
        by_output = gradient * activations[unit]
        by_activation = gradient * by_unit[_TRAINED_OUTPUT, unit]
        output_squares = by_unit[_OUTPUT_SQUARES, unit] * kept + by_output * by_output
        input_squares = by_unit[_INPUT_SQUARES, unit] * kept + by_activation * by_activation * mean_square
        by_unit[_OUTPUT_SQUARES, unit] = output_squares
        by_unit[_INPUT_SQUARES, unit] = input_squares
        by_unit[_TRAINED_OUTPUT, unit] -= (
            _OUTPUT_RATE * by_output / math.sqrt(output_squares + _OUTPUT_DAMPING)
        )
        step = _INPUT_RATE * by_activation / math.sqrt(input_squares + _INPUT_DAMPING)
        by_unit[_TRAINED_BIAS, unit] -= step
        for i in range(len(inputs)):
            by_input[_TRAINED + unit, i] -= step * standardised[i]

    by_unit[_STEPS, 0] += 1
    steps = by_unit[_STEPS, 0]
    share = 1 / min(steps, _STATISTICS_STEPS)
    for i in range(len(inputs)):
        deviation = inputs[i] - by_input[_CENTRE, i]
        by_input[_CENTRE, i] += share * deviation
        by_input[_VARIANCE, i] += share * (deviation * deviation - by_input[_VARIANCE, i])
    if np.int64(steps) % _RENEWAL_PERIOD == 0:
        for i in range(len(inputs)):
            by_input[_SCALE, i] = 1 / math.sqrt(by_input[_VARIANCE, i] + _MIN_DEVIATION**2)
        _average(by_input, by_unit, len(inputs), steps)
