"""Vectors, which are lists of numbers in which the place matters, and their dot products.

A feature has no value of its own: a model counts how often it occurs. So a component is written in tally
marks. It gives the word for its place and sign once for each half of the vector's root mean square that it
measures. A model then has two weights for a place, and its score is linear in the component, whatever the
scale of the vectors. The marks say nothing of the vector's length, so that gets a bucket. In a short vector
each component gets one instead, since there one place may be an age and the next an income.
"""

import math

import numpy as np

from streamer.compiled.kernels import U8, helper, inline
from streamer.events.hashing import combine
from streamer.events.values import read_number
from streamer.events.wire import LIST, header
from streamer.features.fields import bucket
from streamer.features.workspace import Words

MAX_DIMENSIONS = 256
#: Marks for a component as large as the root mean square. Rounding to them loses 2% of a normal variance.
_MARKS = 2.0
#: Up to this many components get a bucket each. More would be mostly noise, with some 20 weights for each.
_SHORT = 16
#: The words for a sign. No bucket has them.
_POSITIVE = np.uint64(2)
_NEGATIVE = np.uint64(3)
#: A slope takes a variance below 0.01 for noise, and the products of long unit vectors have less.
_DOT_SCALE = 1024.0
#: Keeps a slope's sums of squares finite.
_MAX_DOT_MAGNITUDE = 1e15


@helper
def dot(first: U8, first_at: int, second: U8, second_at: int) -> float:
    """The dot product of two values, or NaN unless they are vectors of one length and it is finite."""
    first_kind, first_at, dimensions = header(first, first_at, len(first))
    second_kind, second_at, second_dimensions = header(second, second_at, len(second))
    if first_kind != LIST or second_kind != LIST or not 0 < dimensions == second_dimensions <= MAX_DIMENSIONS:
        return math.nan
    total = 0.0
    for _ in range(dimensions):
        left, first_at = _next_number(first, first_at)
        right, second_at = _next_number(second, second_at)
        total += left * right
        if not math.isfinite(total):
            return math.nan
    return total


@inline
def _next_number(data: U8, at: int) -> tuple[float, int]:
    """The number at `at` and where it ends. After NaN the position means nothing."""
    kind, content, size = header(data, at, len(data))
    return read_number(data, kind, content, size), content + size


@inline
def dot_magnitude(product: float) -> float:
    """What a dot product's slope takes as input. Unlike a number's logarithm, it keeps the sign."""
    return max(-_MAX_DOT_MAGNITUDE, min(product * _DOT_SCALE, _MAX_DOT_MAGNITUDE))


@helper
def append_vector(data: U8, at: int, out: Words, count: int) -> int:
    """Append the words of the vector at `at` to the `count` in `out`, as many as fit. Returns the count."""
    squares = dot(data, at, data, at)
    if math.isnan(squares):
        return count
    _, at, dimensions = header(data, at, len(data))
    root_mean_square = math.sqrt(squares / dimensions)
    if dimensions > _SHORT:
        count = _append(bucket(root_mean_square)[0], 1, out, count)
    for place in range(dimensions):
        number, at = _next_number(data, at)
        if dimensions <= _SHORT:
            count = _append(combine(np.uint64(place), bucket(number)[0]), 1, out, count)
        marks = int(_MARKS * abs(number) / root_mean_square + 0.5) if root_mean_square else 0
        word = combine(np.uint64(place), _NEGATIVE if number < 0 else _POSITIVE)
        count = _append(word, marks, out, count)
    return count


@inline
def _append(word: np.uint64, times: int, out: Words, count: int) -> int:
    stop = min(count + times, len(out.values))
    for i in range(count, stop):
        out.values[i] = word
        out.magnitudes[i] = math.nan
    return stop
