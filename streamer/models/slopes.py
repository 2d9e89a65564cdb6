"""Numbers by value: beside its bucket, a number moves the score along a slope.

Buckets alone must each learn what a trend would tell them at once.
"""

import math

from streamer.kernels import F64, inline
from streamer.models.links import clip

#: The columns of a numeric field's statistics, which are those of its magnitudes.
COUNT, SUM, SQUARES, CENTRE, SCALE = range(5)
#: In standard deviations. It keeps a wild number from swamping the score.
LIMIT = 3.0


@inline
def add_number(so_far: float, magnitude: float, centre: float, scale: float) -> float:
    """A slope's value, after one more of its field's numbers."""
    return clip(so_far + (magnitude - centre) * scale, LIMIT)


@inline
def observe(statistics: F64, magnitude: float) -> None:
    statistics[COUNT] += 1
    statistics[SUM] += magnitude
    statistics[SQUARES] += magnitude * magnitude


@inline
def recentre(numbers: F64) -> None:
    for field in range(len(numbers)):
        count, total, squares = numbers[field, COUNT], numbers[field, SUM], numbers[field, SQUARES]
        if count >= 2:
            numbers[field, CENTRE] = total / count
            # The floor keeps a field that was constant from turning its first change into a leap.
            numbers[field, SCALE] = 1 / math.sqrt(max((squares - total * total / count) / count, 0.01))
