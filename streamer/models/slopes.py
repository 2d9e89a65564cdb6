"""Slopes: a numeric field counts by its value, as well as by the bucket that the value falls in.

Each bucket has to learn its weight from its own examples. One more weight for the whole field, the slope,
learns a trend from all of them, and also serves a bucket that was never seen. Its input is

    x = clip((magnitude - centre) * scale, 3)

where a number's magnitude is log2 of its size, `centre` is the field's mean magnitude so far, and `scale`
is one over their standard deviation. The numbers of a list are added up, with a clip after each.

Invariant: |x| is at most 3, whatever numbers an event holds.
"""

import math

from streamer.compiled.kernels import F64, inline
from streamer.models.links import clip

#: The columns of a numeric field's statistics. The first three sum up its magnitudes, and the last two
#: are worked out from them by `restandardise`.
COUNT, SUM, SQUARES, CENTRE, SCALE = range(5)
STATISTICS_WIDTH = 5

#: In standard deviations. It keeps one outlier from swamping the score.
_MAX_INPUT = 3.0
#: A field that has been constant has no variance, and its first change would get an infinite scale.
_MIN_VARIANCE = 0.01


@inline
def add_number(x: float, magnitude: float, centre: float, scale: float) -> float:
    """A slope's input after one more of the event's numbers. It starts from 0."""
    return clip(x + (magnitude - centre) * scale, _MAX_INPUT)


@inline
def observe(statistics: F64, magnitude: float) -> None:
    statistics[COUNT] += 1
    statistics[SUM] += magnitude
    statistics[SQUARES] += magnitude * magnitude


@inline
def restandardise(numbers: F64) -> None:
    """Update each field's centre and scale. Until it has had two numbers, its scale and input are 0."""
    for field in range(len(numbers)):
        statistics = numbers[field]
        count = statistics[COUNT]
        total = statistics[SUM]
        if count >= 2:
            variance = (statistics[SQUARES] - total * total / count) / count
            statistics[CENTRE] = total / count
            statistics[SCALE] = 1 / math.sqrt(max(variance, _MIN_VARIANCE))
